"""Products that are added to a tensor, as in BLAS: `beta * input + alpha * product`.

If `beta` is 0, the values of `input` are ignored, NaN and all.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.spec import result_type
from lamina.core.tensor import Operand, Tensor, spec_of
from lamina.functions.conversion import converted
from lamina.functions.products import bmm, mm, mv, outer
from lamina.functions.registry import in_place, op

F = TypeVar("F", bound=Callable[..., Tensor])


def _with_older_order(function: F) -> F:
    """Also take the factors by position: `f(beta, input, alpha, a, b)` and `input.f(beta, alpha, a, b)`."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        if len(args) not in (4, 5):
            return function(*args, **kwargs)
        first, second, *alpha, a, b = args
        input, beta = (first, second) if isinstance(first, Tensor) else (second, first)
        return function(input, a, b, **dict(zip(("beta", "alpha"), (beta, *alpha))), **kwargs)

    return call  # type: ignore[return-value]


def _scaled(x: Tensor, factor: Operand) -> Tensor:
    if not isinstance(factor, Tensor) and factor == 1:
        return x
    if not x.dtype.is_differentiable:
        return x * (bool(factor) if x.dtype is dtypes.bool else int(factor))  # type: ignore[arg-type]
    return x * factor


def _accumulated(name: str, input: Tensor, product: Tensor, beta: Operand, alpha: Operand) -> Tensor:
    dtypes.require_same(name, input.dtype, product.dtype)
    for factor in (beta, alpha):
        dtypes.require_holds(name, product.dtype, factor)
    sizes = zip(input.shape[::-1], product.shape[::-1])
    if input.ndim > product.ndim or any(size not in (1, full) for size, full in sizes):
        raise ShapeError(f"{name}: cannot add a tensor of shape {input._spec.shape} to {product._spec.shape}")
    if not isinstance(beta, Tensor) and beta == 0:
        input = p.where(False, input, False)  # which keeps it on the tape, with a gradient of zero
    return _scaled(product, alpha) + _scaled(input, beta)


@op(inplace=True)
@_with_older_order
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, out_dtype: DType | None = None, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`"""
    return _accumulated("addmm", converted(input, out_dtype), mm(mat1, mat2, out_dtype), beta, alpha)


@op(inplace=True)
@_with_older_order
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`"""
    return _accumulated("addmv", input, mv(mat, vec), beta, alpha)


@op(inplace=True)
@_with_older_order
def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    *,
    out_dtype: DType | None = None,
    beta: Operand = 1,
    alpha: Operand = 1,
) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2)`, for batches of matrices."""
    return _accumulated("baddbmm", converted(input, out_dtype), bmm(batch1, batch2, out_dtype), beta, alpha)


@op(inplace=True)
@_with_older_order
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2).sum(0)`"""
    if (batch1.ndim, batch2.ndim) != (3, 3):
        raise ShapeError(f"addbmm of {batch1._spec.shape} and {batch2._spec.shape}: expected 3 and 3 dimensions")
    product = p.contract(batch1, batch2, labels=((3, 0, 1), (3, 1, 2), (0, 2)), name="addbmm")
    return _accumulated("addbmm", input, product, beta, alpha)


@op(inplace=True)
@_with_older_order
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`"""
    dtype = result_type([input._spec, vec1._spec, vec2._spec])
    if any(spec_of(factor).dtype.category > max(dtype.category, dtypes.INTEGER) for factor in (beta, alpha)):
        raise DTypeError(f"addr: beta={beta} or alpha={alpha} is of a higher kind of number than {dtype}")
    product = outer(converted(vec1, dtype), converted(vec2, dtype))
    return _accumulated("addr", converted(input, dtype), product, beta, alpha)


addmv_ = in_place(addmv)
