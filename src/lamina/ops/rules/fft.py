"""The derivative and batching rules of the transforms. Each is linear, and its adjoint goes the other way."""

from __future__ import annotations

from lamina.core import primitives as p
from lamina.core.primitives import fft
from lamina.core.tensor import Tensor
from lamina.ops.rules.batching import (
    along_dims,
    batching,
    unchanged,
)
from lamina.ops.rules.define import linear, partials
from lamina.transforms.staging.fused import fused

Dims = tuple[int, ...]


@fused
def _weighted(half: Tensor, length: Tensor | int, weight: float, dim: int) -> Tensor:
    """Weigh the frequencies of a half spectrum that also stand for a negative one: all but zero and `length / 2`."""
    frequency = p.positions(shape=(half.shape[dim], *[1] * (half.ndim - dim - 1)), device=half.device)
    weighted = p.complex(p.real(half) * weight, p.imag(half) * weight)
    return p.where((frequency == 0) | (frequency * 2 == length), half, weighted)


def _rfft_adjoint(cotangent: Tensor, x: Tensor, dims: Dims, power: float) -> Tensor:
    length = x._spec.shape[dims[-1]]
    return fft.irfft(_weighted(cotangent, length, 0.5, dims[-1]), dims=dims, length=length, power=power)


def _irfft_adjoint(cotangent: Tensor, x: Tensor, dims: Dims, length: int, power: float) -> Tensor:
    return _weighted(fft.rfft(cotangent, dims=dims, power=power), length, 2.0, dims[-1])


linear(fft.fft, lambda ct, x, is_inverse, **params: fft.fft(ct, is_inverse=not is_inverse, **params))
linear(fft.rfft, _rfft_adjoint)
linear(fft.irfft, _irfft_adjoint)

partials(fft.checked_cover, lambda y, x, dot, name: dot)
batching(along_dims, fft.fft, fft.rfft, fft.irfft)
batching(unchanged, fft.checked_cover)
