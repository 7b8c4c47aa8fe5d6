"""The innermost loops: register tiles of a product."""

from __future__ import annotations

from typing import NamedTuple

from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, i64
from lamina.kernel.jit import kernel
from lamina.kernel.target import Target
from lamina.kernel.values import Pointer, Value, Variable

TILE_ROWS = 6
_UNROLL = 4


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
    # How far on the next block of B lies, or 0. It is fetched while this one is multiplied.
    ahead: Value | int = 0


class Result(NamedTuple):
    """C, whose element (i, j) is at `rows[i] + j`."""

    data: Pointer
    rows: Pointer


def _arguments(k: Builder, type: Type) -> tuple[Left, Right, Result]:
    a = Left(k.pointer(type), k.pointer(i64), k.pointer(i64))
    return a, Right(k.pointer(type), k.argument(), k.argument(), k.argument()), Result(k.pointer(type), k.pointer(i64))


def _lines(type: Type, elements: int) -> int:
    return max(elements * type.size // 64, 1)


def _tile(
    k: Builder, a: list[Pointer], depths: Pointer, b: Right, depth: Value, vectors: int, pace: Value
) -> list[list[Variable]]:
    """The sums of one tile: some rows of A times some vectors of B. Its prefetches lie `pace` elements apart."""
    lanes = k.target.lanes(b.data.type)
    sums = [[k.var(k.constant(0, b.data.type, lanes)) for _ in range(vectors)] for _ in a]
    b_row, upcoming = k.var(b.data.address), k.var((b.data + b.ahead).address)

    def step(p: Value) -> None:
        offset, start = depths[p], Pointer(b_row.get(), b.data.type)
        columns = [(start + v * lanes).load(lanes) for v in range(vectors)]
        for row, row_sums in zip(a, sums):
            element = row[offset].spread(lanes)
            for total, column in zip(row_sums, columns):
                total.set(k.fma(element, column, total))
        b_row.set((start + b.step).address)

    # A loop is either unrolled or prefetches: given both, LLVM gathers the loads and spills the sums.
    unrolled = k.select(pace == 0, depth & -_UNROLL, 0)
    for p in k.loop(0, unrolled, _UNROLL):
        for offset in range(_UNROLL):
            step(p + offset)
    for p in k.loop(unrolled, depth):
        step(p)
        for _ in range(_lines(b.data.type, vectors * lanes)):
            Pointer(upcoming.get(), b.data.type).prefetch()
            upcoming.set((Pointer(upcoming.get(), b.data.type) + pace).address)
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
    """Tiles of one shape. A few rows of A stay in the first cache while all of B streams past from the second."""
    a, b, c = _arguments(k, type)
    row_tiles, panels, depth, adds, last_count = (k.argument() for _ in range(5))
    lanes = k.target.lanes(type)
    # Each row of tiles prefetches an equal share of the next block.
    share = (k.cast(b.step, i64) + row_tiles - 1) // k.max(row_tiles, 1)
    pace = k.select(k.cast(b.ahead, i64) == 0, 0, share // _lines(type, vectors * lanes))
    for number in k.loop(row_tiles):
        first = number * rows
        for panel in k.loop(panels):
            column, line = panel * panel_width(k.target, type), a.depths[k.min(panel * (64 // type.size), depth - 1)]
            for r in range(rows):
                (c.data + c.rows[first + r] + column + (vectors * lanes - 1)).prefetch()
                (a.data + a.rows[first + rows + r] + line).prefetch()
            a_rows = [a.data + a.rows[first + r] for r in range(rows)]
            right = b._replace(data=b.data + panel * b.panel_step, ahead=b.ahead + number * depth * share)
            sums = _tile(k, a_rows, a.depths, right, depth, vectors, pace)
            c_rows = [c.data + c.rows[first + r] + column for r in range(rows)]
            with k.when(last_count == lanes):
                _write(k, sums, c_rows, adds, None)
            with k.otherwise():
                _write(k, sums, c_rows, adds, last_count)


@kernel
def _multiply(k: Builder, type: Type) -> None:
    a, b, c = _arguments(k, type)
    rows, columns, depth, adds = (k.argument() for _ in range(4))
    lanes, width, widest = k.target.lanes(type), panel_width(k.target, type), tile_vectors(k.target)
    panels, last_vectors = columns // width, (columns % width + lanes - 1) // lanes

    def tiles(height: int, first: Value | int, row_tiles: Value | int) -> None:
        left, c_rows = a._replace(rows=a.rows + first), c.rows + first
        with k.when(panels > 0):
            k.call(_tiles(type, height, widest), *left, *b, c.data, c_rows, row_tiles, panels, depth, adds, lanes)
        right = b._replace(data=b.data + panels * b.panel_step)
        for vectors in range(1, widest + 1):
            with k.when(last_vectors == vectors):
                sizes = row_tiles, 1, depth, adds, (columns - 1) % lanes + 1
                k.call(_tiles(type, height, vectors), *left, *right, c.data + panels * width, c_rows, *sizes)

    even_rows = (rows + 1) & -2
    tiles(TILE_ROWS, 0, even_rows // TILE_ROWS)
    for height in range(2, TILE_ROWS, 2):
        with k.when(even_rows % TILE_ROWS == height):
            tiles(height, even_rows - height, 1)


def multiply(a: Left, b: Right, c: Result, rows: Value, columns: Value, depth: Value, adds: Value | int) -> None:
    """C = A B, or C += A B if `adds` is not 0. If `rows` is odd, both tables of rows must hold one entry more.

    That entry repeats the last, or points to memory that may be read and overwritten. A's table is read for a tile's
    height more, to prefetch.
    """
    a.data.k.call(_multiply(a.data.type), *a, *b, *c, rows, columns, depth, adds)
