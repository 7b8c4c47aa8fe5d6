"""Losses that ask for a margin: between scores, or between distances."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.primitives.indexing import along
from lamina.core.recording.learning import steady
from lamina.core.recording.symbols import as_float
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.ranges import arange
from lamina.ops.checks import can_read, require_floats
from lamina.ops.linalg.distances import pairwise_distance
from lamina.ops.nn.activations import log_sigmoid, relu
from lamina.ops.nn.losses.elementwise import reduced, reduction_of
from lamina.ops.nn.losses.loss_calls import reported
from lamina.ops.promotion import for_arithmetic, quotient_dtype
from lamina.transforms.staging.fused import fused

# Among more, it pays to find out how many labels a row has at most.
_FEW_CLASSES = 16


def _require_one_rank(name: str, *tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        raise ShapeError(f"{name}: expected one number of dimensions, got shapes {[x._spec.shape for x in tensors]}")


@reported
@in_full_precision
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    losses = -log_sigmoid(input * converted(target, input.dtype).expand_as(input))
    return reduced(losses, reduction_of("soft_margin_loss", size_average, reduce, reduction))


@shortcut
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits, times `weight`, averaged over the classes along the last dimension."""
    losses = -(target * log_sigmoid(input) + (1 - target) * log_sigmoid(-input))
    losses = (losses if weight is None else losses * weight).sum(input.ndim - 1) / input.shape[-1]
    return reduced(losses, reduction_of("multilabel_soft_margin_loss", size_average, reduce, reduction))


@shortcut
@in_full_precision
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, where a target of 1 says that the first should be larger."""
    _require_one_rank("margin_ranking_loss", input1, input2, target)
    losses = (-target * (input1 - input2) + as_float(margin)).clamp_min(0)
    return reduced(losses, reduction_of("margin_ranking_loss", size_average, reduce, reduction))


@shortcut
@in_full_precision
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For distances: `input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    losses = p.where(target != 1, (as_float(margin) - input).clamp_min(0), 0) + p.where(target != -1, input, 0)
    return reduced(losses, reduction_of("hinge_embedding_loss", size_average, reduce, reduction))


@shortcut
@in_full_precision
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For two vectors: `1 - cosine` where the target is 1, and `max(0, cosine - margin)` where it is -1."""
    name = "cosine_embedding_loss"
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        shapes = [x._spec.shape for x in (input1, input2, target)]
        raise ShapeError(f"{name}: expected ([N,] D) twice and a target of ([N]), got {shapes}")
    dtype = dtypes.promote_types(quotient_dtype(input1), quotient_dtype(input2))
    a, b = for_arithmetic(name, dtype, input1, input2)
    cosine = (a * b).sum(-1) / (((a * a).sum(-1) + 1e-12) * ((b * b).sum(-1) + 1e-12)).sqrt()
    losses = p.where(target == 1, 1 - cosine, p.where(target == -1, (cosine - margin).clamp_min(0), 0))
    return converted(reduced(losses, reduction_of(name, size_average, reduce, reduction)), dtype)


def _triplet_loss(
    name: str, triplet: tuple[Tensor, ...], distance: Callable[..., Tensor], margin: float, swap: bool, reduction: str
) -> Tensor:
    if not margin > 0:
        raise ValueError(f"{name}: margin must be positive, got {margin}")
    _require_one_rank(name, *triplet)
    anchor, positive, negative = triplet
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = p.minimum(far, distance(positive, negative))
    return reduced((margin + near - far).clamp_min(0), reduction)


@shortcut
@in_full_precision
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, for the `pairwise_distance` of `p` and `eps`."""
    name, distance = "triplet_margin_loss", partial(pairwise_distance, p=p, eps=eps)
    reduction = reduction_of(name, size_average, reduce, reduction)
    return _triplet_loss(name, (anchor, positive, negative), distance, margin, swap, reduction)


@shortcut
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, where `d` is by default Euclidean.

    With `swap`, the last distance is taken from the positive if that is nearer.
    """
    name = "triplet_margin_with_distance_loss"
    distance = pairwise_distance if distance_function is None else distance_function
    reduction = reduction_of(name, None, None, reduction)
    return _triplet_loss(name, (anchor, positive, negative), distance, margin, swap, reduction)


