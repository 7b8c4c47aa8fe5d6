"""Functions of `nn.functional` as PyTorch's top level spells them, where the arguments differ.

Modes and reductions are numbers here. The `cudnn_enabled` flags choose among PyTorch's kernels, and change no result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lamina.core.autocast import in_low_precision
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.nn import convolution as c
from lamina.ops.nn import dropout as dropping
from lamina.ops.nn import embedding as embeddings
from lamina.ops.nn import grid_sample, normalization
from lamina.ops.nn.losses import ctc, elementwise, likelihoods, margins
from lamina.ops.nn.padding import pad as padded
from lamina.ops.nn.spatial import PerDimension
from lamina.ops.registry import named
from lamina.ops.spellings.nn_functional import adaptive_max_pool1d_with_indices


def _chosen(role: str, choices: Sequence[str], number: int) -> str:
    if number not in range(len(choices)):
        raise RuntimeError(f"{role} must be the position of one of {choices}, got {number!r}")
    return choices[number]


def _reduction(number: int) -> str:
    return _chosen("reduction", ("none", "mean", "sum"), number)


def adaptive_max_pool1d(input: Tensor, output_size: int | Sequence[int]) -> tuple[Tensor, Tensor]:
    """`nn.functional.adaptive_max_pool1d`, with the indices."""
    return adaptive_max_pool1d_with_indices(input, output_size)


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`nn.functional.pad` with a constant."""
    return padded(input, pad, value=value)


def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.batch_norm`, with the parameters before the statistics."""
    return normalization.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    """`nn.functional.instance_norm`, with the parameters before the statistics."""
    return normalization.instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """`nn.functional.layer_norm`."""
    return normalization.layer_norm(input, normalized_shape, weight, bias, eps)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """`nn.functional.group_norm`."""
    return normalization.group_norm(input, num_groups, weight, bias, eps)


def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    """`nn.functional.embedding`, with the weight first. A negative `padding_idx` means none."""
    padding = None if padding_idx < 0 else padding_idx
    return embeddings.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)


def _dropouts(name: str, drop: Callable[..., Tensor]) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def copying(input: Tensor, p: float, train: bool) -> Tensor:
        return drop(input, p, train)

    def in_place(input: Tensor, p: float, train: bool) -> Tensor:
        return drop(input, p, train, True)

    doc = f"`nn.functional.{drop.__name__}`."
    return named(copying, name, doc), named(in_place, name + "_", f"`{name}`, in place.")


dropout, dropout_ = _dropouts("dropout", dropping.dropout)
feature_dropout, feature_dropout_ = _dropouts("feature_dropout", dropping.dropout2d)
alpha_dropout, alpha_dropout_ = _dropouts("alpha_dropout", dropping.alpha_dropout)
feature_alpha_dropout, feature_alpha_dropout_ = _dropouts("feature_alpha_dropout", dropping.feature_alpha_dropout)


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`nn.functional.grid_sample`."""
    mode = _chosen("interpolation_mode", grid_sample.MODES, interpolation_mode)
    return grid_sample.grid_sample(
        input, grid, mode, _chosen("padding_mode", grid_sample.PADDING_MODES, padding_mode), align_corners
    )


grid_sampler_2d = grid_sampler_3d = grid_sampler
affine_grid_generator = grid_sample.affine_grid


def binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None = None, pos_weight: Tensor | None = None, reduction: int = 1
) -> Tensor:
    """`nn.functional.binary_cross_entropy_with_logits`."""
    return elementwise.binary_cross_entropy_with_logits(
        input, target, weight, None, None, _reduction(reduction), pos_weight
    )


def kl_div(input: Tensor, target: Tensor, reduction: int = 1, *, log_target: bool = False) -> Tensor:
    """`nn.functional.kl_div`."""
    return elementwise.kl_div(input, target, reduction=_reduction(reduction), log_target=log_target)


def poisson_nll_loss(input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int) -> Tensor:
    """`nn.functional.poisson_nll_loss`."""
    return likelihoods.poisson_nll_loss(input, target, log_input, full, eps=eps, reduction=_reduction(reduction))


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    """`nn.functional.cosine_embedding_loss`."""
    return margins.cosine_embedding_loss(input1, input2, target, margin, reduction=_reduction(reduction))


def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 1) -> Tensor:
    """`nn.functional.hinge_embedding_loss`."""
    return margins.hinge_embedding_loss(input, target, margin, reduction=_reduction(reduction))


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    """`nn.functional.margin_ranking_loss`."""
    return margins.margin_ranking_loss(input1, input2, target, margin, reduction=_reduction(reduction))


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 1,
) -> Tensor:
    """`nn.functional.triplet_margin_loss`."""
    return margins.triplet_margin_loss(
        anchor, positive, negative, margin, p, eps, swap, reduction=_reduction(reduction)
    )


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: ctc.Lengths,
    target_lengths: ctc.Lengths,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:
    """`nn.functional.ctc_loss`."""
    return ctc.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, _reduction(reduction), zero_infinity)


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerDimension,
    padding: PerDimension,
    dilation: PerDimension,
    transposed: bool,
    output_padding: PerDimension,
    groups: int,
) -> Tensor:
    """The convolution, or the transposed one, of as many dimensions as the weight has taps."""
    if not 3 <= weight.ndim <= 5:
        raise ShapeError(f"convolution: expected a weight of 3 to 5 dimensions, got shape {weight._spec.shape}")
    if transposed:
        spread = (c.conv_transpose1d, c.conv_transpose2d, c.conv_transpose3d)[weight.ndim - 3]
        return spread(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return (c.conv1d, c.conv2d, c.conv3d)[weight.ndim - 3](input, weight, bias, stride, padding, dilation, groups)


@in_low_precision
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of (time, batch, in) with filters (taps, in, out)."""
    return c.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad).permute(2, 0, 1).contiguous()
