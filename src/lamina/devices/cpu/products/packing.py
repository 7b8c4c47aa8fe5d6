"""Copies between a matrix with any layout and panels, in square blocks of one vector a side.

A matrix is a pointer and two tables: element (i, j) is at `outer[i] + inner[j]`. Each table is filled up to a whole
block with its last entry, so that no block needs a mask.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, i64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

# How many entries a table needs past its last.
TABLE_SLACK = 16
# Each dimension of a space has two positions at least, and their count fits in 64 bits.
_MAX_RANK = 64


class Matrix(NamedTuple):
    data: Pointer
    outer: Pointer
    inner: Pointer
    outer_count: Value
    inner_count: Value

    def follows_outer(self) -> Value:
        """Whether neighbours in memory differ in their outer index."""
        return abs(self.outer[1] - self.outer[0]) < abs(self.inner[1] - self.inner[0])


class Panels(NamedTuple):
    """Element (i, j) is at `(j // width) * panel_step + i * step + j % width`, with room for whole blocks."""

    data: Pointer
    step: Value | int
    width: Value | int
    panel_step: Value | int


def transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.data, matrix.inner, matrix.outer, matrix.inner_count, matrix.outer_count)


def _extend(tables: Sequence[Pointer], count: Value) -> None:
    for table in tables:
        (table + count).store(table[count - 1].spread(TABLE_SLACK))


@kernel
def _tabulate(k: Builder) -> None:
    """It counts as an odometer does, since dividing at the end of each run would be slow for many short dimensions."""
    space, start, count, tables = k.pointer(i64), k.argument(), k.argument(), (k.pointer(i64), k.pointer(i64))
    rank, dims, indices = space[1], space + 2, k.array(i64, _MAX_RANK)
    rest, offsets, done = k.var(start), [k.var(0) for _ in tables], k.var(0)

    def move(number: Value | int, steps: Value) -> None:
        indices[number] += steps
        for operand, offset in enumerate(offsets, 1):
            offset += steps * dims[3 * number + operand]

    for number in k.loop(rank):
        indices[number] = 0
        with k.when(rest != 0):
            move(number, rest % dims[3 * number])
            rest //= dims[3 * number]
    with k.forever():
        run = k.min(dims[0] - indices[0], count - done)
        for operand, (table, offset) in enumerate(zip(tables, offsets), 1):
            entries = k.var(k.lane_numbers(4) * dims[operand] + offset)
            for first in k.loop(done.get(), done + run, 4):
                (table + first).store(entries)
                entries += 4 * dims[operand]
        done += run
        k.break_if(done == count)
        move(0, -indices[0])
        for number in k.loop(1, rank):
            is_at_end = indices[number] + 1 == dims[3 * number]
            move(number, k.select(is_at_end, -indices[number], 1))
            k.break_if(~is_at_end)
    _extend(tables, count)


def tabulate(space: Pointer, start: Value, stop: Value, tables: tuple[Pointer, Pointer]) -> None:
    """Write two operands' offsets at some positions of a space, given as its table. There must be at least one."""
    space.k.call(_tabulate(), space, start, stop - start, *tables)


def tabulate_evenly(table: Pointer, count: Value, step: Value | int) -> None:
    for first in table.k.loop(0, count, 4):
        (table + first).store((table.k.lane_numbers(4) + first) * step)
    _extend([table], count)


def is_run(table: Pointer, lanes: int) -> Value:
    return ~table.k.any(table.load(lanes) != table.k.lane_numbers(lanes) + table[0])


def _first(count: Value, most: int) -> Iterator[Value | int]:
    """`range(count)`, unrolled when `count` is `most`."""
    with count.k.when(count == most):
        yield from range(most)
    with count.k.otherwise():
        yield from count.k.loop(count)


