"""Lowering a product: which operand the vectors run along, and how it is cut into blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.primitives.region import Region, Step
from lamina.core.schedule import Call, Place
from lamina.devices import elements
from lamina.devices.cpu.contraction import blocks
from lamina.devices.cpu.contraction.epilogues import take_epilogue
from lamina.devices.cpu.contraction.tiles import TILE_ROWS, panel_width
from lamina.devices.cpu.loops import add_up, run_region
from lamina.devices.cpu.program import CHUNK_WORK, Program, ceil_div, round_up
from lamina.devices.cpu.task import Dim, coalesce, count, space
from lamina.devices.cpu.threads import pool
from lamina.kernel.target import host_target

A, B, C = range(3)

# What copying one element costs, in multiply-adds of one element: along a run, across runs, and one by one.
_COPY, _TRANSPOSE, _GATHER = 5, 10, 24
_MULTIPLY_ADDS_PER_WORK = 8
_CHUNKS_PER_THREAD = 4
_STAGED_BYTES = 256 << 10


def packed_width(dtype: DType) -> int:
    return panel_width(host_target(), elements.STORED[dtype]) if dtype in (dtypes.float32, dtypes.float64) else 0


def lower_contract(program: Program, call: Call) -> None:
    places = [*call.inputs, *call.outputs]
    sizes: dict[int, int] = {}
    strides: dict[int, list[int]] = {}
    for operand, (place, labels) in enumerate(zip(places, call.params["labels"])):
        for label, size, stride in zip(labels, place.spec.shape, place.spec.strides):
            sizes[label] = size
            strides.setdefault(label, [0, 0, 0])[operand] = stride
    dims = {label: Dim(size, tuple(strides[label])) for label, size in sizes.items()}
    kept = call.params["labels"][C]
    summed = [dim for label, dim in dims.items() if label not in kept]
    run_product(program, places, [dims[label] for label in kept], summed, call.hints.tiling)


def run_product(
    program: Program, places: Sequence[Place], kept: list[Dim], summed: list[Dim], tiling: int | None
) -> None:
    """C = the sum of A * B over the `summed` dimensions. Each dimension has a stride for A, B and C.

    An odd `tiling` runs the vectors along the operand that the cost model does not choose; from 2, blocks are narrow.
    """
    if not count(kept):
        return
    rows = [dim for dim in kept if not dim.strides[B]]
    columns = [dim for dim in kept if dim.strides[B] and not dim.strides[A]]
    if not places[A].spec.dtype.is_floating_point or min(count(rows), count(columns)) == 1 or count(summed) <= 1:
        return _multiply_and_sum(program, places, kept, summed)
    batches = [dim for dim in kept if dim.strides[A] and dim.strides[B]]
    batches, rows, columns = [_in_memory_order(dims, C) for dims in (batches, rows, columns)]
    larger = A if count(rows) > count(columns) else B
    product = _Product(list(places), batches, rows, columns, _in_memory_order(summed, larger), (tiling or 0) >= 2)
    sorted([product, product.transposed()], key=_Product.cost)[(tiling or 0) % 2].run(program)


def _in_memory_order(dims: list[Dim], operand: int) -> list[Dim]:
    return coalesce(sorted(dims, key=lambda dim: -abs(dim.strides[operand])))


def _multiply_and_sum(program: Program, places: Sequence[Place], kept: list[Dim], summed: list[Dim]) -> None:
    """For integers, complex numbers, and products with a vector, which use each element too few times to pack it."""
    dtype, wide = places[A].spec.dtype, dtypes.widened(places[A].spec.dtype)
    dims, steps = kept + summed, (Step(p.mul, (0, 1), (wide, wide), wide), Step(p.sum, (2,), (wide,), dtype))
    shape = [dim.size for dim in dims]
    shapes = shape, shape, shape[: len(kept)] + [1] * len(summed)
    a, b, c = (place.restrided(shapes[n], [dim.strides[n] for dim in dims]) for n, place in enumerate(places))
    run_region(
        program, Region((dtype, dtype), steps, (3,)), [a, b], [c], tuple(shape), tuple(range(len(kept), len(dims)))
    )


def _run_length(dims: list[Dim], operand: int) -> int:
    """How many consecutive positions lie side by side in an operand."""
    length = 1
    for dim in reversed(dims):
        if dim.strides[operand] != length:
            break
        length *= dim.size
    return length


def _copy_cost(along: list[Dim], across: list[Dim], operand: int) -> int:
    return _COPY if _run_length(along, operand) >= 16 else _TRANSPOSE if _run_length(across, operand) >= 16 else _GATHER


def _table(dims: list[Dim], *operands: int) -> list[int]:
    return space([Dim(dim.size, tuple([dim.strides[n] for n in operands])) for dim in dims], len(operands))


class _Product(NamedTuple):
    places: list[Place]
    batches: list[Dim]
    rows: list[Dim]
    columns: list[Dim]
    depth: list[Dim]
    is_narrow: bool

    def transposed(self) -> _Product:
        """The same product with A and B exchanged."""
        groups = self.batches, self.columns, self.rows, self.depth
        batches, rows, columns, depth = ([Dim(size, (b, a, c)) for size, (a, b, c) in dims] for dims in groups)
        return _Product([self.places[B], self.places[A], self.places[C]], batches, rows, columns, depth, self.is_narrow)

    @property
    def is_direct(self) -> bool:
        return self.places[C].spec.dtype.itemsize > 2 and _run_length(self.columns, C) == count(self.columns)

    @property
    def packs_a(self) -> bool:
        """A is packed to widen it, or because each step in depth would meet a new cache line."""
        itemsize = self.places[A].spec.dtype.itemsize
        return itemsize == 2 or (abs(self.depth[-1].strides[A]) * itemsize > 128 and count(self.columns) > 32)

    @property
    def b_steps(self) -> tuple[int, int] | None:
        """B's strides between rows and between panels, if it lies in panels or is small enough to do as it is."""
        dtype, width = self.places[B].spec.dtype, packed_width(self.places[B].spec.dtype)
        depth, columns = (
            coalesce([Dim(dim.size, (dim.strides[B],)) for dim in dims]) for dims in (self.depth, self.columns)
        )
        if (
            not width
            or len(depth) > 1
            or columns[-1].strides != (1,)
            or not 0 < depth[0].strides[0] * dtype.itemsize <= 512
        ):
            return None
        if len(columns) == 2 and columns[1].size == width:
            return depth[0].strides[0], columns[0].strides[0]
        is_small = count(self.rows) <= 128 or columns[0].size == width
        return (depth[0].strides[0], width) if len(columns) == 1 and columns[0].size % width == 0 and is_small else None

    def cost(self) -> float:
        rows, columns, depth = count(self.rows), count(self.columns), count(self.depth)
        lanes = host_target().lanes(elements.held(self.places[A].spec.dtype))
        cost = round_up(rows, 2) * max(round_up(columns, lanes), 1.5 * lanes) * depth
        if self.b_steps is None:
            cost += columns * depth * _copy_cost(self.columns, self.depth, B) * ceil_div(rows, blocks.BLOCK_ROWS // 2)
        if self.packs_a:
            cost += rows * depth * _copy_cost(self.rows, self.depth, A) * ceil_div(columns, 256)
        return cost + (0 if self.is_direct else rows * columns * _copy_cost(self.columns, self.rows, C))

    def run(self, program: Program) -> None:
        """A deep product with a small result is summed in parts. Sizes alone decide how many, and not threads."""
        kept, depth = [*self.batches, *self.rows, *self.columns], count(self.depth)
        parts = min(depth // (4 * blocks.BLOCK_DEPTH), (1 << 18) // count(kept), 32)
        if parts < 2:
            return self._launch(program, depth, 0)
        part_depth = round_up(ceil_div(depth, parts - parts % 2), 16)
        result, shape = self.places[C], [dim.size for dim in kept]
        partials = program.temporary(dtypes.widened(result.spec.dtype), [ceil_div(depth, part_depth), *shape])
        dense = iter(layout.dense_strides(tuple(shape)))
        groups = [[Dim(size, (a, b, next(dense))) for size, (a, b, _) in dims] for dims in self[1:4]]
        in_parts = self._replace(
            places=[*self.places[:C], partials], batches=groups[0], rows=groups[1], columns=groups[2]
        )
        in_parts._launch(program, part_depth, count(kept))
        add_up(program, partials, result.restrided([1, *shape], [0, *[dim.strides[C] for dim in kept]]), (0,))

    def _block_size(self, width: int, itemsize: int, copies: int, work: int) -> tuple[int, int]:
        """Blocks that fit the caches and go round the threads evenly. Each packs its own B, so taller is cheaper."""
        rows, columns = count(self.rows), count(self.columns)
        # Packed weights that few rows use stream from memory, and the next block must fit in cache beside this one.
        is_streamed = rows <= blocks.FEW_ROWS and self.b_steps is not None
        widest = blocks.BLOCK_COLUMN_BYTES // (4 if is_streamed else 1 if self.is_direct else 2) // (1 + self.is_narrow)
        across = ceil_div(columns * itemsize, max(widest, width * itemsize))
        staged_rows = _STAGED_BYTES // (itemsize * round_up(ceil_div(columns, across), width))
        down = ceil_div(rows, blocks.BLOCK_ROWS if self.is_direct else min(staged_rows, blocks.BLOCK_ROWS))
        threads = min(pool.count, ceil_div(work, 2 * CHUNK_WORK))
        # Cores run at unequal speeds, so each gets several blocks if that repeats little packing.
        while threads > 1 and copies * down * across < min(_CHUNKS_PER_THREAD * threads, work // (16 * CHUNK_WORK)):
            if columns // (2 * across) >= (128 if self.packs_a else 64):
                across *= 2
            elif rows // (2 * down) >= (192 if self.b_steps is None else 48):
                down *= 2
            else:
                break
        while (chunks := copies * down * across) % threads and chunks < 8 * threads:
            if columns // (across + 1) >= max(width, min(rows // down // 4, 4 * width)):
                across += 1
            elif rows // (down + 1) >= 2 * TILE_ROWS:
                down += 1
            else:
                break
        return min(round_up(ceil_div(rows, down), TILE_ROWS), blocks.BLOCK_ROWS), round_up(
            ceil_div(columns, across), width
        )

    def _launch(self, program: Program, part_depth: int, part_stride: int) -> None:
        stored, result = (elements.STORED[self.places[n].spec.dtype] for n in (A, C))
        held, parts = blocks.held_type(stored), ceil_div(count(self.depth), part_depth)
        batches, rows, columns = count(self.batches), count(self.rows), count(self.columns)
        work = batches * (rows + _COPY) * columns * count(self.depth) // _MULTIPLY_ADDS_PER_WORK
        height, breadth = self._block_size(panel_width(host_target(), held), held.size, batches * parts, work)
        down, across = ceil_div(rows, height), ceil_div(columns, breadth)
        packs_a, is_direct = self.packs_a, self.is_direct
        tables = (
            _table(self.batches, A, B, C),
            _table(self.rows, A, C),
            _table(self.columns, B, C),
            _table(self.depth, A, B),
        )
        fused = take_epilogue(program, self.places, self.rows, self.columns) if batches * parts == 1 else None
        blocking = height, down, breadth, across, part_depth, parts, part_stride, *(self.b_steps or (0, 0))
        program.launch(
            blocks.product(stored, result, packs_a, is_direct),
            fused.places if fused else self.places,
            [*tables, *blocking, *((fused.kernel.address, fused.params) if fused else (0, []))],
            callee=fused.kernel if fused else None,
            chunks=batches * parts * down * across,
            work=work,
            scratch_bytes=blocks.scratch_bytes(stored, height, breadth, packs_a=packs_a, is_direct=is_direct),
        )
