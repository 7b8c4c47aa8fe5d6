"""Small things that every kind of derivative needs."""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor


def zeros(spec: Spec) -> Tensor:
    """Zeros of this dtype and shape, in one element of memory."""
    return p.expand(p.fill(0, dtype=spec.dtype, shape=(), device=spec.device), shape=spec.shape)


def dense_zeros(spec: Spec) -> Tensor:
    """Zeros that a user may write to."""
    return p.fill(0, dtype=spec.dtype, shape=spec.shape, device=spec.device)


def arbitrary(spec: Spec, seed: float) -> Tensor:
    """Numbers without a pattern, which leave the random generators alone."""
    if spec.dtype.is_complex:
        part = Spec(dtypes.real_of(spec.dtype), spec.device, spec.shape)
        return p.complex(arbitrary(part, seed), arbitrary(part, seed + 0.5))
    places = p.convert(p.positions(shape=spec.shape, device=spec.device), dtype=dtypes.float32)
    return p.convert(p.sin(p.sin(places + (seed * 0.618 + 1)) * 1000), dtype=spec.dtype)


def grown_to(tangent: Tensor, result: Spec) -> Tensor:
    """A tangent, broadcast and promoted as its operand was."""
    if tangent._spec.dtype is not result.dtype:
        tangent = p.convert(tangent, dtype=result.dtype)
    return tangent if tangent._spec.shape == result.shape else p.expand(tangent, shape=result.shape)


def shrunk_to(cotangent: Tensor, operand: Spec) -> Tensor:
    """The transpose of `grown_to`: summed over the dimensions that the operand was broadcast along."""
    shape = cotangent._spec.shape
    new = len(shape) - len(operand.shape)
    padded = (1,) * new + operand.shape
    if axes := tuple([axis for axis, size in enumerate(padded) if size == 1 and shape[axis] != 1]):
        cotangent = p.sum(cotangent, axes=axes)
    if cotangent._spec.dtype is not operand.dtype:
        cotangent = p.convert(cotangent, dtype=operand.dtype)
    return p.reshape(cotangent, shape=operand.shape) if new else cotangent
