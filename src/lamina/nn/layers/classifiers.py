"""Losses over classes that own the layer which makes the logits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.nn.containers import ModuleList, Sequential
from lamina.nn.layers.linear import Linear
from lamina.nn.layers.losses import _WeightedLoss
from lamina.nn.layers.parts import listed, shown
from lamina.nn.module import Module
from lamina.ops.array.creation import DeviceLike
from lamina.ops.array.joining import cat
from lamina.ops.checks import holds
from lamina.ops.nn.losses.classification import LinearCrossEntropyOptions


class LinearCrossEntropyLoss(_WeightedLoss):
    """`CrossEntropyLoss` of the logits ([batch,] num_classes, *out_features) that its `linear` makes of the input."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: Sequence[int] = (),
        bias: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: LinearCrossEntropyOptions | None = None,
    ) -> None:
        if weight is not None and weight.shape != (num_classes,):
            raise ShapeError(f"LinearCrossEntropyLoss: expected {num_classes} weights, got shape {tuple(weight.shape)}")
        super().__init__(weight, reduction=reduction)
        self.num_classes, self.out_features = num_classes, tuple(out_features)
        self.ignore_index, self.label_smoothing, self.options = ignore_index, label_smoothing, options
        self.linear = Linear(in_features, num_classes * math.prod(out_features), bias, device, dtype)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        shape, bias = (self.num_classes, *self.out_features), self.linear.bias
        return F.linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, shape),
            target,
            linear_bias=None if bias is None else bias.reshape(shape),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )

    def extra_repr(self) -> str:
        return listed(
            shown(self.linear, "in_features"),
            shown(self, "num_classes", "out_features"),
            f"bias={self.linear.bias is not None}, reduction={self.reduction}",
            shown(self, "ignore_index", "label_smoothing", "options"),
        )


class AdaptiveOutput(NamedTuple):
    """The log-probability of each target, and minus their mean."""

    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A softmax over many classes, sorted from common to rare, that spends less on the rare ones.

    The `head` scores the classes below the first of the `cutoffs`, and one cluster from each cutoff to the next. Each
    `tail` scores the classes of one cluster, through `div_value` times fewer features than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if len(self.cutoffs) < 2 or any(low >= high or low != int(low) for low, high in pairwise([0, *self.cutoffs])):
            raise ValueError(
                f"AdaptiveLogSoftmaxWithLoss: cutoffs {cutoffs} must be rising integers below {n_classes}, from 1"
            )
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head, self.tail = Linear(in_features, self.head_size, head_bias, device, dtype), ModuleList()
        for number, (low, high) in enumerate(pairwise(self.cutoffs), 1):
            widths = in_features, int(in_features // div_value**number), high - low
            self.tail.append(Sequential(*[Linear(a, b, False, device, dtype) for a, b in pairwise(widths)]))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> AdaptiveOutput:
        name = type(self).__name__
        if target_.ndim > 1 or not input_.ndim or input_.shape[:-1] != target_.shape:
            shapes = f"{tuple(input_.shape)} and {tuple(target_.shape)}"
            raise ShapeError(f"{name}: expected ([batch,] features) and a target of ([batch]), got {shapes}")
        if not holds((target_ >= 0) & (target_ < self.n_classes)):
            raise RuntimeError(
                f"{name}: targets from {int(target_.min())} to {int(target_.max())} exceed {self.n_classes} classes"
            )
        input, target = input_.reshape(-1, self.in_features), target_.reshape(-1)
        within_cluster, entry = input.new_zeros(len(input)), target
        for number, (tail, (low, high)) in enumerate(zip(self.tail, pairwise(self.cutoffs))):
            if len(rows := ((target >= low) & (target < high)).nonzero()[:, 0]):
                scores = tail(input[rows]).log_softmax(1).gather(1, target[rows, None] - low)
                within_cluster = within_cluster.index_add(0, rows, scores[:, 0].to(input.dtype))
                entry = entry.scatter(0, rows, self.shortlist_size + number)
        output = within_cluster + self.head(input).log_softmax(1).gather(1, entry[:, None])[:, 0]
        return AdaptiveOutput(output.reshape(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class, for (batch, features)."""
        common, *clusters = self.head(input).log_softmax(1).split([self.shortlist_size, *[1] * self.n_clusters], 1)
        return cat([common, *[cluster + tail(input).log_softmax(1) for cluster, tail in zip(clusters, self.tail)]], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class. The tails are run only for samples where the head prefers a cluster."""
        best = self.head(input).argmax(1)
        rows = (best >= self.shortlist_size).nonzero()[:, 0]
        return best.scatter(0, rows, self.log_prob(input[rows]).argmax(1)) if len(rows) else best
