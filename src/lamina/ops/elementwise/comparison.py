"""Comparisons and logic."""

from __future__ import annotations

from lamina.autodiff.shortcuts import shortcut
from lamina.core import primitives as p
from lamina.core.errors import DTypeError
from lamina.core.tensor import Tensor
from lamina.ops.elementwise.arithmetic import binary
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

_FEW = 256

eq = binary(p.eq, "Whether the elements are equal.")
ne = binary(p.ne, "Whether the elements differ.")
lt = binary(p.lt, "Whether `input` is less.")
le = binary(p.le, "Whether `input` is less or equal.")
gt = binary(p.lt, "Whether `input` is greater.", name="gt", swaps=True)
ge = binary(p.le, "Whether `input` is greater or equal.", name="ge", swaps=True)


@op(inplace=True)
@fused
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Whether both elements are other than zero."""
    return (input != 0) & (other != 0)


@op(inplace=True)
@fused
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Whether either element is other than zero."""
    return (input != 0) | (other != 0)


@op(inplace=True)
@fused
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Whether just one of the elements is other than zero."""
    return (input != 0) ^ (other != 0)


@fused
def _isclose(input: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    if input.dtype is not other.dtype:
        raise DTypeError(f"isclose: expected tensors of one dtype, got {input.dtype} and {other.dtype}")
    distance = p.abs(input * 1.0 - other)
    close = (input == other) | (distance.isfinite() & (distance <= atol + rtol * p.abs(other * 1.0)))
    return close | (input.isnan() & other.isnan()) if equal_nan else close


@op
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `|input - other| <= atol + rtol * |other|`."""
    if any(not isinstance(tolerance, Tensor) and tolerance < 0 for tolerance in (rtol, atol)):
        raise RuntimeError(f"isclose: tolerances must not be negative, got rtol={rtol} and atol={atol}")
    return _isclose(input, other, rtol, atol, equal_nan)


@op(out=False)
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@fused(widen=False)
def _are_equal(input: Tensor, other: Tensor) -> Tensor:
    return (input == other).all()


@shortcut
def _begin_alike(input: Tensor, other: Tensor) -> Tensor:
    start = (*[0] * (input.ndim - 1), slice(_FEW))
    return _are_equal(input[start], other[start])


@op(out=False)
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and elements."""
    if input._spec.shape != other._spec.shape:
        return False
    # Tensors that differ seldom begin alike. A GPU would rather read them whole than wait twice.
    is_long = input._spec.numel >= 512 * _FEW and not input.device.is_accelerator
    return (not is_long or _begin_alike(input, other).item()) and _are_equal(input, other).item()
