"""Lowering a product: which operand the vectors run along, and how it is cut into blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from lamina.core import dtypes, layout
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call, Place
from lamina.core.spec import Spec
from lamina.devices.common import elements
from lamina.devices.common.regions import add_up, copy
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, round_up
from lamina.devices.cpu.products import blocks
from lamina.devices.cpu.products.epilogues import take_epilogue
from lamina.devices.cpu.products.matrix_vector import try_matrix_vector
from lamina.devices.cpu.products.thin import multiply_and_sum, shortest_stride
from lamina.devices.cpu.products.tiles import TILE_ROWS, panel_width
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram
from lamina.devices.cpu.runtime.task import space
from lamina.devices.cpu.runtime.threads import pool
from lamina.kernel.target import host_target

A, B, C = range(3)

# What copying one element costs, in multiply-adds of one element: along a run, across runs, and one by one.
_COPY, _TRANSPOSE, _GATHER = 5, 10, 24
# And what it costs to start a batch, to start and store one element of a tile, and to write an entry of a table.
_BATCH, _STORE, _ENTRY = 500, 6, 8
# A batch with fewer multiply-adds than this does not repay its start.
_TINY_BATCH = 48
# No convolution has more dimensions of rows, of columns or of depth than this.
_FEW_DIMS = 4
_MULTIPLY_ADDS_PER_WORK = 8
_CHUNKS_PER_THREAD = 4
_STAGED_BYTES = 256 << 10
# With at most this many rows, a product takes B about as fast as memory can give it.
_FEW_ROWS = 64
# A group of rows with fewer multiply-adds than this is over before anything could be fetched.
_WORTH_FETCHING = 1 << 15


def packed_width(dtype: DType) -> int:
    return panel_width(host_target(), elements.STORED[dtype]) if dtype in (dtypes.float32, dtypes.float64) else 0


def lower_contract(program: CpuProgram, call: Call) -> None:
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
    program: CpuProgram, places: Sequence[Place], kept: list[Dim], summed: list[Dim], tiling: int | None
) -> None:
    """C = the sum of A * B over the `summed` dimensions. Each dimension has a stride for A, B and C.

    An odd `tiling` runs the vectors along the operand that the cost model does not choose; from 2, blocks are narrow.
    """
    if not count(kept):
        return
    if count(summed) > 1 and any(size > 1 and not (a or b) for size, (a, b, _) in kept):
        return _run_once_and_repeat(program, places, kept, summed, tiling)
    rows = [dim for dim in kept if not dim.strides[B]]
    columns = [dim for dim in kept if dim.strides[B] and not dim.strides[A]]
    batches = [dim for dim in kept if dim.strides[A] and dim.strides[B]]
    is_thin = min(count(rows), count(columns)) == 1 or count(summed) <= 1
    is_tiny = count(batches) > 64 and count(rows) * count(columns) * count(summed) < _TINY_BATCH
    if is_thin and not is_tiny and try_matrix_vector(program, places, kept, summed):
        return
    if is_thin or is_tiny or not places[A].spec.dtype.is_differentiable:
        return multiply_and_sum(program, places, kept, summed)
    batches, rows, columns = [_in_memory_order(dims, C) for dims in (batches, rows, columns)]
    depth = _in_memory_order(summed, A if count(rows) > count(columns) else B)
    rows, columns, depth = map(_interleaved, (rows, columns, depth))
    product = _Product(list(places), batches, rows, columns, depth, (tiling or 0) >= 2)
    best = []
    for side in (product.in_reals(), product.transposed().in_reals()):
        variants = side.variants() if program.epilogue is None else [side]  # more batches would rule an epilogue out
        best.append(min([(each.cost(), each) for each in variants], key=itemgetter(0)))
    sorted(best, key=itemgetter(0))[(tiling or 0) % 2][1].run(program)


def _run_once_and_repeat(
    program: CpuProgram, places: Sequence[Place], kept: list[Dim], summed: list[Dim], tiling: int | None
) -> None:
    """Where neither operand varies, as along the gradient of a sum, the result is a copy of one slice."""
    kept = sorted(kept, key=lambda dim: -abs(dim.strides[C]))
    once = program.temporary(places[C].spec.dtype, [size if a or b else 1 for size, (a, b, _) in kept])
    dims = [Dim(size, (a, b, c)) for size, c, (_, (a, b, _)) in zip(once.spec.shape, once.spec.strides, kept)]
    run_product(program, [*places[:C], once], dims, summed, tiling)
    copy(program, once, places[C].restrided([dim.size for dim in kept], [dim.strides[C] for dim in kept]))


def _in_memory_order(dims: list[Dim], operand: int) -> list[Dim]:
    return coalesce(sorted(dims, key=lambda dim: -abs(dim.strides[operand])))


def _interleaved(dims: list[Dim]) -> list[Dim]:
    """A block holds only the last of many short dimensions, so those should be the innermost of both operands."""
    is_short = len(dims) > _FEW_DIMS and dims[-1].size < 8
    return coalesce(sorted(dims, key=shortest_stride, reverse=True)) if is_short else dims


def _run_length(dims: list[Dim], operand: int, length: int = 1) -> int:
    """How many consecutive elements lie side by side in an operand, if each position has `length` of them."""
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
    is_complex: bool = False

    def transposed(self) -> _Product:
        """The same product with A and B exchanged."""
        groups = self.batches, self.columns, self.rows, self.depth
        batches, rows, columns, depth = ([Dim(size, (b, a, c)) for size, (a, b, c) in dims] for dims in groups)
        return _Product([self.places[B], self.places[A], self.places[C]], batches, rows, columns, depth, self.is_narrow)

    def in_reals(self) -> _Product:
        """A complex product as the kernel takes it: the two parts of B and C are one more dimension of columns."""
        if not (dtype := self.places[A].spec.dtype).is_complex:
            return self
        places = [place._replace(spec=Spec(dtypes.real_of(dtype), place.spec.device, ())) for place in self.places]
        batches, rows, columns, depth = (
            [Dim(size, (2 * a, 2 * b, 2 * c)) for size, (a, b, c) in dims] for dims in self[1:5]
        )
        return _Product(places, batches, rows, coalesce([*columns, Dim(2, (0, 1, 1))]), depth, self.is_narrow, True)

    def variants(self) -> Iterator[_Product]:
        """Ways to compute this product: with its depth in either operand's order, and with more batches."""
        yield from self._with_more_batches()
        for operand in (A, B) if 1 < len(self.depth) <= _FEW_DIMS else ():
            if (depth := _in_memory_order(self.depth, operand)) != self.depth:
                yield from self._replace(depth=depth)._with_more_batches()

    def _with_more_batches(self) -> Iterator[_Product]:
        """Outer dimensions of the columns or rows can be batches, which share tables. The rest may be contiguous."""
        yield self
        for cut in range(len(self.columns) - 1, 0, -1):
            if (left := count(self.columns[cut:])) >= 8:
                yield self._replace(batches=self._batches_with(self.columns[:cut], B), columns=self.columns[cut:])
            if left >= 256:
                break
        cut = max([n for n in range(len(self.rows)) if count(self.rows[n:]) >= 192], default=0)
        if cut and count(self.depth) <= blocks.BLOCK_DEPTH // 2:
            yield self._replace(batches=self._batches_with(self.rows[:cut], A), rows=self.rows[cut:])

    def _batches_with(self, dims: list[Dim], operand: int) -> list[Dim]:
        """In an order such that consecutive batches share cache lines of C and of the operand."""
        every = [*self.batches, *dims]
        return coalesce(sorted(every, key=lambda dim: -min(abs(dim.strides[operand]), abs(dim.strides[C]))))

    @property
    def steps(self) -> int:
        """The depth, in real multiply-adds."""
        return count(self.depth) * (1 + self.is_complex)

    @property
    def is_direct(self) -> bool:
        return self.places[C].spec.dtype.itemsize > 2 and _run_length(self.columns, C) == count(self.columns)

    @property
    def packs_a(self) -> bool:
        """A is packed to widen it, or because each step in depth would meet a new cache line."""
        itemsize = self.places[A].spec.dtype.itemsize
        is_in_pieces = len(self.depth) > _FEW_DIMS and self.a_is_scattered
        has_gaps = is_in_pieces or abs(self.depth[-1].strides[A]) * itemsize > 128
        return itemsize == 2 or (has_gaps and count(self.columns) > 32)

    @property
    def a_is_scattered(self) -> bool:
        return _run_length(self.depth, A, 1 + self.is_complex) < min(8, count(self.depth))

    @property
    def b_steps(self) -> tuple[int, int] | None:
        """B's strides between rows and between panels, if it lies in panels or is small enough to do as it is."""
        dtype, width = self.places[B].spec.dtype, packed_width(self.places[B].spec.dtype)
        depth, columns = (
            coalesce([Dim(dim.size, (dim.strides[B],)) for dim in dims]) for dims in (self.depth, self.columns)
        )
        if not width or self.is_complex or len(depth) > 1 or columns[-1].strides != (1,) or depth[0].strides[0] <= 0:
            return None
        # Distant rows would evict each other, unless there are few and few tiles read them.
        (size, (step,)), rows = depth[0], count(self.rows)
        if step * dtype.itemsize > 512 and (size > 16 or rows > 16):
            return None
        if len(columns) == 2 and columns[1].size == width:
            return step, columns[0].strides[0]
        is_whole = len(columns) == 1 and columns[0].size % host_target().lanes(elements.held(dtype)) == 0
        return (step, width) if is_whole and (rows <= 128 or columns[0].size == width) else None

    def _reading_cost(self) -> int:
        """Of an element of A where it lies. A tile's rows share a cache line, or else its steps in depth should."""
        if not self.a_is_scattered:
            return 1
        return _COPY if _run_length(self.rows, A, 1 + self.is_complex) > 4 else _GATHER

    def cost(self) -> float:
        batches, rows, columns = count(self.batches), count(self.rows), count(self.columns)
        lanes, depth = host_target().lanes(elements.held(self.places[A].spec.dtype)), count(self.depth)
        steps = self.steps
        cost = _BATCH + round_up(rows, 2) * max(round_up(columns, lanes), 1.5 * lanes) * (steps + _STORE)
        if self.b_steps is None:
            packed = columns * depth * _copy_cost(self.columns, self.depth, B) * ceil_div(rows, blocks.BLOCK_ROWS // 2)
            is_shared = self.batches and not self.batches[-1].strides[B] and steps <= blocks.BLOCK_DEPTH
            cost += packed / (min(self.batches[-1].size, 8) if is_shared else 1)
        if self.packs_a:
            cost += rows * steps * _copy_cost(self.rows, self.depth, A) * ceil_div(columns, 256)
        else:
            cost += rows * steps * ceil_div(columns, 256) * self._reading_cost()
        if not self.is_direct:
            cost += rows * columns * _copy_cost(self.columns, self.rows, C)
        entries = sum([count(dims) * (1 + 8 / dims[-1].size) for dims in (self.rows, self.columns)])
        return batches * (cost + entries * _ENTRY / min(batches, 16))

    def run(self, program: CpuProgram) -> None:
        """A deep product with a small result is summed in parts. Sizes alone decide how many, and not threads."""
        kept, depth = [*self.batches, *self.rows, *self.columns], count(self.depth)
        # Where A is packed, both operands tend to lie along the depth, and a thread wrote one half of each.
        wanted = max(depth // (4 * blocks.BLOCK_DEPTH), 2 if depth >= 2 * blocks.BLOCK_DEPTH and self.packs_a else 1)
        parts = min(wanted, (1 << 18) // count(kept), 32)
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

    def _rows_lead(self) -> bool:
        """Whether A is the bulk, with its batches inside its rows. Other kernels then share it out by rows."""
        rows, columns, depth = map(count, self[2:5])
        is_outermost = self.batches and abs(self.rows[0].strides[A]) > abs(self.batches[0].strides[A])
        return bool(is_outermost) and rows * (depth + columns) > 2 * depth * columns

    def _block_size(self, width: int, itemsize: int, copies: int, work: int) -> tuple[int, int]:
        """Blocks that fit the caches and go round the threads evenly. Each packs its own B, so taller is cheaper."""
        rows, columns = count(self.rows), count(self.columns)
        # Packed weights that few rows use stream from memory, and the next block must fit in cache beside this one.
        is_streamed = rows <= _FEW_ROWS and self.b_steps is not None
        # Sums that are staged share the cache with B, unless narrow blocks would gather A too often.
        is_roomy = self.is_direct or (self.packs_a and _copy_cost(self.rows, self.depth, A) == _GATHER)
        widest = blocks.BLOCK_COLUMN_BYTES // (4 if is_streamed else 1 if is_roomy else 2) // (1 + self.is_narrow)
        across = ceil_div(columns * itemsize, max(widest, width * itemsize))
        staged_rows = (1 + is_roomy) * _STAGED_BYTES // (itemsize * round_up(ceil_div(columns, across), width))
        down = ceil_div(rows, blocks.BLOCK_ROWS if self.is_direct else min(staged_rows, blocks.BLOCK_ROWS))
        threads = min(pool.count, ceil_div(work, 2 * CHUNK_WORK))
        if self._rows_lead():
            down = round_up(down, min(threads, rows // 96) or 1)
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
        height = min(round_up(ceil_div(rows, down), TILE_ROWS), blocks.BLOCK_ROWS)
        return height, round_up(ceil_div(columns, across), width)

    def _fetches_ahead(self) -> tuple[bool, bool]:
        """For A and B, whether it is too large to be in cache already. An A that is not packed is read in runs."""
        batches, rows, columns, depth = map(count, self[1:5])
        room = host_target().l2_bytes // 2 // self.places[A].spec.dtype.itemsize
        is_worth_it = min(rows, blocks.ROW_GROUP) * columns * depth >= _WORTH_FETCHING
        is_a_large, is_b_large = self.packs_a and batches * rows * depth > room, batches * columns * depth > room
        return is_worth_it and is_a_large, is_worth_it and is_b_large

    def _launch(self, program: CpuProgram, part_depth: int, part_stride: int) -> None:
        stored, result = (elements.STORED[self.places[n].spec.dtype] for n in (A, C))
        held, parts = blocks.held_type(stored), ceil_div(count(self.depth), part_depth)
        batches, rows, columns = count(self.batches), count(self.rows), count(self.columns)
        work = batches * ((rows + _COPY) * columns * (self.steps + _STORE) + _BATCH) // _MULTIPLY_ADDS_PER_WORK
        height, breadth = self._block_size(panel_width(host_target(), held), held.size, batches * parts, work)
        down, across = ceil_div(rows, height), ceil_div(columns, breadth)
        packs_a, is_direct = self.packs_a, self.is_direct
        is_whole = batches * parts == 1 and not self.is_complex
        fused = take_epilogue(program, self.places, self.rows, self.columns) if is_whole else None
        tables = (
            _table(self.batches, A, B, C),
            _table(fused.rows if fused else self.rows, A, C),
            _table(self.columns, B, C),
            _table(self.depth, A, B),
        )
        # A chunk takes several batches, to spread the cost of its tables, but leaves enough chunks for the threads.
        group = max(min(16 * CHUNK_WORK * batches * down * across // (work or 1), batches // (8 * pool.count)), 1)
        groups = ceil_div(batches, group)
        blocking = group, groups, height, down, breadth, across, part_depth, part_stride, *(self.b_steps or (0, 0))
        program.launch(
            blocks.product(stored, result, packs_a, is_direct, self.is_complex),
            fused.places if fused else self.places,
            [*tables, *blocking, *self._fetches_ahead(), *((fused.kernel.address, fused.params) if fused else (0, []))],
            callee=fused.kernel if fused else None,
            chunks=groups * parts * down * across,
            work=work,
            scratch_bytes=blocks.scratch_bytes(stored, height, breadth, packs_a=packs_a, is_direct=is_direct),
        )
