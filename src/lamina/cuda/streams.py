"""Streams and events."""

from __future__ import annotations

from typing import Any

from lamina.core.device import device as Device
from lamina.core.dispatch import flush_recorded
from lamina.ops import accelerators

__all__ = ["Event", "Stream"]


def _backend(name: str) -> Any:
    """The back end, once it has been given all that this thread has recorded."""
    accelerators.require(name, "cuda")
    flush_recorded()
    return Device("cuda").backend


class Stream(accelerators.Stream):
    """CUDA's default stream. Every `Stream` is that one, so their work is in order and never overlaps."""

    device_type = "cuda"
    device, cuda_stream = Device("cuda"), 0

    def query(self) -> bool:
        """Whether all the work is done."""
        return _backend("Stream.query").is_idle()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream)

    def __hash__(self) -> int:
        return self.cuda_stream


class Event:
    """A mark in the stream. Recording one does not wait, and the GPU notes the time as it passes the mark."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        if interprocess:
            raise NotImplementedError("Event: Lamina lacks events that processes share")
        self.enable_timing, self._blocks = enable_timing, blocking
        self._mark: Any = None

    def record(self, stream: Stream | None = None) -> None:
        backend = _backend("Event.record")
        self._mark = self._mark or backend.event(self.enable_timing, self._blocks)
        self._mark.record()

    def query(self) -> bool:
        """Whether the work before the mark is done."""
        return self._mark is None or self._mark.query()

    def synchronize(self) -> None:
        if self._mark is not None:
            self._mark.synchronize()

    def wait(self, stream: Stream | None = None) -> None:
        """Later work waits for the mark anyway."""

    def elapsed_time(self, end_event: Event) -> float:
        """Milliseconds from this event to another."""
        if not (self.enable_timing and end_event.enable_timing):
            raise ValueError("elapsed_time: both events must be made with enable_timing=True")
        if self._mark is None or end_event._mark is None:
            raise ValueError("elapsed_time: both events must have been recorded")
        if not (self.query() and end_event.query()):
            raise RuntimeError("elapsed_time: the GPU has not passed both events; call synchronize() first")
        return self._mark.milliseconds_to(end_event._mark)
