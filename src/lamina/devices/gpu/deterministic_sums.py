"""Adding floats through indices that repeat, in the order of the indices. Atomics would add them in any order."""

from __future__ import annotations

from typing import Any, NamedTuple

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitive import Primitive
from lamina.devices.common.accumulators import Accumulator
from lamina.devices.common.spaces import count
from lamina.devices.gpu.runtime.arguments import Check, Operand, divided, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.devices.gpu.sorting import run_argsort
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value

# One thread may have to add all the terms of a launch.
_MOST_TERMS = 1 << 20


class Spaces(NamedTuple):
    """The slots with their strides in the sums, the picks with theirs in the terms, and the other dimensions."""

    slots: Any
    picks: Any
    rest: Any


def depends_on_order(call: Call) -> bool:
    """Whether a call may add different floats to one element."""
    if call.primitive is p.sparse_product:
        return call.params["length"] is not None
    if call.primitive is not p.put or not call.params["adds"]:
        return False
    _, values, *indices = call.inputs
    return values.spec.dtype.is_differentiable and values.spec.numel > 1 and any(x.spec.numel > 1 for x in indices)


def _add_run(
    k: Builder,
    size: Value,
    combine: Primitive,
    sums: Operand,
    terms: Operand,
    slots: Operand,
    order: Operand,
    spaces: Spaces,
    width: Value,
    start: Value,
    stop: Value,
    check: Check | None,
) -> None:
    """Of the sorted picks from `start` to `stop`, the first that has some slot adds the terms of all that have it."""

    def slot_at(position: Value) -> Value:
        return slots.load(order.load(position))

    first, across = divided(item(k, size), width)
    first, (there, here) = first + start, offsets(spaces.rest, across)
    slot = slot_at(first)
    with k.when((slot < 0) | ((first > start) & (slot_at(k.max(first - 1, 0)) == slot))):
        k.finish()
    if check is not None:
        check.skip_if_failed()
    there, total = there + offsets(spaces.slots, slot)[0], Accumulator(k, combine, sums.dtype, 1)
    total.update(sums.load(there), first, None)
    for position in k.loop(first, stop):
        k.break_if(slot_at(position) != slot)
        total.update(terms.load(here + offsets(spaces.picks, order.load(position))[0]), position, None)
    sums.store(there, total.result(across_lanes=False))


def add_in_order(
    program: GpuProgram, sums: Place, terms: Place, slots: Place, spaces: Spaces, combine: Primitive
) -> None:
    """`slots` has the slot that each pick adds to, or -1 for a bad index. `combine` is `sum` or `prod`."""
    order, picks, width = program.temporary(dtypes.int32, slots.spec.shape), slots.spec.numel, count(spaces.rest)
    run_argsort(program, slots, order, 0)
    step, check = min(_MOST_TERMS, program.driver.limits.iterations), program.check((), [sums])
    for start in range(0, picks, step):
        stop = min(start + step, picks)
        operands = sums, terms, slots, order
        program.for_each(_add_run, (stop - start) * width, combine, *operands, spaces, width, start, stop, check)