@fused
def _total_shortfalls(scores: Tensor, labels: Tensor, is_listed: Tensor) -> Tensor:
    """The terms are summed where they are computed, since there is one for each label and each class."""
    classes, count = labels.clamp_min(0), scores.shape[1]
    is_label = p.put(
        p.fill(False, dtype=dtypes.bool, shape=(scores.shape[0], count + 1), device=scores.device),
        p.fill(True, dtype=dtypes.bool, shape=(), device=scores.device),
        p.where(is_listed, labels, count),
        adds=False,
        **along(1, "multilabel_margin_loss"),
    )
    shortfalls = 1 - scores.gather(1, classes).unsqueeze(2) + scores.unsqueeze(1)
    is_left_out = is_label[:, None, :count] | ~is_listed.unsqueeze(2) | (shortfalls <= 0)
    return p.where(is_left_out, 0, shortfalls).sum((1, 2)) / count


@fused(widen=False)
def _listed(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each label comes before its row's first -1, and the most that do in any row."""
    is_valid = (labels >= -1) & (labels < labels.shape[1])
    labels = p.checked(labels, is_valid, message="multilabel_margin_loss: target {} is out of bounds")
    columns = p.positions(shape=labels._spec.shape[1:], device=labels.device)
    lengths = p.where(labels < 0, columns, labels.shape[1]).amin(1, keepdim=True)
    return columns < lengths, lengths.amax()


def _room_for(longest: Tensor) -> int:
    """A power of two, which seldom differs between batches."""
    return 1 << max(longest.item() - 1, 0).bit_length()


@fused
def _mean_shortfalls(scores: Tensor, shift: Tensor, classes: Tensor, is_squared: bool) -> Tensor:
    count, shortfalls = scores.shape[1], relu(shift + scores)
    is_target = arange(count, device=scores.device) == classes
    return (shortfalls * shortfalls if is_squared else shortfalls).masked_fill(is_target, 0).sum(1) / count


def _score_rows(name: str, input: Tensor, target: Tensor) -> Tensor:
    require_floats(name, input)
    if target.dtype is not dtypes.int64:
        raise DTypeError(f"{name}: class indices must be int64, not {target.dtype}")
    if input.ndim > 2 or input._spec.shape[-1:] == (0,):
        raise ShapeError(f"{name}: expected scores of shape ([N,] C) with some classes, got {input._spec.shape}")
    return input if input.ndim == 2 else input.reshape(1, -1)


@shortcut
@in_full_precision
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`weight[target] * max(0, margin - input[target] + input[i]) ** p`, summed over the other classes `i`, over C."""
    name = "multi_margin_loss"
    if p not in (1, 2) or (weight is not None and weight.ndim != 1):
        raise ValueError(f"{name}: p must be 1 or 2 and the weight a vector, got p={p}")
    scores = _score_rows(name, input, target)
    rows, count = scores.shape
    if target.ndim > 1 or target.numel() != rows or (weight is not None and weight.shape[0] != count):
        raise ShapeError(
            f"{name} of {input._spec.shape}: expected {rows} targets, and weights for {count} classes if any"
        )
    classes = target.reshape(rows, 1)
    losses = _mean_shortfalls(scores, margin - scores.gather(1, classes), classes, p == 2)
    if weight is not None:
        losses = losses * weight[classes[:, 0]]
    return reduced(losses.reshape(target.shape), reduction_of(name, size_average, reduce, reduction))


@shortcut
@in_full_precision
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """`max(0, 1 - input[j] + input[i])`, summed over the labels `j` and the other classes `i`, over C.

    Each row of `target` lists its labels, up to the first -1.
    """
    name = "multilabel_margin_loss"
    scores = _score_rows(name, input, target)
    if target.numel() != input.numel() or (input.ndim == 2 and target.shape != input.shape):
        raise ShapeError(
            f"{name}: the target's shape {target._spec.shape} differs from the input's {input._spec.shape}"
        )
    labels = target.reshape(scores.shape)
    if not len(labels):
        losses = scores.sum(1)
    else:
        is_listed, longest = _listed(labels)
        width = steady(_room_for, longest) if labels.shape[1] > _FEW_CLASSES and can_read(labels) else None
        losses = _total_shortfalls(scores, labels[:, :width], is_listed[:, :width])
    return reduced(losses.reshape(input.shape[:-1]), reduction_of(name, size_average, reduce, reduction))
