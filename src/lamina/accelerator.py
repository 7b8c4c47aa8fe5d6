"""The GPU that Lamina would use, of whichever kind it is."""

from __future__ import annotations

from typing import Any

from lamina.core import device as _devices
from lamina.core.errors import DeviceError
from lamina.ops.accelerators import wait_for

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "is_available",
    "set_device_index",
    "synchronize",
]

_PREFERRED = ("cuda", "webgpu")


def current_accelerator(check_available: bool = False) -> _devices.device | None:
    """The first kind of GPU that this machine has, or None. One that is emulated in software does not count."""
    usable = map(_devices.device, filter(_devices.is_available, _PREFERRED))
    return next((each for each in usable if not each.accelerator.is_software), None)


def is_available() -> bool:
    """Whether there is a GPU that tensors can be put on."""
    return current_accelerator() is not None


def device_count() -> int:
    """How many GPUs Lamina can use, which is at most one."""
    return int(is_available())


def _required(name: str) -> _devices.device:
    if (found := current_accelerator()) is None:
        raise DeviceError(f"accelerator.{name}: Lamina finds no accelerator on this machine")
    return found


def current_device_index() -> int:
    """The index of the GPU."""
    return _required("current_device_index").index or 0


def set_device_index(device: Any, /) -> None:
    """Choose the GPU, which must be the first. A negative index does nothing."""
    index = device if isinstance(device, int) else _devices.device(device).index or 0
    if index >= device_count():
        raise DeviceError(f"accelerator.set_device_index: there is no device {index}; Lamina finds {device_count()}")


def synchronize(device: Any = None, /) -> None:
    """Wait for the GPU."""
    wait_for(_required("synchronize").type)


def empty_cache() -> None:
    """Free the GPU's idle buffers, if there is one and it keeps any."""
    if (found := current_accelerator()) is not None:
        found.accelerator.empty_cache()
