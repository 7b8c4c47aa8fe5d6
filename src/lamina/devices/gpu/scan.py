"""Scans, in pieces: the state of each piece, a scan of those states, and then each piece from the one before it."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.core import layout
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common.scans import Running, places_of, state_dtypes
from lamina.devices.common.spaces import ceil_div
from lamina.devices.gpu.elementwise.loops import Lines, lines_of
from lamina.devices.gpu.runtime.arguments import Operand, divided, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value

# A thread scans this many elements.
_PIECE = 32


def _scan(
    k: Builder,
    size: Value,
    kind: tuple[str, DType, bool],
    sources: list[Operand],
    results: list[Operand],
    pieces: list[Operand],
    lines: Lines,
    count: Value,
) -> None:
    """A thread takes one piece of one of `count` lines, of elements or of states.

    Without `results` it writes the piece's state. With them, `pieces` are the running states, if there are many.
    """
    (combine, dtype, are_states), (piece, line) = kind, divided(item(k, size), count)
    places = iter(zip(offsets(lines.space, line), lines.steps))
    given, written, states = ([(x, *next(places)) for x in group] for group in (sources, results, pieces))
    running = Running(k, combine, dtype, 1)

    def load(group: Sequence[tuple[Operand, Value, Value]], position: Value) -> list[Value]:
        return [x.load(start + position * step) for x, start, step in group]

    def store(group: Sequence[tuple[Operand, Value, Value]], position: Value, values: Sequence[Value]) -> None:
        for (x, start, step), value in zip(group, values):
            x.store(start + position * step, value)

    if results and pieces:
        with k.when(piece > 0):
            running.merge(load(states, piece - 1))
    for position in k.loop(piece * _PIECE, k.min((piece + 1) * _PIECE, lines.length)):
        if are_states:
            running.merge(load(given, position))
        else:
            running.take(load(given, position), position)
        store(written, position, running.state if are_states else [running.result()])
    if not results:
        store(states, piece, running.state)


def run_scan(
    program: GpuProgram, combine: str, sources: list[Place], results: list[Place], dim: int, of: DType | None = None
) -> None:
    """Given the dtype that they are `of`, the sources and the results are states."""
    shape, dtype = sources[0].spec.shape, of or sources[0].spec.dtype
    parts, count, kind = ceil_div(shape[dim], _PIECE), sources[0].spec.numel // shape[dim], (combine, dtype, bool(of))
    pieces = []
    if parts > 1:
        pieces = [
            program.temporary(x, layout.replace_at(shape, dim, parts)) for x in state_dtypes(combine, dtype, True)
        ]
        program.for_each(_scan, parts * count, kind, sources, [], pieces, lines_of(sources + pieces, dim, shape), count)
        run_scan(program, combine, pieces, pieces, dim, dtype)
    lines = lines_of(sources + results + pieces, dim, shape)
    program.for_each(_scan, parts * count, kind, sources, results, pieces, lines, count)


def lower_scan(program: GpuProgram, call: Call) -> None:
    *sources, result = places_of(call)
    run_scan(program, call.params["combine"], sources, [result], call.params["dim"])
