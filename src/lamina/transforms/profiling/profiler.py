"""`profile` and `span`: where the time goes, by op and by kernel."""

from __future__ import annotations

import json
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from pathlib import Path
from time import perf_counter
from types import MappingProxyType
from typing import Any, ParamSpec, Self, TypeVar

from lamina.base.bounded_cache import BoundedCache
from lamina.core.determinism import determinism
from lamina.core.dispatch import flush_recorded, plan_cache, state
from lamina.core.graphs import launches
from lamina.core.graphs.launches import Itemized
from lamina.core.graphs.schedule import Schedule
from lamina.core.plan import Plan
from lamina.kernel import jit
from lamina.transforms.profiling.events import Event, Total, chrome_trace, duration_text, table

P = ParamSpec("P")
R = TypeVar("R")

# Each table, and the totals that it lists.
_TABLES = {
    "op": ("op", "program"),
    "kernel": ("kernel",),
    "primitive": ("primitive",),
    "span": ("span",),
    "compile": ("compile",),
}
_APART = ("compile", "overhead")
_NO_DETAILS: Mapping[str, Any] = MappingProxyType({})

# Schedules taken apart, with the name and the details of each launch's event.
_itemized: BoundedCache[tuple[Itemized, list[tuple[str, Mapping[str, Any]]]]] = plan_cache("profiled plans", 4096)


class Profile:
    """The times of what one thread ran inside a `with` block. `profile()` makes one."""

    def __init__(self, max_events: int) -> None:
        self._events: deque[Event] = deque(maxlen=max_events)
        self._totals: defaultdict[str, dict[str, Total]] = defaultdict(dict)
        self._count = self._thread = 0
        self._start: float | None = None
        self._end: float | None = None
        # The time spent so far on compilation and overhead, which is left out of whatever encloses it.
        self._apart = 0.0
        self._outer: Any = None

    def __enter__(self) -> Self:
        if self._start is not None:
            raise RuntimeError("profile: a profile can be entered only once; make another with lamina.profile()")
        flush_recorded()  # what was recorded before the block is no part of it
        self._outer, self._executor = state.profiler, state.executor
        if state.executor is state.profiler:  # otherwise a recorder goes on recording, and reports its programs
            state.executor = self
        state.profiler, self._thread, self._start = self, threading.get_native_id(), perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            flush_recorded()
        finally:
            self._end = perf_counter()
            state.profiler, state.executor = self._outer, self._executor
            self._outer = self._executor = None

    @property
    def events(self) -> list[Event]:
        """The last `max_events` events to end, in the order that they began."""
        return sorted(self._events, key=lambda event: (event.start, -event.duration))

    @property
    def dropped_events(self) -> int:
        """How many events are in the totals but no longer in `events`."""
        return self._count - len(self._events)

    @property
    def wall_seconds(self) -> float:
        return 0.0 if self._start is None else (self._end or perf_counter()) - self._start

    @property
    def run_seconds(self) -> float:
        """The time in eager ops and in compiled programs."""
        return self._seconds("op", "program")

    @property
    def compile_seconds(self) -> float:
        """The time spent optimizing programs, and generating or loading kernels."""
        return self._seconds("compile")

    def totals(self, by: str = "op") -> list[Total]:
        """The rows of `table(by)`, slowest first."""
        if by not in _TABLES:
            raise ValueError(f"profile: cannot group by {by!r}; the choices are {', '.join(_TABLES)}")
        return sorted([x for kind in _TABLES[by] for x in self._totals[kind].values()], key=lambda x: -x.seconds)

    def table(self, by: str = "op", limit: int | None = 20) -> str:
        """The `limit` slowest rows, or with None all of them.

        By "op", a row is an eager op or a whole compiled program. By "kernel" it is a launch in either, with its
        shapes, and by "primitive" all the launches of one primitive. There are also "span" and "compile".
        """
        if limit is not None and limit < 0:
            raise ValueError(f"profile: a table's limit cannot be negative, got {limit}")
        totals = self.totals(by)
        whole = self.wall_seconds - self._apart if by == "span" else sum(x.seconds for x in totals)
        return table(by, totals, limit, whole)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write `events` as JSON for Perfetto or chrome://tracing."""
        Path(path).write_text(json.dumps(chrome_trace(self.events, os.getpid(), self._thread)), encoding="utf-8")

    def span(self, name: str) -> span:
        """The same as `lamina.span(name)`."""
        return span(name)

    def __str__(self) -> str:
        parts = {
            "running": self.run_seconds,
            "compiling": self.compile_seconds,
            "other Python": self.wall_seconds - self.run_seconds - self._apart,
            "overhead": self._seconds("overhead"),
        }
        summary = ", ".join(f"{duration_text(seconds)} {name}" for name, seconds in parts.items())
        tables = [self.table(by) for by in ("span", "op", "kernel") if self.totals(by)]
        return "\n\n".join([f"{duration_text(self.wall_seconds)}: {summary}", *tables])

    def _seconds(self, *kinds: str) -> float:
        return sum(total.seconds for kind in kinds for total in self._totals[kind].values())

    def _add(
        self, kind: str, name: str, start: float, end: float, apart: float, details: Mapping[str, Any] = _NO_DETAILS
    ) -> None:
        """Note an event, of whose time `apart` is counted elsewhere."""
        assert self._start is not None
        self._events.append(Event(kind, name, start - self._start, end - start, details))
        self._count += 1
        self._total(kind, name).add(end - start - apart)
        if kind == "kernel":
            self._total("primitive", details["primitive"]).add(end - start)
        elif kind in _APART:
            self._apart += end - start - apart
        if self._outer is not None:
            self._outer._add(kind, name, start, end, apart, details)

    def _total(self, kind: str, name: str) -> Total:
        return self._totals[kind].get(name) or self._totals[kind].setdefault(name, Total(name))

    # The rest is what dispatch and the compiler call: the `Profiler` protocol.

    @contextmanager
    def timing(self, kind: str, name: str) -> Iterator[None]:
        profiler, apart, start = state.profiler, self._apart, perf_counter()
        if kind in _APART:
            state.profiler = None
        try:
            yield
        finally:
            if kind in _APART:
                state.profiler = profiler
            self._add(kind, name, start, perf_counter(), self._apart - apart)

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
        run, schedule = plan.run, plan.schedule
        if run is None:
            with self.timing("compile", plan.name):
                run = plan.prepare()
        times: list[tuple[float, float]] = []
        if schedule.calls:
            itemized, labels = self._itemize(schedule)
            run = plan.runner(partial(_run_timed, itemized, times))
        start = perf_counter()
        try:
            return run(operands)
        finally:
            self._add("op", plan.name, start, perf_counter(), 0)
            if times:
                self._add_launches(labels, times)

    def flush(self) -> None:
        """A profile puts nothing off."""

    def launcher(self, schedule: Schedule) -> Callable[..., None]:
        itemized, labels = self._itemize(schedule)

        def launch(*arguments: Any) -> None:
            times: list[tuple[float, float]] = []
            try:
                _run_timed(itemized, times, *arguments)
            finally:
                with self.timing("overhead", "counting launches"):
                    self._add_launches(labels, times)

        return launch

    def _add_launches(self, labels: list[tuple[str, Mapping[str, Any]]], times: list[tuple[float, float]]) -> None:
        for (name, details), (start, end) in zip(labels, times):
            self._add("kernel", name, start, end, 0, details)

    def _itemize(self, schedule: Schedule) -> tuple[Itemized, list[tuple[str, Mapping[str, Any]]]]:
        if known := _itemized.get(key := (schedule, determinism.is_required)):
            return known
        kernels, start = jit.counts.total(), perf_counter()
        itemized = launches.itemized(schedule)
        labels: list[tuple[str, Mapping[str, Any]]] = [
            (x.label, MappingProxyType({"primitive": x.primitive, "threads": x.threads})) for x in itemized.launches
        ]
        kind = "overhead" if jit.counts.total() == kernels else "compile"
        self._add(kind, "preparing launches", start, perf_counter(), 0)
        return _itemized.put(key, (itemized, labels))


