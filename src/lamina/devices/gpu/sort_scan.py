"""Sorting by merging ever longer runs, and running sums and products in pieces."""

from __future__ import annotations

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitive import Primitive
from lamina.devices.common.accumulators import Accumulator
from lamina.devices.common.spaces import ceil_div
from lamina.devices.gpu.elementwise.loops import Lines, lines_of
from lamina.devices.gpu.runtime.arguments import Operand, divided, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value

# The first runs are sorted by counting, and a thread scans this many elements.
_FIRST_RUN, _PIECE = 64, 32


def _is_less(a: Value, b: Value) -> Value:
    """NaN is the largest."""
    return (a < b) | ((a == a) & (b != b)) if a.type.kind == "float" else a < b


def _sort(
    k: Builder, size: Value, x: Operand, runs: Operand | None, merged: Operand, lines: Lines, run: Value, falls: bool
) -> None:
    """Each thread finds where one element goes: among `run` of x, or in merging two sorted `runs` of that length."""
    line, position = divided(item(k, size), lines.length)
    starts, steps = offsets(lines.space, line), lines.steps

    def index_at(position: Value) -> Value:
        return position if runs is None else runs.load(starts[1] + position * steps[1])

    def precedes(other: Value) -> Value:
        theirs = x.load(starts[0] + index_at(other) * steps[0])
        a, b = (mine, theirs) if falls else (theirs, mine)
        return _is_less(a, b) | ((other < position) & ~_is_less(b, a))

    index = index_at(position)
    mine, first = x.load(starts[0] + index * steps[0]), position & -run
    if runs is None:
        place = k.var(first)
        for other in k.loop(first, k.min(first + run, lines.length)):
            place += precedes(other).to(k.index)
    else:
        sibling = first ^ run
        low, high = k.var(sibling), k.var(k.min(sibling + run, lines.length))
        with k.forever():
            k.break_if(low >= high)
            middle = low + ((high - low) >> 1)
            is_before = precedes(middle)
            low.set(k.select(is_before, middle + 1, low))
            high.set(k.select(is_before, high, middle))
        place = k.var((first & ~run) + (position - first) + (low - sibling))
    merged.store(starts[2] + place * steps[2], index)


def lower_argsort(program: GpuProgram, call: Call) -> None:
    (x,), (result,), dim = call.inputs, call.outputs, call.params["dim"]
    shape, runs, run = x.spec.shape, None, _FIRST_RUN
    strides = layout.dense_strides(shape, (*[axis for axis in range(len(shape)) if axis != dim], dim))
    while runs is not result:
        length = run if runs is None else 2 * run
        merged = result if length >= shape[dim] else program.temporary(dtypes.int32, shape, strides)
        lines = lines_of([x, runs or merged, merged], dim, shape)
        program.for_each(_sort, x.spec.numel, x, runs, merged, lines, run, bool(call.params["descending"]))
        runs, run = merged, length


def _scan(
    k: Builder,
    size: Value,
    combine: Primitive,
    x: Operand,
    y: Operand | None,
    totals: Operand | None,
    lines: Lines,
    count: Value,
) -> None:
    """A thread takes one piece of one of `count` lines.

    Without `y` it writes the piece's total. With it, `totals` are the running totals of the pieces, if there are many.
    """
    piece, line = divided(item(k, size), count)
    starts, steps = offsets(lines.space, line), lines.steps
    running = Accumulator(k, combine, x.dtype, 1)
    if y is not None and totals is not None:
        with k.when(piece > 0):
            running.update(totals.load(starts[2] + (piece - 1) * steps[2]), piece, None)
    for position in k.loop(piece * _PIECE, k.min((piece + 1) * _PIECE, lines.length)):
        running.update(x.load(starts[0] + position * steps[0]), position, None)
        if y is not None:
            y.store(starts[1] + position * steps[1], running.result(across_lanes=False))
    if y is None and totals is not None:
        totals.store(starts[2] + piece * steps[2], running.result(across_lanes=False))


def run_scan(program: GpuProgram, combine: Primitive, x: Place, y: Place, dim: int) -> None:
    shape, totals = x.spec.shape, None
    pieces, count = ceil_div(shape[dim], _PIECE), x.spec.numel // shape[dim]
    if pieces > 1:
        totals = program.temporary(dtypes.widened(x.spec.dtype), layout.replace_at(shape, dim, pieces))
        program.for_each(_scan, pieces * count, combine, x, None, totals, lines_of([x, x, totals], dim, shape), count)
        run_scan(program, combine, totals, totals, dim)
    program.for_each(_scan, pieces * count, combine, x, y, totals, lines_of([x, y, totals or y], dim, shape), count)


def lower_scan(program: GpuProgram, call: Call) -> None:
    run_scan(program, getattr(p, call.params["combine"]), call.inputs[0], call.outputs[0], call.params["dim"])
