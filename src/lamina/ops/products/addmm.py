"""`addmm` and its kin, as in BLAS: `beta * input + alpha * product`.

If `beta` is 0, the values of `input` are ignored, NaN and all.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_low_precision
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Operand, Tensor, spec_of
from lamina.ops.array.conversion import converted, widened
from lamina.ops.products.matmul import of_ranks, outer, product_of, widens
from lamina.ops.promotion import common_dtype, for_arithmetic
from lamina.ops.registry import in_place, op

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
    return widened(x) * factor


def _accumulated(name: str, input: Tensor, product: Tensor, dtype: DType, beta: Operand, alpha: Operand) -> Tensor:
    """The result has `dtype`. If that has 16 bits, the `product` is still in float32, so all is rounded once."""
    dtypes.require_same(name, input.dtype, dtype)
    for factor in (beta, alpha):
        dtypes.require_holds(name, product.dtype, factor)
    sizes = zip(input.shape[::-1], product.shape[::-1])
    if input.ndim > product.ndim or any(size not in (1, full) for size, full in sizes):
        raise ShapeError(f"{name}: cannot add a tensor of shape {input._spec.shape} to {product._spec.shape}")
    if not isinstance(beta, Tensor) and beta == 0:
        input = p.where(False, input, False)  # which keeps it on the tape, with a gradient of zero
    return converted(_scaled(product, alpha) + _scaled(input, beta), dtype)


def _with_product(
    name: str, input: Tensor, a: Tensor, b: Tensor, ranks: tuple[int, int], out_dtype: DType | None, *factors: Operand
) -> Tensor:
    dtype = dtypes.float32 if widens(name, a, out_dtype) else a.dtype
    return _accumulated(name, converted(input, out_dtype), of_ranks(name, a, b, ranks, unrounded=True), dtype, *factors)


@op(inplace=True, autocast=in_low_precision)
@_with_older_order
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, out_dtype: DType | None = None, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`"""
    return _with_product("addmm", input, mat1, mat2, (2, 2), out_dtype, beta, alpha)


@op(inplace=True)
@_with_older_order
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`"""
    return _with_product("addmv", input, mat, vec, (2, 1), None, beta, alpha)


@op(inplace=True, autocast=in_low_precision)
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
    return _with_product("baddbmm", input, batch1, batch2, (3, 3), out_dtype, beta, alpha)


@op(inplace=True, autocast=in_low_precision)
@_with_older_order
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2).sum(0)`"""
    if (batch1.ndim, batch2.ndim) != (3, 3):
        raise ShapeError(f"addbmm of {batch1._spec.shape} and {batch2._spec.shape}: expected 3 and 3 dimensions")
    product = product_of("addbmm", batch1, batch2, ((3, 0, 1), (3, 1, 2), (0, 2)), unrounded=True)
    return _accumulated("addbmm", input, product, batch1.dtype, beta, alpha)


@op(inplace=True)
@_with_older_order
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Operand = 1, alpha: Operand = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`"""
    dtype = common_dtype(input, vec1, vec2)
    if any(spec_of(factor).dtype.category > max(dtype.category, dtypes.INTEGER) for factor in (beta, alpha)):
        raise DTypeError(f"addr: beta={beta} or alpha={alpha} is of a higher kind of number than {dtype}")
    product = outer(*for_arithmetic("addr", dtype, vec1, vec2))
    return _accumulated("addr", converted(input, dtype), product, dtype, beta, alpha)


addmv_ = in_place(addmv)
