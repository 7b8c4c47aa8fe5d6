"""Windows that taper a frame of a signal. A periodic one is the symmetric one of one more point, without its last."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import SupportsFloat

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import DeviceLike, dtype_or, ones, positions_in, shaped, tracked
from lamina.ops.placement import placed
from lamina.ops.registry import named
from lamina.transforms.staging.fused import fused


def _from_middle(like: Tensor, period: Tensor | int) -> Tensor:
    """Each point's distance from the middle: 1 at the ends."""
    return converted(p.abs(positions_in(like) * 2 - period), dtypes.float64) / period


@fused(widen=False)
def _cosines(like: Tensor, period: Tensor | int, level: float, first: float, second: float) -> Tensor:
    cosine = p.cos(_from_middle(like, period) * math.pi)
    return converted(cosine * first + (2 * cosine * cosine - 1) * second + level, like.dtype)


@fused(widen=False)
def _triangle(like: Tensor, period: Tensor | int) -> Tensor:
    return converted(1 - _from_middle(like, period), like.dtype)


@fused(widen=False)
def _bessel(like: Tensor, period: Tensor | int, beta: float) -> Tensor:
    """A ratio of two values of `i0`, taken from the scaled function so that neither overflows."""
    distance = _from_middle(like, period)
    peak = p.abs(p.fill(beta, dtype=dtypes.float64, shape=(), device=like.device))
    height = p.sqrt(1 - distance * distance) * peak
    return converted(p.i0e(height) / p.i0e(peak) * p.exp(height - peak), like.dtype)


def _window(
    name: str,
    curve: Callable[..., Tensor],
    parameters: tuple[float, ...],
    length: int,
    periodic: bool,
    dtype: DType | None,
    device: DeviceLike,
) -> Tensor:
    dtypes.require(name, dtype := dtype_or(name, dtype), (dtypes.FLOATING,))
    if not isinstance(periodic, bool):  # most likely a parameter of the curve, one place too early
        raise TypeError(f"{name}: periodic must be a bool, not {periodic!r}")
    if not all(isinstance(each, SupportsFloat) for each in parameters):
        raise TypeError(f"{name}: expected real numbers for its parameters, got {parameters}")
    if (length := layout.as_size(length)) < 0:
        raise ShapeError(f"{name}: a window cannot have {length} points")
    if length < 2:
        return ones(length, dtype=dtype, device=device)
    return curve(shaped((length,), dtype, device), length if periodic else length - 1, *map(float, parameters))


def _fixed_window(name: str, doc: str, curve: Callable[..., Tensor], *parameters: float) -> Callable[..., Tensor]:
    def window(
        window_length: int,
        periodic: bool = True,
        *,
        dtype: DType | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        return tracked(_window(name, curve, parameters, window_length, periodic, dtype, device), requires_grad)

    return shortcut(placed(named(window, name, doc)))


bartlett_window = _fixed_window("bartlett_window", "A triangle that rises from 0 to 1 and falls back.", _triangle)
hann_window = _fixed_window("hann_window", "`0.5 - 0.5 cos(2πn/N)`.", _cosines, 0.5, 0.5, 0)
blackman_window = _fixed_window(
    "blackman_window", "`0.42 - 0.5 cos(2πn/N) + 0.08 cos(4πn/N)`.", _cosines, 0.42, 0.5, 0.08
)


@shortcut
@placed
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`alpha - beta cos(2πn/N)`."""
    window = _window("hamming_window", _cosines, (alpha, beta, 0), window_length, periodic, dtype, device)
    return tracked(window, requires_grad)


@shortcut
@placed
def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`i0(beta sqrt(1 - (2n/N - 1)²)) / i0(beta)`. A larger `beta` makes it narrower."""
    window = _window("kaiser_window", _bessel, (beta,), window_length, periodic, dtype, device)
    return tracked(window, requires_grad)
