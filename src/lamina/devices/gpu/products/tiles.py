"""A workgroup's tile of a matrix product: operands pass through shared memory, and each thread sums in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from lamina.devices.gpu.runtime.arguments import divided
from lamina.kernel.ir import Type
from lamina.kernel.values import Pointer, Value, Variable

Sums: TypeAlias = list[list[Variable]]


@dataclass(frozen=True)
class Tile:
    """`down` × `across` threads, each with `rows` × `columns` sums, take `depth` terms at a time."""

    down: int
    across: int
    rows: int
    columns: int
    depth: int

    @property
    def threads(self) -> int:
        return self.down * self.across

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns


class Panel(NamedTuple):
    """An operand: `load(line(i) + step(d))` is term `d` of row or column `i`, counted from the tile's first.

    Lines from `lines` on are read as the last one, and give sums that nobody wants.
    """

    load: Callable[[Value], Value]
    line: Callable[[Value], Value]
    step: Callable[[Value], Value]
    lines: Value | int
    # Whether neighbours in memory are terms of one line. Neighbouring threads then read those.
    runs_in_depth: bool


class Tiler:
    """A thread's rows and columns are interleaved with its neighbours', so that they read and write side by side."""

    def __init__(self, thread: Value, tile: Tile, type: Type) -> None:
        self.k, self.thread, self.tile, self.type = thread.k, thread, tile, type
        self.y, self.x = divided(thread, tile.across)
        # One more than the size, so that writing down a column spreads over the banks.
        self._staged = [self.k.shared(type, tile.depth * (size + 1)) for size in (tile.height, tile.width)]

    def zeros(self) -> Sums:
        zero = self.k.constant(0, self.type)
        return [[self.k.var(zero) for _ in range(self.tile.columns)] for _ in range(self.tile.rows)]

    def row(self, i: Value | int) -> Value:
        return self.y + i * self.tile.down

    def column(self, j: Value | int) -> Value:
        return self.x + j * self.tile.across

    def _stager(self, panel: Panel, staged: Pointer, size: int) -> Callable[[Value, Value], None]:
        """A function that copies the terms from a first one on, with zeros from a stop on."""
        k, tile = self.k, self.tile
        if panel.runs_in_depth:
            line, term = divided(self.thread, tile.depth)
            lines, terms = [line + n for n in range(0, size, tile.threads // tile.depth)], [term]
        else:
            term, line = divided(self.thread, size)
            lines, terms = [line], [term + n for n in range(0, tile.depth, tile.threads // size)]
        starts = [panel.line(k.min(line, panel.lines - 1)) for line in lines]

        def stage(first: Value, stop: Value) -> None:
            for term in terms:
                step, is_inside = panel.step(k.min(first + term, stop - 1)), first + term < stop
                for line, start in zip(lines, starts):
                    staged[term * (size + 1) + line] = k.select(is_inside, panel.load(start + step), 0)

        return stage

    def accumulate(self, sums: Sums, a: Panel, b: Panel, start: Value | int, stop: Value) -> None:
        """Add the terms from `start` to before `stop`. Every thread of the group must take part."""
        k, tile, (of_a, of_b) = self.k, self.tile, self._staged
        stagers = self._stager(a, of_a, tile.height), self._stager(b, of_b, tile.width)
        for first in k.loop(start, stop, tile.depth):
            for stage in stagers:
                stage(first, stop)
            k.barrier()
            for term in k.loop(tile.depth):
                left, right = of_a + (term * (tile.height + 1) + self.y), of_b + (term * (tile.width + 1) + self.x)
                columns = [right[j * tile.across] for j in range(tile.columns)]
                for i, row in enumerate(sums):
                    factor = left[i * tile.down]
                    for total, column in zip(row, columns):
                        total.set(k.fma(factor, column, total))
            k.barrier()

    def rows_of(self, *matrices: Sums) -> Iterator[tuple[Value, list[list[Variable]]]]:
        """Loop over this thread's rows, with the sums that each matrix has in them."""
        for i, rows in in_turn(*matrices):
            yield self.row(i), rows


def in_turn(*matrices: Sums) -> Iterator[tuple[Value, list[list[Variable]]]]:
    """A run-time loop over the rows of matrices of variables, which keeps the code short. The body may change them.

    Registers cannot be indexed, so the rows rotate through the first.
    """
    for i in matrices[0][0][0].k.loop(len(matrices[0])):
        yield i, [sums[0] for sums in matrices]
        for sums in matrices if len(matrices[0]) > 1 else ():
            values = [[total.get() for total in row] for row in sums]
            for row, following in zip(sums, [*values[1:], values[0]]):
                for total, value in zip(row, following):
                    total.set(value)
