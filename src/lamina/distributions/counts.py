"""Distributions of counts."""

from __future__ import annotations

import math
from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core.dtypes import finfo, get_default_dtype
from lamina.core.tensor import Operand, Tensor
from lamina.distributions import constraints
from lamina.distributions.distribution import (
    SCALAR,
    Distribution,
    ExponentialFamily,
    Shape,
    checked,
    enumerated,
    only_one,
)
from lamina.distributions.gamma_family import Gamma
from lamina.distributions.utils import broadcast_all, lazy_property, logits_to_probs, probs_to_logits
from lamina.ops.array.creation import zeros_like
from lamina.ops.array.ranges import arange
from lamina.ops.checks import holds
from lamina.ops.elementwise.arithmetic import where
from lamina.ops.nn.activations import log_sigmoid
from lamina.ops.random.distributions import binomial, poisson
from lamina.ops.special.statistics import xlog1py, xlogy


class Trials(Distribution):
    """A distribution with a chance of success, which is given as `probs` or as log-odds, `logits`."""

    arg_constraints: Any = {"probs": constraints.unit_interval, "logits": constraints.real}
    _param = property(lambda self: self.logits if self._is_logits else self.probs)
    param_shape = property(lambda self: self._param.shape)
    _batched: tuple[str, ...] = ("probs", "logits")

    def __init__(
        self, probs: Operand | None = None, logits: Operand | None = None, validate_args: bool | None = None
    ) -> None:
        name, given = only_one(self, probs=probs, logits=logits)
        self._is_logits = name == "logits"
        setattr(self, name, *broadcast_all(given))
        super().__init__(self._param.shape, validate_args=validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    def _log_chance(self, successes: Operand, failures: Operand) -> Tensor:
        """Of one order of outcomes."""
        return log_sigmoid(self.logits) * successes + log_sigmoid(-self.logits) * failures

    def _noise(self, sample_shape: Shape) -> Tensor:
        return self._param.new_empty(self._extended_shape(sample_shape)).uniform_()


class Bernoulli(Trials, ExponentialFamily):
    """1 with the probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: where(self.probs == 0.5, math.nan, (self.probs > 0.5).to(self.probs.dtype)))
    variance = property(lambda self: self.probs * (1 - self.probs))
    _natural_params = property(lambda self: (self.probs.logit(),))
    _mean_carrier_measure = 0

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.probs.expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(checked(self, value), 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerated(self, arange(2, dtype=self._param.dtype, device=self._param.device), expand)

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return -log_sigmoid(-x)


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer
    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)
    _batched = Trials._batched

    def __init__(
        self, probs: Operand | None = None, logits: Operand | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None and not holds(self.probs > 0):
            raise ValueError(f"Geometric: expected parameter probs to be positive, got {self.probs}")

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return (self._noise(sample_shape).clamp(finfo(self.probs.dtype).tiny).log() / (-self.probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return xlog1py(checked(self, value), -self.probs) + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._log_chance(1, self.mean)


class _Repeated(Trials):
    _batched = ("total_count", "probs", "logits")

    def __init__(
        self,
        total_count: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = only_one(self, probs=probs, logits=logits)
        if isinstance(total_count, Tensor) and not total_count.is_floating_point():
            total_count = total_count.to(getattr(given, "dtype", get_default_dtype()))
        given, count = broadcast_all(given, total_count)
        self.total_count = count.to(given.dtype)
        super().__init__(**{name: given}, validate_args=validate_args)


class Binomial(_Repeated):
    """The number of successes in `total_count` trials."""

    arg_constraints: Any = {"total_count": constraints.nonnegative_integer} | Trials.arg_constraints
    has_enumerate_support = True
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))
    _batched = _Repeated._batched

    def __init__(
        self,
        total_count: Operand = 1,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(total_count, probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return binomial(self.total_count.expand(shape), self.probs.expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - checked(self, value)
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return self._log_chance(value, failures) + orders

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(expand=False))
        return -(log_probs.exp() * log_probs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        counts = self.total_count
        if (largest := int(counts.amax())) != counts.amin():
            raise NotImplementedError("Binomial: cannot enumerate the support while total_count varies")
        return enumerated(self, arange(largest + 1, dtype=counts.dtype, device=counts.device), expand)


class NegativeBinomial(_Repeated):
    """The number of successes before `total_count` failures."""

    arg_constraints: Any = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp(0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return poisson(Gamma(self.total_count, (-self.logits).exp(), validate_args=False).sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        trials = self.total_count + checked(self, value)
        orders = trials.lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return self._log_chance(value, self.total_count) + where(trials == 0, 0, orders)


class Poisson(ExponentialFamily):
    """The count `k` with the probability `rate ** k * exp(-rate) / k!`."""

    arg_constraints: Any = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())
    _natural_params = property(lambda self: (self.rate.log(),))
    _batched = ("rate",)

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        rate, value = broadcast_all(self.rate, checked(self, value))
        return xlogy(value, rate) - rate - (value + 1).lgamma()

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return x.exp()
