"""Products that do not repay packing: with a vector, with nothing to sum, of tiny matrices, or of 64-bit integers."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Place
from lamina.core.primitives.region import Region, RegionStep
from lamina.devices.common import elements
from lamina.devices.common.regions import add_up
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count
from lamina.devices.cpu.elementwise.loops import run_region
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel.builder import Builder
from lamina.kernel.ir import f64, i64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

# Vectors along a dimension shorter than this lose to scalars that are found through tables.
_SHORT = 6
# The most positions that tables cover: enough for a cache line of each of the three operands.
_TABULATED = 1024


def multiply_and_sum(program: CpuProgram, places: Sequence[Place], kept: list[Dim], summed: list[Dim]) -> None:
    """C = the sum of A * B over the `summed` dimensions. Each dimension has a stride for A, B and C."""
    terms, larger = count(kept) * count(summed), int(places[1].spec.numel > places[0].spec.numel)
    if terms > _TABULATED:
        groups = [coalesce(sorted(dims, key=lambda dim: -abs(dim.strides[larger]))) for dims in (kept, summed)]
        if sum(map(len, groups)) > 3 and all(dims[-1].size < _SHORT for dims in groups if dims):
            return _by_tables(program, list(places), *groups)
    dtype, result, wide = places[0].spec.dtype, places[2].spec.dtype, dtypes.widened(places[0].spec.dtype)
    dims, steps = kept + summed, [RegionStep(p.mul, (0, 1), (wide, wide), wide)]
    axes = () if count(summed) == 1 else tuple(range(len(kept), len(dims)))
    steps.append(RegionStep(p.sum if axes else p.convert, (2,), (wide if axes else result,), result))
    shape = [dim.size for dim in dims]
    shapes = shape, shape, shape[: len(kept)] + [1] * len(summed)
    a, b, c = (place.restrided(shapes[n], [dim.strides[n] for dim in dims]) for n, place in enumerate(places))
    run_region(program, Region((dtype, dtype), tuple(steps), (3,)), [a, b], [c], tuple(shape), axes)


@kernel
def _scattered_product(k: Builder, dtype: DType, result: DType) -> None:
    """One scalar at a time, summed in 64 bits.

    Parameters: the outer spaces of kept and of summed dimensions; the outer kept positions in a chunk; and for the
    inner kept and the inner summed dimensions, their number of positions and the operands' offsets at each.
    """
    task, parts = Task(k), 1 + dtype.is_complex
    wide = f64 if dtype.is_differentiable else i64
    a, b, c = (task.pointer(elements.STORED[each]) for each in (dtype, dtype, result))
    outer_kept, outer_summed, per_chunk = task.space(3), task.space(2), task.param()
    kept_count, kept, summed_count, summed = task.param(), task.table(), task.param(), task.table()
    totals = task.scratch(wide, parts * kept_count)

    def read(data: Pointer, offset: Value) -> list[Value]:
        return [data[parts * offset + part].to(wide) for part in range(parts)]

    for _, (at_a, at_b, at_c) in outer_kept.walk(*task.share(task.chunk, per_chunk, outer_kept.count)):
        for position, (on_a, on_b) in outer_summed.walk():
            for i in k.loop(kept_count):
                row_a, row_b = a + parts * (at_a + on_a + kept[3 * i]), b + parts * (at_b + on_b + kept[3 * i + 1])
                sums = [k.var(k.select(position == 0, 0, totals[parts * i + part])) for part in range(parts)]
                for j in k.loop(summed_count):
                    x, y = read(row_a, summed[2 * j]), read(row_b, summed[2 * j + 1])
                    terms = [x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]] if parts == 2 else [x[0] * y[0]]
                    for total, term in zip(sums, terms):
                        total += term
                for part, total in enumerate(sums):
                    totals[parts * i + part] = total
                    with k.when(position == outer_summed.count - 1):
                        c[parts * (at_c + kept[3 * i + 2]) + part] = total.to(c.type)
    task.done()


def shortest_stride(dim: Dim) -> int:
    """A dimension's shortest step through any operand's memory."""
    return min([abs(stride) for stride in dim.strides if stride], default=0)


def _offsets(dims: list[Dim], operands: int) -> list[int]:
    """The first operands' offsets at every position, one position after another."""
    offsets = [0] * operands
    for size, strides in reversed(dims):
        steps = strides[:operands] * (len(offsets) // operands)
        offsets = [offset + index * step for index in range(size) for offset, step in zip(offsets, steps)]
    return offsets


def _by_tables(program: CpuProgram, places: list[Place], kept: list[Dim], summed: list[Dim]) -> None:
    """For many short dimensions. Those with the shortest strides are tabulated, so that cache lines are used whole."""
    result, shape = places[2], [dim.size for dim in kept]
    # Many terms for few results are summed in parts, so that threads can share them.
    cut = 0
    while count(kept) * count(summed[:cut]) < 16 * _TABULATED and count(summed[cut + 1 :]) >= 2 * CHUNK_WORK:
        cut += 1
    if cut:
        dims = [*summed[:cut], *kept]
        partials = program.temporary(dtypes.widened(result.spec.dtype), [count(summed[:cut]), *shape])
        dense = layout.dense_strides(tuple([dim.size for dim in dims]))
        in_parts = [Dim(size, (a, b, stride)) for (size, (a, b, _)), stride in zip(dims, dense)]
        _launch(program, [*places[:2], partials], in_parts, summed[cut:])
        add_up(program, partials, result.restrided([1, *shape], [0, *[dim.strides[2] for dim in kept]]), (0,))
    else:
        _launch(program, places, kept, summed)


def _launch(program: CpuProgram, places: list[Place], kept: list[Dim], summed: list[Dim]) -> None:
    inner: tuple[list[Dim], list[Dim]] = [], []
    outer: tuple[list[Dim], list[Dim]] = [], []
    every = [(dim, group) for group, dims in enumerate((kept, summed)) for dim in dims]
    for dim, group in sorted(every, key=lambda pair: shortest_stride(pair[0])):
        fits = count(inner[0]) * count(inner[1]) * dim.size <= _TABULATED
        (inner if fits else outer)[group].insert(0, dim)
    items, work = count(outer[0]), 2 * count(inner[0]) * count(summed)
    per_chunk = items_per_chunk(items, work)
    spaces = space(outer[0], 3), space([Dim(size, strides[:2]) for size, strides in outer[1]], 2)
    program.launch(
        _scattered_product(places[0].spec.dtype, places[2].spec.dtype),
        places,
        [*spaces, per_chunk, count(inner[0]), _offsets(inner[0], 3), count(inner[1]), _offsets(inner[1], 2)],
        chunks=ceil_div(items, per_chunk),
        work=items * work,
        scratch_bytes=16 * count(inner[0]),
    )
