"""Which products cuBLAS takes, and how their strides become its transpositions and leading dimensions."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lamina.core import layout
from lamina.core.dtypes import dtype as DType
from lamina.core.dtypes import widened
from lamina.core.graphs.schedule import Place
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, coalesce, count
from lamina.devices.cuda.cublas import Gemm, Matrices
from lamina.devices.gpu.products import contraction
from lamina.devices.gpu.products.contraction import TILES, A, B, C, Product
from lamina.devices.gpu.runtime.program import GpuProgram

# Below these, the shared tiles have little to lose, and they run the epilogue in the same launch.
LEAST_SIDE, LEAST_TERMS = 16, 1 << 22
# An operand that is no matrix is copied into one if each element is used this often, and the copy is this small.
LEAST_USES, _MOST_COPIED_BYTES = 64, 1 << 28
# Sizes are C ints. Some of cuBLAS's kernels have failed on more batches than a grid's third dimension holds.
_MOST_SIZE, _MOST_BATCHES = (1 << 31) - 1, 65_535


def _stride(dims: Sequence[Dim], operand: int) -> int | None:
    """The one stride with which an operand goes through some dimensions, if there is one."""
    own = coalesce([Dim(size, (strides[operand],)) for size, strides in dims])
    return None if len(own) > 1 else own[0].strides[0] if own else 0


def _as_matrices(groups: Sequence[list[Dim]], operand: int) -> Matrices | None:
    """`groups` are the batches, and the columns and the rows of the matrices that cuBLAS is to see."""
    _, columns, rows = groups
    stride, across, down = (_stride(dims, operand) for dims in groups)
    if stride is None or across is None or down is None or stride < 0:
        return None
    if down == 1 and count(rows) <= across <= _MOST_SIZE:
        return Matrices(False, across, stride)
    if across == 1 and count(columns) <= down <= _MOST_SIZE and operand != C:
        return Matrices(True, down, stride)
    return None


def _views(program: GpuProgram, place: Place, groups: Sequence[list[Dim]], operand: int) -> tuple[Place, Place]:
    """An operand over its own dimensions, and room for a dense copy of that."""
    dims = [dim for group in groups for dim in group]
    shape = tuple([dim.size for dim in dims])
    own = place.restrided(shape, [dim.strides[operand] for dim in dims])
    return own, program.temporary(place.spec.dtype, shape, layout.dense_strides(shape))


def _takes(product: Product, dtypes: Collection[DType]) -> bool:
    batches, *sides = map(count, product[1:5])
    a, b, c = (place.spec.dtype for place in product.places)
    return (
        a in dtypes
        and a is b
        and c in (a, widened(a))
        and all(place.buffer >= 0 for place in product.places)
        and min(sides) >= LEAST_SIDE
        and max(sides) <= _MOST_SIZE
        and batches <= _MOST_BATCHES
        and batches * count([*product.rows, *product.columns, *product.depth]) >= LEAST_TERMS
    )


def _multiply_in_cublas(program: GpuProgram, product: Product) -> bool:
    """Row-major C = A B is column-major Cᵀ = Bᵀ Aᵀ, so cuBLAS is given B first. Says whether it could be."""
    _, batches, rows, columns, depth, _ = product
    groups = {A: (batches, rows, depth), B: (batches, depth, columns), C: (batches, rows, columns)}
    uses = {A: count(columns), B: count(rows), C: count(depth)}
    found = {operand: _as_matrices(groups[operand], operand) for operand in groups}
    places = list(product.places)
    copied = [operand for operand in groups if found[operand] is None]
    for operand in copied:
        nbytes = count([dim for dims in groups[operand] for dim in dims]) * places[operand].spec.dtype.itemsize
        if uses[operand] < LEAST_USES or nbytes > _MOST_COPIED_BYTES:
            return False

    for operand in copied:
        own, places[operand] = _views(program, places[operand], groups[operand], operand)
        outer, inner = map(count, groups[operand][1:])
        found[operand] = Matrices(False, inner, outer * inner)
        if operand != C:
            copy(program, own, places[operand])
    operands = [matrices for operand in (B, A, C) if (matrices := found[operand])]
    sizes = count(columns), count(rows), count(depth)
    gemm = Gemm(places[A].spec.dtype, places[C].spec.dtype, count(batches), sizes, operands)
    program.append(gemm, 1, [places[B], places[A], places[C]])
    if C in copied:
        copy(program, places[C], own)  # C came last
    return True


def multiply(program: GpuProgram, product: Product, dtypes: Collection[DType]) -> None:
    """To the autotuner, cuBLAS is one more tiling after the shared ones."""
    if product.tiling == len(TILES):
        product = product._replace(tiling=None)
    if not (product.tiling is None and _takes(product, dtypes) and _multiply_in_cublas(program, product)):
        contraction.multiply(program, product)
