"""The innermost loops: register tiles of a product, for any micro-kernel that works on vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from lamina.core.block_formats import PANEL
from lamina.devices.cpu.products.prefetch import LINE_BYTES, Queue
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, f32, i64
from lamina.kernel.jit import Kernel as Kernel
from lamina.kernel.jit import kernel
from lamina.kernel.target import Target
from lamina.kernel.values import Pointer, Value, Variable

if TYPE_CHECKING:
    from lamina.devices.cpu.products.micro_kernel import MicroKernel

TILE_ROWS = 6
# A tile takes this many steps in depth between two looks at the queue of lines to fetch.
_STRETCH = 16


def tile_vectors(target: Target) -> int:
    """As many as leave registers for one row of B and one element of A."""
    return (target.registers - 2) // (TILE_ROWS + 1)


def panel_vectors(target: Target, rows: int) -> int:
    """For a tile of so many rows on packed weights: a power of two that spans one to four of their panels."""
    lanes, room = target.lanes(f32), (target.registers - 2) // (rows + 1)
    return max(min(1 << (room.bit_length() - 1), 4 * PANEL // lanes), PANEL // lanes)


class Left(NamedTuple):
    """A, whose word (i, p) is at `rows[i] + depths[p]`."""

    data: Pointer
    rows: Pointer
    depths: Pointer


class Right(NamedTuple):
    """B in panels, with `step` words between its rows. It is readable in whole vectors."""

    data: Pointer
    step: Value | int
    panel_step: Value | int


class Result(NamedTuple):
    """C, whose element (i, j) is at `rows[i] + j`."""

    data: Pointer
    rows: Pointer


def operands(k: Builder, micro: MicroKernel) -> tuple[Left, Right, Result]:
    """Declare the first arguments of a kernel that `MicroKernel.multiply` calls."""
    a, b = Left(k.pointer(micro.left), k.pointer(i64), k.pointer(i64)), k.pointer(micro.right)
    return a, Right(b, k.argument(), k.argument()), Result(k.pointer(micro.sums), k.pointer(i64))


def zeros(k: Builder, type: Type, rows: int, vectors: int) -> list[list[Variable]]:
    return [[k.var(k.constant(0, type, k.target.lanes(type))) for _ in range(vectors)] for _ in range(rows)]


def _tile(
    micro: MicroKernel,
    a: list[Pointer],
    depths: Pointer,
    b: Right,
    depth: Value,
    vectors: int,
    fetch: Callable[[], Value],
) -> list[list[Variable]]:
    """The sums of one tile: some rows of A times some vectors of B. `fetch` gives the steps until it is due again."""
    k = depth.k
    lanes, panel = k.target.lanes(micro.sums), micro.panel or micro.width(k.target)
    sums, b_step = zeros(k, micro.sums, len(a), vectors), k.cast(b.step, i64)
    # Sums of integers may be reordered, which LLVM does to an unrolled loop until its registers spill.
    unroll = 4 if micro.sums.kind == "float" else micro.together
    b_row, done, unrolled = k.var(b.data.address), k.var(0), depth & -unroll

    def step(p: Value) -> None:
        offset, start = depths[p], Pointer(b_row.get(), b.data.type)
        columns = [start + (v * lanes // panel) * b.panel_step + v * lanes % panel for v in range(vectors)]
        micro.add(sums, [row + offset for row in a], columns, b_step)
        b_row.set((start + micro.together * b_step).address)

    # With prefetches inside the unrolled loop, LLVM would gather the loads and spill the sums.
    with k.forever():
        k.break_if(done >= unrolled)
        end = k.min(done + fetch(), unrolled)
        for p in k.loop(done.get(), end, unroll):
            for offset in range(0, unroll, micro.together):
                step(p + offset)
        done.set(end)
    for p in k.loop(unrolled, depth) if unroll > micro.together else ():
        step(p)
    micro.finish(sums)
    return sums


def write(sums: Sequence[Sequence[Variable]], c: list[Pointer], adds: Value, last_count: Value) -> None:
    """Store or add rows of sums, of whose last vectors only `last_count` lanes count.

    Every load comes before any store, because the last row may be there twice.
    """
    k, lanes = adds.k, sums[0][0].lanes

    def write_all(count: Value | None) -> None:
        cells = [
            (row + v * lanes, total, count if v == len(row_sums) - 1 else None)
            for row, row_sums in zip(c, sums)
            for v, total in enumerate(row_sums)
        ]
        with k.when(adds != 0):
            for place, total, some in cells:
                total += place.load(lanes, some)
        for place, total, some in cells:
            place.store(total, some)

    with k.when(last_count == lanes):
        write_all(None)
    with k.otherwise():
        write_all(last_count)


@kernel
def _tiles(k: Builder, micro: MicroKernel, rows: int, vectors: int) -> None:
    """Tiles of one shape. A few rows of A stay in the first cache while all of B streams past from the second.

    It takes `pace` lines from the queue at a time, and gives how many have been taken.
    """
    a, b, c = operands(k, micro)
    row_tiles, tiles_across, depth, adds, last_count = (k.argument() for _ in range(5))
    queue, taken, pace = Queue(k.pointer(i64), k.argument()), k.var(k.argument()), k.argument()
    lanes, width = k.target.lanes(micro.sums), micro.width(k.target)

    def fetch() -> Value:
        end = k.min(taken + pace, queue.length)
        for number in k.loop(taken.get(), end):
            queue.lines[number].as_pointer(micro.right).prefetch()
        taken.set(end)
        return k.select(end < queue.length, _STRETCH, depth)

    for number in k.loop(row_tiles):
        first = number * rows
        for tile in k.loop(tiles_across):
            line = a.depths[k.min(tile * (LINE_BYTES // micro.left.size), depth - 1)]
            for r in range(rows):
                (c.data + c.rows[first + r] + tile * width + (vectors * lanes - 1)).prefetch()
                (a.data + a.rows[first + rows + r] + line).prefetch()
            a_rows = [a.data + a.rows[first + r] for r in range(rows)]
            sums = _tile(micro, a_rows, a.depths, _from_tile(micro, b, tile), depth, vectors, fetch)
            write(sums, [c.data + c.rows[first + r] + tile * width for r in range(rows)], adds, last_count)
    k.finish(taken.get())


def _from_tile(micro: MicroKernel, b: Right, tile: Value) -> Right:
    width = micro.width(tile.k.target)
    return b._replace(data=b.data + tile * (width // (micro.panel or width)) * b.panel_step)


@kernel
def multiply(k: Builder, micro: MicroKernel) -> None:
    a, b, c = operands(k, micro)
    rows, columns, depth, adds = (k.argument() for _ in range(4))
    queue, taken, pace = Queue(k.pointer(i64), k.argument()), k.var(0), k.var(0)
    lanes, width, widest = k.target.lanes(micro.sums), micro.width(k.target), tile_vectors(k.target)
    whole, last_vectors = columns // width, (columns % width + lanes - 1) // lanes
    with k.when(k.cast(queue.length, i64) > 0):
        looks = (rows + TILE_ROWS - 1) // TILE_ROWS * k.max(whole, 1) * ((depth + _STRETCH - 1) // _STRETCH)
        pace.set((queue.length + looks - 1) // looks)

    def tiles(height: int, first: Value | int, row_tiles: Value | int) -> None:
        left, c_rows = a._replace(rows=a.rows + first), c.rows + first

        def call(vectors: int, right: Right, result: Pointer, across: Value | int, last_count: Value | int) -> None:
            arguments = *left, *right, result, c_rows, row_tiles, across, depth, adds, last_count, *queue, taken, pace
            taken.set(k.call(_tiles(micro, height, vectors), *arguments, result=i64))

        with k.when(whole > 0):
            call(widest, b, c.data, whole, lanes)
        for vectors in range(1, widest + 1):
            with k.when(last_vectors == vectors):
                call(vectors, _from_tile(micro, b, whole), c.data + whole * width, 1, (columns - 1) % lanes + 1)

    # The few sums of two rows wait on each other, so eight rows are taken as four and four.
    even_rows = (rows + 1) & -2
    tall = even_rows // TILE_ROWS - k.select((even_rows % TILE_ROWS == 2) & (even_rows > 2), 1, 0)
    tiles(TILE_ROWS, 0, tall)
    with k.when(even_rows - tall * TILE_ROWS >= 4):
        tiles(4, tall * TILE_ROWS, (even_rows - tall * TILE_ROWS) // 4)
    with k.when(even_rows == 2):
        tiles(2, 0, 1)
