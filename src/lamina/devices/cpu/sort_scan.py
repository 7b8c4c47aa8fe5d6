"""Kernels that go through each row in order: sorting, and running sums and products."""

from __future__ import annotations

from collections.abc import Iterator

from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call
from lamina.devices.common import elements
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import Kernel, kernel
from lamina.kernel.values import Pointer, Value

# What a word has left beside a key of 32 bits, signed or not.
_INDEX_BITS = 31


class _Rows:
    """This chunk's rows of a source and a result, whose elements have this many `parts`."""

    def __init__(self, task: Task, source: ir.Type, result: ir.Type, parts: int = 1) -> None:
        self.parts = parts
        self.task, self.source, self.result = task, task.pointer(source), task.pointer(result)
        self.space = task.space(2)
        self.length, self.source_step, self.result_step, self.per_chunk = task.params(4)

    def __iter__(self) -> Iterator[tuple[Pointer, Pointer]]:
        for _, (source, result) in self.space.walk(*self.task.share(self.task.chunk, self.per_chunk, self.space.count)):
            yield self.source + source * self.parts, self.result + result * self.parts


def _launch(program: CpuProgram, call: Call, rows: Kernel, work_per_element: int, scratch_per_element: int = 0) -> None:
    (source,), (result,), dim = call.inputs, call.outputs, call.params["dim"]
    dims = [Dim(*pair) for pair in zip(source.spec.shape, zip(source.spec.strides, result.spec.strides))]
    row, others = dims[dim], coalesce(layout.replace_at(dims, dim))  # type: ignore[arg-type]
    per_chunk = items_per_chunk(count(others), row.size * work_per_element)
    program.launch(
        rows,
        [source, result],
        [space(others, 2), row.size, *row.strides, per_chunk],
        chunks=ceil_div(count(others), per_chunk),
        work=count(dims) * work_per_element,
        scratch_bytes=row.size * scratch_per_element,
    )


@kernel
def _scan(k: Builder, dtype: DType, combine: str) -> None:
    task, type, parts = Task(k), elements.STORED[dtype], 2 if dtype.is_complex else 1
    rows, wide = _Rows(task, type, type, parts), ir.f64 if type.kind == "float" else type
    for source, result in rows:
        total = [k.var(k.constant(combine == "prod" and not part, wide)) for part in range(parts)]
        for i in k.loop(rows.length):
            value = [source[i * rows.source_step * parts + part].to(wide) for part in range(parts)]
            operands = elements.whole([x.get() for x in total]), elements.whole(value)
            for part, x in enumerate(elements.parts(elements.apply(p.mul if combine == "prod" else p.add, *operands))):
                total[part].set(x)
                result[i * rows.result_step * parts + part] = x.to(type)
    task.done()


def lower_scan(program: CpuProgram, call: Call) -> None:
    _launch(program, call, _scan(call.inputs[0].spec.dtype, call.params["combine"]), 8)


def _sort_key(x: Value) -> Value:
    """An integer that orders as `x` does, with NaN last and the two zeros equal. It fits 32 bits if `x` does."""
    if x.type.kind != "float":
        return x.to(ir.i64)
    real, whole = (ir.f64, ir.i64) if x.type.size == 8 else (ir.f32, ir.i32)
    x = x.to(real)
    magnitude = abs(x).bits_as(whole)
    return x.k.select(x != x, (1 << whole.bits - 1) - 1, x.k.select(x < 0, -magnitude, magnitude)).to(ir.i64)


def _merge(k: Builder, source: Pointer, target: Pointer, start: Value, middle: Value, stop: Value, words: int) -> None:
    """Merge two sorted runs of records that start with their keys, without a branch that depends on the keys."""
    left, right = k.var(start), k.var(middle)
    for position in k.loop(start, stop):
        is_smaller = source[words * k.min(right, stop - 1)] < source[words * k.min(left, stop - 1)]
        takes_right = (left >= middle) | ((right < stop) & is_smaller)
        (target + words * position).store((source + words * k.select(takes_right, right, left)).load(words))
        right += takes_right.to(ir.i64)
        left += (~takes_right).to(ir.i64)


@kernel
def _argsort(k: Builder, type: ir.Type, descending: bool, words: int, borrows_result: bool) -> None:
    """A record is a key and an index, in two words or in the halves of one. Merges go to and fro between two arrays."""
    task = Task(k)
    rows = _Rows(task, type, ir.i64)
    n = rows.length
    scratch = task.scratch(ir.i64, words * n)
    spare = None if borrows_result else task.scratch(ir.i64, words * n)
    for source, result in rows:
        for i in k.loop(n):
            key = _sort_key(source[i * rows.source_step])
            key = ~key if descending else key
            for word, value in enumerate([key, i] if words == 2 else [(key << _INDEX_BITS) | i]):
                scratch[words * i + word] = value
        width, runs, merged = k.var(1), k.var(scratch.address), k.var((spare or result).address)
        with k.forever():
            k.break_if(width >= n)
            here, there = runs.get(), merged.get()
            for start in k.loop(0, n, 2 * width):
                middle, stop = k.min(start + width, n), k.min(start + 2 * width, n)
                _merge(k, Pointer(here, ir.i64), Pointer(there, ir.i64), start, middle, stop, words)
            width *= 2
            runs.set(there)
            merged.set(here)
        for i in k.loop(n):
            last = Pointer(runs.get(), ir.i64)[words * i + (words - 1)]
            result[i * rows.result_step] = last if words == 2 else last & (1 << _INDEX_BITS) - 1
    task.done()


def lower_argsort(program: CpuProgram, call: Call) -> None:
    (x,), (result,), dim = call.inputs, call.outputs, call.params["dim"]
    type = elements.STORED[x.spec.dtype]
    words = 1 if type.size <= 4 and x.spec.shape[dim] <= 1 << _INDEX_BITS else 2
    borrows_result = words == result.spec.strides[dim] == 1
    rows = _argsort(type, call.params["descending"], words, borrows_result)
    _launch(program, call, rows, 256, 8 if borrows_result else 16 * words)
