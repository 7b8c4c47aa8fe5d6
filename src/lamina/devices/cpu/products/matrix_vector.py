"""A float matrix times a vector. The matrix is read where it lies, for several results at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from lamina.core.graphs.schedule import Place
from lamina.devices.common import elements
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, round_up
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, bf16, f32, f64, u16, u32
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

    def __init__(self, k: Builder, type: Type, result: Type) -> None:
        self.task = task = Task(k)
        self._starts, self._batches = [task.pointer(each) for each in (type, type, result)], task.space(3)
        self.length, self.depth, self.step, self.vector_step, batches, results, across = task.params(7)
        self._range = task.share(task.chunk // across, batches, self._batches.count)
        self.first, self.end = task.share(task.chunk % across, results, self.length)

    def batches(self) -> Iterator[list[Pointer]]:
        for _, offsets in self._batches.walk(*self._range):
            yield [start + offset for start, offset in zip(self._starts, offsets)]
        self.task.done()


def totals(k: Builder, sums: Sequence[Value]) -> Value:
    """A vector with the total of each sum's lanes: a transposition that adds at every step."""
    n = block = len(sums)
    while sums[0].lanes > n:
        sums = [low + high for low, high in map(k.halves, sums)]
    while block := block // 2:
        upper = [n + lane - block if lane & block else lane for lane in range(n)]
        lower = [n + lane if lane & block else lane + block for lane in range(n)]
        sums = [k.shuffle(a, b, upper) + k.shuffle(a, b, lower) for a, b in zip(sums[:block], sums[block:])]
    return sums[0]


def _held(stored: Type) -> Type:
    return f64 if stored is f64 else f32


def _terms(depth: Value, stored: Type) -> Iterator[Callable[[Pointer], list[Value]]]:
    """Loop over a row. Each turn gives a function that loads that turn's terms, as one or two vectors."""
    k, type = depth.k, _held(stored)
    lanes = k.target.lanes(stored)

    def widened(x: Value) -> list[Value]:
        if stored is bf16:  # the even and the odd ones, which takes no shuffle
            return [(x.bits_as(u32) << 16).bits_as(f32), (x.bits_as(u32) & 0xFFFF0000).bits_as(f32)]
        return [x] if stored is type else [half.to(f32) for half in k.halves(x)]

    for start, some in k.vectors(depth, lanes):
        if some is None or stored is type:
            yield lambda row, start=start, some=some: widened((row + start).load(lanes, some))  # type: ignore[misc]
        else:  # few processors mask 16 bits, so the last vector overlaps the one before it
            is_old = k.first_lanes(lanes - some, lanes)
            yield lambda row, is_old=is_old: widened(  # type: ignore[misc]
                k.select(is_old, 0, (row + (depth - lanes)).cast(u16).load(lanes)).bits_as(stored)
            )


@kernel
def _dot_rows(k: Builder, stored: Type, of_result: Type) -> None:
    """Each result's terms lie side by side. Past the end, the last row repeats."""
    it, type = _Operands(k, stored, of_result), _held(stored)
    lanes = k.target.lanes(type)
    height = min(lanes, _DOTS)
    for matrix, vector, result in it.batches():
        for first in k.loop(it.first, it.end, height):
            rows = [matrix + k.min(first + n, it.end - 1) * it.step for n in range(height)]
            sums = [k.var(k.constant(0, type, lanes)) for _ in rows]
            for load in _terms(it.depth, stored):
                xs = load(vector)
                for row, total in zip(rows, sums):
                    for term, x in zip(load(row), xs):
                        total.set(k.fma(term, x, total))
            results = totals(k, sums).to(of_result)
            with k.when(first + height <= it.end):
                (result + first).store(results)
            with k.otherwise():
                (result + first).store(results, it.end - first)


@kernel
def _add_rows(k: Builder, stored: Type, of_result: Type) -> None:
    """The results' terms lie side by side. A last vector overlaps the one before it, so none needs a mask."""
    it, type = _Operands(k, stored, of_result), _held(stored)
    lanes = k.target.lanes(type)
    for matrix, vector, result in it.batches():
        for first in k.loop(it.first, it.end, _VECTORS * lanes):
            columns = [k.min(first + n * lanes, it.length - lanes) for n in range(_VECTORS)]
            sums = [k.var(k.constant(0, type, lanes)) for _ in columns]
            for term in k.loop(it.depth):
                row, x = matrix + term * it.step, vector[term * it.vector_step].to(type).spread(lanes)
                for column, total in zip(columns, sums):
                    total.set(k.fma((row + column).load(lanes).to(type), x, total))
            for column, total in zip(columns, sums):
                (result + column).store(total.to(of_result))


def try_matrix_vector(program: CpuProgram, places: Sequence[Place], kept: list[Dim], summed: list[Dim]) -> bool:
    """C = the sum of A * B, if only one of them varies along C's runs. Each dimension has a stride for A, B and C."""
    dtype = places[0].spec.dtype
    kept = coalesce(sorted(kept, key=lambda dim: -abs(dim.strides[2])))
    if not dtype.is_floating_point or not kept or len(summed := coalesce(summed)) != 1:
        return False
    order = (0, 1, 2) if kept[-1].strides[0] else (1, 0, 2)
    depth, *batches, results = (Dim(size, tuple([steps[n] for n in order])) for size, steps in (*summed, *kept))
    if results.strides[1:] != (0, 1) or not depth.size:
        return False
    type, terms = elements.STORED[dtype], results.size * depth.size
    lanes, types = host_target().lanes(_held(type)), (type, elements.STORED[places[2].spec.dtype])
    fewest = 2 * lanes if type.size == 2 else 1
    if depth.strides[:2] == (1, 1) and fewest <= depth.size <= _MOST_TERMS * lanes and results.size >= _DOTS // 2:
        product, step = _dot_rows(*types), results.strides[0]
    elif results.strides[0] == 1 and results.size >= lanes and depth.size <= _MOST_TERMS:
        if abs(depth.strides[0]) * depth.size * type.size > _CACHED_BYTES:
            return False
        product, step = _add_rows(*types), depth.strides[0]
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
