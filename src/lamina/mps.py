"""Apple's Metal Performance Shaders, which Lamina has no back end for. Programs can ask, seed and tidy up."""

from __future__ import annotations

from lamina.core import device as _devices
from lamina.functions import accelerators

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "seed", "synchronize"]


def is_available() -> bool:
    """Whether tensors can be put on `mps`."""
    return _devices.is_available("mps")


def device_count() -> int:
    """How many devices Lamina can use."""
    return int(is_available())


def synchronize() -> None:
    """Wait for the device."""
    accelerators.require("mps.synchronize", "mps")
    accelerators.wait_for("mps")


def manual_seed(seed: int) -> None:
    """Nothing, since there is no generator to seed."""


def seed() -> None:
    """Nothing, since there is no generator to seed."""


def empty_cache() -> None:
    """Nothing, since there are no buffers to free."""
