"""Products with a sparse matrix. Each entry scales a vector of lines, which are transposed first if they must be."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lamina.core.graphs.schedule import Call
from lamina.devices.common import elements
from lamina.devices.common.copies import dense
from lamina.devices.common.lowered import number
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, round_up
from lamina.devices.common.sparse import Mode, Sparse
from lamina.devices.cpu.lines import Lie, Lines, lanes_for, lie_of, take_lanes, widths
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.devices.cpu.runtime.threads import pool
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.target import host_target
from lamina.kernel.values import Pointer, Value

# Rows go through a buffer in blocks of this many.
_BLOCK = 64


class _Variant(NamedTuple):
    mode: Mode
    # Of the tensors by column and by row, the values, the columns, and any starts.
    types: tuple[ir.Type, ...]
    lies: tuple[Lie, ...]
    lanes: int
    # Whether the lines of the tensor by column go whole through scratch memory.
    is_staged: bool


class _Matrix:
    """One matrix of the batch."""

    def __init__(self, task: Task, types: tuple[ir.Type, ...]) -> None:
        self.k, (self.values, self.columns, *self.starts) = task.k, map(task.pointer, types)
        self.length, self.entries = task.params(2)
        self.row_steps, self.entry_steps = task.params(2), task.params(2)

    def entries_of(self, row: Value, offsets: list[Value]) -> Iterator[tuple[Value, Pointer]]:
        """Loop over the columns of a row that are in range, and where their values are."""
        k, first, stop = self.k, self.k.constant(0), self.entries
        for starts in self.starts:
            first, stop = k.max(starts[row].to(ir.i64), 0), k.min(starts[row + 1].to(ir.i64), stop)
        at_value, at_column = (offset + row * step for offset, step in zip(offsets, self.row_steps))
        for entry in k.loop(first, stop):
            column = self.columns[at_column + entry * self.entry_steps[1]].to(ir.i64)
            with k.when(column.bits_as(ir.u64) < self.length.bits_as(ir.u64)):
                yield column, self.values + (at_value + entry * self.entry_steps[0])


def _multiply(variant: _Variant, matrix: _Matrix, x: Lines, y: Lines, offsets: list[Value], rows: list[Value]) -> None:
    k, mode, sums, lanes = x.k, variant.mode, matrix.values.type, variant.lanes
    buffer = k.array(sums, _BLOCK * lanes)
    for first in k.loop(rows[0], rows[1], _BLOCK):
        steps = k.min(rows[1] - first, _BLOCK)
        if mode != "rows":
            y.read(first, steps, buffer)
        for step in k.loop(steps):
            own = k.var(k.constant(0, sums, lanes) if mode == "rows" else (buffer + step * lanes).load(lanes))
            if mode == "values" and y.width is not None:
                own.set(k.select(k.first_lanes(y.width, lanes), own, 0))
            for column, value in matrix.entries_of(first + step, offsets):
                other = x.load(column).to(sums)
                if mode == "rows":
                    own.set(k.fma(other, value[0], own))
                elif mode == "columns":
                    x.store(column, k.fma(own, value[0], other))
                else:
                    other = other if y.width is None else k.select(k.first_lanes(y.width, lanes), other, 0)
                    value[0] += k.across(Value.__add__, own * other)
            if mode == "rows":
                (buffer + step * lanes).store(own.get())
        if mode == "rows":
            y.write(first, steps, buffer)


@kernel
def _sparse(k: Builder, variant: _Variant) -> None:
    """A chunk has some of the `outer` positions, and a block of rows. It goes through all the `inner` ones in order."""
    task, lanes = Task(k), variant.lanes
    pointers, matrix = list(map(task.pointer, variant.types[:2])), _Matrix(task, variant.types[2:])
    outer, inner, alongs, acrosses = task.space(5), task.space(5), task.params(2), task.params(2)
    size, rows, block, blocks, per_chunk = task.params(5)
    room, zero = task.scratch(matrix.values.type, 0), k.constant(0)
    own_rows = list(task.share(task.chunk % blocks, block, rows))
    for _, shared in outer.walk(*task.share(task.chunk // blocks, per_chunk, outer.count)):
        for _, further in inner.walk():
            *offsets, first_line = (a + b for a, b in zip(shared, further))
            for width in widths(k.min(size - first_line, lanes), lanes):
                x, y = (
                    Lines(pointers[n] + offsets[n], acrosses[n], alongs[n], variant.lies[n], lanes, width)
                    for n in range(2)
                )
                staged = Lines(room, k.constant(1), k.constant(lanes), "abreast", lanes, None)
                if variant.is_staged and variant.mode == "columns":
                    for column in k.loop(matrix.length):
                        staged.store(column, k.constant(0, room.type, lanes))
                elif variant.is_staged:
                    x.read(zero, matrix.length, room)
                _multiply(variant, matrix, staged if variant.is_staged else x, y, offsets[2:], own_rows)
                if variant.is_staged and variant.mode == "columns":
                    x.write(zero, matrix.length, room)
    task.done()


def lower_sparse(program: CpuProgram, call: Call) -> None:
    mode, places, starts, batches, lines, columns, rows, entries = Sparse.of(call)
    lines = coalesce(sorted(lines, key=lambda dim: -abs(dim.strides[1])))
    size, acrosses = take_lanes(lines, 4, range(len(lines)))
    sums, total = elements.STORED[places[2].spec.dtype], entries.size * (1 if starts else rows.size)
    alongs = columns.strides[0], rows.strides[1]
    lanes = lanes_for(size, host_target().lanes(sums) * (4 if acrosses[0] == 1 else 2))
    lies = tuple([lie_of(across, along, lanes) for across, along in zip(acrosses, alongs)])
    is_staged = lanes > 1 and lies[0] != "abreast" and 4 * total >= columns.size
    if mode != "rows" and not (is_staged and mode == "columns"):
        copy(program, number(0), call.outputs[0])
    tiles = [Dim(each.size, (*each.strides, 0)) for each in (*batches, *lines)]
    tiles.append(Dim(ceil_div(size, lanes), tuple([lanes * step for step in (*acrosses, 1)])))
    # The lines of a batch add to the same values, and the rows to the same columns.
    outer, inner = (tiles[: len(batches)], tiles[len(batches) :]) if mode == "values" else (tiles, [])
    if not count(outer) or not count(inner):
        return
    work = count(inner) * (total + rows.size + columns.size * is_staged) * max(lanes, 8) // 2
    blocks = ceil_div(pool.count, count(outer)) if is_staged else ceil_div(work, 4 * CHUNK_WORK)
    block = round_up(ceil_div(rows.size, 1 if mode == "columns" else blocks or 1), 8) or 1
    blocks, per_chunk = ceil_div(rows.size, block) or 1, items_per_chunk(count(outer), work)
    places += [dense(program, starts)] if starts else []
    types = tuple([elements.STORED[place.spec.dtype] for place in places])
    matrix = columns.size, entries.size, *rows.strides[2:], *entries.strides[2:]
    program.launch(
        _sparse(_Variant(mode, types, lies, lanes, is_staged)),
        places,
        [*matrix, space(outer, 5), space(inner, 5), *alongs, *acrosses[:2], size, rows.size, block, blocks, per_chunk],
        chunks=blocks * ceil_div(count(outer), per_chunk),
        work=count(outer) * work,
        scratch_bytes=is_staged * columns.size * lanes * sums.size,
    )
