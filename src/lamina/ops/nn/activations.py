"""Activation functions. Those that PyTorch differentiates from their result have a JVP that reads it here too."""

from __future__ import annotations

import math
import warnings

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dtypes import COMPLEX, FLOATING, INTEGER
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.views import existing_dim
from lamina.ops.checks import require_floats
from lamina.ops.nn.spatial import laid_out, per_channel
from lamina.ops.reductions.basic import axes_of, count_along
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@fused(widen=False)
def _relu(input: Tensor) -> Tensor:
    dtypes.require("relu", input.dtype, (INTEGER, FLOATING))
    return p.where(input < 0, 0, input)


@_relu.jvp
def _(result: Tensor, input: Tensor, dot: Tensor) -> Tensor:
    return p.where(result <= 0, 0, dot)


@op(out=False)
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`"""
    return _relu(input, out=input if inplace else None)


@op(out=False)
def relu_(input: Tensor) -> Tensor:
    """`relu`, in place."""
    return _relu(input, out=input)


@fused
def _hardtanh(input: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clamp`, it has a slope of zero at the ends."""
    dtypes.require("hardtanh", input.dtype, (INTEGER, FLOATING))
    return p.where(input <= low, low, p.where(input >= high, high, input))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Limit each element to the range from `min_val` to `max_val`."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    number = float if input.dtype.is_floating_point else int
    return _hardtanh(input, number(min_val), number(max_val), out=input if inplace else None)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`min(max(input, 0), 6)`"""
    return hardtanh(input, 0, 6, inplace)


@fused
def _leaky_relu(input: Tensor, slope: float) -> Tensor:
    require_floats("leaky_relu", input)
    return p.where(input > 0, input, input * slope)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return _leaky_relu(input, negative_slope, out=input if inplace else None)


@fused
def _prelu(input: Tensor, weight: Tensor) -> Tensor:
    require_floats("prelu", input)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise ShapeError(f"prelu of {input._spec.shape}: expected 1 or {channels} slopes, got {weight._spec.shape}")
    return _leaky_relu(input, p.reshape(weight, shape=()) if weight.numel() == 1 else per_channel(weight, input.ndim))


@op(out=False)
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with learned slopes: one, or one for each channel along dimension 1."""
    if input.dtype is not weight.dtype:
        raise DTypeError(f"prelu: the input is {input.dtype}, but the weight is {weight.dtype}")
    return _prelu(input, weight)


@fused
def _elu(input: Tensor, above: float, below: float, rate: float) -> Tensor:
    require_floats("elu", input)
    # Large inputs are kept out of the exponential, whose infinite slope would make a NaN of their gradient.
    is_positive = input > 0
    return p.where(is_positive, input * above, p.expm1(p.where(is_positive, 0, input) * rate) * below)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _elu(input, 1.0, alpha, 1.0, out=input if inplace else None)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`1.0507 * elu(input, 1.6733)`, which keeps a mean of 0 and a variance of 1."""
    return _elu(input, _SELU_SCALE, _SELU_SCALE * _SELU_ALPHA, 1.0, out=input if inplace else None)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise RuntimeError("celu: alpha must not be 0")
    return _elu(input, 1.0, alpha, 1 / alpha, out=input if inplace else None)


@fused
def _gelu(input: Tensor, approximate: str) -> Tensor:
    require_floats("gelu", input)
    if approximate == "none":
        return input * (0.5 + 0.5 * p.erf(input * math.sqrt(0.5)))
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel
        rate = math.sqrt(8 / math.pi)
        return input * p.sigmoid(input * (rate + rate * 0.044715 * (input * input)))
    raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of it: exact, or by the "tanh" approximation."""
    return _gelu(input, approximate)


@fused
def _silu(input: Tensor) -> Tensor:
    dtypes.require("silu", input.dtype, (FLOATING, COMPLEX))
    return input * p.sigmoid(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`"""
    return _silu(input, out=input if inplace else None)


@fused
def _softplus(input: Tensor, beta: float, threshold: float) -> Tensor:
    require_floats("softplus", input)
    return p.where(input * beta > threshold, input, p.log1p(p.exp(input * beta)) / beta)


