"""Lines of a tensor along one dimension, side by side in the lanes of a vector, however they lie in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal as Choice

from lamina.devices.common.spaces import Dim
from lamina.kernel.ir import Type
from lamina.kernel.values import Pointer, Value

# Which elements are neighbours in memory: those of the lanes, those of a line, or neither.
Lie = Choice["abreast", "along", "apart"]


def take_lanes(dims: list[Dim], operands: int, choices: Sequence[int]) -> Dim:
    """Remove the dimension to put in the lanes, among those at some positions: a contiguous one, or the longest."""
    if not choices:
        return Dim(1, (0,) * operands)
    return dims.pop(max(choices, key=lambda n: (dims[n].size >= 8 and 1 in dims[n].strides, dims[n].size)))


def lanes_for(size: int, most: int) -> int:
    return next(lanes for lanes in (1, 4, 8, 16, 32, 64) if lanes >= min(size, most))


def lie_of(across: int, along: int, lanes: int) -> Lie:
    return "apart" if lanes == 1 else "abreast" if across == 1 else "along" if along == 1 else "apart"


class Lines:
    """`width` lines that start `across` apart, in `lanes` lanes. A width of None is all of them."""

    def __init__(self, start: Pointer, across: Value, along: Value, lie: Lie, lanes: int, width: Value | None) -> None:
        self.k, self.start, self.across, self.along = start.k, start, across, along
        self.lie, self.lanes, self.width = lie, lanes, width if lanes > 1 else None

    def load(self, position: Value) -> Value:
        stride = None if self.lie == "abreast" else self.across
        return (self.start + position * self.along).load(self.lanes, self.width, stride)

    def store(self, position: Value, values: Value) -> None:
        stride = None if self.lie == "abreast" else self.across
        (self.start + position * self.along).store(values.to(self.start.type), self.width, stride)

    def _squares(self, first: Value, count: Value, type: Type) -> Iterator[tuple[list[Pointer], Value]]:
        """Loop over squares of the positions from `first` on: where their rows are, and the offset in a buffer.

        The last overlaps the one before it. Lanes past the width repeat the last line, and come before it.
        """
        k, side = self.k, self._side(type)
        for group in k.loop(0, self.lanes, side):
            lanes = [self.lanes - side - group + lane for lane in range(side)]
            starts = [self.start + (x if self.width is None else k.min(x, self.width - 1)) * self.across for x in lanes]
            for step in k.loop(0, count, side):
                at = k.min(step, count - side)
                yield [start + (first + at) for start in starts], at * self.lanes + lanes[0]

    def _side(self, type: Type) -> int:
        return min(self.k.target.lanes(type), 8, self.lanes)

    def _is_transposed(self, count: Value, type: Type) -> Value:
        return (count >= self._side(type)) & (self.lie == "along")

    def read(self, first: Value, count: Value, buffer: Pointer) -> None:
        """Put a vector for each of some positions in a buffer."""
        k, side = self.k, self._side(buffer.type)
        with k.when(self._is_transposed(count, buffer.type)):
            for rows, at in self._squares(first, count, buffer.type) if self.lie == "along" else ():
                for step, vector in enumerate(k.transpose([row.load(side).to(buffer.type) for row in rows])):
                    (buffer + (at + step * self.lanes)).store(vector)
        with k.otherwise():
            for n in k.loop(count):
                (buffer + n * self.lanes).store(self.load(first + n).to(buffer.type))

    def write(self, first: Value, count: Value, buffer: Pointer) -> None:
        """The reverse of `read`."""
        k, side = self.k, self._side(buffer.type)
        with k.when(self._is_transposed(count, buffer.type)):
            for rows, at in self._squares(first, count, buffer.type) if self.lie == "along" else ():
                vectors = k.transpose([(buffer + (at + step * self.lanes)).load(side) for step in range(side)])
                for row, vector in reversed(list(zip(rows, vectors))):
                    row.store(vector.to(row.type))
        with k.otherwise():
            for step in k.loop(count):
                self.store(first + step, (buffer + step * self.lanes).load(self.lanes))


def widths(width: Value, lanes: int) -> Iterator[Value | None]:
    """The Python body runs twice: for a whole vector of lines, with None, and for fewer."""
    k = width.k
    with k.when(width == lanes):
        yield None
    if lanes > 1:
        with k.otherwise():
            yield width
