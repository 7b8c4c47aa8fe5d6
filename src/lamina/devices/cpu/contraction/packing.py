"""Copies between a matrix with any layout and panels, in square blocks of one vector a side.

A matrix is a pointer and two tables: element (i, j) is at `outer[i] + inner[j]`. Each table is filled up to a whole
block with its last entry, so that no block needs a mask.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lamina.devices.cpu.task import Space
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, i64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

# How many entries a table needs past its last.
TABLE_SLACK = 16


class Matrix(NamedTuple):
    data: Pointer
    outer: Pointer
    inner: Pointer
    outer_count: Value
    inner_count: Value


class Panels(NamedTuple):
    """Element (i, j) is at `(j // width) * panel_step + i * step + j % width`, with room for whole blocks."""

    data: Pointer
    step: Value | int
    width: Value | int
    panel_step: Value | int


def _extend(tables: Sequence[Pointer], count: Value) -> None:
    for table in tables:
        (table + count).store(table[count - 1].spread(TABLE_SLACK))


def tabulate(space: Space, start: Value, stop: Value, tables: Sequence[Pointer]) -> None:
    """Write each operand's offsets at some positions of a space. There must be at least one."""
    for position, offsets in space.walk(start, stop):
        for table, offset in zip(tables, offsets):
            table[position - start] = offset
    _extend(tables, stop - start)


def tabulate_evenly(table: Pointer, count: Value, step: Value | int) -> None:
    for first in table.k.loop(0, count, 4):
        (table + first).store((table.k.lane_numbers(4) + first) * step)
    _extend([table], count)


def _is_run(table: Pointer, lanes: int) -> Value:
    return ~table.k.any(table.load(lanes) != table.k.lane_numbers(lanes) + table[0])


def _blocks(k: Builder, stored: Type, held: Type) -> Iterator[tuple[Pointer, Pointer, Pointer, Pointer, Value]]:
    """Declare the arguments, and loop over blocks in the order that follows the matrix through memory."""
    matrix = Matrix(k.pointer(stored), k.pointer(i64), k.pointer(i64), k.argument(), k.argument())
    data, step, width, panel_step = k.pointer(held), k.argument(), k.argument(), k.argument()
    lanes = k.target.lanes(held)
    follows_outer = abs(matrix.outer[1] - matrix.outer[0]) < abs(matrix.inner[1] - matrix.inner[0])
    sweep = k.select(follows_outer, matrix.outer_count, lanes)
    for first in k.loop(0, matrix.outer_count, sweep):
        for panel in k.loop((matrix.inner_count + width - 1) // width):
            for column in k.loop(0, k.min(width, matrix.inner_count - panel * width), lanes):
                for i in k.loop(first, first + sweep, lanes):
                    block = data + (panel * panel_step + i * step + column)
                    yield matrix.data, matrix.outer + i, matrix.inner + (panel * width + column), block, step


@kernel
def _pack(k: Builder, stored: Type, held: Type) -> None:
    lanes = k.target.lanes(held)
    for data, outer, inner, block, step in _blocks(k, stored, held):
        with k.when(_is_run(inner, lanes)):
            start = data + inner[0]
            for i in range(lanes):
                (block + i * step).store((start + outer[i]).load(lanes).to(held))
        with k.otherwise():
            with k.when(_is_run(outer, lanes)):
                columns = [(data + outer[0] + inner[j]).load(lanes).to(held) for j in range(lanes)]
                for i, row in enumerate(k.transpose(columns)):
                    (block + i * step).store(row)
            with k.otherwise():
                offsets = [inner[j] for j in range(lanes)]
                for index in k.loop(lanes):
                    start = data + outer[index]
                    (block + index * step).store(k.vector([start[offset] for offset in offsets]).to(held))


@kernel
def _unpack(k: Builder, stored: Type, held: Type) -> None:
    """Stores go from last to first, so that where a table repeats its last entry, the true element lands last."""
    lanes = k.target.lanes(held)
    backwards = range(lanes - 1, -1, -1)
    for data, outer, inner, block, step in _blocks(k, stored, held):
        with k.when(_is_run(inner, lanes)):
            start = data + inner[0]
            for i in backwards:
                (start + outer[i]).store((block + i * step).load(lanes).to(stored))
        with k.otherwise():
            with k.when(_is_run(outer, lanes)):
                start, columns = data + outer[0], k.transpose([(block + i * step).load(lanes) for i in range(lanes)])
                for j in backwards:
                    (start + inner[j]).store(columns[j].to(stored))
            with k.otherwise():
                offsets = [inner[j] for j in range(lanes)]
                for index in k.loop(lanes):
                    start, row = (
                        data + outer[lanes - 1 - index],
                        (block + (lanes - 1 - index) * step).load(lanes).to(stored),
                    )
                    for j in backwards:
                        start[offsets[j]] = row[j]


def pack(matrix: Matrix, panels: Panels) -> None:
    matrix.data.k.call(_pack(matrix.data.type, panels.data.type), *matrix, *panels)


def unpack(panels: Panels, matrix: Matrix) -> None:
    matrix.data.k.call(_unpack(matrix.data.type, panels.data.type), *matrix, *panels)
