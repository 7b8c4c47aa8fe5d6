"""A schedule taken apart into the kernel launches that a device makes of it, to be timed or shown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from lamina.base.system import fork_lock
from lamina.core.graphs.schedule import Call, Place, Schedule

# A label lists no more than this many operands or fused steps.
_MOST_OPERANDS, _MOST_STEPS = 4, 12


def _no_assembly() -> str:
    return "# this device generates no machine code\n"


class Launch(NamedTuple):
    """One run of a kernel. A call can take several launches, and a product's launch can run its epilogue too."""

    kernel: str
    calls: Sequence[Call]
    threads: int = 1
    # Gives the kernel's machine code as text.
    assembly: Callable[[], str] = _no_assembly

    @property
    def primitive(self) -> str:
        return self.calls[0].primitive.name

    @property
    def label(self) -> str:
        """One line: the kernel, the primitives or fused steps, and the shapes."""
        work = " + ".join(map(_title, self.calls))
        return f"{self.kernel}: {work} {_types(self.calls[0].inputs)} -> {_types(self.calls[-1].outputs)}"


class Itemized(NamedTuple):
    """`steps(*arguments)` yields a function for each launch. Calling each in turn, as it comes, runs the schedule."""

    launches: list[Launch]
    arena_bytes: int
    steps: Callable[..., Iterator[Callable[[], None]]]


def itemized(schedule: Schedule) -> Itemized:
    if not schedule.calls:
        return Itemized([], 0, lambda *arguments: iter(()))
    with fork_lock:
        return schedule.device.backend.itemize(schedule)


def abridged(words: Sequence[str], most: int) -> list[str]:
    """With a count in place of the middle, if there are too many."""
    if len(words) <= most:
        return [*words]
    return [*words[: most - 2], f"({len(words) - most + 1} more)", words[-1]]


def _title(call: Call) -> str:
    if (region := call.params.get("region")) is None:
        return call.primitive.name
    return "{" + " ".join(abridged([step.primitive.name for step in region.steps], _MOST_STEPS)) + "}"


def _types(places: Sequence[Place]) -> str:
    """The tensors' dtypes and shapes, with a count for those that repeat."""
    types = [repr(place.spec).replace(" ", "") for place in places if not place.spec.is_number]
    runs = [(name, len([*same])) for name, same in groupby(types)]
    return " ".join(abridged([name if n == 1 else f"{n}*{name}" for name, n in runs], _MOST_OPERANDS)) or "()"
