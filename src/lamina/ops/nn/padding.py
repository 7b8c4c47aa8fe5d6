"""Growing and cropping a tensor at its edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from lamina.autodiff.shortcuts import shortcut
from lamina.core import autocast, dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.nn.spatial import laid_out, laid_out_by_rank, with_gradient_laid_out

# For each dimension that changes, how much it grows before and after.
Margins: TypeAlias = dict[int, tuple[int, int]]


def _cropped(input: Tensor, margins: Margins) -> tuple[Tensor, Margins]:
    """The input without its negative margins, and the margins that are left."""
    index = [(0, size, 1) for size in input._spec.shape]
    for dim, (before, after) in margins.items():
        if (count := input.shape[dim] + min(before, 0) + min(after, 0)) < 0:
            raise ShapeError(f"pad of {input._spec.shape}: {(before, after)} crops more than dimension {dim} holds")
        index[dim] = (max(-before, 0), count, 1)
    if all(min(pair) >= 0 for pair in margins.values()):
        return input, margins
    return p.slice(input, index=tuple(index)), {dim: (max(a, 0), max(b, 0)) for dim, (a, b) in margins.items()}


def _surrounded(input: Tensor, margins: Margins) -> Tensor:
    sizes = [(size, *margins.get(dim, (0, 0))) for dim, size in enumerate(input._spec.shape)]
    return p.pad(input, shape=tuple(map(sum, sizes)), index=tuple([(before, size, 1) for size, before, _ in sizes]))


def _pad_constant(input: Tensor, margins: Margins, value: float | None) -> Tensor:
    input, margins = _cropped(input, margins)
    if not value:
        return _surrounded(input, margins)
    shape = tuple([size if dim in margins else 1 for dim, size in enumerate(input._spec.shape)])
    is_inside = _surrounded(p.fill(True, dtype=dtypes.bool, shape=shape, device=input.device), margins)
    filler = p.fill(value, dtype=input.dtype, shape=(), device=input.device)
    return p.where(is_inside, _surrounded(input, margins), filler)


def _pad_from_inside(input: Tensor, margins: Margins, mode: str) -> Tensor:
    if not 1 <= len(margins) <= 3 or input.ndim - len(margins) not in (1, 2):
        raise NotImplementedError(
            f"pad of {input._spec.shape}: mode {mode!r} pads 1 to 3 dimensions that follow 1 or 2 others, "
            f"not the last {len(margins)}"
        )
    if mode == "circular":
        input, margins = _cropped(input, margins)
    for dim, (before, after) in margins.items():
        size = input.shape[dim]
        widest = {"reflect": size - 1, "circular": size}.get(mode, max(before, after))
        if max(before, after) > widest or min(size, before + size + after) < 1:
            raise ShapeError(f"pad: dimension {dim} with size {size} is too small for {(before, after)} by {mode!r}")
    grown = tuple([tuple([max(n, 0) for n in margins.get(dim, (0, 0))]) for dim in range(input.ndim)])
    padded = p.pad_from_inside(input, margins=grown, mode=mode)
    return _cropped(padded, {dim: (min(before, 0), min(after, 0)) for dim, (before, after) in margins.items()})[0]


@shortcut
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add `pad[0]` elements before the last dimension and `pad[1]` after it, and so on backwards. Negative ones crop.

    The new elements are `value` ("constant"), a mirror image ("reflect"), the edge ("replicate"), or those of the
    other end ("circular").
    """
    sizes = layout.as_shape(pad)
    if len(sizes) % 2 or len(sizes) > 2 * input.ndim:
        raise ShapeError(f"pad of {input._spec.shape}: expected a pair for each of some last dimensions, got {sizes}")
    margins = dict(zip(reversed(range(input.ndim)), zip(sizes[::2], sizes[1::2])))
    if mode == "constant":
        padded = _pad_constant(input, margins, value)
        return laid_out(padded, input) if max(sizes, default=0) > 0 else padded
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: mode must be 'constant', 'reflect', 'replicate' or 'circular', not {mode!r}")
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, got {value}")
    if mode == "replicate" or (mode == "reflect" and len(margins) < 3):  # those that autocast's list has
        input = autocast.converted(input, autocast.casting.precisions, dtypes.float32)
    if mode == "circular":
        return _pad_from_inside(input, margins, mode).contiguous()
    padded = _pad_from_inside(with_gradient_laid_out(input, len(margins)), margins, mode)
    return laid_out_by_rank(padded, input, len(margins))
