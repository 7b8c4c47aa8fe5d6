"""Running the elementwise kernel that follows a product on each block of it, while that block is still in cache."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

from lamina.core import layout
from lamina.core.graphs.schedule import Place
from lamina.core.primitives.region import Region
from lamina.devices.common.lowered import Epilogue, number
from lamina.devices.common.spaces import Dim, coalesce, count, dims_of
from lamina.devices.cpu.elementwise import loop_kernel
from lamina.devices.cpu.elementwise.loops import access
from lamina.devices.cpu.runtime.program import Params, flattened
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel.ir import i64
from lamina.kernel.jit import Kernel
from lamina.kernel.values import Pointer, Value

# An epilogue goes row by row. Rows that fill no vector are faster in a kernel of their own, which can join them.
_NARROW = 8


class Callee:
    """An epilogue inside the kernel that calls it. It reads the parameters that `Fused.params` gives."""

    def __init__(self, task: Task, skipped: Value | int = 0) -> None:
        """Its operands are those that the task has not read, but for the first `skipped`."""
        self._address, self._params, self._operands = task.param(), task.table(), task.other_operands() + skipped

    def __call__(self, sums: Pointer, rows: Sequence[Value | int], columns: Sequence[Value | int]) -> None:
        """`sums` is where the first element of all of C would be."""
        with sums.k.when(self._address != 0):
            sums.k.call(self._address, self._operands, self._params, 0, 0, sums, *rows, *columns, result=i64)


NO_EPILOGUE: Params = 0, []


class Fused(NamedTuple):
    """An epilogue that fits a product."""

    region: Region
    operands: list[Place]
    # Its index space, as rows of C and along them; and which operands are C.
    kept: list[Dim]
    along: Dim
    in_sums: tuple[int, ...]
    # Where the product should write C, and its rows with the strides that C has there.
    c: Place
    rows: list[Dim]
    # Whether nothing else reads C.
    is_only_reader: bool
    # The columns of every block, if they are so few that a loop over them would cost as much as its body.
    width: int = 0

    @property
    def kernel(self) -> Kernel:
        accesses = tuple(map(access, self.operands, self.along.strides))
        return loop_kernel.epilogue(self.region, accesses, self.in_sums, self.width)

    @property
    def places(self) -> list[Place]:
        return [number(0) if n in self.in_sums else place for n, place in enumerate(self.operands)]

    @property
    def params(self) -> Params:
        spaces = space(self.kept, len(self.operands)), space([], len(self.operands))
        return self.kernel.address, flattened([*spaces, self.along.size, *self.along.strides])

    def in_scratch(self, rows: Sequence[tuple[int, int]]) -> Fused:
        """With C not in memory of its own, but in the kernel's, where its rows have these sizes and strides.

        Either they are evenly spaced, or no other operand varies along them.
        """
        (_, step), *inner = rows
        even = [(size, step * count(self.kept[n:])) for n, (size, _) in enumerate(self.kept, 1)]
        pairs = zip(rows, repeat(self.kept[0])) if inner else zip(even, self.kept)
        kept = [
            Dim(size, tuple([stride if n in self.in_sums else x for n, x in enumerate(dim.strides)]))
            for (size, stride), dim in pairs
        ]
        return self._replace(kept=kept, c=number(0))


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


def fitting_epilogue(
    offered: Epilogue | None, is_temporary: bool, places: Sequence[Place], rows: list[Dim], columns: list[Dim]
) -> Fused | None:
    """The epilogue, if it sees C as the same row-major matrix that the product writes. C is the last of the places."""
    *factors, c = places
    if offered is None or not _is_dense([*rows, *columns], 2):
        return None
    if count(columns) < _NARROW:
        return None
    call, is_only_reader = offered.call, offered.is_last_reader and is_temporary
    # An optimizer's update streams several tensors through memory, which is faster in order than block by block.
    if len({place.buffer for place in call.inputs} & {place.buffer for place in call.outputs}) > 1:
        return None
    operands, width = [*call.inputs, *call.outputs], count(columns)
    readers = [number for number, place in enumerate(operands) if place.buffer == c.buffer]
    if len(readers) != 1 or {place.buffer for place in call.outputs} & {place.buffer for place in factors}:
        return None
    (reader,), seen = readers, operands[readers[0]]
    dims = coalesce(sorted(dims_of(operands, call.params["space"]), key=lambda dim: -dim.strides[reader]))
    is_whole = count(dims) == count(rows) * width and seen.offset == c.offset and seen.spec.dtype is c.spec.dtype
    if not is_whole or not _is_dense(dims, reader) or dims[-1].size % width:
        return None

    # If nothing else needs the product, it goes where the result will be.
    for position, result in enumerate(call.outputs, len(call.inputs)):
        is_free = all(result.buffer != place.buffer for place in call.inputs)
        has_room = is_only_reader and is_free and result.spec.dtype.itemsize == c.spec.dtype.itemsize
        if has_room and (moved := _rows_in(rows, dims, reader, position)):
            c, rows = c._replace(buffer=result.buffer, offset=result.offset), moved
            dims = [Dim(size, layout.replace_at(strides, reader, strides[position])) for size, strides in dims]
            break
    length, steps = dims.pop()
    kept = coalesce([*dims, Dim(length // width, tuple([step * width for step in steps]))])
    return Fused(call.params["region"], operands, kept, Dim(width, steps), (reader,), c, rows, is_only_reader)