@_softplus.jvp
def _(result: Tensor, input: Tensor, beta: float, threshold: float, dot: Tensor, *_: None) -> Tensor:
    return dot * p.where(input * beta > threshold, 1, p.sigmoid(input * beta))


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` itself where `beta * input` is above `threshold`."""
    return _softplus(input, float(beta), float(threshold))


@fused
def _mish(input: Tensor) -> Tensor:
    require_floats("mish", input)
    return input * p.tanh(softplus(input))


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`"""
    return _mish(input, out=input if inplace else None)


@fused
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + |input|)`"""
    return input / (1 + p.abs(input))


@fused
def _hardsigmoid(input: Tensor) -> Tensor:
    require_floats("hardsigmoid", input)
    return (_hardtanh(input, -3, 3) + 3) / 6


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`"""
    return _hardsigmoid(input, out=input if inplace else None)


@fused
def _hardswish(input: Tensor) -> Tensor:
    require_floats("hardswish", input)
    return input * _hardsigmoid(input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`"""
    return _hardswish(input, out=input if inplace else None)


@fused
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without overflow."""
    require_floats("logsigmoid", input)
    return p.minimum(input, 0) - p.log1p(p.exp(-p.abs(input)))


@logsigmoid.jvp
def _(result: Tensor, input: Tensor, dot: Tensor) -> Tensor:
    return dot * p.sigmoid(-input)


@fused
def _shrink(input: Tensor, limit: float, is_soft: bool) -> Tensor:
    require_floats("softshrink" if is_soft else "hardshrink", input)
    shrunk = p.where(input > 0, input - limit, input + limit) if is_soft else input
    return p.where(p.abs(input) <= limit, 0, shrunk)


@op
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero within `lambd` of zero, and `input` elsewhere."""
    return _shrink(input, float(lambd), False)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each element toward zero by `lambd`, but not past it."""
    if not lambd >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, got {lambd}")
    return _shrink(input, float(lambd), True)


@fused
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`"""
    return input - p.tanh(input)


@fused(widen=False)
def _threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    dtypes.require("threshold", input.dtype, (INTEGER, FLOATING))
    return p.where(input <= threshold, value, input)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and `value` elsewhere."""
    number = float if input.dtype.is_floating_point else int
    return _threshold(input, number(threshold), number(value), out=input if inplace else None)


@fused
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    require_floats("glu", input)
    size = input.shape[dim := existing_dim("glu", input, dim)]
    if size % 2:
        raise ShapeError(f"glu of {input._spec.shape}: dimension {dim} has odd size {size}")
    values, gates = p.split(input, sizes=(size // 2, size // 2), dim=dim)
    return values * p.sigmoid(gates)


def _below_peak(name: str, input: Tensor, axes: tuple[int, ...]) -> Tensor:
    require_floats(name, input)
    return input - p.amax(input, axes=axes) if count_along(input, axes) else input


@fused
def _softmax(input: Tensor, dim: int) -> Tensor:
    axes = axes_of("softmax", input, dim)
    weights = p.exp(_below_peak("softmax", input, axes))
    return weights * (1 / p.sum(weights, axes=axes))


@_softmax.jvp
def _(result: Tensor, input: Tensor, dim: int, dot: Tensor) -> Tensor:
    weighted = dot * result
    return weighted - result * p.sum(weighted, axes=axes_of("softmax", input, dim))


@fused
def _log_softmax(input: Tensor, dim: int) -> Tensor:
    axes = axes_of("log_softmax", input, dim)
    shifted = _below_peak("log_softmax", input, axes)
    return shifted - p.log(p.sum(p.exp(shifted), axes=axes))


@_log_softmax.jvp
def log_softmax_tangent(result: Tensor, input: Tensor, dim: int, dot: Tensor) -> Tensor:
    return dot - p.sum(dot * p.exp(result), axes=axes_of("log_softmax", input, dim))


def implicit_dim(name: str, input: Tensor, stacklevel: int = 3) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(f"{name}: no dim was given, so dim={dim} is used; pass it explicitly", stacklevel=stacklevel)
    return dim


@op
def softmax(
    input: Tensor,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    axis: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Exponentiate and normalize along `dim`, so that each slice sums to one."""
    dim = axis if dim is None else dim
    result = _softmax(converted(input, dtype), implicit_dim("softmax", input) if dim is None else dim, out=out)
    return laid_out(result) if out is None else result


@op
def log_softmax(
    input: Tensor,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    axis: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`log(softmax(input, dim))`, without overflow."""
    dim = axis if dim is None else dim
    result = _log_softmax(converted(input, dtype), implicit_dim("log_softmax", input) if dim is None else dim, out=out)
    return laid_out(result) if out is None else result
