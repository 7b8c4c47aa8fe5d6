"""Dropout. The mask is a function of a seed and a counter, so backward draws it again and nothing is saved."""

from __future__ import annotations

import math

from lamina.autodiff.shortcuts import shortcut
from lamina.core import primitives
from lamina.core.errors import ShapeError
from lamina.core.recording.symbols import as_float
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.checks import require_floats
from lamina.ops.random import basic
from lamina.ops.random.generators import reserve
from lamina.transforms.staging.fused import fused

# Minus the value that `selu` tends to, which alpha dropout puts in place of zero.
_SATURATION = 1.7580993408473766


def _is_kept(input: Tensor, seed: Tensor, offset: Tensor, p: float, rank: int) -> Tensor:
    """One draw for each position in the first `rank` dimensions."""
    require_floats("dropout", input)
    draws = primitives.positions(shape=(*input._spec.shape[:rank], *[1] * (input.ndim - rank)), device=input.device)
    return basic.uniform(draws, seed, offset) >= p


@fused
def _dropout(input: Tensor, seed: Tensor, offset: Tensor, p: float, scale: float, rank: int) -> Tensor:
    return input * (converted(_is_kept(input, seed, offset, p, rank), input.dtype) * scale)


@fused
def _alpha_dropout(input: Tensor, seed: Tensor, offset: Tensor, p: float, scale: float, rank: int) -> Tensor:
    kept = converted(_is_kept(input, seed, offset, p, rank), input.dtype)
    return (input * kept + (kept - 1 + p) * _SATURATION) * scale


def _drop(
    name: str, input: Tensor, p: float, training: bool, inplace: bool, rank: int, is_alpha: bool = False
) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the probability must be between 0 and 1, got {p}")
    if not training or p == 0:
        return input
    if rank > input.ndim:
        raise ShapeError(f"{name}: expected a shape of (N, C, ...), got {input._spec.shape}")
    seed, offset = reserve(None, math.prod(input._spec.shape[:rank]), input.device)
    spread = math.sqrt((1 - p) * (1 + _SATURATION**2 * p)) if is_alpha else 1 - p
    drop, scale = _alpha_dropout if is_alpha else _dropout, 1 / spread if p < 1 else 0.0
    return drop(input, seed, offset, as_float(p), scale, rank, out=input if inplace else None)


@shortcut
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p`, and divide the others by `1 - p`."""
    return _drop("dropout", input, p, training, inplace, input.ndim)


@shortcut
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `(N, C, L)` or `(C, L)`."""
    if input.ndim not in (2, 3):
        raise ShapeError(f"dropout1d: expected a shape of (N, C, L) or (C, L), got {input._spec.shape}")
    return _drop("dropout1d", input, p, training, inplace, input.ndim - 1)


@shortcut
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `(N, C, H, W)`. As in PyTorch, three dimensions are read as `(N, C, L)`."""
    return _drop("dropout2d", input, p, training, inplace, 2)


@shortcut
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `(N, C, D, H, W)` or `(C, D, H, W)`."""
    return _drop("dropout3d", input, p, training, inplace, 2 if input.ndim == 5 else 1)


@shortcut
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout after `selu`: elements drop to its lower limit, and a mean of 0 and a variance of 1 are kept."""
    return _drop("alpha_dropout", input, p, training, inplace, input.ndim, is_alpha=True)


@shortcut
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels of `(N, C, ...)`."""
    return _drop("feature_alpha_dropout", input, p, training, inplace, 2, is_alpha=True)
