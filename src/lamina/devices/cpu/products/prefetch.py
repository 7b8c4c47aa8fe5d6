"""Fetching the next blocks of a product's operands while this one is multiplied.

The processor cannot guess the lines of a block whose rows lie far apart, and asking for all of them at once stalls it
as reading them would. So their addresses are queued, and the tiles ask for a few at a time.
"""

from __future__ import annotations

from typing import NamedTuple

from lamina.devices.cpu.products.packing import TABLE_SLACK, Matrix
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, i64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

LINE_BYTES = 64


class Queue(NamedTuple):
    """The addresses to fetch are `lines[:length]`."""

    lines: Pointer
    length: Value | int


def most_lines(rows: int, columns: int) -> int:
    """How much room a matrix can need in a queue."""
    return rows * columns // (LINE_BYTES // 8) + rows + columns + TABLE_SLACK


@kernel
def _list_lines(k: Builder, type: Type) -> None:
    matrix = Matrix(k.pointer(type), k.pointer(i64), k.pointer(i64), k.argument(), k.argument())
    lines, count = k.pointer(i64), k.var(k.argument())

    def add(across: Pointer, runs: Value, along: Pointer, length: Value) -> None:
        for position in k.loop(0, length, LINE_BYTES // type.size):
            start = (matrix.data + along[position]).address.to(i64)
            for run in k.loop(0, runs, 4):
                (lines + count + run).store((across + run).load(4) * type.size + start)
            count.set(count + runs)

    with k.when(matrix.follows_outer()):
        add(matrix.inner, matrix.inner_count, matrix.outer, matrix.outer_count)
    with k.otherwise():
        add(matrix.outer, matrix.outer_count, matrix.inner, matrix.inner_count)
    k.finish(count.get())


def enqueue(queue: Queue, matrix: Matrix) -> Value:
    """Add a matrix's lines, and give the queue's new length. The matrix need not exist: it is only ever prefetched."""
    return matrix.data.k.call(_list_lines(matrix.data.type), *matrix, *queue, result=i64)
