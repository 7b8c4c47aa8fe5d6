"""The kernel of a product: each chunk computes one block of C, over one part of the depth."""

from __future__ import annotations

from lamina.devices.cpu.contraction.packing import TABLE_SLACK, Matrix, Panels, pack, tabulate, tabulate_evenly, unpack
from lamina.devices.cpu.contraction.tiles import Left, Result, Right, multiply, panel_width
from lamina.devices.cpu.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, f32, f64, i64
from lamina.kernel.jit import kernel

# The most that a block spans. A block of B then fills at most half of the second cache.
BLOCK_ROWS, BLOCK_DEPTH, BLOCK_COLUMN_BYTES = 1056, 256, 1024
# When A is packed, this many rows are at a time: a multiple of a tile's rows and of any vector's lanes.
_PACKED_ROWS = 48


def held_type(stored: Type) -> Type:
    return f64 if stored is f64 else f32


def scratch_bytes(stored: Type, rows: int, columns: int, *, packs_a: bool, is_direct: bool) -> int:
    """For blocks of this size; `columns` is a multiple of the panel width."""
    tables = 3 * (BLOCK_ROWS + TABLE_SLACK) + 2 * (BLOCK_COLUMN_BYTES + TABLE_SLACK) + 3 * (BLOCK_DEPTH + TABLE_SLACK)
    values = BLOCK_DEPTH * (columns + _PACKED_ROWS * packs_a) + (0 if is_direct else (rows + TABLE_SLACK) * columns)
    return 8 * (tables + _PACKED_ROWS) + values * held_type(stored).size


@kernel
def product(k: Builder, stored: Type, result: Type, packs_a: bool, is_direct: bool) -> None:
    """Operands: A, B and C. Unless `is_direct`, C's columns are not contiguous or not of the type of the sums.

    Parameters: the spaces of batches (A, B, C), rows (A, C), columns (B, C) and depth (A, B); for each of the last
    three, a block's size and the number of blocks; and C's stride from one part of the depth to the next.
    """
    task, type = Task(k), held_type(stored)
    lanes, width = k.target.lanes(type), panel_width(k.target, type)
    operands = task.pointer(stored), task.pointer(stored), task.pointer(result)
    batches, row_space, column_space, depth_space = task.space(3), task.space(2), task.space(2), task.space(2)
    block_rows, row_blocks, block_columns, column_blocks, part_depth, parts, part_stride = task.params(7)

    rest = task.chunk // column_blocks
    first_column, end_column = task.share(task.chunk % column_blocks, block_columns, column_space.count)
    first_row, end_row = task.share(rest % row_blocks, block_rows, row_space.count)
    part, batch = rest // row_blocks % parts, rest // row_blocks // parts
    first_depth, end_depth = task.share(part, part_depth, depth_space.count)
    a, b, c = (operand + offset for operand, offset in zip(operands, batches.offsets(batch)))
    c += part * part_stride
    rows, columns = end_row - first_row, end_column - first_column

    a_rows, c_rows, staged_rows = (task.scratch(i64, BLOCK_ROWS + TABLE_SLACK) for _ in range(3))
    b_columns, c_columns = (task.scratch(i64, BLOCK_COLUMN_BYTES + TABLE_SLACK) for _ in range(2))
    a_depths, b_depths, packed_depths = (task.scratch(i64, BLOCK_DEPTH + TABLE_SLACK) for _ in range(3))
    packed_rows, packed_b = task.scratch(i64, _PACKED_ROWS), task.scratch(type, BLOCK_DEPTH * block_columns)
    tabulate(row_space, first_row, end_row, (a_rows, c_rows))
    tabulate(column_space, first_column, end_column, (b_columns, c_columns))
    if packs_a:
        packed_a = Panels(task.scratch(type, BLOCK_DEPTH * _PACKED_ROWS), lanes, lanes, BLOCK_DEPTH * lanes)
        tabulate_evenly(packed_depths, k.constant(BLOCK_DEPTH), lanes)
    if is_direct:
        sums = Result(c + c_columns[0], c_rows)
    else:
        sums = Result(task.scratch(type, (block_rows + TABLE_SLACK) * block_columns), staged_rows)
        tabulate_evenly(staged_rows, rows, block_columns)

    # Blocks of even depth, so that the last is not a sliver.
    blocks = (end_depth - first_depth + BLOCK_DEPTH - 1) // BLOCK_DEPTH
    block_depth = ((end_depth - first_depth + blocks - 1) // blocks + 15) & -16
    for start in k.loop(first_depth, end_depth, block_depth):
        depth, adds = k.min(block_depth, end_depth - start), start - first_depth
        tabulate(depth_space, start, start + depth, (a_depths, b_depths))
        pack(Matrix(b, b_depths, b_columns, depth, columns), Panels(packed_b, width, width, block_depth * width))
        right = Right(packed_b, width, block_depth * width)
        if not packs_a:
            multiply(Left(a, a_rows, a_depths), right, sums, rows, columns, depth, adds)
            continue
        for first in k.loop(0, rows, _PACKED_ROWS):
            some = k.min(_PACKED_ROWS, rows - first)
            pack(Matrix(a, a_depths, a_rows + first, depth, some), packed_a)
            numbers = k.lane_numbers(_PACKED_ROWS)
            packed_rows.store(numbers // lanes * (BLOCK_DEPTH * lanes) + numbers % lanes)
            left = Left(packed_a.data, packed_rows, packed_depths)
            multiply(left, right, Result(sums.data, sums.rows + first), some, columns, depth, adds)
    if not is_direct:
        unpack(Panels(sums.data, block_columns, block_columns, 0), Matrix(c, c_rows, c_columns, rows, columns))
    task.done()
