"""Activation functions. Those that PyTorch differentiates from their result have a JVP that reads it here too."""

from __future__ import annotations

import math

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_low_precision
from lamina.core.dtypes import COMPLEX, FLOATING, INTEGER
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.recording.symbols import as_float
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.views import existing_dim
from lamina.ops.checks import require_floats
from lamina.ops.nn.spatial import per_channel
from lamina.ops.random import basic
from lamina.ops.random.generators import Generator, reserve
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
    dtypes.require("hardtanh", input.dtype, (INTEGER, FLOATING))
    raised = p.where(input < low, low, input)  # each of the two is one instruction
    return p.where(raised > high, high, raised)


@_hardtanh.jvp
def _(result: Tensor, input: Tensor, low: float, high: float, dot: Tensor, *_: None) -> Tensor:
    """Unlike `clamp`, it has a slope of zero at the ends."""
    return p.where((input <= low) | (input >= high), 0, dot)


@shortcut
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Limit each element to the range from `min_val` to `max_val`."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    number = float if input.dtype.is_floating_point else int
    return _hardtanh(input, number(min_val), number(max_val), out=input if inplace else None)


@shortcut
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`min(max(input, 0), 6)`"""
    return hardtanh(input, 0, 6, inplace)


@fused
def _leaky_relu(input: Tensor, slope: float) -> Tensor:
    require_floats("leaky_relu", input)
    return p.where(input > 0, input, input * slope)


@shortcut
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


@op(out=False, autocast=in_low_precision)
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


@shortcut
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _elu(input, 1.0, alpha, 1.0, out=input if inplace else None)


@shortcut
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`1.0507 * elu(input, 1.6733)`, which keeps a mean of 0 and a variance of 1."""
    return _elu(input, _SELU_SCALE, _SELU_SCALE * _SELU_ALPHA, 1.0, out=input if inplace else None)


@shortcut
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


@shortcut
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of it: exact, or by the "tanh" approximation."""
    return _gelu(input, approximate)


@fused
def _silu(input: Tensor) -> Tensor:
    dtypes.require("silu", input.dtype, (FLOATING, COMPLEX))
    return input * p.sigmoid(input)


@shortcut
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


@shortcut
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` itself where `beta * input` is above `threshold`."""
    return _softplus(input, as_float(beta), as_float(threshold))


@fused
def _mish(input: Tensor) -> Tensor:
    require_floats("mish", input)
    return input * p.tanh(softplus(input))


@shortcut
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


@shortcut
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`"""
    return _hardsigmoid(input, out=input if inplace else None)


@fused
def _hardswish(input: Tensor) -> Tensor:
    require_floats("hardswish", input)
    return input * _hardsigmoid(input)


@shortcut
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`"""
    return _hardswish(input, out=input if inplace else None)


@fused
def log_sigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, without overflow."""
    require_floats("logsigmoid", input)
    return p.minimum(input, 0) - p.log1p(p.exp(-p.abs(input)))


@log_sigmoid.jvp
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
    return _shrink(input, as_float(lambd), False)


@shortcut
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each element toward zero by `lambd`, but not past it."""
    if not lambd >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, got {lambd}")
    return _shrink(input, as_float(lambd), True)


@fused
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`"""
    return input - p.tanh(input)


@fused(widen=False)
def _threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    dtypes.require("threshold", input.dtype, (INTEGER, FLOATING))
    return p.where(input <= threshold, value, input)


@shortcut
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and `value` elsewhere."""
    number = float if input.dtype.is_floating_point else int
    return _threshold(input, number(threshold), number(value), out=input if inplace else None)


_threshold_at = threshold  # for `threshold_`, whose parameter hides the name


@fused
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
    require_floats("glu", input)
    size = input.shape[dim := existing_dim("glu", input, dim)]
    if size % 2:
        raise ShapeError(f"glu of {input._spec.shape}: dimension {dim} has odd size {size}")
    values, gates = p.split(input, sizes=(size // 2, size // 2), dim=dim)
    return values * p.sigmoid(gates)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu`, in place."""
    return elu(input, alpha, True)


@shortcut
def logsigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log(sigmoid(input))`, without overflow. As in PyTorch, it is row-major whatever the input is."""
    result = log_sigmoid(input, out=out)
    return result.contiguous() if out is None else result


def selu_(input: Tensor) -> Tensor:
    """`selu`, in place."""
    return selu(input, True)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`celu`, in place."""
    return celu(input, alpha, True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh`, in place."""
    return hardtanh(input, min_val, max_val, True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu`, in place."""
    return leaky_relu(input, negative_slope, True)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """`threshold`, in place."""
    return _threshold_at(input, threshold, value, True)


@fused
def _rrelu(input: Tensor, seed: Tensor, offset: Tensor, lower: float, width: float) -> Tensor:
    require_floats("rrelu", input)
    return p.where(
        input > 0, input, input * (lower + width * converted(basic.uniform(input, seed, offset), input.dtype))
    )


@shortcut
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """`leaky_relu` with each slope drawn evenly from `lower` to `upper` in training, and with their mean otherwise."""
    if not lower <= upper:
        raise RuntimeError(f"rrelu: lower {lower} is greater than upper {upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    draw = reserve(generator, input.numel(), input.device)
    result = _rrelu(input, *draw, float(lower), float(upper - lower), out=input if inplace else None)
    return result if inplace else result.contiguous()


def rrelu_(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """`rrelu`, in place."""
    return rrelu(input, lower, upper, training, True, generator=generator)
