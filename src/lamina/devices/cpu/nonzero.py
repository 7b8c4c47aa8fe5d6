"""Finding where a mask holds. Each chunk counts its hits, and then writes them after those of the chunks before it."""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core.graphs.extent import computed
from lamina.core.graphs.schedule import Call
from lamina.devices.common.copies import dense
from lamina.devices.common.spaces import ceil_div, round_up
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.ir import boolean, f32, i32, i64, u8
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

# Hits are collected in stretches of this many elements. So many neighbours are passed over at once if none holds.
_STRETCH, _GROUP = 1024, 32
_MOST_CHUNKS = 256


@kernel
def _count_hits(k: Builder) -> None:
    task = Task(k)
    mask, counts, (length, per_chunk) = task.pointer(boolean), task.pointer(i64), task.params(2)
    (first, stop), total = task.share(task.chunk, per_chunk, length), k.var(0)
    for start in k.loop(first, stop, _STRETCH):
        hits = k.var(k.constant(0, u8, _GROUP))
        for group, partial in k.vectors(k.min(stop - start, _STRETCH), _GROUP):
            hits += (mask + (start + group)).load(_GROUP, partial).to(u8)
        total += k.across(Value.__add__, hits.to(i32)).to(i64)
    counts[task.chunk] = total.get()
    task.done()


def _collect(k: Builder, mask: Pointer, length: Value, hits: Pointer) -> Value:
    """Each element is noted, and overwritten unless it holds: a branch would often be mispredicted."""
    found = k.var(0)
    for group, partial in k.vectors(length, _GROUP):
        with k.when(k.any((mask + group).load(_GROUP, partial))):
            for lane in range(_GROUP) if partial is None else k.loop(partial):
                hits[found] = (group + lane).to(i32)
                found += mask[group + lane].to(i64)
    return found.get()


def _advanced(index: Value, size: Value, steps: Value) -> tuple[Value, Value]:
    """An index along a dimension after some steps, fewer than a stretch, and how often it has gone round."""
    k = index.k
    beyond, period = steps - k.min(size - index, _STRETCH).to(i32), k.min(size, _STRETCH).to(f32)
    rounds = k.select(beyond < 0, 0, ((beyond.to(f32) + 0.5) * (1 / period)).to(i32) + 1)
    rest = beyond - (rounds - 1) * period.to(i32)
    return k.select(beyond < 0, index + steps.to(i64), rest.to(i64)), rounds


@kernel
def _nonzero(k: Builder, rank: int, is_dense: bool) -> None:
    task, lanes = Task(k), k.target.lanes(i32)
    mask, counts, result = task.pointer(boolean), task.pointer(i64), task.pointer(i64)
    (length, per_chunk, wanted, between_dims, between_hits), sizes = task.params(5), task.params(rank)
    (first, stop), found, hits = task.share(task.chunk, per_chunk, length), k.var(0), k.array(i32, _STRETCH + lanes)
    for chunk in k.loop(task.chunk):
        found += counts[chunk]
    for start in k.loop(first, stop, _STRETCH):
        count = k.max(k.min(_collect(k, mask + start, k.min(stop - start, _STRETCH), hits), wanted - found), 0)
        indices, rest = list[Value](), start
        for size in sizes[:0:-1]:
            indices, rest = [rest % size, *indices], rest // size
        for hit, partial in k.vectors(count, lanes):
            steps = (hits + hit).load(lanes)
            for dim in reversed(range(rank)):
                index, steps = _advanced(indices[dim - 1], sizes[dim], steps) if dim else (rest + steps.to(i64), steps)
                place = result + (dim * between_dims + (found + hit) * between_hits)
                place.store(index, partial, None if is_dense else between_hits)
        found += count
    for missing in k.loop(found.get(), k.select(stop == length, wanted, 0)):
        for dim in range(rank):
            result[dim * between_dims + missing * between_hits] = -1
    task.done()


def lower_nonzero(program: CpuProgram, call: Call) -> None:
    mask, (result,) = dense(program, call.inputs[0]), call.outputs
    (rank, wanted), length = result.spec.shape, mask.spec.numel
    per_chunk = computed(max, 2 * CHUNK_WORK, round_up(length // _MOST_CHUNKS, _STRETCH))
    chunks = ceil_div(length, per_chunk) or 1
    counts = program.temporary(dtypes.int64, (chunks,))
    program.launch(_count_hits(), [mask, counts], [length, per_chunk], chunks=chunks - 1, work=length // 8)
    program.launch(
        _nonzero(rank, result.spec.strides[1] == 1),
        [mask, counts, result],
        [length, per_chunk, wanted, *result.spec.strides, *mask.spec.shape],
        chunks=chunks,
        work=length + result.spec.numel,
    )
