"""Distributions made of others."""

from __future__ import annotations

from typing import Any, Self

from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.distributions import constraints
from lamina.distributions.categories import Categorical
from lamina.distributions.distribution import SCALAR, Distribution, Shape, checked
from lamina.distributions.transforms import ComposeTransform, Transform
from lamina.distributions.transforms.combined import with_event_dim
from lamina.distributions.utils import _sum_rightmost


class Independent(Distribution):
    """Takes the last `reinterpreted_batch_ndims` dimensions of a batch as one event, so that `log_prob` sums them."""

    arg_constraints: Any = {}
    has_rsample = property(lambda self: self.base_dist.has_rsample)
    has_enumerate_support = property(
        lambda self: self.base_dist.has_enumerate_support and not self.reinterpreted_batch_ndims
    )
    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)
    _batched = ("base_dist",)

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch = base_distribution.batch_shape
        if (kept := len(batch) - reinterpreted_batch_ndims) < 0:
            raise ValueError(
                f"Independent: the batch shape {tuple(batch)} lacks {reinterpreted_batch_ndims} dimensions"
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return with_event_dim(self.base_dist.support, self.base_dist.support.event_dim + self.reinterpreted_batch_ndims)

    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError("Independent: cannot enumerate every combination of values")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """Draws of `base_distribution`, passed through each of `transforms` in turn."""

    arg_constraints: Any = {}
    has_rsample: Any = property(lambda self: self.base_dist.has_rsample)
    _batched: tuple[str, ...] = ("base_dist",)
    base_dist: Any

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not (isinstance(self.transforms, list) and all(isinstance(x, Transform) for x in self.transforms)):
            raise ValueError(f"{type(self).__name__}: expected a Transform or a list of them, got {transforms!r}")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        base_shape, given, needed = base.batch_shape + base.event_shape, len(base.event_shape), whole.domain.event_dim
        if len(base_shape) < needed:
            raise ValueError(f"{type(self).__name__}: the transforms need {needed} dimensions, got {tuple(base_shape)}")
        shape = whole.forward_shape(base_shape)
        if (broadcast := whole.inverse_shape(shape)) != base_shape:  # each element needs a draw of its own
            base = base.expand(broadcast[: len(broadcast) - given])
        self.base_dist = Independent(base, needed - given) if needed > given else base
        cut = len(shape) - whole.codomain.event_dim - max(0, given - needed)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        if not self.transforms:
            return self.base_dist.support
        return with_event_dim(self.transforms[-1].codomain, len(self.event_shape))

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim = checked(self, value), len(self.event_shape)
        stretch: Any = 0
        for transform in reversed(self.transforms):
            x, extra = transform.inv(y), event_dim - transform.codomain.event_dim
            stretch = stretch + _sum_rightmost(transform.log_abs_det_jacobian(x, y), extra)
            y, event_dim = x, extra + transform.domain.event_dim
        return _sum_rightmost(self.base_dist.log_prob(y), event_dim - len(self.base_dist.event_shape)) - stretch

    def _monotonize_cdf(self, value: Tensor) -> Tensor:
        """`value`, or `1 - value` where the transforms reverse the order."""
        sign = ComposeTransform(self.transforms).sign
        return value if isinstance(sign, int) and sign == 1 else (value - 0.5) * sign + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        x = ComposeTransform(self.transforms).inv(value)
        return self._monotonize_cdf(self.base_dist.cdf(x))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._monotonize_cdf(value)))


class MixtureSameFamily(Distribution):
    """Draws from the one of `component_distribution`'s last batch dimension that `mixture_distribution` picks."""

    arg_constraints: Any = {}
    mixture_distribution = property(lambda self: self._mixture_distribution)
    component_distribution = property(lambda self: self._component_distribution)
    _batched = ("_component_distribution",)

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        mixture, components = mixture_distribution, component_distribution
        if not (isinstance(mixture, Categorical) and isinstance(components, Distribution)):
            raise ValueError(
                f"MixtureSameFamily: expected a Categorical and a Distribution, got {mixture}, {components}"
            )
        weights, batch = mixture.param_shape, components.batch_shape
        if weights[-1:] != batch[-1:] or any(a != b and 1 not in (a, b) for a, b in zip(weights[::-1], batch[::-1])):
            raise ValueError(f"MixtureSameFamily: weights {tuple(weights)} do not fit components {tuple(batch)}")
        self._mixture_distribution, self._component_distribution = mixture, components
        self._event_ndims = len(components.event_shape)
        super().__init__(batch[:-1], components.event_shape, validate_args)

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        new = super().expand(batch_shape, _instance)
        new._mixture_distribution = self._mixture_distribution.expand(batch_shape)
        return new

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self._component_distribution.support)

    def _for_each(self, value: Tensor) -> Tensor:
        return value.unsqueeze(-1 - self._event_ndims)

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self._mixture_distribution.probs
        return (values * weights.reshape(weights.shape + (1,) * self._event_ndims)).sum(-1 - self._event_ndims)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self._component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self._component_distribution
        return self._averaged(components.variance + (components.mean - self._for_each(self.mean)) ** 2)

    def cdf(self, value: Tensor) -> Tensor:
        return (self._component_distribution.cdf(self._for_each(value)) * self._mixture_distribution.probs).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self._component_distribution.log_prob(self._for_each(checked(self, value)))
        return (each + self._mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        mixture, components = self._mixture_distribution, self._component_distribution
        if mixture.batch_shape != self.batch_shape:  # each element needs a pick of its own
            mixture = mixture.expand(self.batch_shape)
        picks, dim = mixture.sample(sample_shape), -1 - self._event_ndims
        index = picks.reshape(picks.shape + (1,) * -dim).expand(*picks.shape, 1, *self.event_shape)
        return components.sample(sample_shape).gather(dim, index).squeeze(dim)

    def __repr__(self) -> str:
        return f"MixtureSameFamily({self._mixture_distribution}, {self._component_distribution})"
