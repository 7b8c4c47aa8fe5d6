"""`torch.profiler`, on `lamina.profile`. Rows are Lamina's ops and the program's named stretches, on one thread."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Self

from lamina.autograd.profiler import record_function
from lamina.transforms.profiling import events, profiler

ProfilerActivity = Enum("ProfilerActivity", "CPU XPU MTIA CUDA HPU PrivateUse1", start=0)
ProfilerAction = Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE", start=0)
Schedule = Callable[[int], ProfilerAction]


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Schedule:
    """After `skip_first` steps come cycles of waiting, warming up and recording: `repeat` of them, or with 0 no end."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise AssertionError("schedule: active must be positive, and no other count can be negative")

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first + (wait if skip_first_wait else 0), wait + warmup + active)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if place < wait + warmup + active - 1 else ProfilerAction.RECORD_AND_SAVE

    return action


def kineto_available() -> bool:
    """What programs ask before they use this module, and not its predecessor."""
    return True


def tensorboard_trace_handler(dir_name: str, worker_name: str | None = None) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each trace to a new file in a folder."""

    def write(finished: profile) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        finished.export_chrome_trace(Path(dir_name, f"{worker_name or os.getpid()}.{time.time_ns()}.pt.trace.json"))

    return write


@dataclass
class FunctionEventAvg:
    """How often something ran, and for how many microseconds."""

    key: str
    count: int
    cpu_time_total: float

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count


class EventList(list[FunctionEventAvg]):
    def __init__(self, recorded: profiler.Profile) -> None:
        self._totals, self._whole = [*recorded.totals("span"), *recorded.totals("op")], recorded.wall_seconds
        super().__init__(FunctionEventAvg(x.name, x.calls, 1e6 * x.seconds) for x in self._totals)

    def table(self, sort_by: str | None = None, row_limit: int = 100, **column_widths: Any) -> str:
        """Slowest first, or by "count"."""
        if "memory" in (sort_by or ""):
            raise NotImplementedError(f"Lamina lacks a profile of memory, and so cannot sort by {sort_by}")
        totals = sorted(self._totals, key=lambda x: -(x.calls if sort_by == "count" else x.seconds))
        return events.table("name", totals, None if row_limit < 0 else row_limit, self._whole)

    def __str__(self) -> str:
        return self.table()


class profile:
    """Time a `with` block, or those of its steps that a schedule picks. Shapes, memory and stacks are not recorded."""

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Schedule | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        **what_else_to_record: Any,
    ) -> None:
        self.schedule: Schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self.on_trace_ready, self.step_num = on_trace_ready, 0
        self._recorded, self._is_recording = profiler.profile(), False

    def start(self) -> None:
        self.current_action = self.schedule(self.step_num)
        if self.current_action in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE) and not self._is_recording:
            self._recorded, self._is_recording = profiler.profile().__enter__(), True

    def stop(self) -> None:
        if self._is_recording:
            self._is_recording = False
            self._recorded.__exit__()
            if self.on_trace_ready:
                self.on_trace_ready(self)

    def step(self) -> None:
        """Note that the next step begins."""
        self.step_num += 1
        if self.current_action is ProfilerAction.RECORD_AND_SAVE or self.schedule(self.step_num) is ProfilerAction.NONE:
            self.stop()
        self.start()

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        if group_by_input_shape or group_by_stack_n:
            raise NotImplementedError("Lamina lacks ops grouped by shape or stack; see lamina.profile for shapes")
        return EventList(self._recorded)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        self._recorded.export_chrome_trace(path)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "kineto_available",
    "profile",
    "record_function",
    "schedule",
    "tensorboard_trace_handler",
]
