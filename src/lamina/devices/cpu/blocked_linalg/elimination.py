"""The kernels. Nearly all of their arithmetic is in `_eliminate`, whose tile is that of a matrix product."""

from __future__ import annotations

from typing import NamedTuple

from lamina.devices.cpu.lines import widths
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

_TILE_ROWS = 6
# How many vectors wide a strip is.
STRIP_VECTORS = 2


class _Matrix(NamedTuple):
    start: Pointer
    down: Value
    across: Value | int = 1

    def at(self, row: Value | int, column: Value | int) -> Pointer:
        return self.start + (row * self.down + column * self.across)

    def corner(self, row: Value | int, column: Value | int) -> _Matrix:
        return self._replace(start=self.at(row, column))


def _load(row: Pointer, vectors: int, count: Value | None) -> list[Value]:
    lanes = row.k.target.lanes(row.type)
    return [(row + n * lanes).load(lanes, None if count is None else count - n * lanes) for n in range(vectors)]


def _store(row: Pointer, values: list[Value], count: Value | None) -> None:
    for n, value in enumerate(values):
        (row + n * value.lanes).store(value, None if count is None else count - n * value.lanes)


def _eliminate(
    a: _Matrix,
    x: _Matrix,
    columns: Value,
    rows: tuple[Value, Value, Value],
    solved: Pointer,
    vectors: int,
    is_unit: Value,
) -> None:
    """Take from each row of `x` the rows above it, times that row of `a`.

    `rows` are the first to change, the depth and the last. Only those before the depth are taken from others. They are
    divided by `a`'s diagonal, and `solved` holds them strip after strip.
    """
    k, (start, depth, stop), lanes = a.start.k, rows, a.start.k.target.lanes(a.start.type)
    width, next_row = vectors * lanes, k.var(start)
    with k.forever():
        k.break_if(next_row >= stop)
        top = next_row.get()
        end = k.min(top + _TILE_ROWS, k.select(top < depth, depth, stop))
        numbers = [k.min(top + n, end - 1) for n in range(_TILE_ROWS)]
        factors = [a.at(number, 0) for number in numbers]
        for column, count in k.vectors(columns, width):
            strip, sums = solved + column * depth, []
            for number in numbers:
                x.at(number, column + width - 1).prefetch()
                sums.append([k.var(k.constant(0, solved.type, lanes)) for _ in range(vectors)])
            for step in k.loop(k.min(top, depth)):
                known = _load(strip + step * width, vectors, None)
                for row, totals in zip(factors, sums):
                    factor = row[step * a.across].spread(lanes)
                    for total, value in zip(totals, known):
                        total.set(k.fma(factor, value, total))
            tile = [
                [value - total for value, total in zip(_load(x.at(number, column), vectors, count), totals)]
                for number, totals in zip(numbers, sums)
            ]
            with k.when(top < depth):
                _substitute(a, x.corner(0, column), count, numbers, tile, strip, is_unit)
            with k.otherwise():
                for number, values in zip(numbers, tile):
                    _store(x.at(number, column), values, count)
        next_row.set(end)


def _substitute(
    a: _Matrix,
    x: _Matrix,
    count: Value | None,
    rows: list[Value],
    tile: list[list[Value]],
    strip: Pointer,
    is_unit: Value,
) -> None:
    """Solve a tile on the diagonal. Rows past the end repeat the last, so they are written first."""
    k, done = strip.k, list[list[Value]]()
    for row, values in zip(rows, tile):
        for column, above in zip(rows, done):
            values = [k.fma(-a.at(row, column)[0], y, value) for y, value in zip(above, values)]
        done.append([value / k.select(is_unit, 1, a.at(row, row)[0]) for value in values])
    for row, values in reversed(list(zip(rows, done))):
        _store(strip + row * (len(values) * values[0].lanes), values, None)
        _store(x.at(row, 0), values, count)


@kernel
def eliminate(k: Builder, type: ir.Type, vectors: int) -> None:
    """`_eliminate`, for other kernels to call."""
    a, x = _Matrix(k.pointer(type), k.argument(), k.argument()), _Matrix(k.pointer(type), k.argument())
    columns, rows = k.argument(), (k.argument(), k.argument(), k.argument())
    _eliminate(a, x, columns, rows, k.pointer(type), vectors, k.argument() != 0)
    k.finish()


