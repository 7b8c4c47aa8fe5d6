"""Functions that rescale a tensor by statistics of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout, memory_formats
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.layout import Shape
from lamina.core.recording.symbols import as_float
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.checks import require_floats
from lamina.ops.nn.padding import pad
from lamina.ops.nn.pooling.max_avg import avg_pool2d
from lamina.ops.nn.spatial import laid_out, per_channel, with_gradient_laid_out
from lamina.ops.promotion import promoted
from lamina.ops.reductions.basic import Axes, Dims, count_along
from lamina.ops.spellings.top_level_linalg import norm
from lamina.transforms.staging.fused import fused, fused_arithmetic, keeping_order


def _average(input: Tensor, axes: Axes) -> Tensor:
    return p.sum(input, axes=axes) / count_along(input, axes)


def _moments(input: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, in two passes so that a large mean does not cancel."""
    mean = _average(input, axes)
    centered = input - mean
    return mean, _average(centered * centered, axes)


@fused
def _standardize(input: Tensor, eps: float, axes: Axes) -> Tensor:
    mean, variance = _moments(input, axes)
    return (input - mean) * p.rsqrt(variance + eps)


@_standardize.jvp
def _(result: Tensor, input: Tensor, eps: float, axes: Axes, dot: Tensor, _: None) -> Tensor:
    """Neither sum waits for the other, so backward takes one pass less than the body's own derivative would."""
    scaled = dot * p.rsqrt(_moments(input, axes)[1] + eps)
    return scaled - _average(scaled, axes) - result * _average(scaled * result, axes)


def _affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = input if weight is None else input * weight
    return scaled if bias is None else scaled + bias


def _check_parameters(name: str, input: Tensor, shape: Shape, **parameters: Tensor | None) -> None:
    """A 16-bit input may have float32 parameters."""
    require_floats(name, input)
    for role, x in parameters.items():
        if x is None:
            continue
        if x._spec.shape != shape:
            raise ShapeError(f"{name} of {input._spec.shape}: expected {role} of shape {shape}, got {x._spec.shape}")
        if x._spec.dtype is not input._spec.dtype and x.dtype is not dtypes.widened(input.dtype):
            raise DTypeError(f"{name}: the input is {input.dtype}, but {role} is {x.dtype}")


def _trailing_rank(name: str, input: Tensor, normalized_shape: Sequence[int]) -> int:
    shape = tuple(normalized_shape)
    if not shape or input._spec.shape[-len(shape) :] != shape:
        raise ShapeError(f"{name}: the input's shape {input._spec.shape} does not end with normalized_shape {shape}")
    return len(shape)


@fused(widen=False)
def _layer_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, rank: int) -> Tensor:
    _check_parameters("layer_norm", input, input._spec.shape[-rank:], weight=weight, bias=bias)
    axes = tuple(range(input.ndim - rank, input.ndim))
    return converted(_affine(_standardize(widened(input), eps, axes), weight, bias), input.dtype)


