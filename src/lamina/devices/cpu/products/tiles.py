"""The innermost loops: register tiles of a product."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lamina.devices.cpu.products.prefetch import LINE_BYTES, Queue
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, i64
from lamina.kernel.jit import kernel
from lamina.kernel.target import Target
from lamina.kernel.values import Pointer, Value, Variable

TILE_ROWS = 6
_UNROLL = 4
# A tile takes this many steps in depth between two looks at the queue of lines to fetch.
_STRETCH = 16


def tile_vectors(target: Target) -> int:
    """As many as leave registers for one row of B and one element of A."""
    return (target.registers - 2) // (TILE_ROWS + 1)


def panel_width(target: Target, type: Type) -> int:
    return tile_vectors(target) * target.lanes(type)


class Left(NamedTuple):
    """A, whose element (i, p) is at `rows[i] + depths[p]`."""

    data: Pointer
    rows: Pointer
    depths: Pointer


class Right(NamedTuple):
    """B in panels of `panel_width` columns; `step` elements lie between its rows. It is readable in whole vectors."""

    data: Pointer
    step: Value | int
    panel_step: Value | int


class Result(NamedTuple):
    """C, whose element (i, j) is at `rows[i] + j`."""

    data: Pointer
    rows: Pointer


def _arguments(k: Builder, type: Type) -> tuple[Left, Right, Result]:
    a = Left(k.pointer(type), k.pointer(i64), k.pointer(i64))
    return a, Right(k.pointer(type), k.argument(), k.argument()), Result(k.pointer(type), k.pointer(i64))


def _tile(
    k: Builder, a: list[Pointer], depths: Pointer, b: Right, depth: Value, vectors: int, fetch: Callable[[], Value]
) -> list[list[Variable]]:
    """The sums of one tile: some rows of A times some vectors of B. `fetch` gives the steps until it is due again."""
    lanes = k.target.lanes(b.data.type)
    sums = [[k.var(k.constant(0, b.data.type, lanes)) for _ in range(vectors)] for _ in a]
    b_row, done, unrolled = k.var(b.data.address), k.var(0), depth & -_UNROLL

    def step(p: Value) -> None:
        offset, start = depths[p], Pointer(b_row.get(), b.data.type)
        columns = [(start + v * lanes).load(lanes) for v in range(vectors)]
        for row, row_sums in zip(a, sums):
            element = row[offset].spread(lanes)
            for total, column in zip(row_sums, columns):
                total.set(k.fma(element, column, total))
        b_row.set((start + b.step).address)

    # With prefetches inside the unrolled loop, LLVM would gather the loads and spill the sums.
    with k.forever():
        k.break_if(done >= unrolled)
        end = k.min(done + fetch(), unrolled)
        for p in k.loop(done.get(), end, _UNROLL):
            for offset in range(_UNROLL):
                step(p + offset)
        done.set(end)
    for p in k.loop(unrolled, depth):
        step(p)
    return sums


def _write(k: Builder, sums: list[list[Variable]], c: list[Pointer], adds: Value, last_count: Value | None) -> None:
    """Every load comes before any store, because the last row may be there twice."""
    lanes = sums[0][0].lanes
    cells = [
        (row + v * lanes, total, last_count if v == len(row_sums) - 1 else None)
        for row, row_sums in zip(c, sums)
        for v, total in enumerate(row_sums)
    ]
    with k.when(adds != 0):
        for place, total, count in cells:
            total += place.load(lanes, count)
    for place, total, count in cells:
        place.store(total, count)


@kernel
def _tiles(k: Builder, type: Type, rows: int, vectors: int) -> None:
    """Tiles of one shape. A few rows of A stay in the first cache while all of B streams past from the second.

    It takes `pace` lines from the queue at a time, and gives how many have been taken.
    """
    a, b, c = _arguments(k, type)
    row_tiles, panels, depth, adds, last_count = (k.argument() for _ in range(5))
    queue, taken, pace = Queue(k.pointer(i64), k.argument()), k.var(k.argument()), k.argument()
    lanes = k.target.lanes(type)

    def fetch() -> Value:
        end = k.min(taken + pace, queue.length)
        for number in k.loop(taken.get(), end):
            queue.lines[number].as_pointer(type).prefetch()
        taken.set(end)
        return k.select(end < queue.length, _STRETCH, depth)

    for number in k.loop(row_tiles):
        first = number * rows
        for panel in k.loop(panels):
            column = panel * panel_width(k.target, type)
            line = a.depths[k.min(panel * (LINE_BYTES // type.size), depth - 1)]
            for r in range(rows):
                (c.data + c.rows[first + r] + column + (vectors * lanes - 1)).prefetch()
                (a.data + a.rows[first + rows + r] + line).prefetch()
            a_rows = [a.data + a.rows[first + r] for r in range(rows)]
            sums = _tile(k, a_rows, a.depths, b._replace(data=b.data + panel * b.panel_step), depth, vectors, fetch)
            c_rows = [c.data + c.rows[first + r] + column for r in range(rows)]
            with k.when(last_count == lanes):
                _write(k, sums, c_rows, adds, None)
            with k.otherwise():
                _write(k, sums, c_rows, adds, last_count)
    k.finish(taken.get())


@kernel
def _multiply(k: Builder, type: Type) -> None:
    a, b, c = _arguments(k, type)
    rows, columns, depth, adds = (k.argument() for _ in range(4))
    queue, taken, pace = Queue(k.pointer(i64), k.argument()), k.var(0), k.var(0)
    lanes, width, widest = k.target.lanes(type), panel_width(k.target, type), tile_vectors(k.target)
    panels, last_vectors = columns // width, (columns % width + lanes - 1) // lanes
    with k.when(k.cast(queue.length, i64) > 0):
        looks = (rows + TILE_ROWS - 1) // TILE_ROWS * k.max(panels, 1) * ((depth + _STRETCH - 1) // _STRETCH)
        pace.set((queue.length + looks - 1) // looks)

    def tiles(height: int, first: Value | int, row_tiles: Value | int) -> None:
        left, c_rows = a._replace(rows=a.rows + first), c.rows + first

        def call(vectors: int, right: Right, result: Pointer, panels: Value | int, last_count: Value | int) -> None:
            arguments = *left, *right, result, c_rows, row_tiles, panels, depth, adds, last_count, *queue, taken, pace
            taken.set(k.call(_tiles(type, height, vectors), *arguments, result=i64))

        with k.when(panels > 0):
            call(widest, b, c.data, panels, lanes)
        last_panel = b._replace(data=b.data + panels * b.panel_step)
        for vectors in range(1, widest + 1):
            with k.when(last_vectors == vectors):
                call(vectors, last_panel, c.data + panels * width, 1, (columns - 1) % lanes + 1)

    # The few sums of two rows wait on each other, so eight rows are taken as four and four.
    even_rows = (rows + 1) & -2
    tall = even_rows // TILE_ROWS - k.select((even_rows % TILE_ROWS == 2) & (even_rows > 2), 1, 0)
    tiles(TILE_ROWS, 0, tall)
    with k.when(even_rows - tall * TILE_ROWS >= 4):
        tiles(4, tall * TILE_ROWS, (even_rows - tall * TILE_ROWS) // 4)
    with k.when(even_rows == 2):
        tiles(2, 0, 1)


def multiply(
    a: Left,
    b: Right,
    c: Result,
    rows: Value,
    columns: Value,
    depth: Value,
    adds: Value | int,
    queue: Queue | None = None,
) -> None:
    """C = A B, or C += A B if `adds` is not 0. If `rows` is odd, both tables of rows must hold one entry more.

    That entry repeats the last, or points to memory that may be read and overwritten. A's table is read for a tile's
    height more, to prefetch. The lines in `queue` are fetched meanwhile.
    """
    a.data.k.call(_multiply(a.data.type), *a, *b, *c, rows, columns, depth, adds, *(queue or (a.rows, 0)))
