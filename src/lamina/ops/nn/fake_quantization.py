"""Floats rounded as if to integers and back, for training a model that will be quantized."""

from __future__ import annotations

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.tensor import Operand, Tensor
from lamina.ops.checks import holds
from lamina.transforms.staging.fused import fused


@fused
def _rounded(input: Tensor, scale: Operand, zero_point: Operand, low: float, high: float) -> Tensor:
    """The gradient passes straight through the rounding, except where the integer is out of range."""
    level = p.round(input.detach() * p.convert(p.div(1, scale), dtype=input.dtype)) + zero_point
    carrier = p.where((level >= low) & (level <= high), input, 0)
    rounded = p.convert((level.clamp(low, high) - zero_point) * scale, dtype=input.dtype)
    return rounded.detach() + (carrier - carrier.detach())


def _checked(name: str, input: Tensor, scale: Operand, zero_point: Operand, low: int, high: int) -> Tensor:
    dtypes.require(name, input.dtype, (dtypes.FLOATING,))
    if not holds((zero_point >= low) & (zero_point <= high)):  # type: ignore[operator]
        raise RuntimeError(f"{name}: expected quant_min <= zero_point <= quant_max, got {low}, {zero_point} and {high}")
    return _rounded(input, scale, zero_point, low, high)


@shortcut
def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int
) -> Tensor:
    """`(clamp(round(input / scale) + zero_point, quant_min, quant_max) - zero_point) * scale`"""
    scale, zero_point = (x.reshape(()) if isinstance(x, Tensor) else x for x in (scale, zero_point))
    return _checked("fake_quantize_per_tensor_affine", input, scale, zero_point, quant_min, quant_max)


@shortcut
def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """`fake_quantize_per_tensor_affine`, with a scale and a zero point for each position along `axis`."""
    name = "fake_quantize_per_channel_affine"
    axis = layout.wrap_dim(name, axis, input.ndim)
    if not scale.shape == zero_point.shape == input.shape[axis : axis + 1]:
        raise ShapeError(
            f"{name}: expected a scale and a zero point for each slice along {axis} of {input._spec.shape}"
        )
    scale, zero_point = (x.reshape(-1, *[1] * (input.ndim - 1 - axis)) for x in (scale, zero_point))
    return _checked(name, input, scale, zero_point, quant_min, quant_max)
