"""What `explain` found, as data and as text."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lamina.core.graphs.graph import Graph
from lamina.core.graphs.launches import Launch, abridged
from lamina.core.graphs.listing import call_lines, indented
from lamina.core.graphs.schedule import CONSTANT, POSITIONS, Place
from lamina.transforms.replay.refusal import Refusal

_PATHS = {
    "replayed": "later calls are replayed: one program runs, and none of the Python",
    "recorded": "later calls are recorded: the Python runs each time, because",
    "eager": "later calls are eager: they are too small to gain by recording, and cannot be replayed because",
}


class Split(NamedTuple):
    """A place where the recording had to stop and run. `program` is the index of the program that it ended."""

    program: int
    reason: str
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}" + (f"\n    {self.text}" if self.text else "")


@dataclass(eq=False, repr=False)
class ProgramReport:
    """One compiled program."""

    # The names of the recorded ops.
    ops: list[str]
    # The graph after each pass that ran. The first, "functionalize", is the graph as captured.
    passes: dict[str, Graph] = field(default_factory=dict)
    # The launches of every run, and those that are made again only when the weights change.
    kernels: list[Launch] = field(default_factory=list)
    weight_kernels: list[Launch] = field(default_factory=list)
    arena_bytes: int = 0
    runs: int = 0

    @property
    def captured(self) -> Graph | None:
        """The graph before any optimization, or None if "functionalize" was switched off."""
        return next(iter(self.passes.values()), None)

    @property
    def optimized(self) -> Graph | None:
        """The graph that ran."""
        return next(reversed(self.passes.values()), None)

    def assembly(self) -> str:
        """The machine code of each kernel in turn. `kernels[i].assembly()` gives one's."""
        launches = [*self.kernels, *self.weight_kernels]
        return "\n".join([f"# {number}. {x.label}\n{x.assembly()}" for number, x in enumerate(launches)])

    def __repr__(self) -> str:
        ops = f"{_counted(len(self.ops), 'op')} ({', '.join(abridged(self.ops, 6))})"
        if not self.passes:
            return f"{ops}, run one by one"
        return f"{ops} in {_counted(len(self.kernels), 'kernel')}, with an arena of {self.arena_bytes:,} bytes"

    def __str__(self) -> str:
        return "\n".join([repr(self), *self._pass_lines(), *self._kernel_lines()])

    def _pass_lines(self) -> list[str]:
        lines, before = [], None
        for name, graph in self.passes.items():
            text = str(graph)
            if text == before:
                lines.append(f"after {name}: unchanged")
            else:
                heading = "captured" if before is None else f"after {name}"
                lines += ["", f"{heading}: {_counted(len(graph.nodes), 'node')}", *indented(text.splitlines()), ""]
            before = text
        return lines

    def _kernel_lines(self) -> list[str]:
        lines = ["", "kernels, on numbered buffers:", *indented(_launch_lines(self.kernels, 0))] if self.kernels else []
        if self.weight_kernels:
            lines += ["", "kernels that run only when the weights have changed:"]
            lines += indented(_launch_lines(self.weight_kernels, len(self.kernels)))
        return lines


@dataclass(eq=False, repr=False)
class Explanation:
    """What one call compiled to. Printing it shows everything but the assembly."""

    # What the call returned.
    result: Any = None
    # Each distinct program, in the order that they first ran.
    programs: list[ProgramReport] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    # How later calls run: "replayed", "recorded" or "eager". And why they are not replayed.
    path: str = "recorded"
    refusal: Refusal | None = None

    def assembly(self) -> str:
        """The machine code of every program's kernels."""
        return "\n".join([f"# program {number}\n{x.assembly()}" for number, x in enumerate(self.programs)])

    def __repr__(self) -> str:
        """A summary: a line for each program, the splits, and the path that later calls take."""
        lines = [f"{_counted(len(self.programs), 'program')}, {_counted(len(self.splits), 'split')}"]
        endings: defaultdict[int, Counter[Split]] = defaultdict(Counter)
        for split in self.splits:
            endings[split.program][split] += 1
        for number, program in enumerate(self.programs):
            lines.append(f"program {number}{_times(program.runs)}: {program!r}")
            for split, count in endings[number].items():
                lines += indented(f"split{_times(count)} at {split}".splitlines())
        lines.append(_PATHS[self.path])
        return "\n".join(lines + indented(str(self.refusal).splitlines() if self.refusal else []))

    def __str__(self) -> str:
        parts = [repr(self), *[f"==== program {number}: {program}" for number, program in enumerate(self.programs)]]
        return "\n\n".join(parts).replace("\n\n\n", "\n\n")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _times(count: int) -> str:
    return f" ({count} times)" if count > 1 else ""


def _name(place: Place) -> str:
    if place.buffer == CONSTANT:
        return repr(place.constant)
    if place.buffer == POSITIONS:
        return "positions"
    return f"b{place.buffer}+{place.offset}" if place.offset else f"b{place.buffer}"


def _launch_lines(launches: list[Launch], first: int) -> list[str]:
    """Launches that were lowered from the same calls share one listing of those."""
    lines = []
    for index, launch in enumerate(launches):
        lines.append(f"{first + index}. {launch.label}" + (f", {launch.threads} threads" if launch.threads > 1 else ""))
        if index + 1 == len(launches) or launches[index + 1].calls is not launch.calls:
            for call in launch.calls:
                results = ", ".join([f"{_name(place)}: {place.spec}" for place in call.outputs])
                operands = [*map(_name, call.inputs)]
                lines += indented(call_lines(call.primitive.name, operands, call.params, call.hints, results))
    return lines
