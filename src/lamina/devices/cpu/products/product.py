"""A product as the engine takes it: the ways to compute it and their costs, its blocks, and its launch."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from lamina.core import dtypes, layout
from lamina.core.block_formats import PANEL
from lamina.core.graphs.schedule import Place
from lamina.core.spec import Spec
from lamina.devices.common import elements
from lamina.devices.common.regions import add_up
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, round_up
from lamina.devices.cpu.products import blocks
from lamina.devices.cpu.products.epilogues import NO_EPILOGUE, fitting_epilogue
from lamina.devices.cpu.products.micro_kernel import BLOCK_DEPTH, MicroKernel
from lamina.devices.cpu.products.micro_kernels import FLOATS, WIDENING
from lamina.devices.cpu.products.operand_rooms import Order
from lamina.devices.cpu.products.tiles import TILE_ROWS
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram
from lamina.devices.cpu.runtime.task import space
from lamina.devices.cpu.runtime.threads import pool
from lamina.kernel.ir import Type, bf16, f32
from lamina.kernel.target import host_target

A, B, C = range(3)

# What copying one element costs, in multiply-adds of one element: along a run, across runs, and one by one.
_COPY, _TRANSPOSE, _GATHER = 5, 10, 24
# And what it costs to start a batch, to start and store one element of a tile, and to write an entry of a table.
_BATCH, _STORE, _ENTRY = 500, 6, 8
# No convolution has more dimensions of rows, of columns or of depth than this.
FEW_DIMS = 4
_MULTIPLY_ADDS_PER_WORK = 8
_CHUNKS_PER_THREAD = 4
_STAGED_BYTES = 256 << 10
# With at most this many rows, a product takes B about as fast as memory can give it.
_FEW_ROWS = 64
# A group of rows with fewer multiply-adds than this is over before anything could be fetched.
_WORTH_FETCHING = 1 << 15


def in_memory_order(dims: list[Dim], operand: int) -> list[Dim]:
    return coalesce(sorted(dims, key=lambda dim: -abs(dim.strides[operand])))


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


class Product(NamedTuple):
    """Each dimension has a stride for A, B and C, in elements of their types in memory."""

    places: list[Place]
    batches: list[Dim]
    rows: list[Dim]
    columns: list[Dim]
    depth: list[Dim]
    micro: MicroKernel
    # Of A and B.
    types: tuple[Type, Type]
    is_narrow: bool = False
    is_complex: bool = False
    # If B is packed weights, in panels of `PANEL` columns that its strides cannot tell: the step between those.
    panel_step: int = 0

    def _with_groups(self, groups: Iterator[list[Dim]]) -> Product:
        return self._replace(**dict(zip(("batches", "rows", "columns", "depth"), groups)))  # type: ignore[arg-type]

    def transposed(self) -> Product:
        """The same product with A and B exchanged."""
        groups = self.batches, self.columns, self.rows, self.depth
        swapped = self._with_groups([Dim(size, (b, a, c)) for size, (a, b, c) in dims] for dims in groups)
        return swapped._replace(places=[self.places[B], self.places[A], self.places[C]], types=self.types[::-1])

    def in_reals(self) -> Product:
        """A complex product as the kernel takes it: the two parts of B and C are one more dimension of columns."""
        if not (dtype := self.places[A].spec.dtype).is_complex:
            return self
        places = [place._replace(spec=Spec(dtypes.real_of(dtype), place.spec.device, ())) for place in self.places]
        real = self._with_groups([Dim(size, (2 * a, 2 * b, 2 * c)) for size, (a, b, c) in dims] for dims in self[1:5])
        return real._replace(places=places, columns=coalesce([*real.columns, Dim(2, (0, 1, 1))]), is_complex=True)

    def in_words(self) -> Product:
        """With pairs of bfloat16 for elements, if the micro-kernel takes those and both operands lie so."""
        inner = next((dim for dim in self.depth if dim.strides[:C] == (1, 1) and dim.size % 2 == 0), None)
        if self.micro.step != 2 or self.types != (bf16, bf16) or inner is None:
            return self
        depth = coalesce([*[dim for dim in self.depth if dim is not inner], Dim(inner.size // 2, (2, 2, 0))])
        groups = [*self[1:4], depth]
        if not depth or any(a % 2 or b % 2 for dims in groups for _, (a, b, _) in dims):
            return self
        halved = self._with_groups([Dim(size, (a // 2, b // 2, c)) for size, (a, b, c) in dims] for dims in groups)
        return halved._replace(types=(self.micro.left, self.micro.right))

    def widening(self) -> Product:
        """With a tile that widens B as it goes, if B has 16 bits and needs no other packing."""
        if self.micro is not FLOATS[f32] or self.types[B] not in WIDENING:
            return self
        widening = self._replace(micro=WIDENING[self.types[B]])
        return widening if widening.b_steps else self

    def variants(self) -> Iterator[Product]:
        """Ways to compute this product: with its depth in either operand's order, and with more batches."""
        if self.micro.panel:
            yield self
            return
        yield from self._with_more_batches()
        for operand in (A, B) if 1 < len(self.depth) <= FEW_DIMS else ():
            if (depth := in_memory_order(self.depth, operand)) != self.depth:
                yield from self._replace(depth=depth)._with_more_batches()

    def _with_more_batches(self) -> Iterator[Product]:
        """Outer dimensions of the columns or rows can be batches, which share tables. The rest may be contiguous."""
        yield self
        for cut in range(len(self.columns) - 1, 0, -1):
            if (left := count(self.columns[cut:])) >= 8:
                yield self._replace(batches=self._batches_with(self.columns[:cut], B), columns=self.columns[cut:])
            if left >= 256:
                break
        cut = max([n for n in range(len(self.rows)) if count(self.rows[n:]) >= 192], default=0)
        if cut and count(self.depth) <= BLOCK_DEPTH // 2:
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
    def packs_a(self) -> Order | None:
        """A is packed to turn it into the tile's words, or because each step in depth would meet a new cache line."""
        if self.types[A] is not self.micro.left or self.micro.padding > 1:
            return Order.ALONG_ROWS if self.a_is_scattered or self.is_complex else Order.ALONG_DEPTH
        is_in_pieces = len(self.depth) > FEW_DIMS and self.a_is_scattered
        has_gaps = is_in_pieces or abs(self.depth[-1].strides[A]) * self.types[A].size > 128
        return Order.ALONG_ROWS if has_gaps and count(self.columns) > 32 and not self.panel_step else None

    @property
    def a_is_scattered(self) -> bool:
        return _run_length(self.depth, A, 1 + self.is_complex) < min(8, count(self.depth))

    @property
    def b_steps(self) -> tuple[int, int] | None:
        """B's strides between rows and between panels, if it lies in panels or is small enough to do as it is."""
        type, micro = self.types[B], self.micro
        if type is not micro.right or self.is_complex or count(self.depth) % micro.padding:
            return None
        if self.panel_step:
            return PANEL, self.panel_step
        width = micro.panel or micro.width(host_target())
        depth, columns = (
            coalesce([Dim(dim.size, (dim.strides[B],)) for dim in dims]) for dims in (self.depth, self.columns)
        )
        if len(depth) > 1 or columns[-1].strides != (1,) or depth[0].strides[0] <= 0:
            return None
        # Distant rows would evict each other, unless there are few and few tiles read them.
        (size, (step,)), rows = depth[0], count(self.rows)
        if step * type.size > 512 and (size > 16 or rows > 16):
            return None
        if len(columns) == 2 and columns[1].size == width:
            return step, columns[0].strides[0]
        is_whole = len(columns) == 1 and columns[0].size % host_target().lanes(micro.sums) == 0
        return (step, width) if is_whole and (rows <= 128 or columns[0].size == width) else None

    def _reading_cost(self) -> int:
        """Of an element of A where it lies. A tile's rows share a cache line, or else its steps in depth should."""
        is_sliding = abs(self.depth[-1].strides[A]) <= 2 and _run_length(self.rows, A) > 4  # as a filter's taps are
        if not self.a_is_scattered or is_sliding:
            return 1
        return _COPY if _run_length(self.rows, A, 1 + self.is_complex) > 4 else _GATHER

    def _cost_of_packing_a(self) -> int:
        along, across = (self.rows, self.depth) if self.packs_a is Order.ALONG_ROWS else (self.depth, self.rows)
        return _copy_cost(along, across, A)

    def cost(self) -> float:
        batches, rows, columns = count(self.batches), count(self.rows), count(self.columns)
        lanes, depth = host_target().lanes(self.micro.sums), count(self.depth)
        steps = self.steps
        cost = _BATCH + round_up(rows, 2) * max(round_up(columns, lanes), 1.5 * lanes) * (steps + _STORE)
        if self.b_steps is None:
            packed = columns * depth * _copy_cost(self.columns, self.depth, B) * ceil_div(rows, blocks.BLOCK_ROWS // 2)
            is_shared = self.batches and not self.batches[-1].strides[B] and steps <= BLOCK_DEPTH
            cost += packed / (min(self.batches[-1].size, 8) if is_shared else 1)
        if self.packs_a:
            cost += rows * steps * self._cost_of_packing_a() * ceil_div(columns, 256)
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
        wanted = max(depth // (4 * BLOCK_DEPTH), 1 + (depth >= 2 * BLOCK_DEPTH and self.packs_a is Order.ALONG_ROWS))
        parts = min(wanted, (1 << 18) // count(kept), 32)
        if parts < 2:
            return self.launch(program)
        part_depth = round_up(ceil_div(depth, parts - parts % 2), 16)
        result, shape = self.places[C], [dim.size for dim in kept]
        partials = program.temporary(dtypes.widened(result.spec.dtype), [ceil_div(depth, part_depth), *shape])
        dense = iter(layout.dense_strides(tuple(shape)))
        groups = [[Dim(size, (a, b, next(dense))) for size, (a, b, _) in dims] for dims in self[1:4]]
        in_parts = self._replace(
            places=[*self.places[:C], partials], batches=groups[0], rows=groups[1], columns=groups[2]
        )
        in_parts.launch(program, part_depth, count(kept))
        add_up(program, partials, result.restrided([1, *shape], [0, *[dim.strides[C] for dim in kept]]), (0,))

    def _rows_lead(self) -> bool:
        """Whether A is the bulk, with its batches inside its rows. Other kernels then share it out by rows."""
        rows, columns, depth = map(count, self[2:5])
        is_outermost = self.batches and abs(self.rows[0].strides[A]) > abs(self.batches[0].strides[A])
        return bool(is_outermost) and rows * (depth + columns) > 2 * depth * columns

    def _block_size(self, is_direct: bool, copies: int, work: int) -> tuple[int, int]:
        """Blocks that fit the caches and go round the threads evenly. Each packs its own B, so taller is cheaper."""
        rows, columns = count(self.rows), count(self.columns)
        width, itemsize = self.micro.width(host_target()), self.micro.sums.size
        # Packed weights that few rows use stream from memory, and the next block must fit in cache beside this one.
        is_streamed = rows <= _FEW_ROWS and self.b_steps is not None
        # Sums that are staged share the cache with B, unless narrow blocks would gather A too often.
        is_roomy = is_direct or bool(self.packs_a and self._cost_of_packing_a() == _GATHER)
        widest = blocks.BLOCK_COLUMN_BYTES // (4 if is_streamed else 1 if is_roomy else 2) // (1 + self.is_narrow)
        across = ceil_div(columns * itemsize, max(widest, width * itemsize))
        staged_rows = (1 + is_roomy) * _STAGED_BYTES // (itemsize * round_up(ceil_div(columns, across), width))
        tallest = blocks.BLOCK_ROWS // (1 if self.b_steps is None else 2)
        down = ceil_div(rows, tallest if is_direct else min(staged_rows, tallest))
        threads = min(pool.count, ceil_div(work, 2 * CHUNK_WORK))
        # Where each thread can keep all of B, its rows stay its own from one step of a recurrent layer to the next.
        is_small = self.b_steps is not None and columns * count(self.depth) * itemsize <= host_target().l2_bytes // 2
        if is_small and is_direct and copies == 1 and 2 * TILE_ROWS * threads <= rows <= _FEW_ROWS * threads:
            return round_up(ceil_div(rows, threads), 2), round_up(ceil_div(columns, across), width)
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

        def size() -> tuple[int, int]:
            height = min(round_up(ceil_div(rows, down), TILE_ROWS), blocks.BLOCK_ROWS)
            return height, round_up(ceil_div(columns, across), width)

        while (chunks := copies * prod(map(ceil_div, (rows, columns), size()))) % threads and chunks < 8 * threads:
            if columns // (across + 1) >= max(width, min(rows // down // 4, 4 * width)):
                across += 1
            elif rows // (down + 1) >= 2 * TILE_ROWS:
                down += 1
            else:
                break
        return size()

    def _fetches_ahead(self) -> tuple[bool, bool]:
        """For A and B, whether it is too large to be in cache already. An A that is not packed is read in runs."""
        batches, rows, columns, depth = map(count, self[1:5])
        room = host_target().l2_bytes // 2 // self.types[B].size
        is_worth_it = min(rows, blocks.ROW_GROUP) * columns * depth >= _WORTH_FETCHING
        is_a_large = bool(self.packs_a) and batches * rows * depth > room
        is_b_large = batches * columns * depth > room and self.micro.is_fetched
        return is_worth_it and is_a_large, is_worth_it and is_b_large

    def _column_table(self) -> list[int]:
        if not self.panel_step:
            return _table(self.columns, B, C)
        columns = count(self.columns)
        panels = space([Dim(ceil_div(columns, PANEL), (self.panel_step, PANEL)), Dim(PANEL, (1, 1))], 2)
        return [columns, *panels[1:]]

    def launch(self, program: CpuProgram, part_depth: int = 0, part_stride: int = 0) -> None:
        """In one piece, or in parts of the depth whose sums lie `part_stride` apart."""
        batches, rows, columns, depth = map(count, self[1:5])
        parts, c = ceil_div(depth, part_depth or depth), self.places[C]
        offered = program.epilogue if batches * parts == 1 and not self.is_complex else None
        fused = fitting_epilogue(offered, program.is_temporary(c), self.places, self.rows, self.columns)
        # Sums that an epilogue narrows need never be in memory.
        is_transient = bool(fused and fused.is_only_reader and fused.c is c and self.types[A] not in FLOATS)
        is_transient = is_transient and c.spec.dtype.itemsize == self.micro.sums.size
        is_direct = self.is_direct and not is_transient
        steps = self.steps * self.micro.effort
        work = batches * ((rows + _COPY) * columns * (steps + _STORE) + _BATCH) // _MULTIPLY_ADDS_PER_WORK
        height, breadth = self._block_size(is_direct, batches * parts, work)
        down, across = ceil_div(rows, height), ceil_div(columns, breadth)
        if fused:
            program.epilogue, fused = None, fused.in_scratch([(rows, breadth)]) if is_transient else fused
            fused = fused._replace(width=columns) if columns <= self.micro.width(host_target()) else fused
        row_table = _table(fused.rows if fused else self.rows, A, C)
        tables = _table(self.batches, A, B, C), row_table, self._column_table(), _table(self.depth, A, B)
        # A chunk takes several batches, to spread the cost of its tables, but leaves enough chunks for the threads.
        group = max(min(16 * CHUNK_WORK * batches * down * across // (work or 1), batches // (8 * pool.count)), 1)
        groups = ceil_div(batches, group)
        blocking = group, groups, height, down, breadth, across, part_depth or depth, part_stride
        result = None if is_transient else elements.STORED[c.spec.dtype]
        variant = blocks.Variant(self.micro, *self.types, result, self.packs_a, is_direct, self.is_complex)
        program.launch(
            blocks.product(variant),
            [*self.places[:C], fused.c, *fused.places] if fused else self.places,
            [
                *tables,
                *blocking,
                *(self.b_steps or (0, 0)),
                *self._fetches_ahead(),
                *(fused.params if fused else NO_EPILOGUE),
            ],
            callees=[fused.kernel] if fused else [],
            chunks=groups * parts * down * across,
            work=work,
            scratch_bytes=variant.scratch_bytes(height, breadth),
        )
