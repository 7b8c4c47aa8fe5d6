"""Resizing signals, images and volumes, one dimension at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout, memory_formats
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.recording.learning import warn
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import positions_in, shaped
from lamina.ops.checks import require_floats
from lamina.ops.chunking import cuts_along, in_blocks
from lamina.ops.nn.interpolation_filters import RADII, Filter, filter_for
from lamina.ops.nn.pooling.max_avg import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from lamina.ops.nn.spatial import laid_out, with_gradient_laid_out
from lamina.transforms.staging.fused import fused

_NEAREST = ("nearest", "nearest-exact")
_LINEAR = ("linear", "bilinear", "trilinear")
# The numbers of dimensions that each mode takes.
_RANKS: dict[str, tuple[int, ...]] = (
    dict.fromkeys((*_NEAREST, "area"), (3, 4, 5)) | dict.fromkeys(RADII, (4,)) | {"linear": (3,), "trilinear": (5,)}
)
# This many channels fill a vector.
_MANY_CHANNELS = 16


def _at(input: Tensor, dim: int, places: Tensor) -> Tensor:
    """The slices at or just before some places, and the last one for places past the end."""
    index = p.minimum(converted(places, dtypes.int64), input.shape[dim] - 1)
    return p.take(input, index, axes=(dim,), at=dim, wraps=False, name="interpolate")


@fused(widen=False)
def _nearest(input: Tensor, like: Tensor, step: float, dim: int, is_centered: bool) -> Tensor:
    places = converted(positions_in(like), dtypes.float32)
    return _at(input, dim, (places + 0.5 if is_centered else places) * step)


def _filter(
    input: Tensor, dim: int, length: int, step: float, mode: str, aligns: bool, antialias: bool
) -> Filter | None:
    """How one dimension is resized, or None if it stays as it is."""
    size, is_plain = input._spec.shape[dim], not antialias and input.dtype is not dtypes.uint8
    is_linear = mode in _LINEAR and is_plain
    if aligns or (is_linear and length == size):
        step = (size - 1) / (length - 1) if length > 1 else 0.0
    elif mode == "nearest" and input.ndim > 3 and length in (size, 2 * size):
        step = size / length  # PyTorch keeps or doubles each pixel then, whatever the factor was
    if mode in _NEAREST:
        like = shaped((length,), dtypes.bool, input.device)
        return Filter(dim, length, lambda x: _nearest(x, like, step, dim, mode == "nearest-exact"))
    kind = "bilinear" if mode in _LINEAR else mode
    return filter_for(input, dim, length, step, kind, aligns, antialias) if is_plain or length != size else None


def _working_bytes(input: Tensor, filters: Sequence[Filter]) -> int:
    """What the filters before the last give; and that too, if it has yet to be rounded to the input's dtype."""
    counts = accumulate(filters, lambda count, x: count // input.shape[x.dim] * x.length, initial=input.numel())
    return 4 * sum(list(counts)[1 : -1 if input.dtype.itemsize >= 4 else None])


def _filtered(filters: Sequence[Filter], input: Tensor) -> Tensor:
    return converted(reduce(lambda x, each: each.apply(x), filters, input), input.dtype) if filters else input.clone()


def _for_each_dim(input: Tensor, role: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, Sequence) else [given] * (input.ndim - 2)
    if len(values) != input.ndim - 2:
        raise ValueError(f"interpolate of {input._spec.shape}: {role} {given} must cover the dimensions after N and C")
    return values


def _sizes_and_steps(input: Tensor, size: Any, scale_factor: Any, recompute: bool | None) -> list[tuple[int, float]]:
    """For each resized dimension, its new size and how far apart its samples are in the input."""
    if (size is None) == (scale_factor is None) or (recompute and size is not None):
        raise ValueError("interpolate: expected either size, or scale_factor and perhaps recompute_scale_factor")
    old = input._spec.shape[2:]
    if size is None:
        factors = [float(factor) for factor in _for_each_dim(input, "scale_factor", scale_factor)]
        new = tuple([math.floor(length * factor) for length, factor in zip(old, factors)])
    else:
        new = layout.as_shape(_for_each_dim(input, "size", size))
    if any(length < 1 for length in (*old, *new)):
        raise ShapeError(f"interpolate: sizes must be positive, but go from {old} to {new}")
    if size is None and not recompute:
        return [(length, 1 / factor) for length, factor in zip(new, factors)]
    return [(after, before / after) for before, after in zip(old, new)]


def _check_mode(input: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if antialias and (mode not in RADII or input.ndim != 4):
        raise ValueError(
            f"interpolate: antialias needs images and a mode of {tuple(RADII)}, got {input._spec.shape} and {mode!r}"
        )
    if input.ndim not in _RANKS.get(mode, ()):
        raise NotImplementedError(f"interpolate: mode {mode!r} does not take an input of shape {input._spec.shape}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: mode 'lanczos' needs antialias=True, and cannot align corners")
    if mode in (*_NEAREST, "area") and align_corners is not None:
        raise ValueError(f"interpolate: mode {mode!r} takes no align_corners")
    if mode not in _NEAREST and not (mode in RADII and input.dtype is dtypes.uint8):
        require_floats("interpolate", input)


@shortcut
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the last one to three dimensions of `(N, C, ...)`, to a `size` or by a `scale_factor`.

    The modes are "nearest"; "nearest-exact", which measures from the centres of elements; "linear", "bilinear" and
    "trilinear"; "area", which is adaptive average pooling; and for images "bicubic" and "lanczos". With `align_corners`
    the centres of the outermost elements line up, and otherwise their edges. `antialias` shrinks images as Pillow does.
    Images may be uint8.
    """
    _check_mode(input, mode, align_corners, antialias)
    targets = _sizes_and_steps(input, size, scale_factor, recompute_scale_factor)
    if mode == "area":
        pool = (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[input.ndim - 3]
        return pool(input, [length for length, _ in targets])
    # Nearest neighbours make row-major results, so channels that lie last go last in the shape too, if they are many.
    shape, strides = input._spec.shape, input._spec.strides
    moves_channels = (
        shape[1] >= _MANY_CHANNELS and memory_formats.suggested(shape, strides) is not memory_formats.contiguous_format
    )
    source, first = (input.movedim(1, -1), 1) if moves_channels else (with_gradient_laid_out(input, len(targets)), 2)
    found = [
        _filter(source, dim, *target, mode, bool(align_corners), antialias) for dim, target in enumerate(targets, first)
    ]
    filters = [each for each in reversed(found) if each]
    resize, working_bytes = partial(_filtered, filters), _working_bytes(source, filters)
    result = in_blocks("interpolate", resize, [source], cuts_along(range(first)), working_bytes, is_linear=True)
    return laid_out(result.movedim(-1, 1) if moves_channels else result, input)


def _warn_of_old_name(name: str) -> None:
    warn(f"{name} is deprecated: use interpolate")


def upsample(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`."""
    _warn_of_old_name("upsample")
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: Tensor, size: int | Sequence[int] | None = None, scale_factor: float | Sequence[float] | None = None
) -> Tensor:
    """The older name of `interpolate` in mode "nearest"."""
    _warn_of_old_name("upsample_nearest")
    return interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: int | Sequence[int] | None = None, scale_factor: float | Sequence[float] | None = None
) -> Tensor:
    """The older name of `interpolate` in mode "bilinear", with aligned corners."""
    _warn_of_old_name("upsample_bilinear")
    return interpolate(input, size, scale_factor, "bilinear", True)
