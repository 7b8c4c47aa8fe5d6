"""What `lamina.cuda`, `lamina.accelerator` and their kin share. All devices draw from one generator."""

from __future__ import annotations

import time
from typing import Any, Self

from lamina.core.device import device as Device
from lamina.core.dispatch import flush_recorded
from lamina.core.errors import DeviceError


def require(name: str, device_type: str) -> None:
    try:
        Device(device_type).backend  # noqa: B018
    except DeviceError as error:
        raise DeviceError(f"{name}: {error}") from None


def wait_for(device_type: str) -> None:
    """Return when the ops that this thread has asked of a device have run."""
    flush_recorded()
    Device(device_type).synchronize()


class Stream:
    """A queue of ops. A device has only one, so all streams are in order with each other."""

    device_type = "cpu"

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        require("Stream", self.device_type)

    def synchronize(self) -> None:
        wait_for(self.device_type)

    def wait_stream(self, stream: Stream) -> None:
        """There is nothing to wait for."""

    def wait_event(self, event: Event) -> None:
        """There is nothing to wait for."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """The queue was never changed."""


class Event:
    """A moment in the CPU's queue. Recording one runs what is waiting, and reads the clock."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        wait_for("cpu")
        self._time = time.perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """`record` has waited already."""

    def wait(self, stream: Stream | None = None) -> None:
        """`record` has waited already."""

    def elapsed_time(self, end_event: Event) -> float:
        """Milliseconds from this event to another."""
        if self._time is None or end_event._time is None:
            raise RuntimeError("elapsed_time: both events must have been recorded")
        return 1000 * (end_event._time - self._time)