@kernel
def substitute(k: Builder, type: ir.Type, vectors: int) -> None:
    """`x = inv(a) @ x` for a lower triangle. A chunk is some columns of one matrix."""
    task = Task(k)
    a, x, batch = task.pointer(type), task.pointer(type), task.space(2)
    n, columns, per_chunk, parts, down, across, x_down, is_unit = task.params(8)
    (first, stop), (at_a, at_x) = task.share(task.chunk % parts, per_chunk, columns), batch.offsets(task.chunk // parts)
    solved = task.scratch(type, 0)
    k.call(
        eliminate(type, vectors),
        a + at_a,
        down,
        across,
        x + (at_x + first),
        x_down,
        stop - first,
        0,
        n,
        n,
        solved,
        is_unit,
    )
    task.done()


@kernel
def substitute_vector(k: Builder, type: ir.Type, is_by_rows: bool) -> None:
    """For one column, where memory is the limit: the triangle is read in the order that it lies in."""
    task, lanes = Task(k), k.target.lanes(type)
    matrices, vectors, (at_a, at_x) = task.pointer(type), task.pointer(type), task.space(2).offsets(task.chunk)
    (n, step, is_upper, is_unit), x = task.params(4), vectors + at_x
    for turn in k.loop(n):
        i = k.select(is_upper != 0, n - 1 - turn, turn)
        line, is_after = matrices + (at_a + i * step), (is_upper != 0) == is_by_rows
        first, length = k.select(is_after, i + 1, 0), k.select(is_after, n - 1 - i, i)
        diagonal = k.select(is_unit != 0, 1, line[i])
        if is_by_rows:
            sums = k.var(k.constant(0, type, 4 * lanes))
            for j, few in k.vectors(length, 4 * lanes):
                sums.set(k.fma((line + (first + j)).load(4 * lanes, few), (x + (first + j)).load(4 * lanes, few), sums))
            x[i] = (x[i] - k.across(Value.__add__, sums.get())) / diagonal
        else:
            x[i] = known = x[i] / diagonal
            for j, few in k.vectors(length, 4 * lanes):
                rest = x + (first + j)
                rest.store(k.fma((line + (first + j)).load(4 * lanes, few), -known, rest.load(4 * lanes, few)), few)
    task.done()


def _update(x: _Matrix, rows: Value, depth: Value, first: Value, stop: Value, solved: Pointer, is_lu: bool) -> None:
    """Bring the columns from `first` to `stop` up to date with the first `depth`, which are factored."""
    k, width = solved.k, STRIP_VECTORS * solved.k.target.lanes(solved.type)
    if not is_lu:  # the rows of the upper factor are the columns of the lower
        for column in k.loop(0, stop - first, width):
            count = k.min(stop - first - column, width)
            for step in k.loop(depth):
                (solved + (column * depth + step * width)).store(x.at(first + column, step).load(width, count, x.down))
    operands = x.start, x.down, 1, x.at(0, first), x.down, stop - first
    k.call(eliminate(solved.type, STRIP_VECTORS), *operands, 0 if is_lu else first, depth, rows, solved, 1)


@kernel
def update_trailing(k: Builder, type: ir.Type, is_lu: bool) -> None:
    """After `factor_panel`. A chunk is some of the columns to the right of the panel, in one matrix."""
    task = Task(k)
    (m, n, start, depth, per_chunk, parts), memory = task.params(6), task.pointer(type)
    x = _Matrix(memory + task.chunk // parts * m * n, n).corner(start, start)
    first, stop = task.share(task.chunk % parts, per_chunk, n - start - depth)
    _update(x, m - start, depth, depth + first, depth + stop, task.scratch(type, 0), is_lu)
    task.done()


def _swap(a: Pointer, b: Pointer, length: Value) -> None:
    lanes = a.k.target.lanes(a.type)
    for i, count in a.k.vectors(length, lanes):
        first, second = (a + i).load(lanes, count), (b + i).load(lanes, count)
        (a + i).store(second, count)
        (b + i).store(first, count)


def _largest(column: Pointer, step: int, start: Value, stop: Value) -> Value:
    """The first position of the largest size in a column."""
    k = column.k
    largest, position = k.var(abs(column[start * step])), k.var(start)
    for row in k.loop(start + 1, stop):
        with k.when((size := abs(column[row * step])) > largest):
            largest.set(size)
            position.set(row)
    return position.get()


def _clear_below(strip: Pointer, rows: Value, j: Value, pivot: Value, pivot_row: list[Value]) -> None:
    """Divide column `j` by its pivot, and take those multiples of the pivot's row from the columns after it."""
    k, lanes = strip.k, pivot_row[0].lanes
    numbers = [(k.lane_numbers(lanes) + n * lanes).to(strip.type) - j.to(strip.type) for n in range(STRIP_VECTORS)]
    for i in k.loop(j + 1, rows):
        row = strip + i * (STRIP_VECTORS * lanes)
        multiple, olds = (row[j] / pivot).spread(lanes), _load(row, STRIP_VECTORS, None)
        news = [
            k.select(number > 0, k.fma(-multiple, above, old), k.select(number == 0, multiple, old))
            for old, above, number in zip(olds, pivot_row, numbers)
        ]
        _store(row, news, None)


@kernel
def factor_panel(k: Builder, type: ir.Type, is_lu: bool) -> None:
    """Factor some columns of the matrix that is the chunk. Each strip is copied out, so that its rows lie together."""
    task, lanes = Task(k), k.target.lanes(type)
    (m, n, start, depth), width = task.params(4), STRIP_VECTORS * lanes
    whole, status = _Matrix(task.pointer(type) + task.chunk * m * n, n), task.pointer(ir.i32) + task.chunk
    pivots = task.pointer(ir.i32) + task.chunk * k.min(m, n) if is_lu else None
    strip = task.scratch(type, 0)
    status[0] = k.select(start == 0, 0, status[0])
    for first in k.loop(start, start + depth, width):
        count, rows, x = k.min(start + depth - first, width), m - first, whole.corner(first, first)
        with k.when(first > start):
            _update(
                whole.corner(start, start), m - start, first - start, first - start, first - start + count, strip, is_lu
            )
        for few in widths(count, width):
            for i in k.loop(rows):
                _store(strip + i * width, _load(x.at(i, 0), STRIP_VECTORS, few), None)
        for j in k.loop(count):
            diagonal = strip + (j * width + j)
            if pivots is None:
                has_failed = ~(diagonal[0] > 0)
                diagonal[0] = pivot = k.select(has_failed, diagonal[0], k.sqrt(diagonal[0]))
                pivot_row = list(k.halves((strip + j).load(width, count, width) / pivot))
            else:
                best = _largest(strip + j, width, j, rows)
                pivots[first + j] = (first + best + 1).to(ir.i32)
                with k.when(best != j):
                    _swap(strip + j * width, strip + best * width, k.constant(width))
                    _swap(whole.at(first + j, 0), whole.at(first + best, 0), n)
                has_failed = diagonal[0] == 0
                pivot, pivot_row = diagonal[0], _load(strip + j * width, STRIP_VECTORS, None)
            with k.when(has_failed & (status[0] == 0)):
                status[0] = (first + j + 1).to(ir.i32)
            with k.when(~has_failed):
                _clear_below(strip, rows, j, pivot, pivot_row)
        for few in widths(count, width):
            for i in k.loop(rows):
                _store(x.at(i, 0), _load(strip + i * width, STRIP_VECTORS, None), few)
    if not is_lu:
        for row in k.loop(start, start + depth):
            for column, few in k.vectors(n - row - 1, lanes):
                whole.at(row, row + 1 + column).store(k.constant(0, type, lanes), few)
    task.done()


@kernel
def swap_rows(k: Builder, type: ir.Type) -> None:
    """Make the swaps of an LU factorization in the matrix that is the chunk, or undo them."""
    task = Task(k)
    pivots, x, (at_pivots, at_x) = task.pointer(ir.i32), task.pointer(type), task.space(2).offsets(task.chunk)
    n, columns, step, is_undoing = task.params(4)
    for turn in k.loop(n):
        row = k.select(is_undoing != 0, n - 1 - turn, turn)
        with k.when((other := pivots[at_pivots + row * step].to(ir.i64) - 1) != row):
            _swap(x + (at_x + row * columns), x + (at_x + other * columns), columns)
    task.done()


@kernel
def row_order(k: Builder, type: ir.Type) -> None:
    """Where each row came from. It fails at a pivot that is no row."""
    task = Task(k)
    pivots, orders, (batch, count, rows) = task.pointer(type), task.pointer(ir.i64), task.params(3)
    for matrix in k.loop(batch):
        order = orders + matrix * rows
        for row in k.loop(rows):
            order[row] = row
        for row in k.loop(count):
            other = pivots[matrix * count + row].to(ir.i64) - 1
            with k.when((other < 0) | (other >= rows) | (row >= rows)):
                k.finish(k.constant(1))
            order[row], order[other] = order[other], order[row]
    task.done()
