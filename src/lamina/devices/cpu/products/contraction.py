"""Lowering a contraction: which kernel takes it, and which operand the engine's vectors run along."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter

from lamina.core import dtypes
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common import elements
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, coalesce, count
from lamina.devices.cpu.products import micro_kernels
from lamina.devices.cpu.products.matrix_vector import try_matrix_vector
from lamina.devices.cpu.products.product import FEW_DIMS, A, B, C, Product, in_memory_order
from lamina.devices.cpu.products.thin import multiply_and_sum, shortest_stride
from lamina.devices.cpu.runtime.program import CpuProgram

# A batch with fewer multiply-adds than this does not repay its start.
_TINY_BATCH = 48


def lower_contract(program: CpuProgram, call: Call) -> None:
    places = [*call.inputs, *call.outputs]
    sizes: dict[int, int] = {}
    strides: dict[int, list[int]] = {}
    for operand, (place, labels) in enumerate(zip(places, call.params["labels"])):
        for label, size, stride in zip(labels, place.spec.shape, place.spec.strides):
            sizes[label] = size
            strides.setdefault(label, [0, 0, 0])[operand] = stride
    dims = {label: Dim(size, tuple(strides[label])) for label, size in sizes.items()}
    kept = call.params["labels"][C]
    summed = [dim for label, dim in dims.items() if label not in kept]
    run_product(program, places, [dims[label] for label in kept], summed, call.hints.tiling)


def run_product(
    program: CpuProgram, places: Sequence[Place], kept: list[Dim], summed: list[Dim], tiling: int | None
) -> None:
    """C = the sum of A * B over the `summed` dimensions. Each dimension has a stride for A, B and C.

    An odd `tiling` runs the vectors along the operand that the cost model does not choose; from 2, blocks are narrow.
    """
    if not count(kept):
        return
    if count(summed) > 1 and any(size > 1 and not (a or b) for size, (a, b, _) in kept):
        return _run_once_and_repeat(program, places, kept, summed, tiling)
    rows = [dim for dim in kept if not dim.strides[B]]
    columns = [dim for dim in kept if dim.strides[B] and not dim.strides[A]]
    batches = [dim for dim in kept if dim.strides[A] and dim.strides[B]]
    is_thin = min(count(rows), count(columns)) == 1 or count(summed) <= 1
    is_tiny = count(batches) > 64 and count(rows) * count(columns) * count(summed) < _TINY_BATCH
    if is_thin and not is_tiny and try_matrix_vector(program, places, kept, summed):
        return
    if is_thin or is_tiny or places[A].spec.dtype in (dtypes.bool, dtypes.int64):
        return multiply_and_sum(program, places, kept, summed)
    batches, rows, columns = [in_memory_order(dims, C) for dims in (batches, rows, columns)]
    depth = in_memory_order(summed, A if count(rows) > count(columns) else B)
    rows, columns, depth = map(_interleaved, (rows, columns, depth))
    a, b = (elements.STORED[place.spec.dtype] for place in places[:C])
    micro = micro_kernels.for_dtype(places[A].spec.dtype)
    product = Product(list(places), batches, rows, columns, depth, micro, (a, b), (tiling or 0) >= 2).in_words()
    best = []
    for side in (product.in_reals().widening(), product.transposed().in_reals().widening()):
        variants = side.variants() if program.epilogue is None else [side]  # more batches would rule an epilogue out
        best.append(min([(each.cost(), each) for each in variants], key=itemgetter(0)))
    sorted(best, key=itemgetter(0))[(tiling or 0) % 2][1].run(program)


def _run_once_and_repeat(
    program: CpuProgram, places: Sequence[Place], kept: list[Dim], summed: list[Dim], tiling: int | None
) -> None:
    """Where neither operand varies, as along the gradient of a sum, the result is a copy of one slice."""
    kept = sorted(kept, key=lambda dim: -abs(dim.strides[C]))
    once = program.temporary(places[C].spec.dtype, [size if a or b else 1 for size, (a, b, _) in kept])
    dims = [Dim(size, (a, b, c)) for size, c, (_, (a, b, _)) in zip(once.spec.shape, once.spec.strides, kept)]
    run_product(program, [*places[:C], once], dims, summed, tiling)
    copy(program, once, places[C].restrided([dim.size for dim in kept], [dim.strides[C] for dim in kept]))


def _interleaved(dims: list[Dim]) -> list[Dim]:
    """A block holds only the last of many short dimensions, so those should be the innermost of both operands."""
    is_short = len(dims) > FEW_DIMS and dims[-1].size < 8
    return coalesce(sorted(dims, key=shortest_stride, reverse=True)) if is_short else dims
