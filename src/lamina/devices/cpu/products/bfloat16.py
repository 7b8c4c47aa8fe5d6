"""The micro-kernels on pairs of bfloat16: a dot product in each lane, and Intel's matrix unit, AMX.

Operands that lie in pairs already are taken as words. Others are packed as float32 first, and rounded in the cache.
"""

from __future__ import annotations

from collections.abc import Iterator

from lamina.devices.cpu.products import tiles
from lamina.devices.cpu.products.micro_kernel import MicroKernel
from lamina.devices.cpu.products.packing import Matrix, Panels, pack
from lamina.kernel import amx
from lamina.kernel.builder import Builder
from lamina.kernel.dot_products import rounded_for_dot
from lamina.kernel.ir import bf16, f32, i64, u32
from lamina.kernel.jit import Kernel, kernel
from lamina.kernel.values import Pointer, Value


def _vectors(panels: Panels, columns: Value) -> Iterator[Pointer]:
    """The top of each column of vectors."""
    for column in columns.k.loop(0, columns, columns.k.target.lanes(f32)):
        yield panels.data + (column // panels.width * panels.panel_step + column % panels.width)


class Pairs(MicroKernel):
    def pack_right(self, matrix: Matrix, panels: Panels) -> None:
        if matrix.data.type is u32:
            pack(matrix, panels)
        else:
            pack(matrix, panels._replace(data=panels.data.cast(f32)))
        self.pair_rows(panels, matrix.outer_count, matrix.inner_count, is_paired=matrix.data.type is u32)

    def pair_rows(self, panels: Panels, rows: Value, columns: Value, *, is_paired: bool = False) -> None:
        """Turn each two rows of float32 into one of words, in place."""
        k, lanes = rows.k, rows.k.target.lanes(f32)
        words = rows if is_paired else (rows + 1) >> 1
        for top in _vectors(panels, columns) if not is_paired or self.padding > 1 else ():
            for p in () if is_paired else k.loop(words):
                even, odd = ((top + k.min(2 * p + n, rows - 1) * panels.step).cast(f32).load(lanes) for n in (0, 1))
                halves = rounded_for_dot(even), rounded_for_dot(k.select(2 * p + 1 < rows, odd, 0))
                pairs = k.shuffle(*halves, [lane + half for lane in range(lanes) for half in (0, lanes)])
                (top + p * panels.step).cast(bf16).store(pairs)
            for p in k.loop(words, (words + (self.padding - 1)) & -self.padding):
                (top + p * panels.step).cast(u32).store(k.constant(0, u32, lanes))

    def pack_left(self, matrix: Matrix, panels: Panels) -> None:
        k, lanes, depth = matrix.data.k, matrix.data.k.target.lanes(f32), matrix.inner_count
        words, is_paired = self.words(matrix.data.type, depth), matrix.data.type is u32
        pack(matrix, panels if is_paired else panels._replace(data=panels.data.cast(f32)))
        for i in k.loop(matrix.outer_count):
            row = panels.data + i * panels.step
            for first in () if is_paired else k.loop(0, depth, lanes):
                values = k.select(k.first_lanes(depth - first, lanes), (row.cast(f32) + first).load(lanes), 0)
                (row.cast(bf16) + first).store(rounded_for_dot(values))
            if self.padding > 1:
                (row + words).store(k.constant(0, u32, self.padding))


class Amx(Pairs):
    padding = amx.SIDE
    # The tests put a simulation here.
    unit = amx.Unit

    def kernel(self) -> Kernel:
        return _multiply_on_amx(self)


@kernel
def _multiply_on_amx(k: Builder, micro: Amx) -> None:
    """Four registers sum 16 rows of a panel, one holds A, and three take turns at B. A's rows are evenly spaced."""
    a, b, c = tiles.operands(k, micro)
    rows, columns, depth, adds = (k.argument() for _ in range(4))
    k.pointer(i64), k.argument()  # the queue: a register's sixteen rows are fetched side by side anyway
    side, width, a_step = amx.SIDE, micro.width(k.target), 4 * (a.rows[1] - a.rows[0])
    unit, staged = micro.unit(k), k.array(f32, side * width)
    for first in k.loop(0, rows, side):
        for panel in k.loop((columns + width - 1) // width):
            some, right = k.min(columns - panel * width, width), b.data + panel * b.panel_step
            for vectors in range(1, width // side + 1):
                with k.when((some + side - 1) // side == vectors):
                    for v in range(vectors):
                        unit.zero(v)
                    for p in k.loop(0, depth, side):
                        unit.load(4, a.data + a.rows[first] + p, a_step)
                        for v in range(vectors):
                            unit.load(5 + v % 3, right + p * b.step + v * side, 4 * b.step)
                            unit.multiply_add(v, 4, 5 + v % 3)
                    for v in range(vectors):
                        unit.store(v, staged + v * side, 4 * width)
                    for i in k.loop(k.min(side, rows - first)):
                        sums = [k.var((staged + i * width + v * side).load(side)) for v in range(vectors)]
                        tiles.write([sums], [c.data + c.rows[first + i] + panel * width], adds, (some - 1) % side + 1)
    unit.release()
