"""Finding where a mask holds. A thread counts in one piece, and once the counts are added up, writes what it found."""

from __future__ import annotations

from collections.abc import Iterator

from lamina.core import dtypes
from lamina.core.graphs.schedule import Call
from lamina.devices.common.lowered import number
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, ceil_div, dims_of
from lamina.devices.gpu.elementwise.loops import walk
from lamina.devices.gpu.runtime.arguments import Operand, Space, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.devices.gpu.scan import run_scan
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value

_PIECE = 32


def _hits(k: Builder, piece: Value, mask: Operand, space: Space, length: Value) -> Iterator[Value]:
    for position in k.loop(piece * _PIECE, k.min((piece + 1) * _PIECE, length)):
        with k.when(mask.load(offsets(space, position)[0])):
            yield position


def _count(k: Builder, size: Value, mask: Operand, space: Space, length: Value, totals: Operand) -> None:
    piece, found = item(k, size), k.var(0)
    for _ in _hits(k, piece, mask, space, length):
        found += 1
    totals.store(piece, found.get())


def _nonzero(
    k: Builder,
    size: Value,
    mask: Operand,
    space: Space,
    length: Value,
    totals: Operand,
    result: Operand,
    indices: Space,
    count: Value,
    steps: list[Value],
) -> None:
    """`totals` are running ones. The offsets in the space of `indices` are a position's index along each dimension."""
    piece, found = item(k, size), k.var(0)
    with k.when(piece > 0):
        found.set(totals.load(piece - 1).to(k.index))
    for position in _hits(k, piece, mask, space, length):
        with k.when(found < count):
            for dim, index in enumerate(offsets(indices, position)):
                result.store(dim * steps[0] + found * steps[1], index.to(ir.i64))
        found += 1


def lower_nonzero(program: GpuProgram, call: Call) -> None:
    (mask,), (result,) = call.inputs, call.outputs
    (rank, count), shape, length = result.spec.shape, mask.spec.shape, mask.spec.numel
    copy(program, number(-1), result)
    if not length:
        return
    pieces, space = ceil_div(length, _PIECE), walk(dims_of([mask], shape), 1)
    totals = program.temporary(dtypes.int32, (pieces,))
    program.for_each(_count, pieces, mask, space, length, totals)
    run_scan(program, "sum", [totals], [totals], 0)
    indices = [Dim(size, tuple([int(other == dim) for other in range(rank)])) for dim, size in enumerate(shape)]
    program.for_each(_nonzero, pieces, mask, space, length, totals, result, indices, count, result.spec.strides)
