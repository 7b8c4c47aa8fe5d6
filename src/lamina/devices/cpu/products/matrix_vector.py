"""A float matrix times a vector. The matrix is read where it lies, for several results at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lamina.core import dtypes
from lamina.core.graphs.schedule import Place
from lamina.devices.common import elements
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, round_up
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type
from lamina.kernel.jit import kernel
from lamina.kernel.target import host_target
from lamina.kernel.values import Pointer, Value

# So many sums at once keep the multipliers busy, and leave registers for their addresses.
_DOTS, _VECTORS = 8, 4
# A lane adds up at most this many terms. Longer sums are left to the reductions, which work in float64.
_MOST_TERMS = 512
# Going down its columns is fast only while a matrix stays in cache.
_CACHED_BYTES = 1 << 20
_MULTIPLY_ADDS_PER_WORK = 4


class _Operands:
    """Operands: the matrix, the vector and the result.

    Parameters: the space of batches; the number of results, and of terms in each; the stride between the matrix's runs,
    and the vector's; and a chunk's batches and results, with the number of chunks across.
    """

    def __init__(self, k: Builder, type: Type) -> None:
        self.task = task = Task(k)
        self._starts, self._batches = [task.pointer(type) for _ in range(3)], task.space(3)
        self.length, self.depth, self.step, self.vector_step, batches, results, across = task.params(7)
        self._range = task.share(task.chunk // across, batches, self._batches.count)
        self.first, self.end = task.share(task.chunk % across, results, self.length)

    def batches(self) -> Iterator[list[Pointer]]:
        for _, offsets in self._batches.walk(*self._range):
            yield [start + offset for start, offset in zip(self._starts, offsets)]
        self.task.done()


def _totals(k: Builder, sums: Sequence[Value]) -> Value:
    """A vector with the total of each sum's lanes: a transposition that adds at every step."""
    n = block = len(sums)
    while sums[0].lanes > n:
        sums = [low + high for low, high in map(k.halves, sums)]
    while block := block // 2:
        upper = [n + lane - block if lane & block else lane for lane in range(n)]
        lower = [n + lane if lane & block else lane + block for lane in range(n)]
        sums = [k.shuffle(a, b, upper) + k.shuffle(a, b, lower) for a, b in zip(sums[:block], sums[block:])]
    return sums[0]


@kernel
def _dot_rows(k: Builder, type: Type) -> None:
    """Each result's terms lie side by side. Past the end, the last row repeats."""
    it, lanes = _Operands(k, type), k.target.lanes(type)
    height = min(lanes, _DOTS)
    for matrix, vector, result in it.batches():
        for first in k.loop(it.first, it.end, height):
            rows = [matrix + k.min(first + n, it.end - 1) * it.step for n in range(height)]
            sums = [k.var(k.constant(0, type, lanes)) for _ in rows]
            for start, some in k.vectors(it.depth, lanes):
                x = (vector + start).load(lanes, some)
                for row, total in zip(rows, sums):
                    total.set(k.fma((row + start).load(lanes, some), x, total))
            totals = _totals(k, sums)
            with k.when(first + height <= it.end):
                (result + first).store(totals)
            with k.otherwise():
                (result + first).store(totals, it.end - first)


@kernel
def _add_rows(k: Builder, type: Type) -> None:
    """The results' terms lie side by side. A last vector overlaps the one before it, so none needs a mask."""
    it, lanes = _Operands(k, type), k.target.lanes(type)
    for matrix, vector, result in it.batches():
        for first in k.loop(it.first, it.end, _VECTORS * lanes):
            columns = [k.min(first + n * lanes, it.length - lanes) for n in range(_VECTORS)]
            sums = [k.var(k.constant(0, type, lanes)) for _ in columns]
            for term in k.loop(it.depth):
                row, x = matrix + term * it.step, vector[term * it.vector_step].spread(lanes)
                for column, total in zip(columns, sums):
                    total.set(k.fma((row + column).load(lanes), x, total))
            for column, total in zip(columns, sums):
                (result + column).store(total)


def try_matrix_vector(program: CpuProgram, places: Sequence[Place], kept: list[Dim], summed: list[Dim]) -> bool:
    """C = the sum of A * B, if only one of them varies along C's runs. Each dimension has a stride for A, B and C."""
    dtype = places[0].spec.dtype
    kept = coalesce(sorted(kept, key=lambda dim: -abs(dim.strides[2])))
    if dtype not in (dtypes.float32, dtypes.float64) or not kept or len(summed := coalesce(summed)) != 1:
        return False
    order = (0, 1, 2) if kept[-1].strides[0] else (1, 0, 2)
    depth, *batches, results = (Dim(size, tuple([steps[n] for n in order])) for size, steps in (*summed, *kept))
    if results.strides[1:] != (0, 1) or not depth.size:
        return False
    type, terms = elements.STORED[dtype], results.size * depth.size
    lanes = host_target().lanes(type)
    if depth.strides[:2] == (1, 1) and depth.size <= _MOST_TERMS * lanes and results.size >= _DOTS // 2:
        product, step = _dot_rows(type), results.strides[0]
    elif results.strides[0] == 1 and results.size >= lanes and depth.size <= _MOST_TERMS:
        if abs(depth.strides[0]) * depth.size * type.size > _CACHED_BYTES:
            return False
        product, step = _add_rows(type), depth.strides[0]
    else:
        return False
    work = terms // _MULTIPLY_ADDS_PER_WORK
    width = round_up(items_per_chunk(results.size, depth.size // _MULTIPLY_ADDS_PER_WORK), _VECTORS * lanes)
    group, across = items_per_chunk(count(batches), work), ceil_div(results.size, width)
    program.launch(
        product,
        [places[n] for n in order],
        [space(batches, 3), results.size, depth.size, step, depth.strides[1], group, width, across],
        chunks=ceil_div(count(batches), group) * across,
        work=count(batches) * work,
    )
    return True
