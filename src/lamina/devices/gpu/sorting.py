"""Sorting by merging ever longer runs, and what is built on order: selection and search."""

from __future__ import annotations

from typing import Any, NamedTuple

from lamina.core import dtypes, layout
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common.searching import bisected, searched_dims
from lamina.devices.common.spaces import Dim, ceil_div
from lamina.devices.gpu.elementwise.loops import Lines, lines_of, walk
from lamina.devices.gpu.runtime.arguments import Operand, Space, divided, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value

# The first runs are sorted by counting.
_FIRST_RUN = 64


def _is_less(a: Value, b: Value) -> Value:
    """NaN is the largest."""
    return (a < b) | ((a == a) & (b != b)) if a.type.kind == "float" else a < b


class _Runs(NamedTuple):
    """Of each run of `length`, only the `kept` first are in order. A line has a thread for `threads` of those."""

    length: Any
    kept: Any
    threads: Any
    # How many of a sorted line are wanted.
    wanted: Any


def _sort(
    k: Builder, size: Value, x: Operand, runs: Operand | None, merged: Operand, lines: Lines, of: _Runs, falls: bool
) -> None:
    """Each thread finds where one element goes: among a run of x, or in merging two sorted `runs`."""
    line, thread = divided(item(k, size), of.threads)
    number, slot = divided(thread, of.kept)
    starts, steps, first = offsets(lines.space, line), lines.steps, number * of.length
    with k.when((position := first + slot) >= lines.length):
        k.finish()

    def index_at(position: Value) -> Value:
        return position if runs is None else runs.load(starts[1] + position * steps[1])

    def precedes(other: Value) -> Value:
        theirs = x.load(starts[0] + index_at(other) * steps[0])
        a, b = (mine, theirs) if falls else (theirs, mine)
        return _is_less(a, b) | ((other < position) & ~_is_less(b, a))

    index = index_at(position)
    mine, rank = x.load(starts[0] + index * steps[0]), k.var(0)
    if runs is None:
        for other in k.loop(first, k.min(first + of.length, lines.length)):
            rank += precedes(other).to(k.index)
    else:
        sibling, first = first ^ of.length, first & ~of.length
        low, high = k.var(sibling), k.var(k.min(sibling + of.kept, lines.length))
        with k.forever():
            k.break_if(low >= high)
            middle = low + ((high - low) >> 1)
            is_before = precedes(middle)
            low.set(k.select(is_before, middle + 1, low))
            high.set(k.select(is_before, high, middle))
        rank.set(slot + (low - sibling))
    with k.when(rank < of.wanted):
        merged.store(starts[2] + (first + rank) * steps[2], index)


def run_argsort(program: GpuProgram, x: Place, result: Place, dim: int, falls: bool = False) -> None:
    """The result may be shorter than a line. Then each round has half as many threads as the one before."""
    shape, runs, run, wanted = x.spec.shape, None, _FIRST_RUN, result.spec.shape[dim]
    strides = layout.dense_strides(shape, (*[axis for axis in range(len(shape)) if axis != dim], dim))
    while runs is not result:
        length, kept = (run, run) if runs is None else (2 * run, min(run, wanted))
        merged = result if length >= shape[dim] else program.temporary(dtypes.int32, shape, strides)
        lines, threads = (
            lines_of([x, runs or merged, merged], dim, shape),
            min(ceil_div(shape[dim], run) * kept, shape[dim]),
        )
        of = _Runs(run, kept, threads, wanted)
        program.for_each(_sort, x.spec.numel // shape[dim] * threads, x, runs, merged, lines, of, falls)
        runs, run = merged, length


def lower_argsort(program: GpuProgram, call: Call) -> None:
    run_argsort(program, call.inputs[0], call.outputs[0], call.params["dim"], bool(call.params["descending"]))


def _pick(k: Builder, size: Value, operands: list[Operand], lines: Lines, last: Value) -> None:
    (order, ranks, result), (line, position) = operands, divided(item(k, size), lines.length)
    starts, steps = offsets(lines.space, line), lines.steps
    rank = k.max(k.min(ranks.load(starts[1] + position * steps[1]), last.to(ir.i64)), 0).to(k.index)
    result.store(starts[2] + position * steps[2], order.load(starts[0] + rank * steps[0]))


def lower_select(program: GpuProgram, call: Call) -> None:
    (x, ranks), (result,), dim = call.inputs, call.outputs, call.params["dim"]
    run_argsort(program, x, order := program.temporary(dtypes.int32, x.spec.shape), dim)
    places = [order, ranks, result]
    program.for_each(_pick, result.spec.numel, places, lines_of(places, dim, result.spec.shape), x.spec.shape[dim] - 1)


def _search(k: Builder, size: Value, operands: list[Operand], space: Space, row: Dim, is_right: bool) -> None:
    (rows, values, result), (first, at_value, at_result) = operands, offsets(space, item(k, size))
    length, (step,) = row
    found = bisected(lambda place: rows.load(first + place * step), length, values.load(at_value), is_right)  # type: ignore[arg-type]
    result.store(at_result, found)


def lower_search(program: GpuProgram, call: Call) -> None:
    rows, places = call.inputs[0].spec, [*call.inputs, *call.outputs]
    row, space = Dim(rows.shape[-1], rows.strides[-1:]), walk(searched_dims(call), 3)
    program.for_each(_search, places[1].spec.numel, places, space, row, call.params["is_right"])
