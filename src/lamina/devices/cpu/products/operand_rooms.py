"""Scratch memory for some rows of A, for when a tile cannot read them where they lie."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum

from lamina.devices.cpu.products.micro_kernel import MicroKernel
from lamina.devices.cpu.products.packing import TABLE_SLACK, Matrix, Panels, tabulate_evenly, transposed
from lamina.devices.cpu.products.tiles import Left
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, i64
from lamina.kernel.values import Pointer, Value

# After each row, for a micro-kernel's padding. It also keeps rows from sharing sets of the cache.
_GAP = 16


class Order(Enum):
    """Which of its words lie side by side in a packed A. It is quickest to pack in the order that it has."""

    ALONG_ROWS = "rows"
    ALONG_DEPTH = "depth"


def room_bytes(rows: int, depth: int, itemsize: int) -> int:
    return 8 * (rows + depth + 2 * TABLE_SLACK) + rows * (depth + _GAP) * itemsize


class LeftRoom:
    """For up to `rows` by `depth` elements, both multiples of 16. `take` gives memory."""

    def __init__(
        self,
        k: Builder,
        micro: MicroKernel,
        order: Order,
        take: Callable[[Type, Value | int], Pointer],
        rows: Value | int,
        depth: Value | int,
    ) -> None:
        self._micro, lanes, rows, depth = micro, k.target.lanes(micro.left), k.cast(rows, i64), k.cast(depth, i64)
        self._order = Order.ALONG_DEPTH if micro.padding > 1 else order
        tables = take(i64, rows + TABLE_SLACK), take(i64, depth + TABLE_SLACK)
        self._left = Left(take(micro.left, rows * (depth + _GAP)), *tables)
        if self._order is Order.ALONG_DEPTH:
            self._panels = Panels(self._left.data, depth + _GAP, 2 * lanes, 2 * lanes)
            tabulate_evenly(self._left.rows, rows, self._panels.step)
            tabulate_evenly(self._left.depths, depth, 1)
        else:
            self._panels = Panels(self._left.data, lanes, lanes, depth * lanes)
            for first in k.loop(0, rows + TABLE_SLACK, lanes):
                (self._left.rows + first).store(k.lane_numbers(lanes) + k.min(first, rows - lanes) * depth)
            tabulate_evenly(self._left.depths, depth, lanes)

    def pack(self, matrix: Matrix) -> Left:
        """A matrix of rows by depth. If its rows are odd in number, the last is there twice."""
        twice = matrix._replace(outer_count=(matrix.outer_count + 1) & -2)
        if self._order is Order.ALONG_DEPTH:
            self._micro.pack_left(twice, self._panels)
        else:
            self._micro.pack_right(transposed(twice), self._panels)
        return self._left
