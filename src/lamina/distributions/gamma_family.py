"""The gamma distribution, and those made of its draws."""

from __future__ import annotations

import math
from typing import Any

from lamina.core.dtypes import finfo
from lamina.core.tensor import Operand, Tensor
from lamina.distributions import constraints
from lamina.distributions.distribution import SCALAR, Distribution, ExponentialFamily, Shape, checked
from lamina.distributions.utils import broadcast_all
from lamina.ops.array.creation import as_tensor, zeros_like
from lamina.ops.array.joining import stack
from lamina.ops.elementwise.arithmetic import where
from lamina.ops.nn.embedding import one_hot
from lamina.ops.random.distributions import sample_dirichlet, standard_gamma, standard_gamma_grad
from lamina.ops.special.gamma import igamma
from lamina.ops.special.statistics import xlog1py, xlogy
from lamina.transforms.staging.fused import fused


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def _above_zero(draws: Tensor) -> Tensor:
    """Draws that did not underflow, with the gradient that they had."""
    return draws + (finfo(draws.dtype).tiny - draws.detach()).clamp(0)


@fused
def _gamma_cdf(a: Tensor, x: Tensor) -> Tensor:
    return igamma(a, x)


@_gamma_cdf.jvp
def _(result: Tensor, a: Tensor, x: Tensor, a_dot: Tensor | None, x_dot: Tensor | None) -> Tensor:
    """`igamma` has no derivative by `a`. It follows from how `x` must move with `a` for the result to stay the same."""
    density = (xlogy(a - 1, x) - x - a.lgamma()).exp()
    by_a: Any = 0 if a_dot is None else a_dot * where(x > 0, -density * standard_gamma_grad(a, x), 0)
    return by_a if x_dot is None else x_dot * density if a_dot is None else by_a + x_dot * density


class Exponential(ExponentialFamily):
    """The density `rate * exp(-rate * x)`."""

    arg_constraints: Any = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    mean = stddev = property(lambda self: 1 / self.rate)
    mode = property(lambda self: zeros_like(self.rate))
    variance = property(lambda self: self.rate**-2)
    _natural_params = property(lambda self: (-self.rate,))
    _mean_carrier_measure = 0
    _batched = ("rate",)

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * checked(self, value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * checked(self, value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return -(-x).log()


class Gamma(ExponentialFamily):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints: Any = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: ((self.concentration - 1) / self.rate).clamp(0))
    variance = property(lambda self: self.concentration / self.rate**2)
    _natural_params = property(lambda self: (self.concentration - 1, -self.rate))
    _mean_carrier_measure = 0
    _batched = ("concentration", "rate")

    def __init__(self, concentration: Operand, rate: Operand, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return _above_zero(standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate)

    def log_prob(self, value: Tensor) -> Tensor:
        a, x = self.concentration, checked(self, as_tensor(value, dtype=self.rate.dtype, device=self.rate.device))
        return xlogy(a, self.rate) + xlogy(a - 1, x) - self.rate * x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return _gamma_cdf(self.concentration, self.rate * checked(self, value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:
        return (x + 1).lgamma() - (x + 1) * (-y).log()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal draws."""

    arg_constraints: Any = {"df": constraints.positive}
    df = property(lambda self: self.concentration * 2)
    _batched = Gamma._batched

    def __init__(self, df: Operand, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)


class Dirichlet(ExponentialFamily):
    """Vectors that sum to 1, with a density in proportion to `prod(x ** (concentration - 1))`."""

    arg_constraints: Any = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    mean = property(lambda self: self.concentration / self.concentration.sum(-1, True))
    variance = property(lambda self: self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1))
    _natural_params = property(lambda self: (self.concentration,))
    _batched = ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim < 1:
            raise ValueError("Dirichlet: concentration needs at least one dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mode(self) -> Tensor:
        """Where all concentrations are below 1, every corner is a peak, and this is the first."""
        excess, has_corners = (self.concentration - 1).clamp(0), (self.concentration < 1).all(-1, True)
        excess = where(has_corners, one_hot(excess.argmax(-1), excess.shape[-1]), excess)
        return excess / excess.sum(-1, True)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return xlogy(self.concentration - 1, checked(self, value)).sum(-1) - self._log_normalizer(self.concentration)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def entropy(self) -> Tensor:
        return self._log_normalizer(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(-1)

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return x.lgamma().sum(-1) - x.sum(-1).lgamma()


class Beta(ExponentialFamily):
    """A density in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints: Any = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])
    _natural_params = property(lambda self: (self.concentration1, self.concentration0))
    _log_normalizer = staticmethod(log_beta)
    _batched = ("concentration1", "concentration0")

    def __init__(self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(stack([self.concentration1, self.concentration0], -1), validate_args=False)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self._dirichlet.rsample(sample_shape).select(-1, 0)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return xlogy(a - 1, checked(self, value)) + xlog1py(b - 1, -value) - log_beta(a, b)

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two chi-squared draws, each over its degrees of freedom."""

    arg_constraints: Any = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    mean = property(lambda self: self.df2 / where(self.df2 > 2, self.df2 - 2, math.nan))
    mode = property(lambda self: where(self.df1 > 2, (1 - 2 / self.df1) * self.df2 / (self.df2 + 2), math.nan))
    _batched = ("df1", "df2")

    def __init__(self, df1: Operand, df2: Operand, validate_args: bool | None = None) -> None:
        self.df1, self.df2 = broadcast_all(df1, df2)
        super().__init__(self.df1.shape, validate_args=validate_args)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, where(self.df2 > 4, self.df2, math.nan)
        return 2 * n * n * (m + n - 2) / (m * (n - 2) ** 2 * (n - 4))

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        above, below = (Gamma(df / 2, df, validate_args=False).rsample(sample_shape) for df in (self.df1, self.df2))
        return _above_zero(above / below)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, ratio = self.df1 / 2, self.df2 / 2, self.df1 / self.df2
        return (
            a * ratio.log() + (a - 1) * checked(self, value).log() - (a + b) * (ratio * value).log1p() - log_beta(a, b)
        )
