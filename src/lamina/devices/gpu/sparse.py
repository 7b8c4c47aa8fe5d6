"""Products with a sparse matrix. A thread takes one row of one line, or for the values' gradient one entry."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from lamina.core.determinism import determinism
from lamina.core.graphs.schedule import Call
from lamina.devices.common.copies import dense
from lamina.devices.common.lowered import number
from lamina.devices.common.regions import copy
from lamina.devices.common.searching import bisected
from lamina.devices.common.spaces import Dim, ceil_div, count
from lamina.devices.common.sparse import Sparse
from lamina.devices.gpu.elementwise.loops import walk
from lamina.devices.gpu.runtime.arguments import Operand, Space, divided, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value


class _Matrix(NamedTuple):
    values: Any
    columns: Any
    starts: Any
    by_column: Any
    rows: Any
    entries: Any

    def span(self, row: Value) -> tuple[Value, Value]:
        k = row.k
        if self.starts is None:
            return k.constant(0), self.entries.size
        first, stop = (self.starts.load(row + n).to(k.index) for n in (0, 1))
        return k.max(first, 0), k.min(stop, self.entries.size)

    def entry(self, at: list[Value], row: Value, entry: Value) -> Iterator[tuple[Value, Value]]:
        """If its column is in range: the offset of that in the tensor by column, and the offset of its value."""
        k = row.k
        at_value, at_column = (at[n] + row * self.rows.strides[n] + entry * self.entries.strides[n] for n in (2, 3))
        column = self.columns.load(at_column).to(ir.i64)
        with k.when((column >= 0) & (column < self.by_column.size.to(ir.i64))):
            yield at[0] + column.to(k.index) * self.by_column.strides[0], at_value


def _rows(k: Builder, size: Value, x: Operand, y: Operand, matrix: _Matrix, space: Space) -> None:
    """The last offset in the space is the row."""
    *at, row = offsets(space, item(k, size))
    total = k.var(k.constant(0, y.type))
    for entry in k.loop(*matrix.span(row)):
        for there, at_value in matrix.entry(at, row, entry):
            total.set(k.fma(x.load(there).to(y.type), matrix.values.load(at_value), total))
    y.store(at[1] + row * matrix.rows.strides[1], total.get())


def _columns(
    k: Builder, size: Value, x: Operand, y: Operand, matrix: _Matrix, space: Space, rows: list[Value], is_alone: bool
) -> None:
    """Each thread adds a range of rows, from its own on. If it `is_alone` in its line, it needs no atomics."""
    *at, own = offsets(space, item(k, size))
    for row in k.loop(own + rows[0], own + rows[1]):
        factor = y.load(at[1] + row * matrix.rows.strides[1]).to(x.type)
        for entry in k.loop(*matrix.span(row)):
            for there, at_value in matrix.entry(at, row, entry):
                term = factor * matrix.values.load(at_value)
                if is_alone:
                    x.store(there, x.load(there) + term)
                else:
                    (x.pointer + there).atomic_add(term)


def _values(
    k: Builder, size: Value, x: Operand, y: Operand, matrix: _Matrix, space: Space, lines: Space, some: list[Value]
) -> None:
    """It adds a range of the lines."""
    position, entry = divided(item(k, size), matrix.entries.size)
    *at, row = offsets(space, position)
    if matrix.starts is not None:
        row = bisected(lambda n: matrix.starts.load(n).to(k.index), matrix.rows.size + 1, entry, True) - 1
        with k.when((row < 0) | (row >= matrix.rows.size)):
            k.finish()
    for there, at_value in matrix.entry(at, row, entry):
        total, here = k.var(matrix.values.load(at_value)), at[1] + row * matrix.rows.strides[1]
        for line in k.loop(*some):
            of_x, of_y, *_ = offsets(lines, line)
            total.set(k.fma(x.load(there + of_x).to(y.type), y.load(here + of_y), total))
        matrix.values.store(at_value, total.get())


def lower_sparse(program: GpuProgram, call: Call) -> None:
    mode, (x, y, values, index), starts, batches, lines, columns, rows, entries = Sparse.of(call)
    matrix = _Matrix(values, index, starts and dense(program, starts), columns, rows, entries)
    most = program.driver.limits.iterations

    def space(dims: list[Dim], count: int) -> list[Dim]:
        """With so many rows, in the order of the tensor by row."""
        ordered = [(abs(dim.strides[1]), Dim(dim.size, (*dim.strides, 0))) for dim in dims]
        ordered.append((abs(rows.strides[1]), Dim(count, (0, 0, 0, 0, 1))))
        return walk([dim for _, dim in sorted(ordered, key=lambda pair: -pair[0])], 5)

    if mode == "rows":
        threads = space([*batches, *lines], rows.size)
        return program.for_each(_rows, count(threads), x, y, matrix, threads, iterations=entries.size)
    copy(program, number(0), call.outputs[0])
    if not (rows.size and entries.size and count(lines)):
        return
    if mode == "values":
        threads, total = space(batches, 1 if starts else rows.size), count(lines)
        for first in range(0, total, most // 2):
            some = [first, min(first + most // 2, total)]
            program.for_each(_values, count(threads) * entries.size, x, y, matrix, threads, walk(lines, 4), some)
    elif determinism.is_required:
        threads, step = space([*batches, *lines], 1), ceil_div(most // 2, entries.size + 1)
        for first in range(0, rows.size, step):
            some = [first, min(first + step, rows.size)]
            program.for_each(_columns, count(threads), x, y, matrix, threads, some, True, iterations=entries.size)
    else:
        threads = space([*batches, *lines], rows.size)
        program.for_each(_columns, count(threads), x, y, matrix, threads, [0, 1], False, iterations=entries.size)
