"""Finding where a mask holds, with no memory but the result's."""

from __future__ import annotations

from lamina.core.graphs.schedule import Call
from lamina.devices.common.spaces import Dim
from lamina.devices.cpu.runtime.program import CpuProgram, Params
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.values import Value

# This many neighbours are passed over at once if none of them holds.
_STRETCH = 32


@kernel
def _nonzero(k: Builder, rank: int) -> None:
    """The space of rows gives the mask's offset, and then each index but the last as if it were an offset."""
    task = Task(k)
    mask, result, rows = task.pointer(ir.boolean), task.pointer(ir.i64), task.space(rank)
    length, step, count, between_dims, between_hits = task.params(5)
    found = k.var(0)

    def note(indices: list[Value]) -> None:
        for dim, index in enumerate(indices):
            result[dim * between_dims + found * between_hits] = index

    for _, (offset, *indices) in rows.walk():
        row = mask + offset
        for start in k.loop(0, length, _STRETCH):
            stop, may_hold = k.min(start + _STRETCH, length), k.var(k.constant(1, ir.boolean))
            with k.when((step == 1) & (stop - start == _STRETCH)):
                may_hold.set(k.any((row + start).load(_STRETCH)))
            with k.when(may_hold.get()):
                # Each element is noted, and overwritten unless it holds: a branch would often be mispredicted.
                for i in k.loop(start, stop):
                    with k.when(found == count):
                        task.done()
                    note([*indices, i])
                    found += row[i * step].to(ir.i64)
    with k.forever():
        k.break_if(found >= count)
        note([k.constant(-1)] * rank)
        found += 1
    task.done()


def lower_nonzero(program: CpuProgram, call: Call) -> None:
    (mask,), (result,) = call.inputs, call.outputs
    *outer, (length, step) = zip(mask.spec.shape, mask.spec.strides)
    rank, count = result.spec.shape
    rows = [
        Dim(size, (stride, *[int(other == dim) for other in range(rank - 1)]))
        for dim, (size, stride) in enumerate(outer)
    ]
    params: Params = [space(rows, rank), length, step, count, *result.spec.strides]
    program.launch(_nonzero(rank), [mask, result], params, chunks=1, work=mask.spec.numel + result.spec.numel)
