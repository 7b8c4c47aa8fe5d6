"""Finding where values go in sorted rows, a vector of them at a time."""

from __future__ import annotations

from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call
from lamina.devices.common import elements
from lamina.devices.common.searching import bisected, searched_dims
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.values import Value

_PER_CHUNK = 1024


@kernel
def _search(k: Builder, dtype: DType, index: ir.Type, is_right: bool) -> None:
    """A step waits for the one before it, so a few registers take turns."""
    task, type, lanes = Task(k), elements.STORED[dtype], 16
    rows, values, result, outer = task.pointer(type), task.pointer(type), task.pointer(ir.i64), task.space(3)
    length, step, size, value_step, result_step, blocks, per_chunk = task.params(7)
    start, stop = task.share(task.chunk % blocks, k.constant(_PER_CHUNK), size)
    for _, (at_row, at_value, at_result) in outer.walk(*task.share(task.chunk // blocks, per_chunk, outer.count)):

        def at(places: Value, first: Value = at_row) -> Value:
            offsets = places * step.to(index)
            return k.vector([rows[first + offsets[lane].to(ir.i64)] for lane in range(lanes)]).to(elements.held(dtype))

        for first in k.loop(start, stop, lanes):
            partial = k.min(stop - first, lanes)
            sought = (values + (at_value + first * value_step)).load(lanes, partial, value_step)
            found = bisected(at, length.to(index), sought.to(elements.held(dtype)), is_right)
            (result + (at_result + first * result_step)).store(found.to(ir.i64), partial, result_step)
    task.done()


def lower_search(program: CpuProgram, call: Call) -> None:
    (rows, _), outer = call.inputs, coalesce(searched_dims(call))
    length, step = rows.spec.shape[-1], rows.spec.strides[-1]
    size, (_, *steps) = outer.pop() if outer and not outer[-1].strides[0] else Dim(1, (0, 0, 0))
    blocks, per_chunk = ceil_div(size, _PER_CHUNK), ceil_div(_PER_CHUNK, size)
    program.launch(
        _search(rows.spec.dtype, ir.i32 if length * (abs(step) or 1) < 1 << 31 else ir.i64, call.params["is_right"]),
        [*call.inputs, *call.outputs],
        [space(outer, 3), length, step, size, *steps, blocks, per_chunk],
        chunks=blocks * ceil_div(count(outer), per_chunk),
        work=count(outer) * size * 64,
    )
