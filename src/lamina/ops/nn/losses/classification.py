"""Losses over classes. Scores are `(C,)`, `(N, C)` or `(N, C, ...)`, and indices have that shape without `C`.

A target's score is picked by comparing it with every class rather than by a gather, which lets it share one kernel
with the softmax.
"""

from __future__ import annotations

from dataclasses import dataclass

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.dispatch import state
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import AutogradError, DTypeError, ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.gathering import take_along
from lamina.ops.checks import require_floats
from lamina.ops.nn.losses.elementwise import reduced, reduction_of
from lamina.ops.nn.losses.loss_calls import reported
from lamina.ops.nn.softmax import log_softmax, log_softmax_tangent
from lamina.ops.nn.spatial import per_channel
from lamina.ops.products.matmul import linear
from lamina.ops.promotion import common_dtype, promoted
from lamina.transforms.staging.fused import fused, fused_arithmetic

# The label that the losses pass over, unless they are given another.
IGNORE_INDEX = -100
_MANY_CLASSES = 32


class Mismatch(ShapeError, ValueError):
    """PyTorch raises either built-in, depending on which size is wrong."""


def _class_dim(name: str, input: Tensor, weight: Tensor | None) -> int:
    require_floats(name, input)
    if not input.ndim:
        raise Mismatch(f"{name}: the input needs a dimension for the classes")
    dim = min(1, input.ndim - 1)
    if weight is not None and weight._spec.shape != (input.shape[dim],):
        raise ShapeError(f"{name}: expected a weight for each of {input.shape[dim]} classes, got {weight._spec.shape}")
    return dim


def _classes(name: str, input: Tensor, target: Tensor, dim: int, ignore_index: Tensor | int) -> Tensor:
    """The targets, checked, with size 1 along `dim`. Those to ignore are -1."""
    shape = input._spec.shape
    if target._spec.shape != layout.replace_at(shape, dim) and (len(shape), *target._spec.shape) != (1, 1):
        raise Mismatch(f"{name}: a target of shape {target._spec.shape} does not fit an input of shape {shape}")
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise DTypeError(f"{name}: class indices must be int64, not {target.dtype}")
    target = p.reshape(target, shape=layout.replace_at(shape, dim, 1))
    is_ignored = target == ignore_index
    is_valid = is_ignored | ((target >= 0) & (target < shape[dim]))
    return p.where(is_ignored, -1, p.checked(target, is_valid, message=f"{name}: target {{}} is out of bounds"))


@fused
def _nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: Tensor | int,
    smoothing: float | None,
    reduction: str,
    name: str,
    gathers: bool = False,
) -> Tensor:
    """Linear in `input`, so that it is also its own JVP. Unless it `gathers`, it fuses with what makes the input."""
    dim = _class_dim(name, input, weight)
    classes, count = _classes(name, input, target, dim, ignore_index), input.shape[dim]
    is_target = p.positions(shape=(count, *[1] * (input.ndim - dim - 1)), device=input.device) == classes
    if weight is None:
        scores, shares = input, p.convert(classes >= 0, dtype=input.dtype)
    else:
        weight = per_channel(converted(weight, common_dtype(input, weight)), input.ndim)
        scores, shares = input * weight, p.sum(p.where(is_target, weight, 0), axes=(dim,))
    if gathers:
        losses = -p.where(classes >= 0, take_along(name, scores, dim, p.maximum(classes, 0)), 0)
    else:
        losses = -p.sum(p.where(is_target, scores, 0), axes=(dim,))
    if smoothing is not None:
        losses = losses * (1 - smoothing) - p.where(classes >= 0, p.sum(scores, axes=(dim,)), 0) * (smoothing / count)
    if reduction == "none":
        return p.reshape(losses, shape=layout.replace_at(input._spec.shape, dim))
    axes = tuple(range(input.ndim))
    total = p.sum(losses, axes=axes)
    return p.reshape(total / p.sum(shares, axes=axes) if reduction == "mean" else total, shape=())


