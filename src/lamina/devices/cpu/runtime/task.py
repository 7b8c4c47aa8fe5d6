"""What a launched kernel is given, and index spaces whose rank, sizes and strides it learns only at run time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lamina.devices.common.spaces import Dim
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, i64, u8, u64
from lamina.kernel.values import Pointer, Value

# How far ahead a kernel that takes turns among many streams of memory fetches each.
AHEAD_BYTES = 128


def space(dims: Sequence[Dim], operands: int) -> list[int]:
    """The table that a `Space` reads: the count, the rank, and each size and its strides, innermost first."""
    table = [1, len(dims) or 1]
    for size, strides in reversed(dims) if dims else [(1, (0,) * operands)]:
        table[0] *= size
        table += size, *strides
    return table


class Space:
    """An index space inside a kernel. Positions count through it in row-major order."""

    def __init__(self, table: Pointer, operands: int) -> None:
        self.k, self.operands = table.k, operands
        self.count, self._rank, self._dims = table[0], table[1], table + 2

    def offsets(self, position: Value) -> list[Value]:
        """Each operand's offset at a position."""
        k = self.k
        rest, offsets = k.var(position), [k.var(0) for _ in range(self.operands)]
        for number in k.loop(self._rank):
            dim, index = self._dims + number * (self.operands + 1), k.var(rest.get())
            with k.when(number < self._rank - 1):
                rest.set((index.bits_as(u64) // dim[0].bits_as(u64)).bits_as(i64))
                index.set(index - rest * dim[0])
            for operand, offset in enumerate(offsets, 1):
                offset += index * dim[operand]
        return [offset.get() for offset in offsets]

    def walk(self, start: Value | int = 0, stop: Value | None = None) -> Iterator[tuple[Value, list[Value]]]:
        """Loop over positions, with their offsets. It divides only when it leaves the innermost dimension."""
        is_whole = stop is None and isinstance(start, int) and not start
        k, stop = self.k, self.count if stop is None else stop
        size, strides = self._dims[0], [self._dims[operand + 1] for operand in range(self.operands)]
        position = k.var(start)
        with k.forever():
            k.break_if(position >= stop)
            first = position.get()
            offsets, run = self.offsets(first), size if is_whole else k.min(size - first % size, stop - first)
            for step in k.loop(run):
                yield first + step, [offset + step * stride for offset, stride in zip(offsets, strides)]
            position += run


class Task:
    """One chunk of a launch. A kernel reads its operands and its parameters in the order that the launch lists them.

    It must end with `done()`; returning any other status stops the program.
    """

    def __init__(self, k: Builder) -> None:
        self.k = k
        self._operands, self._params, self.chunk = k.pointer(i64), k.pointer(i64), k.argument()
        self._scratch = k.pointer(u8)
        self._operands_read = self._params_read = 0

    def operand(self) -> Value:
        """The next operand's word: an address, an integer, or the bits of a float64."""
        self._operands_read += 1
        return self._operands[self._operands_read - 1]

    def other_operands(self) -> Pointer:
        """The operands not yet read, for a kernel that this one calls."""
        return self._operands + self._operands_read

    def pointer(self, type: Type) -> Pointer:
        return self.operand().as_pointer(type)

    def param(self) -> Value:
        self._params_read += 1
        return self._params[self._params_read - 1]

    def params(self, count: int) -> list[Value]:
        return [self.param() for _ in range(count)]

    def table(self) -> Pointer:
        return self._params + self.param()

    def space(self, operands: int) -> Space:
        return Space(self.table(), operands)

    def scratch(self, type: Type, count: Value | int) -> Pointer:
        """The next `count` elements of this thread's scratch memory."""
        start, self._scratch = self._scratch, self._scratch + count * type.size
        return start.cast(type)

    def share(self, index: Value, per_chunk: Value, total: Value) -> tuple[Value, Value]:
        """The range that piece `index` covers, when `total` items are cut into pieces of `per_chunk`."""
        return index * per_chunk, self.k.min((index + 1) * per_chunk, total)

    def done(self) -> None:
        self.k.finish(self.k.constant(0))
