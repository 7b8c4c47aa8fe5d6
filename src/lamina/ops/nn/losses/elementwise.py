"""Losses that compare a prediction with a target, element by element.

Each takes a `reduction` of "mean", "sum" or "none". `size_average` and `reduce` are PyTorch's older spelling of it.
"""

from __future__ import annotations

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.dispatch import unobserved
from lamina.core.errors import ShapeError
from lamina.core.recording.learning import warn
from lamina.core.tensor import Tensor, untraced
from lamina.ops.array.conversion import converted
from lamina.ops.checks import holds, require_floats
from lamina.ops.nn.activations import log_sigmoid
from lamina.ops.nn.losses.loss_calls import reported
from lamina.ops.promotion import common_dtype, promoted
from lamina.transforms.staging.fused import fused, fused_arithmetic


def reduction_of(name: str, size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    if size_average is not None or reduce is not None:
        return "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
    if reduction not in ("mean", "sum", "none") and (name, reduction) != ("kl_div", "batchmean"):
        raise ValueError(f"{name}: reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _regressed(name: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> list[Tensor]:
    """The input and the target, checked and in one dtype. They broadcast first, so a 0-d one counts like the other."""
    shape = input._spec.shape
    if weight is not None and weight._spec.shape != shape:
        raise ValueError(f"{name}: the weight's shape {weight._spec.shape} differs from the input's {shape}")
    if target._spec.shape != shape:
        layout.broadcast(name, shape, target._spec.shape)
        message = f"{name}: the target's shape {target._spec.shape} differs from the input's {shape}, so they broadcast"
        warn(message)
    if input._spec.dtype is target._spec.dtype:
        return [input, target]
    return [converted(x, dtypes.promote_types(input.dtype, target.dtype)) for x in (input, target)]


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduced(losses, reduction)
    return (losses * weight).sum() / weight.sum() if reduction == "mean" else reduced(losses * weight, reduction)


@fused
def _mse_loss(input: Tensor, target: Tensor, reduction: str) -> Tensor:
    require_floats("mse_loss", error := input - target)
    return reduced(error * error, reduction)


@reported
@in_full_precision
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`(input - target) ** 2`. With `weight`, the mean is a weighted one."""
    input, target = _regressed("mse_loss", input, target, weight)
    reduction = reduction_of("mse_loss", size_average, reduce, reduction)
    if weight is None:
        return _mse_loss(input, target, reduction)
    return _weighted((input - target).square(), weight, reduction)


@fused_arithmetic
def _l1_loss(error: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """It takes the difference, so that both of its sides may be overwritten before backward, as in PyTorch."""
    return _weighted(p.abs(error), weight, reduction)


@reported
@in_full_precision
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`|input - target|`. With `weight`, the mean is a weighted one."""
    input, target = _regressed("l1_loss", input, target, weight)
    return _l1_loss(input - target, weight, reduction_of("l1_loss", size_average, reduce, reduction))


@fused_arithmetic
def _huber_loss(
    input: Tensor, target: Tensor, weight: Tensor | None, delta: float, scale: float, reduction: str
) -> Tensor:
    require_floats("huber_loss", error := input - target)
    near = p.where(p.abs(error) > delta, p.copysign(delta, error.detach()), error)
    losses = near * (error - 0.5 * near) * scale
    return reduced(losses if weight is None else losses * weight, reduction)


@reported
@in_full_precision
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared error up to an error of `delta`, and a straight line from there on; times `weight`."""
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    dtype = common_dtype(input, weight) if input.is_floating_point() else None  # as in PyTorch, not the target's
    input, target = _regressed("huber_loss", input, target, weight)
    reduction = reduction_of("huber_loss", None, None, reduction)
    return converted(_huber_loss(input, target, weight, delta, 1.0, reduction), dtype)


@reported
@in_full_precision
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with a `delta` of `beta`, over `beta`. At 0 that is `l1_loss`."""
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, got {beta}")
    input, target = _regressed("smooth_l1_loss", input, target)
    reduction = reduction_of("smooth_l1_loss", size_average, reduce, reduction)
    if beta == 0:
        return _l1_loss(input - target, None, reduction)
    return _huber_loss(input, target, None, beta, 1 / beta, reduction)


def _check_binary(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    shape = input._spec.shape
    if target._spec.shape != shape:
        raise ValueError(f"{name}: the target's shape {target._spec.shape} differs from the input's {shape}")
    require_floats(name, input, target)
    for weight in weights:
        if weight is not None and layout.broadcast(name, shape, weight._spec.shape) != shape:
            raise ShapeError(f"{name}: weights of shape {weight._spec.shape} do not broadcast to the input's {shape}")


def _bounded_logs(probability: Tensor) -> tuple[Tensor, Tensor]:
    return p.maximum(p.log(probability), -100), p.maximum(p.log1p(-probability), -100)


@fused
def _surprise(input: Tensor, target: Tensor) -> Tensor:
    of_one, of_zero = _bounded_logs(input)
    return (target - 1) * of_zero - target * of_one


@_surprise.jvp
def _(result: Tensor, input: Tensor, target: Tensor, dot: Tensor | None, target_dot: Tensor | None) -> Tensor:
    """The slope is bounded too, but does not vanish where the logarithms are cut off."""
    of_one, of_zero = _bounded_logs(input)
    slopes = (input - target) / p.maximum(input * (1 - input), 1e-12), of_zero - of_one
    first, *rest = [tangent * slope for tangent, slope in zip((dot, target_dot), slopes) if tangent is not None]
    return sum(rest, first)


@fused_arithmetic
def _binary_cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    losses = _surprise(*promoted(input, target))
    return reduced(losses if weight is None else losses * weight, reduction)


@fused
def _are_probabilities(input: Tensor, target: Tensor) -> Tensor:
    return ((input >= 0) & (input <= 1) & (target >= 0) & (target <= 1)).all()


@reported
@in_full_precision
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-weight * (target * log(input) + (1 - target) * log(1 - input))`, with logarithms of at least -100."""
    name = "binary_cross_entropy"
    _check_binary(name, input, target, weight)
    if not holds(_are_probabilities(input, target)):
        with unobserved():
            ranges = [f"{x.min().item()} to {x.max().item()}" for x in map(untraced, (input, target))]
        raise RuntimeError(f"{name}: input and target must be between 0 and 1, but span {' and '.join(ranges)}")
    reduction = reduction_of(name, size_average, reduce, reduction)
    return converted(_binary_cross_entropy(input, target, weight, reduction), common_dtype(input, target))


@fused_arithmetic
def _binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: str
) -> Tensor:
    input, target, pos_weight = promoted(input, target, pos_weight)
    log_of_one = log_sigmoid(input)
    losses = (1 - target) * input - (log_of_one if pos_weight is None else log_of_one * (1 + (pos_weight - 1) * target))
    return reduced(losses if weight is None else losses * weight, reduction)


@reported
@in_full_precision
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, without overflow. `pos_weight` scales the term of the ones."""
    name = "binary_cross_entropy_with_logits"
    _check_binary(name, input, target, weight, pos_weight)
    reduction = reduction_of(name, size_average, reduce, reduction)
    return converted(_binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction), target.dtype)


def _divergence(terms: Tensor, input: Tensor, reduction: str) -> Tensor:
    result = reduced(terms, reduction)
    return result / input.shape[0] if reduction == "batchmean" and input.ndim else result


@fused_arithmetic
def _kl_div(input: Tensor, target: Tensor, reduction: str) -> Tensor:
    input, target = promoted(input, target)
    return _divergence(target * p.log(p.where(target == 0, 1, target)) - target * input, input, reduction)


@reported
@in_full_precision
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, for an `input` of log-probabilities.

    The divergence itself is the reduction "batchmean": the sum over the size of the first dimension.
    """
    require_floats("kl_div", input, target)
    reduction = reduction_of("kl_div", size_average, reduce, reduction)
    if log_target:
        return _divergence(target.exp() * (target - input), input, reduction)
    return _kl_div(input, target, reduction)
