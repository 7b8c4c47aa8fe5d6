"""What the rules and the functions of linear algebra share: parts of matrices, and batches of them."""

from __future__ import annotations

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.layout import Shape
from lamina.core.primitives import linalg
from lamina.core.tensor import Tensor
from lamina.ops.array.diagonals import offsets
from lamina.ops.array.gathering import take_along
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

# Gives a function `out=`, and makes no method of it.
function = op(is_method=False)


def sizes(name: str, a: Tensor, *, is_square: bool = False) -> tuple[Shape, int, int]:
    """The batch shape, rows and columns of a tensor that LAPACK can take."""
    if not isinstance(a, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(a).__name__}")
    return linalg.matrices(name, a._spec, is_square=is_square)


def epsilon(x: Tensor) -> float:
    return dtypes.finfo(x.dtype).eps


def real_part(x: Tensor) -> Tensor:
    return p.real(x) if x.dtype.is_complex else x


def adjoint(x: Tensor) -> Tensor:
    """Unlike `x.mH`, a plain copy if it is complex."""
    return conjugate(x.mT)


def hermitian_part(x: Tensor) -> Tensor:
    return (x + adjoint(x)) * 0.5


@fused(widen=False)
def identity_like(x: Tensor) -> Tensor:
    """One matrix, whatever the batch."""
    return p.convert(offsets(x) == 0, dtype=x.dtype)


@fused(widen=False)
def unit_lower(x: Tensor) -> Tensor:
    """The strict lower triangle, under a diagonal of ones."""
    return p.where(offsets(x) < 0, x, offsets(x) == 0)


def in_batch(x: Tensor, batch: Shape, rank: int = 2) -> Tensor:
    """Broadcast all but the last `rank` dimensions."""
    shape = (*batch, *x._spec.shape[x.ndim - rank :])
    return x if shape == x._spec.shape else p.expand(x, shape=shape)


def common_batch(name: str, a: Tensor, b: Tensor) -> Shape:
    return layout.broadcast(f"{name} with batches", a._spec.shape[:-2], b._spec.shape[:-2])


def divide_left(a: Tensor, b: Tensor, *, is_upper: bool, is_unit: bool = False, is_whole: bool = False) -> Tensor:
    """`inv(a) @ b`"""
    return linalg.solve_triangular(a, b, is_upper=is_upper, is_unit=is_unit, is_whole=is_whole)


def divide_right(b: Tensor, a: Tensor, *, is_upper: bool, is_unit: bool = False) -> Tensor:
    """`b @ inv(a)`"""
    return divide_left(a.mT, b.mT, is_upper=not is_upper, is_unit=is_unit).mT


def reordered(x: Tensor, order: Tensor) -> Tensor:
    """Each matrix's rows in the given order."""
    return take_along("lu_solve", x, x.ndim - 2, p.expand(order[..., None], shape=x._spec.shape))
