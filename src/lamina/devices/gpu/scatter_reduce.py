"""The largest, the smallest or the product of the values that go to each place.

Atomics are too narrow for some dtypes, so what the values compete for is a table of the winners' positions. Factors are
sorted by their places, so that their order is fixed.
"""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.errors import IndexOutOfRange
from lamina.core.graphs.schedule import Call
from lamina.core.primitives.indexing import along, out_of_range
from lamina.devices.common import elements
from lamina.devices.common.lowered import number
from lamina.devices.common.regions import copy
from lamina.devices.gpu.elementwise.loops import Lines, lines_of
from lamina.devices.gpu.indexing import Selection
from lamina.devices.gpu.runtime.arguments import Check, Operand, divided, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value


def _compete(
    k: Builder, size: Value, operands: list[Operand], lines: Lines, slots: Value, is_max: bool, check: Check
) -> None:
    """NaN beats every number, and of equal values the later one wins, so the order of the threads does not matter."""
    (index, src, winners), (line, position) = operands, divided(item(k, size), lines.length)
    starts, steps = offsets(lines.space, line), lines.steps
    slot, mine = index.load(starts[0] + position * steps[0]).to(ir.i64), src.load(starts[1] + position * steps[1])
    check.fail(is_bad := (slot < 0) | (slot >= slots.to(ir.i64)), slot)
    with k.when(is_bad):
        k.finish()
    place = winners.pointer + (starts[2] + slot.to(k.index) * steps[2])

    def beats(a: Value, b: Value) -> Value:
        is_better = a > b if is_max else a < b
        return is_better | ((a != a) & (b == b)) if a.type.kind == "float" else is_better

    with k.forever():
        leader = place.atomic_load()
        theirs = src.load(starts[1] + k.max(leader, 0) * steps[1])
        k.break_if((leader >= 0) & (beats(theirs, mine) | (~beats(mine, theirs) & (leader > position))))
        k.break_if(place.atomic_replace(leader, position))


def _collect(k: Builder, size: Value, operands: list[Operand], lines: Lines, is_max: bool, with_self: bool) -> None:
    (base, src, winners, result), (line, slot) = operands, divided(item(k, size), lines.length)
    starts, steps = offsets(lines.space, line), lines.steps
    own, winner = k.var(base.load(starts[0] + slot * steps[0])), winners.load(starts[2] + slot * steps[2])
    with k.when(winner >= 0):
        best = src.load(starts[1] + winner * steps[1])
        own.set(elements.apply(p.maximum if is_max else p.minimum, own.get(), best) if with_self else best)  # type: ignore[arg-type]
    result.store(starts[3] + slot * steps[3], own.get())


def _multiply(program: GpuProgram, call: Call) -> None:
    (base, index, src), (result,), params = call.inputs, call.outputs, call.params
    selection = Selection(program, result, [index], along(params["dim"], params["name"]))
    selection.launch("clear")  # which only checks
    copy(program, base, result)
    if not params["with_self"]:
        copy(program, number(1), one := program.temporary(result.spec.dtype, ()))
        selection.launch("set", one)
    if src.spec.numel:
        selection.add_in_order(src, p.prod)


def lower_scatter_reduce(program: GpuProgram, call: Call) -> None:
    if call.params["combine"] == "prod":
        return _multiply(program, call)
    (base, index, src), (result,), dim = call.inputs, call.outputs, call.params["dim"]
    is_max, slots = call.params["combine"] == "amax", base.spec.shape[dim]
    copy(program, number(-1), winners := program.temporary(dtypes.int32, base.spec.shape))
    check = program.check([(IndexOutOfRange, out_of_range(call.params["name"], dim, slots))])
    rivals, places = [index, src, winners], [base, src, winners, result]
    program.for_each(_compete, src.spec.numel, rivals, lines_of(rivals, dim, src.spec.shape), slots, is_max, check)
    lines = lines_of(places, dim, base.spec.shape)
    program.for_each(_collect, base.spec.numel, places, lines, is_max, call.params["with_self"])
