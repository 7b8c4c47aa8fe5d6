"""Norms and condition numbers, and the products of vectors."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision, in_low_precision
from lamina.core.dtypes import COMPLEX, FLOATING
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.array.joining import cat, stack
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.linalg.matrices import function, sizes
from lamina.ops.linalg.solvers import invert
from lamina.ops.linalg.spectra import svdvals
from lamina.ops.reductions import basic
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

Dims = int | Sequence[int] | None
_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _widened(name: str, x: Tensor, dtype: DType | None) -> Tensor:
    dtypes.require(name, x.dtype, (FLOATING, COMPLEX))
    if dtype is not None and (dtype.category != x.dtype.category or dtypes.promote_types(x.dtype, dtype) is not dtype):
        raise DTypeError(f"{name}: dtype must be {x.dtype} or a wider one of its kind, not {dtype}")
    return converted(x, dtype)


@function
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` along `dim`; an extreme for an infinite order, and a count for order 0."""
    x = _widened(name := "linalg.vector_norm", x, dtype)
    if isinstance(ord, str | complex):
        raise TypeError(f"{name}: the order must be a real number, not {ord!r}")
    if (ord < 0 or ord == math.inf) and any(not x._spec.shape[axis] for axis in basic.axes_of(name, x, dim)):
        raise ShapeError(f"{name}: an empty dimension of {x._spec.shape} has no norm of order {ord}")
    return basic.p_norm(x, ord, dim, keepdim)


def _check_order(name: str, order: Any) -> None:
    if order not in _MATRIX_ORDERS:
        raise RuntimeError(f"{name}: a matrix has no norm of order {order!r}; the orders are {_MATRIX_ORDERS}")


def _extreme(x: Tensor, order: Any) -> Tensor:
    return x.amin(-1) if order < 0 else x.amax(-1) if x._spec.shape[-1] else x.sum(-1)


@function
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The Frobenius or nuclear norm, or the extreme column sum (±1), singular value (±2) or row sum (±inf)."""
    x = _widened(name := "linalg.matrix_norm", A, dtype)
    _check_order(name, ord)
    if x.ndim < 2 or len(dim) != 2 or len(axes := {layout.wrap_dim(name, axis, x.ndim): 0 for axis in dim}) != 2:
        raise ShapeError(f"{name}: expected two different dimensions of {x._spec.shape}, got {tuple(dim)}")
    if ord == "fro":
        return basic.p_norm(x, 2, tuple(axes), keepdim)
    moved = x.movedim(tuple(axes), (-2, -1))
    if ord in ("nuc", 2, -2):
        result = svdvals(moved).sum(-1) if ord == "nuc" else _extreme(svdvals(moved), ord)
    else:
        result = _extreme(p.abs(moved).sum(-2 if ord in (1, -1) else -1), ord)
    return result.reshape([1 if axis in axes else n for axis, n in enumerate(x._spec.shape)]) if keepdim else result


@function
def norm(
    A: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`matrix_norm` over two dimensions and `vector_norm` over one. By default, the 2-norm of everything."""
    dims = None if dim is None else tuple(dim) if isinstance(dim, Sequence) else (dim,)
    count = A.ndim if dims is None else len(dims)
    if count not in (1, 2) and (ord is not None or dims is not None):
        raise ShapeError(f"linalg.norm: expected one or two dimensions of {A._spec.shape}, got {count}")
    if isinstance(ord, str) or (ord is not None and count == 2):
        return matrix_norm(A, ord, dims or (-2, -1), keepdim, dtype=dtype)
    return vector_norm(A, 2 if ord is None else ord, dims, keepdim, dtype=dtype)


@op(is_method=False, autocast=in_full_precision)
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number, `matrix_norm(A, p) * matrix_norm(inv(A), p)`. It is infinite for a singular matrix."""
    order: Any = 2 if p is None else p
    _check_order(name := "linalg.cond", order)
    batch, m, n = sizes(name, A, is_square=order not in (2, -2))
    if not m or not n:
        return A.new_zeros(batch, dtype=dtypes.real_of(A.dtype))
    if order in (2, -2):
        values = svdvals(A)
        return values[..., 0] / values[..., -1] if order == 2 else values[..., -1] / values[..., 0]
    inverse, status = invert(name, A, checks=False)
    is_singular = status != 0
    product = matrix_norm(A, order) * matrix_norm(inverse.masked_fill(is_singular[..., None, None], 0), order)
    return product.masked_fill(is_singular, math.inf)


@op(is_method=False, autocast=in_low_precision)
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The sum of `conj(x) * y` along `dim`."""
    dtypes.require("linalg.vecdot", x.dtype, (FLOATING, COMPLEX))
    dtypes.require_same("linalg.vecdot", x.dtype, y.dtype)
    return converted((conjugate(widened(x)) * y).sum(dim), x.dtype)


@fused(widen=False)
def _cross(input: Tensor, other: Tensor, dim: object) -> Tensor:
    a, b = input.unbind(dim), other.unbind(dim)  # type: ignore[arg-type]
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim)  # type: ignore[arg-type]


@function
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the vectors of three elements along `dim`. The other dimensions broadcast."""
    dtypes.require_same("linalg.cross", input.dtype, other.dtype)
    if input.ndim != other.ndim or not input.ndim or (input.size(dim), other.size(dim)) != (3, 3):
        shapes = f"{input._spec.shape} and {other._spec.shape}"
        raise ShapeError(f"linalg.cross of {shapes}: expected equal ranks, and 3 elements along dimension {dim}")
    return _cross(input, other, layout.wrap_dim("linalg.cross", dim, input.ndim))


@shortcut
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers of each element, from 0 to `N - 1`, along a new last dimension. By default the matrices are square."""
    x = x if x.ndim else x[None]
    if (count := x._spec.shape[-1] if N is None else operator.index(N)) < 1:
        raise ShapeError(f"linalg.vander: expected at least one column, got {count}")
    factors = x[..., None].expand(*x.shape, count - 1)
    return cat([x.new_ones((*x.shape, 1)), factors], -1).cumprod(-1)


@shortcut
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`lamina.diagonal`, over the last two dimensions by default."""
    return A.diagonal(offset, dim1, dim2)
