"""The register tile for panels of floats, which are widened as they are loaded."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.core.block_formats import PANEL
from lamina.kernel.builder import Builder
from lamina.kernel.ir import f32
from lamina.kernel.target import Target
from lamina.kernel.values import Pointer, Value, Variable

TILE_ROWS = 6


def tile_vectors(target: Target, rows: int) -> int:
    """A power of two that leaves registers for the operands, and spans one to four panels."""
    lanes, room = target.lanes(f32), (target.registers - 2) // (rows + 1)
    return max(min(1 << (room.bit_length() - 1), 4 * PANEL // lanes), PANEL // lanes)


def zeros(k: Builder, rows: int, vectors: int) -> list[list[Variable]]:
    return [[k.var(k.constant(0, f32, k.target.lanes(f32))) for _ in range(vectors)] for _ in range(rows)]


def accumulate(
    sums: list[list[Variable]], rows: Sequence[Pointer], columns: Sequence[Pointer], steps: Sequence[Value | int]
) -> None:
    """Add `rows[r][p]` times the vector at `columns[v] + p * PANEL`, for each `p` in `range(*steps)`."""
    k, lanes = rows[0].k, sums[0][0].lanes
    for p in k.loop(*steps):
        vectors = [(column + p * PANEL).load(lanes).to(f32) for column in columns]
        for row, row_sums in zip(rows, sums):
            element = row[p].spread(lanes)
            for total, vector in zip(row_sums, vectors):
                total.set(k.fma(element, vector, total))
