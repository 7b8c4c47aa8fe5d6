"""Apple's GPU, which Lamina reaches through WebGPU. Seeding and tidying up are harmless without one."""

from __future__ import annotations

from lamina.core import device as _devices
from lamina.ops import accelerators
from lamina.ops.random import generators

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
    """Seed the default generator, which all devices share. Where there is no device, nothing happens."""
    if is_available():
        generators.manual_seed(seed)


def seed() -> None:
    """`manual_seed`, with an unpredictable seed."""
    if is_available():
        generators.seed()


def empty_cache() -> None:
    """Free the device's idle buffers."""
    if is_available():
        _devices.device("mps").accelerator.empty_cache()
