"""SciPy's windows of `M` points. They are symmetric, for designing filters; with `sym=False`, periodic, for spectra.

`options` are those of `empty`, such as `dtype`, `device` and `requires_grad`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import empty, tracked
from lamina.ops.array.ranges import arange
from lamina.ops.special.bessel import i0e

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


def _window(name: str, M: int, sym: bool, options: dict[str, Any], curve: Callable[[Tensor, float], Tensor]) -> Tensor:
    """`curve(x, half)` gets each point's offset from the middle, and that of the right end."""
    if M < 0:
        raise ValueError(f"{name}: a window cannot have {M} points")
    like = empty(M, **options)
    if like.dtype not in (dtypes.float32, dtypes.float64):
        raise ValueError(f"{name}: expected float32 or float64, got {like.dtype}")
    half = (M - 1 if sym or M == 1 else M) / 2
    points = arange(M, dtype=like.device.widest(), device=like.device)
    return tracked(curve(points - half, half).to(like.dtype), like.requires_grad)


def _cosines(name: str, M: int, a: Iterable[float], sym: bool, options: dict[str, Any]) -> Tensor:
    if not (weights := list(a)):
        raise ValueError(f"{name}: expected at least one coefficient")

    def curve(x: Tensor, half: float) -> Tensor:
        terms = [weight * (x * (k * math.pi / half)).cos() for k, weight in enumerate(weights)] if half else [x + 1]
        return sum(terms[1:], terms[0])

    return _window(name, M, sym, options, curve)


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Any) -> Tensor:
    """The sum over k of `(-1)ᵏ a[k] cos(2πkn / (M - 1))`."""
    return _cosines("general_cosine", M, a, sym, options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """`alpha - (1 - alpha) cos(2πn / (M - 1))`"""
    return _cosines("general_hamming", M, (alpha, 1 - alpha), sym, options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`general_cosine` of 0.54 and 0.46."""
    return _cosines("hamming", M, (0.54, 0.46), sym, options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`general_cosine` of 0.5 and 0.5."""
    return _cosines("hann", M, (0.5, 0.5), sym, options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`general_cosine` of 0.42, 0.5 and 0.08."""
    return _cosines("blackman", M, (0.42, 0.5, 0.08), sym, options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """The `general_cosine` of four terms that has the lowest side lobes."""
    return _cosines("nuttall", M, (0.3635819, 0.4891775, 0.1365995, 0.0106411), sym, options)


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A triangle that rises from 0 to 1 and falls back."""
    return _window("bartlett", M, sym, options, lambda x, half: 1 - x.abs() / (half or 1))


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """`sin(π (n + 0.5) / M)`"""
    return _window("cosine", M, sym, options, lambda x, half: (x * math.pi / (2 * half + 1)).cos())


def exponential(M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """`exp(-|n - center| / tau)`. Only a periodic window may have its `center` off the middle."""
    if tau <= 0 or (sym and center is not None):
        raise ValueError(f"exponential: expected a positive tau, and no center if sym, got {tau} and {center}")

    def curve(x: Tensor, half: float) -> Tensor:
        return (-(x if center is None else x + (half - center)).abs() / tau).exp()

    return _window("exponential", M, sym, options, curve)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """`exp(-x² / (2 std²))`, where x is the distance from the middle."""
    if std <= 0:
        raise ValueError(f"gaussian: std must be positive, got {std}")
    return _window("gaussian", M, sym, options, lambda x, half: (-0.5 * (x / std) ** 2).exp())


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """`i0(beta sqrt(1 - x²)) / i0(beta)`, where x runs from -1 to 1."""
    if beta < 0:
        raise ValueError(f"kaiser: beta must not be negative, got {beta}")

    def curve(x: Tensor, half: float) -> Tensor:
        height = (1 - (x / (half or 1)) ** 2).sqrt() * beta
        return i0e(height) / i0e(x.new_full((), beta)) * (height - beta).exp()

    return _window("kaiser", M, sym, options, curve)
