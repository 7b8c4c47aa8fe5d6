"""Sums of products over any strides: matrix products, einsum and convolutions.

Batches, rows, columns and depth may each span many dimensions. Large products run on tiles. Thin, small, integer and
complex ones are a fused multiplication and sum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.region import Region, RegionStep
from lamina.devices.common import elements
from lamina.devices.common.spaces import Dim, ceil_div, count, dims_of, round_up
from lamina.devices.gpu.elementwise.evaluation import Evaluation
from lamina.devices.gpu.elementwise.loops import BUSY_GROUPS, reduce_over, walk
from lamina.devices.gpu.products.tiles import Panel, Tile, Tiler
from lamina.devices.gpu.runtime.arguments import Operand, Space, divided, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value

A, B, C = range(3)

TILES = (Tile(16, 16, 4, 4, 16), Tile(16, 16, 8, 8, 8), Tile(8, 8, 4, 4, 8), Tile(16, 4, 4, 4, 8), Tile(4, 16, 4, 4, 8))

# With fewer rows or columns than this, most of a tile would be idle.
_THIN = 5
# A group sums at least the first of these terms if it can, and at most the second.
_LEAST_DEPTH, _MOST_DEPTH = 256, 1 << 14


class Product(NamedTuple):
    """C = the sum over `depth` of A B. Each dimension has a stride for A, for B and for C."""

    places: tuple[Place, Place, Place]
    batches: list[Dim]
    rows: list[Dim]
    columns: list[Dim]
    depth: list[Dim]
    tiling: int | None = None

    def transposed(self) -> Product:
        """The same sums, with A and B exchanged."""
        a, b, c = self.places
        groups = self.batches, self.columns, self.rows, self.depth
        batches, rows, columns, depth = ([Dim(n, (y, x, z)) for n, (x, y, z) in dims] for dims in groups)
        return Product((b, a, c), batches, rows, columns, depth, self.tiling)


def _step(dims: Sequence[Dim], operand: int) -> int:
    return abs(dims[-1].strides[operand]) or 1 << 62


def _ordered(dims: Sequence[Dim], operand: int) -> list[Dim]:
    return walk(sorted(dims, key=lambda dim: -_step([dim], operand)), 3)


def product_of(places: tuple[Place, Place, Place], groups: Sequence[list[Dim]], tiling: int | None) -> Product:
    """From its batches, rows, columns and depth. Each group is coalesced, and C's neighbours lie along the columns."""
    batches, rows, columns = (_ordered(dims, C) for dims in groups[:3])
    larger = A if count(rows) >= count(columns) else B
    product = Product(places, batches, rows, columns, _ordered(groups[3], larger), tiling)
    return product.transposed() if _step(rows, C) < _step(columns, C) else product


def lower_contract(program: GpuProgram, call: Call) -> None:
    a, b, c = places = (*call.inputs, *call.outputs)
    sizes, strides = dict[int, int](), list[dict[int, int]]()
    for place, labels in zip(places, call.params["labels"]):
        sizes.update(zip(labels, place.spec.shape))
        strides.append(dict(zip(labels, place.spec.strides)))
    groups: list[list[Dim]] = [[], [], [], []]
    for label, size in sizes.items():
        in_a, in_b, in_c = (label in each for each in strides)
        group = 3 if not in_c else 0 if in_a and in_b else 1 if in_a else 2
        groups[group].append(Dim(size, tuple([each.get(label, 0) for each in strides])))
    program.multiply(program, product_of((a, b, c), groups, call.hints.tiling))


@lru_cache
def multiply_and_add(dtype: DType, result: DType | None = None) -> Region:
    wide = dtypes.widened(dtype)
    steps = RegionStep(p.mul, (0, 1), (wide, wide), wide), RegionStep(p.sum, (2,), (wide,), result or dtype)
    return Region((dtype, dtype), steps, (3,))


@lru_cache
def _add(dtype: DType) -> Region:
    wide = dtypes.widened(dtype)
    return Region((wide,), (RegionStep(p.sum, (0,), (wide,), dtype),), (1,))


@dataclass(frozen=True)
class _Tiling:
    tile: Tile
    runs_in_depth: tuple[bool, bool]
    keeps_product: bool = True
    # The region that runs on the finished sums, and which of its inputs they are.
    epilogue: Region | None = None
    reader: int = 0


class _Sizes(NamedTuple):
    rows: Any
    columns: Any
    depth: Any
    # The depth is summed in parts of `share` terms, whose results lie `spacing` elements apart.
    parts: Any
    share: Any
    spacing: Any


