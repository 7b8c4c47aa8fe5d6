"""Copies between two memory orders, by transposing squares in registers."""

from __future__ import annotations

from lamina.core.graphs.schedule import Place
from lamina.devices.common.spaces import Dim, ceil_div, count
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, f32, f64
from lamina.kernel.jit import kernel

# The side of a square: one cache line of float32.
_SIDE = 16
_BLOCK_COLUMNS = 64


@kernel
def _transpose(k: Builder, type: Type) -> None:
    """result[i, j] = source[j, i]. A last square overlaps the one before it, so none needs a mask."""
    task, lanes = Task(k), min(k.target.lanes(type), 8)
    source, result, batches = task.pointer(type), task.pointer(type), task.space(2)
    rows, columns, source_step, result_step, block_rows, per_chunk = task.params(6)
    down, across = (rows + block_rows - 1) // block_rows, (columns + _BLOCK_COLUMNS - 1) // _BLOCK_COLUMNS
    for block in k.loop(*task.share(task.chunk, per_chunk, batches.count * down * across)):
        x, y = (start + offset for start, offset in zip((source, result), batches.offsets(block // (down * across))))
        for row in k.loop(*task.share(block // across % down, block_rows, rows), _SIDE):
            for column in k.loop(*task.share(block % across, k.constant(_BLOCK_COLUMNS), columns), lanes):
                j = k.min(column, columns - lanes)
                for part in k.loop(0, k.min(_SIDE, rows - row), lanes):
                    i = k.min(row + part, rows - lanes)
                    square = k.transpose([(x + ((j + n) * source_step + i)).load(lanes) for n in range(lanes)])
                    for n, vector in enumerate(square):
                        (y + ((i + n) * result_step + j)).store(vector)
    task.done()


def try_transposing(program: CpuProgram, source: Place, result: Place, dims: list[Dim]) -> bool:
    """Copy over `dims`, which are in the result's order, if the source's runs lie along another of them."""
    itemsize = source.spec.dtype.itemsize
    runs = [dim for dim in dims[:-1] if dim.strides[0] == 1 and dim.size >= 8]
    if not runs or dims[-1].strides[1] != 1 or dims[-1].size < 8 or itemsize not in (4, 8) or source.buffer < 0:
        return False
    rows, columns = runs[-1], dims[-1]
    batches, block_rows = [dim for dim in dims[:-1] if dim is not rows], min(rows.size, 256)
    blocks = count(batches) * ceil_div(rows.size, block_rows) * ceil_div(columns.size, _BLOCK_COLUMNS)
    per_chunk = max(CHUNK_WORK // (block_rows * min(columns.size, _BLOCK_COLUMNS)), blocks >> 12, 1)
    program.launch(
        _transpose(f32 if itemsize == 4 else f64),
        [source, result],
        [space(batches, 2), rows.size, columns.size, columns.strides[0], rows.strides[1], block_rows, per_chunk],
        chunks=ceil_div(blocks, per_chunk),
        work=count(dims),
    )
    return True