@reported
@in_full_precision
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = IGNORE_INDEX,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability that `input` gives each target class, times that class's `weight`.

    The mean is over the weights of the targets that are not `ignore_index`.
    """
    reduction = reduction_of("nll_loss", size_average, reduce, reduction)
    gathers = state.observer is None and input.ndim > 1 and input.shape[1] >= _MANY_CLASSES
    return _nll_loss(input, target, weight, ignore_index, None, reduction, "nll_loss", gathers)


@fused
def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: Tensor | int,
    smoothing: float | None,
    reduction: str,
    for_backward: bool,
) -> tuple[Tensor, ...]:
    """The loss; and the log-probabilities if backward needs them, since it must not read `input`, as in PyTorch."""
    scores = log_softmax(input, _class_dim("cross_entropy", input, weight))
    loss = _nll_loss(scores, target, weight, ignore_index, smoothing, reduction, "cross_entropy")
    return (loss, scores) if for_backward else (loss,)


@_cross_entropy.jvp
def _(
    results: tuple[Tensor, ...],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: Tensor | int,
    smoothing: float | None,
    reduction: str,
    for_backward: bool,
    dot: Tensor,
    *others: Tensor | None,
) -> tuple[Tensor, ...]:
    if any(tangent is not None for tangent in others):
        raise AutogradError("cross_entropy: with class indices, only the input can have a gradient, not the weight")
    dim = _class_dim("cross_entropy", input, weight)
    of_scores = log_softmax_tangent(results[1] if for_backward else log_softmax(input, dim), input, dim, dot)
    of_loss = _nll_loss(of_scores, target, weight, ignore_index, smoothing, reduction, "cross_entropy")
    return (of_loss, of_scores)[: len(results)]


@fused_arithmetic
def _soft_cross_entropy(scores: Tensor, target: Tensor, weight: Tensor | None, dim: int, reduction: str) -> Tensor:
    scores, target, weight = promoted(scores, target, weight)
    if weight is not None:
        target = target * per_channel(weight, scores.ndim)
    return reduced((scores * -target).sum(dim), reduction)


@reported
@in_full_precision
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = IGNORE_INDEX,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of `log_softmax(input)`. A `target` of the input's shape holds probabilities instead of indices.

    `label_smoothing` moves that share of each target evenly onto all classes.
    """
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy: label_smoothing must be between 0 and 1, got {label_smoothing}")
    reduction, smoothing = reduction_of("cross_entropy", size_average, reduce, reduction), label_smoothing or None
    if target._spec.shape != input._spec.shape:
        for_backward = state.grad_enabled and input.requires_grad
        return _cross_entropy(input, target, weight, ignore_index, smoothing, reduction, for_backward)[0]
    if ignore_index >= 0:
        raise RuntimeError(f"cross_entropy: ignore_index={ignore_index} needs class indices, not probabilities")
    require_floats("cross_entropy's class probabilities", target)
    dim = _class_dim("cross_entropy", input, weight)
    if smoothing and target.numel():
        target = converted(target, common_dtype(input, target)) * (1 - smoothing) + smoothing / input.shape[dim]
    return _soft_cross_entropy(log_softmax(input, dim), target, weight, dim, reduction)


@dataclass(frozen=True, slots=True)
class LinearCrossEntropyOptions:
    """How PyTorch cuts `linear_cross_entropy` into chunks. It is a hint: Lamina computes all logits at once."""

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: DType | None = None


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """`cross_entropy` of the logits that `linear_weight`, of shape (C, ..., features), makes of ([N,] features)."""
    shape = linear_weight._spec.shape
    if len(shape) < 2 or input.ndim not in ((1, 2) if len(shape) == 2 else (2,)):
        raise ShapeError(f"linear_cross_entropy: an input of {input._spec.shape} does not fit a weight of {shape}")
    if linear_bias is not None and linear_bias._spec.shape != shape[:-1]:
        raise ShapeError(f"linear_cross_entropy: expected a bias of shape {shape[:-1]}, got {linear_bias._spec.shape}")
    flat = linear(input, linear_weight.flatten(0, -2), None if linear_bias is None else linear_bias.flatten())
    logits, ignored = flat.unflatten(-1, shape[:-1]), IGNORE_INDEX if ignore_index is None else ignore_index
    return cross_entropy(logits, target, weight, None, ignored, None, reduction, label_smoothing)