def _tiled(
    k: Builder, tiling: _Tiling, operands: list[Operand], spaces: list[Space], sizes: _Sizes, following: Any
) -> None:
    tile, (batches, rows, columns, depth) = tiling.tile, spaces
    group, thread = k.workgroup(tile.threads)
    group, left = divided(group, (sizes.columns + tile.width - 1) // tile.width)
    group, top = divided(group, (sizes.rows + tile.height - 1) // tile.height)
    batch, part = divided(group, sizes.parts)
    top, left, start = top * tile.height, left * tile.width, offsets(batches, batch)

    def along(space: Space, operand: int) -> Callable[[Value], Value]:
        own = [(size, [strides[operand]]) for size, strides in space]
        return lambda position: offsets(own, position)[0]

    def panel(operand: int, space: Space, first: Value, size: Value) -> Panel:
        def line(i: Value) -> Value:
            return start[operand] + along(space, operand)(first + i)

        return Panel(operands[operand].load, line, along(depth, operand), size - first, tiling.runs_in_depth[operand])

    tiler = Tiler(thread, tile, operands[A].type)
    sums, a, b = tiler.zeros(), panel(A, rows, top, sizes.rows), panel(B, columns, left, sizes.columns)
    tiler.accumulate(sums, a, b, part * sizes.share, k.min((part + 1) * sizes.share, sizes.depth))

    wanted = [left + tiler.column(j) for j in range(tile.columns)]
    across = [start[C] + part * sizes.spacing + along(columns, C)(column) for column in wanted]
    for row, (totals,) in tiler.rows_of(sums):
        down = along(rows, C)(top + row)
        for total, column, offset in zip(totals, wanted, across):
            with k.when((top + row < sizes.rows) & (column < sizes.columns)):
                if tiling.keeps_product:
                    operands[C].store(down + offset, total)
                if (region := tiling.epilogue) is not None:
                    # C is dense, so an offset in it is a position in the epilogue's space.
                    known = {tiling.reader: total.to(elements.STORED[region.inputs[tiling.reader]]).to(total.type)}
                    here = Evaluation(k, region, following[0], offsets(following[1], down + offset), None, known)
                    here.store(range(len(region.outputs)))


def _is_dense(dims: Sequence[Dim], operand: int) -> bool:
    return all(dim.strides[operand] == count(dims[number + 1 :]) for number, dim in enumerate(dims) if dim.size > 1)


def _take_epilogue(program: GpuProgram, product: Product) -> tuple[dict[str, Any], Any]:
    """Take over the program's epilogue, if it goes through C once. Gives fields of `_Tiling`, and an argument."""
    (a, b, c), written = product.places, _ordered([*product.batches, *product.rows, *product.columns], C)
    if program.epilogue is None or not _is_dense(written, C):
        return {}, None
    call, is_last_reader = program.epilogue
    operands: list[Any] = [*call.inputs, *call.outputs]
    readers = [number for number, place in enumerate(operands) if place.buffer == c.buffer]
    fits = len(operands) + 2 <= program.driver.limits.buffers
    if len(readers) != 1 or not fits or any(place.buffer in (a.buffer, b.buffer) for place in call.outputs):
        return {}, None
    (reader,), seen = readers, operands[readers[0]]
    dims = walk(sorted(dims_of(operands, call.params["space"]), key=lambda dim: -dim.strides[reader]), len(operands))
    is_whole = count(dims) == count(written) and seen.offset == c.offset and seen.spec.dtype is c.spec.dtype
    if not is_whole or not _is_dense(dims, reader):
        return {}, None
    program.epilogue = operands[reader] = None
    keeps_product = not (is_last_reader and program.is_temporary(c))
    return {"epilogue": call.params["region"], "reader": reader, "keeps_product": keeps_product}, (operands, dims)


def _cost(tile: Tile, batches: int, rows: int, columns: int) -> float:
    """Sums that are computed, wanted or not, weighted by the reads that each needs. Idle groups count in part."""
    groups = batches * ceil_div(rows, tile.height) * ceil_div(columns, tile.width)
    reads = 1 / tile.rows + 1 / tile.columns + 4 / tile.height + 4 / tile.width
    return (groups + BUSY_GROUPS / 16) * tile.height * tile.width * (1 + 2 * reads)


def multiply(program: GpuProgram, product: Product) -> None:
    a, b, c = product.places
    batches, rows, columns, depth = map(count, product[1:5])
    dtype, kept = c.spec.dtype, [*product.batches, *product.rows, *product.columns]
    if min(rows, columns) < _THIN or depth < 2 or not dtype.is_floating_point:
        leader = A if rows >= columns else B
        kept = sorted(kept, key=lambda dim: -_step([dim], leader if depth > _THIN else C))
        region = multiply_and_add(a.spec.dtype, dtype)
        return reduce_over(program, region, product.places, kept, product.depth, [False], leader)

    tile = min(TILES, key=lambda tile: _cost(tile, batches, rows, columns))
    tile = tile if product.tiling is None else TILES[product.tiling]
    groups = batches * ceil_div(rows, tile.height) * ceil_div(columns, tile.width)
    parts = max(min(BUSY_GROUPS // 4 // max(groups, 1), depth // (2 * _LEAST_DEPTH)), ceil_div(depth, _MOST_DEPTH), 1)
    share = round_up(ceil_div(depth, parts), tile.depth)
    runs = _step(product.depth, A) < _step(product.rows, A), _step(product.depth, B) < _step(product.columns, B)
    sizes = _Sizes(rows, columns, depth, parts, share, batches * rows * columns)
    if parts == 1:
        fields, following = _take_epilogue(program, product)
        tiling = _Tiling(tile, runs, **fields)
        operands = a, b, c if tiling.keeps_product else None
        return program.launch(_tiled, groups, tiling, operands, product[1:5], sizes, following)

    partials = program.temporary(dtypes.widened(dtype), (parts, sizes.spacing))
    dense = layout.dense_strides(tuple([dim.size for dim in kept]))
    strides = iter(dense)
    spaces = [[Dim(size, (x, y, next(strides))) for size, (x, y, _) in dims] for dims in product[1:4]]
    program.launch(_tiled, groups * parts, _Tiling(tile, runs), (a, b, partials), (*spaces, product.depth), sizes, None)
    joined = [Dim(dim.size, (stride, dim.strides[C])) for dim, stride in zip(kept, dense)]
    reduce_over(program, _add(dtype), [partials, c], joined, [Dim(parts, (sizes.spacing, 0))], [False], 0)
