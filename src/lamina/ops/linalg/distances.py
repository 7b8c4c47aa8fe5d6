"""Distances between tensors and between their rows, and limits on the lengths of slices."""

from __future__ import annotations

import math
from functools import partial

from lamina.autodiff.mutation import is_differentiated
from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as prims
from lamina.core.autocast import in_full_precision
from lamina.core.dtypes import COMPLEX, FLOATING
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import contiguous
from lamina.ops.array.diagonals import offsets
from lamina.ops.chunking import Cut, in_blocks
from lamina.ops.reductions.basic import safe_sqrt
from lamina.ops.registry import op
from lamina.ops.spellings.top_level_linalg import norm
from lamina.transforms.staging.fused import fused

# For each `compute_mode`, how many rows either operand may have before Euclidean distances come from a product.
_DIRECT_ROWS = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": float("inf"),
}
# Adding up the lanes would be most of the work on such a row, so the lanes go across the rows of `x2`.
_SHORT_ROW = 64
# `pdist` takes rows in blocks, so that it computes few distances twice.
_BLOCK_PAIRS = 1 << 16


@op
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return norm(input - other, p)


@fused
def _from_differences(x1: Tensor, x2: Tensor, order: object) -> Tensor:
    return norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), order, -1)  # type: ignore[arg-type]


@fused
def _from_product(x1: Tensor, x2: Tensor) -> Tensor:
    """`|a - b|² = |a|² + |b|² - 2 a·b`, which is quick, but loses the digits of points that are close."""
    squares = (x1 * x1).sum(-1).unsqueeze(-1) + (x2 * x2).sum(-1).unsqueeze(-2) - 2 * (x1 @ x2.mT)
    return safe_sqrt(prims.where(squares < 0, 0, squares))


@shortcut
@in_full_precision
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`: (..., P, M) and (..., R, M) give (..., P, R)."""
    if compute_mode not in _DIRECT_ROWS:
        raise ValueError(f"cdist: compute_mode must be one of {', '.join(_DIRECT_ROWS)}, not {compute_mode!r}")
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"cdist of {x1._spec.shape} and {x2._spec.shape}: expected matrices with rows of one length")
    if not p >= 0:
        raise RuntimeError(f"cdist: p must not be negative, got {p}")
    dtypes.require("cdist", x1.dtype, (FLOATING,))
    dtypes.require_same("cdist", x1.dtype, x2.dtype)
    if p == 2 and max(x1.shape[-2], x2.shape[-2]) > _DIRECT_ROWS[compute_mode]:
        return contiguous(_from_product(x1, x2))
    if x1.shape[-1] <= _SHORT_ROW <= min(x1.shape[-2], x2.shape[-2]):
        x2 = contiguous(x2.mT).mT
    if p in (0, 1, 2, math.inf) or not (is_differentiated(x1) or is_differentiated(x2)):
        return contiguous(_from_differences(x1, x2, float(p)))
    # The kernels compute differences again where they need them, but backward holds the powers of those.
    shape = (*layout.broadcast("cdist", x1._spec.shape[:-2], x2._spec.shape[:-2]), x1.shape[-2], x2.shape[-2])
    working_bytes = math.prod(shape) * x1.shape[-1] * dtypes.widened(x1.dtype).itemsize
    cuts = Cut(len(shape) - 2, (x1.ndim - 2, None)), Cut(len(shape) - 1, (None, x2.ndim - 2))
    return contiguous(in_blocks("cdist", partial(_from_differences, order=float(p)), (x1, x2), cuts, working_bytes))


@fused
def _renorm(input: Tensor, order: object, others: tuple[int, ...], maxnorm: float) -> Tensor:
    length = norm(input, order, others, keepdim=True)  # type: ignore[arg-type]
    return input * prims.where(length > maxnorm, maxnorm / (length + 1e-7), 1)


@op(inplace=True)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose `p`-norm is above `maxnorm`, so that it has that norm."""
    dtypes.require("renorm", input.dtype, (FLOATING, COMPLEX))
    if input.ndim < 2:
        raise ShapeError(f"renorm: expected at least two dimensions, got shape {input._spec.shape}")
    if not (p > 0 and maxnorm >= 0):
        raise RuntimeError(f"renorm: p must be positive and maxnorm must not be negative, got {p} and {maxnorm}")
    dim = layout.wrap_dim("renorm", dim, input.ndim)
    others = tuple(axis for axis in range(input.ndim) if axis != dim)
    return contiguous(_renorm(input, float(p), others, float(maxnorm)))


@shortcut
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return norm(x1 - x2 + float(eps), p, -1, keepdim)


@fused(widen=False)
def _later(distances: Tensor) -> Tensor:
    """The entries to the right of the diagonal."""
    rows, columns = distances._spec.shape
    (places,) = prims.nonzero((offsets(distances) > 0).flatten(), count=rows * (2 * columns - rows - 1) // 2)
    return distances.flatten().index_select(0, places)


@shortcut
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm of the difference of each row and each later row, in row-major order."""
    dtypes.require("pdist", input.dtype, (FLOATING,))
    if input.ndim != 2 or not p >= 0:
        raise ShapeError(f"pdist: expected a matrix and p of at least 0, got shape {input._spec.shape} and p={p}")
    if len(input) < 2:
        return input.sum(1)[:0]
    step, direct = max(_BLOCK_PAIRS // len(input), 1), "donot_use_mm_for_euclid_dist"
    blocks = (cdist(input[start : start + step], input[start:], p, direct) for start in range(0, len(input) - 1, step))
    return prims.concatenate(*map(_later, blocks), dim=0)
