"""The CPU, with the calls that programs make on any kind of device."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lamina.cpu import amp
from lamina.ops.accelerators import Event, Stream, wait_for

__all__ = [
    "Event",
    "Stream",
    "amp",
    "current_device",
    "current_stream",
    "device_count",
    "is_available",
    "is_initialized",
    "set_device",
    "stream",
    "synchronize",
]


def is_available() -> bool:
    """True."""
    return True


is_initialized = is_available


def device_count() -> int:
    """One, however many cores there are."""
    return 1


def current_device() -> str:
    """The name of the device."""
    return "cpu"


def set_device(device: Any) -> None:
    """Nothing, since there is only one."""


def current_stream(device: Any = None) -> Stream:
    """The queue of ops."""
    return Stream(device)


def stream(stream: Stream | None) -> AbstractContextManager[None]:
    """A block in which ops go to a stream, all of which are the same queue."""
    return nullcontext()


def synchronize(device: Any = None) -> None:
    """Run the ops that `compile` has put off."""
    wait_for("cpu")
