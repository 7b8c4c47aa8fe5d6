"""What the product engine needs to know of one kind of arithmetic. `micro_kernels` has the table of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from lamina.devices.cpu.products import tiles
from lamina.devices.cpu.products.packing import Matrix, Panels, pack
from lamina.devices.cpu.products.prefetch import Queue
from lamina.devices.cpu.products.tiles import Left, Result, Right
from lamina.kernel.ir import Type
from lamina.kernel.target import Target
from lamina.kernel.values import Pointer, Value, Variable

# The most words in depth that a block spans. A block of B then fills at most half of the second cache.
BLOCK_DEPTH = 256


@dataclass(frozen=True, repr=False)
class MicroKernel:
    """A tile of vectors, each lane of which sums one element of C. A step takes one *word* of A and a row of B's.

    A word holds `step` elements that follow each other in depth. Rows with other tiles or packers are subclasses.
    """

    name: str
    left: Type
    right: Type
    sums: Type
    multiply_add: Callable[[Value, Value, Value], Value]
    step: int = 1
    # If B is packed beforehand, in panels that may be narrower than a tile: their width.
    panel: int | None = None

    # How many words in depth `add` takes at once.
    together: ClassVar[int] = 1
    # A block's depth in words is padded with zeros to a multiple of this. Then A is always packed, row by row.
    padding: ClassVar[int] = 1
    # Whether the engine should fetch B's next block, whose elements its tables locate, during this one.
    is_fetched: ClassVar[bool] = True

    @property
    def effort(self) -> int:
        """About how many float32 multiply-adds one step in depth is worth."""
        return 1

    def __repr__(self) -> str:
        return self.name

    def width(self, target: Target) -> int:
        """The columns of a tile."""
        return tiles.tile_vectors(target) * target.lanes(self.sums)

    def block_depth(self, stored: Type) -> tuple[int, int]:
        """The most elements of an operand that a block spans in depth, and what all but the last are a multiple of."""
        return BLOCK_DEPTH, 16 if stored is self.right else 16 * self.step

    def even_depth(self, stored: Type, depth: Value, steps: int = 1) -> Value:
        """The depth of each block, such that the last is not a sliver. An element may count for several `steps`."""
        deepest, multiple = self.block_depth(stored)
        blocks = (steps * depth + (deepest - 1)) // deepest
        return ((depth + blocks - 1) // blocks + (multiple - 1)) & -multiple

    def words(self, stored: Type, depth: Value) -> Value:
        """How many words so many elements of an operand make."""
        return depth if stored in (self.left, self.right) else (depth + (self.step - 1)) // self.step

    def packed_rows(self, depth: Value) -> Value:
        """How many rows `pack_right` needs in a panel, for so many elements in depth."""
        return depth

    def pack_right(self, matrix: Matrix, panels: Panels) -> None:
        """Turn a matrix of depth by columns into panels of words."""
        pack(matrix, panels)

    def pack_left(self, matrix: Matrix, panels: Panels) -> None:
        """Turn a matrix of rows by depth into rows of words."""
        pack(matrix, panels)

    def add(self, sums: Sequence[Sequence[Variable]], a: Sequence[Pointer], b: Sequence[Pointer], step: Value) -> None:
        """One step of a tile: the words at `a` times the vectors at `b`, whose next row lies `step` further on."""
        lanes = sums[0][0].lanes
        columns = [vector.load(lanes).to(self.left) for vector in b]
        for word, row in zip(a, sums):
            element = word.load().spread(lanes)
            for total, column in zip(row, columns):
                total.set(self.multiply_add(total.get(), element, column))

    def finish(self, sums: Sequence[Sequence[Variable]]) -> None:
        """Put a tile's sums in the order of C, if `add` keeps them in another."""

    def multiply(
        self,
        a: Left,
        b: Right,
        c: Result,
        rows: Value,
        columns: Value,
        depth: Value,
        adds: Value | int,
        queue: Queue | None = None,
    ) -> None:
        """C = A B, or C += A B if `adds` is not 0, over `depth` words. The lines in `queue` are fetched meanwhile.

        The tables of rows are read for a tile's height past their end. Each entry there repeats the last, or points to
        memory that may be read and overwritten.
        """
        a.data.k.call(self.kernel(), *a, *b, *c, rows, columns, depth, adds, *(queue or (a.rows, 0)))

    def kernel(self) -> tiles.Kernel:
        """What `multiply` calls."""
        return tiles.multiply(self)
