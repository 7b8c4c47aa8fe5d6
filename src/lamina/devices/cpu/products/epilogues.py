"""Running the elementwise kernel that follows a product on each block of it, while that block is still in cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lamina.core import layout
from lamina.core.graphs.schedule import Place
from lamina.devices.common.spaces import Dim, coalesce, count, dims_of
from lamina.devices.cpu.elementwise import loop_kernel
from lamina.devices.cpu.elementwise.loops import access
from lamina.devices.cpu.runtime.program import CpuProgram, flattened
from lamina.devices.cpu.runtime.task import space
from lamina.kernel.jit import Kernel

# An epilogue goes row by row. Rows that fill no vector are faster in a kernel of their own, which can join them.
_NARROW = 8


class Fused(NamedTuple):
    kernel: Kernel
    # The product's A, B and C, and then the epilogue's operands.
    places: list[Place]
    params: list[int]
    # The product's rows, with the strides that C now has.
    rows: list[Dim]


def _is_dense(dims: Sequence[Dim], operand: int) -> bool:
    return all(dim.strides[operand] == count(dims[number + 1 :]) for number, dim in enumerate(dims))


def _rows_in(rows: list[Dim], dims: list[Dim], reader: int, result: int) -> list[Dim] | None:
    """The rows with a result's strides for C, if there are any, as there are inside a padded image."""
    dims = coalesce([Dim(size, (strides[reader], strides[result])) for size, strides in dims])
    if dims[-1].strides != (1, 1):
        return None
    moved = []
    for size, (a, b, c) in rows:
        length, (old, new) = next(dim for dim in dims if dim.strides[0] <= c)
        if c % old or length * old % (c * size):
            return None
        moved.append(Dim(size, (a, b, c // old * new)))
    return moved


def take_epilogue(program: CpuProgram, places: Sequence[Place], rows: list[Dim], columns: list[Dim]) -> Fused | None:
    """Take over the program's epilogue, if it sees C as the same row-major matrix that the product writes."""
    a, b, c = places
    if program.epilogue is None or not _is_dense([*rows, *columns], 2):
        return None
    if count(columns) < _NARROW:
        return None
    call, is_last_reader = program.epilogue
    # An optimizer's update streams several tensors through memory, which is faster in order than block by block.
    if len({place.buffer for place in call.inputs} & {place.buffer for place in call.outputs}) > 1:
        return None
    operands, width = [*call.inputs, *call.outputs], count(columns)
    readers = [number for number, place in enumerate(operands) if place.buffer == c.buffer]
    if len(readers) != 1 or any(place.buffer in (a.buffer, b.buffer) for place in call.outputs):
        return None
    (reader,), seen = readers, operands[readers[0]]
    dims = coalesce(sorted(dims_of(operands, call.params["space"]), key=lambda dim: -dim.strides[reader]))
    is_whole = count(dims) == count(rows) * width and seen.offset == c.offset and seen.spec.dtype is c.spec.dtype
    if not is_whole or not _is_dense(dims, reader) or dims[-1].size % width:
        return None

    # If nothing else needs the product, it goes where the result will be.
    for number, result in enumerate(call.outputs, len(call.inputs)):
        is_free = all(result.buffer != place.buffer for place in call.inputs) and result.spec.dtype is c.spec.dtype
        if is_last_reader and program.is_temporary(c) and is_free and (moved := _rows_in(rows, dims, reader, number)):
            operands[reader], c, rows = result, c._replace(buffer=result.buffer, offset=result.offset), moved
            dims = [Dim(size, layout.replace_at(strides, reader, strides[number])) for size, strides in dims]
            break
    length, steps = dims.pop()
    kept = coalesce([*dims, Dim(length // width, tuple([step * width for step in steps]))])
    program.epilogue = None
    return Fused(
        loop_kernel.epilogue(call.params["region"], tuple(map(access, operands, steps))),
        [a, b, c, *operands],
        flattened([space(kept, len(operands)), space([], len(operands)), width, *steps]),
        rows,
    )