def _blocks(k: Builder, stored: Type, held: Type) -> Iterator[tuple[Pointer, Pointer, Pointer, Pointer, Value, Value]]:
    """Declare the arguments, and loop over blocks in the order that follows the matrix through memory.

    Gives the matrix's data and tables, the block in the panels, the step between its rows, and how many rows it has.
    """
    matrix = Matrix(k.pointer(stored), k.pointer(i64), k.pointer(i64), k.argument(), k.argument())
    data, step, width, panel_step = k.pointer(held), k.argument(), k.argument(), k.argument()
    lanes = k.target.lanes(held)
    sweep = k.select(matrix.follows_outer(), matrix.outer_count, lanes)
    for first in k.loop(0, matrix.outer_count, sweep):
        for panel in k.loop((matrix.inner_count + width - 1) // width):
            for column in k.loop(0, k.min(width, matrix.inner_count - panel * width), lanes):
                for i in k.loop(first, first + sweep, lanes):
                    block = data + (panel * panel_step + i * step + column)
                    inner, rows = matrix.inner + (panel * width + column), k.min(lanes, matrix.outer_count - i)
                    yield matrix.data, matrix.outer + i, inner, block, step, rows


@kernel
def _pack(k: Builder, stored: Type, held: Type) -> None:
    lanes = k.target.lanes(held)
    for data, outer, inner, block, step, rows in _blocks(k, stored, held):
        with k.when(is_run(inner, lanes)):
            start = data + inner[0]
            for i in _first(rows, lanes):
                (block + i * step).store((start + outer[i]).load(lanes).to(held))
        with k.otherwise():
            with k.when(is_run(outer, lanes)):
                columns = [(data + outer[0] + inner[j]).load(lanes).to(held) for j in range(lanes)]
                for i, row in enumerate(k.transpose(columns)):
                    (block + i * step).store(row)
            with k.otherwise():
                offsets = [inner[j] for j in range(lanes)]
                for i in k.loop(rows):
                    start = data + outer[i]
                    (block + i * step).store(k.vector([start[offset] for offset in offsets]).to(held))


@kernel
def _unpack(k: Builder, stored: Type, held: Type) -> None:
    """Columns go from last to first, so that where their table repeats its last entry, the true element lands last."""
    lanes = k.target.lanes(held)
    backwards = range(lanes - 1, -1, -1)
    for data, outer, inner, block, step, rows in _blocks(k, stored, held):
        with k.when(is_run(inner, lanes)):
            start = data + inner[0]
            for i in _first(rows, lanes):
                (start + outer[i]).store((block + i * step).load(lanes).to(stored))
        with k.otherwise():
            with k.when(is_run(outer, lanes)):
                start, columns = data + outer[0], k.transpose([(block + i * step).load(lanes) for i in range(lanes)])
                for j in backwards:
                    (start + inner[j]).store(columns[j].to(stored))
            with k.otherwise():
                offsets = [inner[j] for j in range(lanes)]
                for i in k.loop(rows):
                    start, row = data + outer[i], (block + i * step).load(lanes).to(stored)
                    for j in backwards:
                        start[offsets[j]] = row[j]


@kernel
def _pack_rows(k: Builder, stored: Type, held: Type, width: int) -> None:
    """`_pack` for a matrix whose rows are runs that fill whole panels. It reads them from end to end."""
    data, outer, rows, panels = k.pointer(stored), k.pointer(i64), k.argument(), k.argument()
    packed, step, panel_step, lanes = k.pointer(held), k.argument(), k.argument(), k.target.lanes(held)
    for i in k.loop(rows):
        row = data + outer[i]
        for panel in k.loop(panels):
            for j in range(0, width, lanes):
                (packed + i * step + panel * panel_step + j).store((row + panel * width + j).load(lanes).to(held))


def pack(matrix: Matrix, panels: Panels) -> None:
    """The panels' width must be known when the kernel is built."""
    k, types, width = matrix.data.k, (matrix.data.type, panels.data.type), panels.width
    assert isinstance(width, int)
    run = k.var(0)  # how many columns lie side by side from the first on, in whole panels
    with k.forever():
        k.break_if(run + width > matrix.inner_count)
        k.break_if(k.any((matrix.inner + run).load(width) != k.lane_numbers(width) + (matrix.inner[0] + run)))
        run += width
    with k.when(run > 0):
        source = matrix.data + matrix.inner[0], matrix.outer, matrix.outer_count, run // width
        k.call(_pack_rows(*types, width), *source, panels.data, panels.step, panels.panel_step)
    with k.when(run < matrix.inner_count):
        rest = matrix._replace(inner=matrix.inner + run, inner_count=matrix.inner_count - run)
        k.call(_pack(*types), *rest, *panels._replace(data=panels.data + run // width * panels.panel_step))


def pack_complex(matrix: Matrix, panels: Panels) -> None:
    """Pack each row, whose columns are real and imaginary parts in turn, and after it that row times i."""
    k, lanes = matrix.data.k, matrix.data.k.target.lanes(panels.data.type)
    pack(matrix, panels._replace(step=2 * panels.step))
    signs = k.constant((-1.0, 1.0) * (lanes // 2), panels.data.type)
    for column in k.loop(0, matrix.inner_count, lanes):
        start = panels.data + (column // panels.width * panels.panel_step + column % panels.width)
        for i in k.loop(0, 2 * matrix.outer_count, 2):
            row = (start + i * panels.step).load(lanes)
            (start + (i + 1) * panels.step).store(k.shuffle(row, row, [lane ^ 1 for lane in range(lanes)]) * signs)


def tabulate_parts(table: Pointer, count: Value) -> None:
    """Turn the offsets of `count` complex numbers into those of their parts."""
    for done in table.k.loop(count):
        i = count - 1 - done
        (table + 2 * i).store(table.k.lane_numbers(2) + table[i])
    _extend([table], 2 * count)


def unpack(panels: Panels, matrix: Matrix) -> None:
    matrix.data.k.call(_unpack(matrix.data.type, panels.data.type), *matrix, *panels)
