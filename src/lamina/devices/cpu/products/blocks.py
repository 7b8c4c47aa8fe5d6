"""The kernel of a product: each chunk computes one block of C for some batches, over one part of the depth."""

from __future__ import annotations

from typing import NamedTuple

from lamina.devices.cpu.products.epilogues import Callee
from lamina.devices.cpu.products.micro_kernel import BLOCK_DEPTH, MicroKernel
from lamina.devices.cpu.products.operand_rooms import LeftRoom, Order, room_bytes
from lamina.devices.cpu.products.packing import (
    TABLE_SLACK,
    Matrix,
    Panels,
    pack_complex,
    tabulate,
    tabulate_evenly,
    tabulate_parts,
    unpack,
)
from lamina.devices.cpu.products.prefetch import Queue, enqueue, most_lines
from lamina.devices.cpu.products.tiles import Left, Result, Right
from lamina.devices.cpu.runtime.task import Space, Task
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, i64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value, Variable

# The most that a block spans.
BLOCK_ROWS, BLOCK_COLUMN_BYTES = 1056, 1024
# This many rows are packed, multiplied and finished at a time: a multiple of a tile's rows and of any vector's lanes.
ROW_GROUP = 48
_QUEUE_LENGTH = most_lines(BLOCK_DEPTH, BLOCK_COLUMN_BYTES // 4) + most_lines(BLOCK_DEPTH, ROW_GROUP)


class Variant(NamedTuple):
    """What the kernel is built for."""

    micro: MicroKernel
    # The types in memory. C has none if only the epilogue reads it.
    a: Type
    b: Type
    c: Type | None
    packs_a: Order | None
    # Whether C's columns are contiguous and of the sums' type. Otherwise the sums are staged in scratch memory.
    is_direct: bool
    # Then strides and columns count real numbers. Each step in depth is two real steps: A's real part times B's row,
    # and its imaginary part times that row times i.
    is_complex: bool

    def scratch_bytes(self, rows: int, columns: int) -> int:
        """For blocks of this size; `columns` is a multiple of the tile's width."""
        tables = 3 * (BLOCK_ROWS + TABLE_SLACK) + 2 * (BLOCK_COLUMN_BYTES + BLOCK_DEPTH + 2 * TABLE_SLACK)
        values, size = columns * (BLOCK_DEPTH + (0 if self.is_direct else rows + TABLE_SLACK)), self.micro.sums.size
        for_a = room_bytes(ROW_GROUP, BLOCK_DEPTH, size) if self.packs_a else 0
        return 8 * (tables + _QUEUE_LENGTH) + values * size + for_a


@kernel
def product(k: Builder, variant: Variant) -> None:
    """Operands: A, B, C, and the epilogue's.

    Parameters: the spaces of batches (A, B, C), rows (A, C), columns (B, C) and depth (A, B); for batches, rows and
    columns, a block's size and the number of blocks; the depth of a part, and C's stride from one part to the next; if
    B needs no packing, its strides between rows and between panels; whether to fetch A and B ahead; and the epilogue's.
    """
    task, micro, is_complex, steps = Task(k), variant.micro, variant.is_complex, 1 + variant.is_complex
    width = micro.width(k.target)
    operands = task.pointer(variant.a), task.pointer(variant.b), task.pointer(variant.c or micro.sums)
    batches, row_space, column_space, depth_space = task.space(3), task.table(), task.table(), task.table()
    group, groups, block_rows, row_blocks, block_columns, column_blocks, part_depth, part_stride = task.params(8)
    (b_step, b_panel_step, fetches_a, fetches_b), epilogue = task.params(4), Callee(task)

    def ranges(chunk: Value) -> list[tuple[Value, Value]]:
        """A chunk's batches, rows, columns and depth. Parts and rows change slowest, as they tend to in memory."""
        rest = chunk // column_blocks
        return [
            task.share(rest % groups, group, batches.count),
            task.share(rest // groups % row_blocks, block_rows, row_space[0]),
            task.share(chunk % column_blocks, block_columns, column_space[0]),
            task.share(rest // groups // row_blocks, part_depth, depth_space[0]),
        ]

    own = ranges(task.chunk)
    (first_batch, end_batch), (first_row, end_row), (first_column, end_column), (first_depth, end_depth) = own
    rows, columns = end_row - first_row, end_column - first_column

    a_rows, c_rows, staged_rows = (task.scratch(i64, BLOCK_ROWS + TABLE_SLACK) for _ in range(3))
    b_columns, c_columns = (task.scratch(i64, BLOCK_COLUMN_BYTES + TABLE_SLACK) for _ in range(2))
    a_depths, b_depths = (task.scratch(i64, BLOCK_DEPTH + TABLE_SLACK) for _ in range(2))
    packed_b = task.scratch(micro.sums, BLOCK_DEPTH * block_columns).cast(micro.right)
    tabulate(row_space, first_row, end_row, (a_rows, c_rows))
    tabulate(column_space, first_column, end_column, (b_columns, c_columns))
    if not variant.is_direct:
        staged = Result(task.scratch(micro.sums, (block_rows + TABLE_SLACK) * block_columns), staged_rows)
        tabulate_evenly(staged_rows, rows, block_columns)
    room = variant.packs_a and LeftRoom(k, micro, variant.packs_a, task.scratch, ROW_GROUP, BLOCK_DEPTH)
    lines = task.scratch(i64, _QUEUE_LENGTH)

    block_depth = micro.even_depth(variant.b, end_depth - first_depth, steps)
    is_one_block = block_depth >= end_depth - first_depth
    panels, last_packed = Panels(packed_b, width, width, micro.packed_rows(steps * block_depth) * width), k.var(0)

    def right_of(b: Pointer, depth: Value) -> Right:
        """A block of B. Batches that share their only block pack it once."""
        packs_b, as_it_lies = b_step == 0, b + b_depths[0] + b_columns[0]
        if micro.panel is None:
            with k.when(packs_b & (~is_one_block | (last_packed != b.address.to(i64)))):
                (pack_complex if is_complex else micro.pack_right)(
                    Matrix(b, b_depths, b_columns, depth, columns), panels
                )
                last_packed.set(b.address.to(i64))
        data = k.select(packs_b, packed_b.address, as_it_lies.address).as_pointer(micro.right)
        return Right(data, k.select(packs_b, width, b_step), k.select(packs_b, panels.panel_step, b_panel_step))

    def next_block(batch: Value, end: Value) -> list[Value]:
        """The offsets in A and B of the block after the one that ends at this depth. A thread takes chunks in turn."""
        corner = [k.var(x) for x in (batch, first_row, first_column, end)]
        with k.when(end == end_depth):
            in_next_batch = batch + 1, first_row, first_column, first_depth
            for index, here, (there, _) in zip(corner, in_next_batch, ranges(task.chunk + 1)):
                index.set(k.select(batch + 1 < end_batch, here, there))
        spaces = batches, Space(row_space, 2), Space(column_space, 2), Space(depth_space, 2)
        of_batch, of_row, of_column, of_depth = (space.offsets(index.get()) for space, index in zip(spaces, corner))
        return [of_batch[0] + of_row[0] + of_depth[0], of_batch[1] + of_column[0] + of_depth[1]]

    def upcoming(a: Pointer, following: list[Variable], first: Value, depth: Value) -> Queue:
        """What to fetch during the rows from `first`: A's next rows, and during the last whole group, the next B.

        The `following` block is taken to have this one's shape.
        """
        count, after = k.var(0), first + ROW_GROUP
        with k.when(fetches_a != 0):
            start, later = k.select(after < rows, after, 0), operands[0] + (following[0] - a_rows[0] - a_depths[0])
            data, some = k.select(after < rows, a.address, later.address), k.min(ROW_GROUP, rows - start)
            matrix = Matrix(data.as_pointer(variant.a), a_depths, a_rows + start, steps * depth, some)
            count.set(enqueue(Queue(lines, count), matrix))
        with k.when((fetches_b != 0) & (first == k.max(rows // ROW_GROUP - 1, 0) * ROW_GROUP)):
            b = operands[1] + (following[1] - b_depths[0] - b_columns[0])
            count.set(enqueue(Queue(lines, count), Matrix(b, b_depths, b_columns, depth, columns)))
        return Queue(lines, count.get())

    def finish(c: Pointer, first: Value, some: Value) -> None:
        if not variant.is_direct and variant.c:
            finished = Panels(staged.data + first * block_columns, block_columns, block_columns, 0)
            unpack(finished, Matrix(c, c_rows + first, c_columns, some, columns))
        origin = c if variant.c else staged.data + -(first_row * block_columns + first_column)
        epilogue(origin, (first_row + first, first_row + first + some), (first_column, end_column))

    for batch, offsets in batches.walk(first_batch, end_batch):
        a, b, c = (operand + offset for operand, offset in zip(operands, offsets))
        c += first_depth // part_depth * part_stride
        sums = Result(c + c_columns[0], c_rows) if variant.is_direct else staged
        for start in k.loop(first_depth, end_depth, block_depth):
            depth, adds = k.min(block_depth, end_depth - start), start - first_depth
            with k.when(~is_one_block | (batch == first_batch)):
                tabulate(depth_space, start, start + depth, (a_depths, b_depths))
                if is_complex:
                    tabulate_parts(a_depths, depth)
            right, following = right_of(b, depth), [k.var(0), k.var(0)]
            with k.when((fetches_a | fetches_b) != 0):
                for variable, offset in zip(following, next_block(batch, start + depth)):
                    variable.set(offset)
            for first in k.loop(0, rows, ROW_GROUP):
                some, left = k.min(ROW_GROUP, rows - first), Left(a, a_rows + first, a_depths)
                if room:
                    left = room.pack(Matrix(a, left.rows, a_depths, some, steps * depth))
                queue, words = upcoming(a, following, first, depth), micro.words(variant.a, steps * depth)
                micro.multiply(left, right, Result(sums.data, sums.rows + first), some, columns, words, adds, queue)
                with k.when(start + depth == end_depth):
                    finish(c, first, some)
    task.done()
