"""Reflected, repeated and circular padding, a whole row at a time. A copy of its own for a narrow margin is slow."""

from __future__ import annotations

from lamina.core.graphs.schedule import Call
from lamina.devices.common import copies, elements
from lamina.devices.common.spaces import ceil_div, coalesce, count, dims_of
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram, Params, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.target import host_target


@kernel
def _pad_rows(k: Builder, type: ir.Type) -> None:
    task, lanes = Task(k), k.target.lanes(type)
    source, result, rows = task.pointer(type), task.pointer(type), task.space(2)
    per_chunk, size, before, after, first, last, step = task.params(7)
    for _, (at_source, at_result) in rows.walk(*task.share(task.chunk, per_chunk, rows.count)):
        row, padded = source + at_source, result + at_result
        for i in k.loop(before):
            padded[i] = row[first + i * step]
        for i in k.loop(0, size, lanes):  # the last vector overlaps the one before it
            start = k.min(i, size - lanes)
            (padded + (before + start)).store((row + start).load(lanes))
        for i in k.loop(after):
            padded[before + size + i] = row[last + i * step]
    task.done()


def lower_pad_from_inside(program: CpuProgram, call: Call) -> None:
    (source,), (result,), mode, (*margins, last) = (
        call.inputs,
        call.outputs,
        call.params["mode"],
        call.params["margins"],
    )
    size, type = source.spec.shape[-1], elements.WORDS.get(source.spec.dtype.itemsize)
    are_rows = source.buffer >= 0 and source.spec.strides[-1] == result.spec.strides[-1] == 1
    if type is None or not are_rows or not any(last) or not host_target().lanes(type) <= size <= CHUNK_WORK:
        return copies.lower_pad_from_inside(program, call)
    for inner, outer in copies.slabs(source, result, mode, margins):
        rows = coalesce(dims_of([inner, outer], outer.spec.shape)[:-1])
        per_chunk = items_per_chunk(count(rows), 2 * size)
        params: Params = [space(rows, 2), per_chunk, size, *last, *copies.margin_sources(mode, size, last[0])]
        if chunks := ceil_div(count(rows), per_chunk):
            program.launch(_pad_rows(type), [inner, outer], params, chunks=chunks, work=2 * outer.spec.numel)
