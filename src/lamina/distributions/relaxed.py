"""Smooth stand-ins for discrete distributions. Their draws near 0 and 1 as the temperature falls."""

from __future__ import annotations

import math
from typing import Any

from lamina.core.tensor import Operand, Tensor
from lamina.distributions import constraints
from lamina.distributions.categories import OverCategories
from lamina.distributions.composite import TransformedDistribution
from lamina.distributions.counts import Trials
from lamina.distributions.distribution import SCALAR, Shape, checked
from lamina.distributions.transforms import ExpTransform, SigmoidTransform
from lamina.distributions.utils import clamp_probs, probs_to_logits
from lamina.ops.nn.activations import log_sigmoid


def _log(x: Any) -> Any:
    return x.log() if isinstance(x, Tensor) else math.log(x)


class LogitRelaxedBernoulli(Trials):
    """The log-odds of a draw of `RelaxedBernoulli`."""

    support = constraints.real
    has_rsample = True
    _batched = Trials._batched

    def __init__(
        self,
        temperature: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return (self.logits + probs_to_logits(self._noise(sample_shape), is_binary=True)) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = checked(self, value) * self.temperature - self.logits
        return log_sigmoid(noise) + log_sigmoid(-noise) + _log(self.temperature)


class ExpRelaxedCategorical(OverCategories):
    """The logarithm of a draw of `RelaxedOneHotCategorical`."""

    support = constraints.real_vector
    has_rsample = True
    _batched = OverCategories._batched

    def __init__(
        self,
        temperature: Operand,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        noise = clamp_probs(self.logits.new_empty(self._extended_shape(sample_shape)).uniform_())
        return ((self.logits - (-noise.log()).log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        count, scores = self.event_shape[0], self.logits - checked(self, value) * self.temperature
        return scores.log_softmax(-1).sum(-1) + math.lgamma(count) + (count - 1) * _log(self.temperature)


class _Relaxed(TransformedDistribution):
    has_rsample = True
    temperature = property(lambda self: self.base_dist.temperature)
    probs = property(lambda self: self.base_dist.probs)
    logits = property(lambda self: self.base_dist.logits)


class RelaxedBernoulli(_Relaxed):
    """`sigmoid((logits + noise) / temperature)`, with logistic noise."""

    arg_constraints = Trials.arg_constraints
    support: Any = constraints.unit_interval
    _batched = ("base_dist",)

    def __init__(
        self,
        temperature: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            LogitRelaxedBernoulli(temperature, probs, logits, validate_args), SigmoidTransform(), validate_args
        )


class RelaxedOneHotCategorical(_Relaxed):
    """`softmax((logits + noise) / temperature)`, with Gumbel noise."""

    arg_constraints = OverCategories.arg_constraints
    support: Any = constraints.simplex
    _batched = ("base_dist",)

    def __init__(
        self,
        temperature: Operand,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            ExpRelaxedCategorical(temperature, probs, logits, validate_args), ExpTransform(), validate_args
        )
