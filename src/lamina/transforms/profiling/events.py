"""What a profile collects: timed events and their totals, as tables and as a Chrome trace."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Event(NamedTuple):
    """Something that took time. Times are in seconds, and `start` counts from the start of the profile.

    `kind` is "op" for an eager op, "program" for a run of a compiled program, "kernel" for a launch inside either,
    "span" for a stretch that the user named, "compile", or "overhead" for the profiler's own work and `verify`.
    """

    kind: str
    name: str
    start: float
    duration: float
    details: Mapping[str, Any]


@dataclass(slots=True)
class Total:
    """How often something ran, and for how long in all and at best, leaving out any compilation inside it."""

    name: str
    calls: int = 0
    seconds: float = 0.0
    fastest: float = float("inf")

    def add(self, seconds: float) -> None:
        self.calls += 1
        self.seconds += seconds
        self.fastest = min(self.fastest, seconds)


def duration_text(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"


def table(heading: str, totals: Sequence[Total], limit: int | None, whole: float) -> str:
    """A row for each of the first totals, and one for the rest together. Shares are of `whole`."""

    def row(seconds: float, calls: int, fastest: str, name: str) -> str:
        times = f"{duration_text(seconds):>10} {seconds / (whole or 1):>6.1%} {calls:>8}"
        return f"{times} {duration_text(seconds / calls):>10} {fastest:>10}  {name}"

    shown = totals[:limit]
    lines = [f"{'total':>10} {'share':>6} {'calls':>8} {'mean':>10} {'fastest':>10}  {heading}"]
    lines += [row(x.seconds, x.calls, duration_text(x.fastest), x.name) for x in shown]
    if rest := totals[len(shown) :]:
        lines.append(row(sum(x.seconds for x in rest), sum(x.calls for x in rest), "", f"({len(rest)} more)"))
    return "\n".join(lines)


def chrome_trace(events: Iterable[Event], process: int, thread: int) -> dict[str, Any]:
    """The Trace Event Format, whose times are in microseconds."""
    common = {"ph": "X", "pid": process, "tid": thread}
    entries = [
        {"name": x.name, "cat": x.kind, "ts": x.start * 1e6, "dur": x.duration * 1e6, "args": dict(x.details), **common}
        for x in events
    ]
    return {"traceEvents": entries, "displayTimeUnit": "ms"}