def _run_timed(itemized: Itemized, times: list[tuple[float, float]], *arguments: Any) -> None:
    """Only the clock is read between launches, so that each finds the caches and the threads as it usually would."""
    for step in itemized.steps(*arguments):
        start = perf_counter()
        step()
        times.append((start, perf_counter()))


def profile(*, max_events: int = 100_000) -> Profile:
    """Time the ops, compiled programs and kernel launches that this thread runs in a `with` block.

        with lamina.profile() as prof:
            step()
        print(prof.table(by="kernel"))

    Compilation is counted apart from running. Only the last `max_events` events are kept, but the tables count them
    all. Launches are made one at a time from Python, so the smallest ops seem some microseconds slower than they are.
    """
    if not isinstance(max_events, int) or max_events < 0:
        raise ValueError(f"profile: max_events must be an integer that is not negative, got {max_events!r}")
    return Profile(max_events)


class span:
    """Name a stretch of code in the active profile, as a `with` block or a decorator. Without one it does nothing.

    A span never splits a compiled program. Inside one it covers the recording of its ops, and not their later run.
    """

    __slots__ = ("_open", "name")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"span: expected a name, got {type(name).__name__}")
        self.name = name
        self._open: dict[int, list[AbstractContextManager[None]]] = {}  # by thread

    def __enter__(self) -> None:
        if (profiler := state.profiler) is not None:
            timing = profiler.timing("span", self.name)
            self._open.setdefault(threading.get_ident(), []).append(timing)
            timing.__enter__()

    def __exit__(self, *exception: object) -> None:
        if self._open and (timings := self._open.get(threading.get_ident())):
            timings.pop().__exit__(None, None, None)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def named(*args: P.args, **kwargs: P.kwargs) -> R:
            if (profiler := state.profiler) is None:
                return function(*args, **kwargs)
            with profiler.timing("span", self.name):
                return function(*args, **kwargs)

        return named