@shortcut
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`(input - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions, of `normalized_shape`."""
    rank = _trailing_rank("layer_norm", input, normalized_shape)
    return laid_out(_layer_norm(input, weight, bias, as_float(eps), rank))


@fused(widen=False)
def _rms_norm(input: Tensor, weight: Tensor | None, eps: float, rank: int) -> Tensor:
    if not input.dtype.is_complex:
        require_floats("rms_norm", input, weight)
    if weight is not None and weight._spec.shape != (shape := input._spec.shape[-rank:]):
        raise ShapeError(f"rms_norm: expected weight of shape {shape}, got {weight._spec.shape}")
    wide, axes = widened(input), tuple(range(input.ndim - rank, input.ndim))
    return converted(_affine(wide * p.rsqrt(_average(wide * wide, axes) + eps), weight, None), input.dtype)


@shortcut
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """`input / sqrt(mean(input ** 2) + eps) * weight` over the last dimensions, of `normalized_shape`.

    By default `eps` is the machine epsilon of float64 for such an input, and of float32 for any other.
    """
    if eps is None:
        eps = 2.0**-52 if dtypes.real_of(input.dtype) is dtypes.float64 else 2.0**-23
    return laid_out(_rms_norm(input, weight, eps, _trailing_rank("rms_norm", input, normalized_shape)), input)


@keeping_order
@fused(widen=False)
def _group_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, groups: int) -> Tensor:
    shape = input._spec.shape
    if len(shape) < 2 or groups < 1 or shape[1] % groups:
        raise ShapeError(f"group_norm: cannot cut the channels of shape {shape} into {groups} equal groups")
    _check_parameters("group_norm", input, shape[1:2], weight=weight, bias=bias)
    channels = (groups, shape[1] // groups)
    grouped = widened(p.reshape(input, shape=(shape[0], *channels, *shape[2:])))
    weight, bias = (x if x is None else p.reshape(x, shape=(*channels, *[1] * len(shape[2:]))) for x in (weight, bias))
    result = _affine(_standardize(grouped, eps, tuple(range(2, grouped.ndim))), weight, bias)
    return p.reshape(converted(result, input.dtype), shape=shape)


@shortcut
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardize each sample of `(N, C, ...)` within groups of channels; then scale and shift each channel."""
    return laid_out(_group_norm(input, weight, bias, as_float(eps), layout.as_size(num_groups)), input)


def _by_channel(input: Tensor, *vectors: Tensor | None) -> list[Tensor | None]:
    return [x if x is None else per_channel(x, input.ndim) for x in vectors]


@keeping_order
@fused(widen=False)
def _batch_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, momentum: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and what this batch adds to the running mean and to the running variance."""
    wide, axes = widened(input), (0, *range(2, input.ndim))
    if (count := count_along(input, axes)) == 1:
        raise ValueError(f"batch_norm: training needs more than 1 value per channel, got shape {input._spec.shape}")
    result = _affine(_standardize(wide, eps, axes), *_by_channel(input, weight, bias))
    mean, variance = _moments(wide, axes)
    shares = mean * momentum, variance * (count / (count - 1)) * momentum
    of_mean, of_variance = (p.reshape(p.detach(x), shape=input._spec.shape[1:2]) for x in shares)
    return converted(result, input.dtype), of_mean, of_variance


@fused
def _decay(running: Tensor, share: Tensor, keep: float) -> Tensor:
    return running * keep + share


@fused
def _frozen_batch_norm(
    input: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    scale = _affine(p.rsqrt(variance + eps), weight, None)
    return _affine(input - per_channel(mean, input.ndim), *_by_channel(input, scale, bias))


def _laid_out_as_batch_norm(result: Tensor, input: Tensor) -> Tensor:
    """PyTorch asks here whether the input is dense in either format, before it looks at the order of its strides."""
    spec = input._spec
    if spec.is_row_major or len(spec.strides) != input.ndim or spec.is_contiguous:
        return laid_out(result)
    for format, rank in memory_formats.RANKS.items():
        if rank == input.ndim and input.is_contiguous(format):
            return laid_out(result, format=format)
    return laid_out(result, input)


@shortcut
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel of `(N, C, ...)`; then scale and shift it.

    In training the statistics are the batch's, and the running ones move `momentum` of the way to its mean and its
    unbiased variance, in place. Otherwise they are the running ones.
    """
    shape = input._spec.shape
    if shape == (0,):
        return input.clone()
    if len(shape) < 2:
        raise ShapeError(f"batch_norm: expected a shape of (N, C, ...), got {shape}")
    _check_parameters(
        "batch_norm", input, shape[1:2], running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if (running_mean is None) != (running_var is None):
        raise ValueError("batch_norm: running_mean and running_var must be given together")
    if training:
        result, *shares = _batch_norm(input, weight, bias, as_float(eps), as_float(momentum))
        if running_mean is not None and input._spec.numel:
            for running, share in zip((running_mean, running_var), shares):
                _decay(running, share, 1.0 - momentum, out=running)
        return _laid_out_as_batch_norm(result, input)
    if running_mean is None or running_var is None:
        raise RuntimeError("batch_norm: running_mean and running_var are needed when not training")
    if state.grad_enabled:  # a training step may move them before this one's backward
        running_mean, running_var = running_mean.clone(), running_var.clone()
    input = with_gradient_laid_out(input, len(shape) - 2)
    return _laid_out_as_batch_norm(_frozen_batch_norm(input, running_mean, running_var, weight, bias, eps), input)


@fused(widen=False)
def _instance_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    standardized = _standardize(widened(input), eps, tuple(range(2, input.ndim)))
    return converted(_affine(standardized, *_by_channel(input, weight, bias)), input.dtype)


@fused(widen=False)
def _instance_statistics(input: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and unbiased variance, averaged over the samples."""
    axes = tuple(range(2, input.ndim))
    (mean, variance), count = _moments(widened(input), axes), count_along(input, axes)
    return mean.mean(0).flatten(), variance.mean(0).flatten() * (count / (count - 1))


@shortcut
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` in which each sample of `(N, C, ...)` has its own statistics. The running ones follow their mean."""
    if not use_input_stats:
        return laid_out(batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps))
    shape = input._spec.shape
    if math.prod(shape[2:]) == 1:
        raise ValueError(f"instance_norm: training needs more than 1 value per sample and channel, got shape {shape}")
    _check_parameters(
        "instance_norm", input, shape[1:2], running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if (running_mean is None) != (running_var is None):
        raise ValueError("instance_norm: running_mean and running_var must be given together")
    if running_mean is not None and input._spec.numel:
        for running, statistic in zip((running_mean, running_var), _instance_statistics(input.detach())):
            _decay(running, statistic * momentum, 1.0 - momentum, out=running)
    return laid_out(_instance_norm(input, weight, bias, as_float(eps)))


@shortcut
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """`input / (k + alpha * mean(input ** 2)) ** beta`, with the mean over `size` neighbouring channels."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm: expected a shape of (N, C, L, ...), got {input._spec.shape}")
    if not input.numel():
        return input
    squares = pad((input * input).flatten(2), (0, 0, size // 2, (size - 1) // 2))
    return input / (avg_pool2d(squares, (size, 1), 1).reshape(input.shape) * alpha + k) ** beta


@keeping_order
@fused
def _normalize(input: Tensor, eps: float, order: object, dim: Dims) -> Tensor:
    return input / norm(input, order, dim, keepdim=True).clamp_min(eps)  # type: ignore[arg-type]


@shortcut
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` if that is larger."""
    return _normalize(input, eps, p, dim, out=out)


@fused_arithmetic
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length counts as at least `eps`."""
    x1, x2 = promoted(x1, x2)
    require_floats("cosine_similarity", x1, x2)
    shape = layout.broadcast("cosine_similarity", x1._spec.shape, x2._spec.shape)
    a, b = (_normalize(p.expand(x, shape=shape), eps, 2, dim) for x in (x1, x2))
    return (a * b).sum(dim)
