"""Distributions over a number of categories."""

from __future__ import annotations

import math
from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core.dtypes import finfo
from lamina.core.spec import Size
from lamina.core.tensor import Tensor
from lamina.distributions import constraints
from lamina.distributions.counts import Binomial
from lamina.distributions.distribution import SCALAR, Distribution, Shape, checked, enumerated, only_one
from lamina.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from lamina.ops.array.creation import eye, ones_like
from lamina.ops.array.ranges import arange
from lamina.ops.array.views import broadcast_tensors
from lamina.ops.elementwise.arithmetic import where
from lamina.ops.nn.embedding import one_hot
from lamina.ops.random.distributions import multinomial


class Categorical(Distribution):
    """An index along the last dimension of `probs`, which are weights, or of `logits`, which are their logarithms."""

    arg_constraints: Any = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True
    mean = variance = property(lambda self: self._param.new_full(self.batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))
    _param = property(lambda self: self.logits if self._is_logits else self.probs)
    param_shape = property(lambda self: self._param.shape)
    _batched = ("probs", "logits")

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        name, given = only_one(self, probs=probs, logits=logits)
        if given.ndim < 1:
            raise ValueError(f"{type(self).__name__}: {name} needs at least one dimension")
        self._is_logits, self._num_events = name == "logits", given.shape[-1]
        setattr(self, name, given - given.logsumexp(-1, True) if self._is_logits else given / given.sum(-1, True))
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        draws = multinomial(self.probs.reshape(-1, self._num_events), Size(sample_shape).numel(), replacement=True)
        return draws.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        index, logits = broadcast_tensors(checked(self, value).long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.logits.clamp(finfo(self.logits.dtype).min) * self.probs).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerated(self, arange(self._num_events, device=self._param.device), expand)


class OverCategories(Distribution):
    """A distribution of vectors with an element for each category of a `Categorical`."""

    arg_constraints: Any = Categorical.arg_constraints
    probs = property(lambda self: self._categorical.probs)
    logits = property(lambda self: self._categorical.logits)
    _param = property(lambda self: self._categorical._param)
    param_shape = property(lambda self: self._categorical.param_shape)
    _batched = ("_categorical",)

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self.param_shape[:-1], self.param_shape[-1:], validate_args=False)
        self._validate_args = self._categorical._validate_args


class OneHotCategorical(OverCategories):
    """`Categorical`, with a vector that has a single 1 in place of an index."""

    support = constraints.one_hot
    has_enumerate_support = True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: self._one_hot(self._categorical.mode))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def _one_hot(self, index: Tensor) -> Tensor:
        return one_hot(index, self.event_shape[0]).to(self._param.dtype)

    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self._one_hot(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(checked(self, value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerated(self, eye(self.event_shape[0], dtype=self._param.dtype, device=self._param.device), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical` whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(OverCategories):
    """How often each category comes up in `total_count` draws. `log_prob` takes the total from its value."""

    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))
    _batched = OverCategories._batched

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"Multinomial: total_count must be one int, not {total_count!r}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        draws = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = draws.new_zeros(self._extended_shape(sample_shape)).scatter_add(-1, draws, ones_like(draws))
        return counts.to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        logits = where((checked(self, value) == 0) & (self.logits == -math.inf), 0, self.logits)
        return (value.sum(-1) + 1).lgamma() + (logits * value - (value + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(expand=False)
        log_factorials = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() - math.lgamma(self.total_count + 1) + log_factorials
