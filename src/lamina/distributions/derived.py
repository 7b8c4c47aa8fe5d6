"""Distributions of simple functions of a simpler one's draws."""

from __future__ import annotations

import math
from typing import Any

from lamina.core.dtypes import finfo
from lamina.core.tensor import Operand, Tensor
from lamina.distributions import constraints
from lamina.distributions.composite import TransformedDistribution
from lamina.distributions.distribution import checked
from lamina.distributions.gamma_family import Exponential, Gamma, log_beta
from lamina.distributions.location_scale import Cauchy, Normal, Uniform
from lamina.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ExpTransform,
    PowerTransform,
    StickBreakingTransform,
    Transform,
)
from lamina.distributions.utils import broadcast_all, euler_constant
from lamina.ops.array.creation import full_like, ones_like, zeros_like
from lamina.ops.elementwise.arithmetic import where


def _of_base(name: str) -> Any:
    return property(lambda self: getattr(self.base_dist, name))


class LogNormal(TransformedDistribution):
    """`exp` of a draw of `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support: Any = constraints.positive
    has_rsample = True
    loc, scale = _of_base("loc"), _of_base("scale")
    mean = property(lambda self: (self.loc + self.scale**2 / 2).exp())
    mode = property(lambda self: (self.loc - self.scale**2).exp())
    variance = property(lambda self: (self.scale**2).expm1() * self.mean**2)
    _batched = ("base_dist",)

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """`StickBreakingTransform` of a draw of `Normal(loc, scale)`: a vector that sums to 1."""

    arg_constraints = Normal.arg_constraints
    support: Any = constraints.simplex
    has_rsample = True
    loc = property(lambda self: self.base_dist.base_dist.loc)
    scale = property(lambda self: self.base_dist.base_dist.scale)
    _batched = ("base_dist",)

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args)
        super().__init__(base if base.batch_shape else base.expand([1]), StickBreakingTransform(), validate_args)


class _Folded(TransformedDistribution):
    """The absolute value of a draw of `_WHOLE`, which is symmetric about zero."""

    arg_constraints: Any = {"scale": constraints.positive}
    support: Any = constraints.nonnegative
    has_rsample = True
    scale = _of_base("scale")
    mode = property(lambda self: zeros_like(self.scale))
    _WHOLE: Any
    _batched = ("base_dist",)

    def __init__(self, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(self._WHOLE(0, scale, validate_args=False), AbsTransform(), validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        return where(checked(self, value) >= 0, self.base_dist.log_prob(value) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(checked(self, value)) - 1

    def icdf(self, prob: Tensor) -> Tensor:
        return self.base_dist.icdf((prob + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The absolute value of a draw of `Normal(0, scale)`."""

    _WHOLE = Normal
    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = property(lambda self: self.scale**2 * (1 - 2 / math.pi))


class HalfCauchy(_Folded):
    """The absolute value of a draw of `Cauchy(0, scale)`."""

    _WHOLE = Cauchy
    mean = variance = property(lambda self: full_like(self.scale, math.inf))


class Gumbel(TransformedDistribution):
    """The distribution of maxima, whose `cdf` is `exp(-exp((loc - x) / scale))`."""

    arg_constraints = Normal.arg_constraints
    support: Any = constraints.real
    mean = property(lambda self: self.loc + self.scale * euler_constant)
    mode = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale * (math.pi / math.sqrt(6)))
    variance = property(lambda self: self.stddev**2)
    _batched = ("base_dist", "loc", "scale")

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        limits, log = finfo(self.loc.dtype), ExpTransform().inv
        base = Uniform(full_like(self.loc, limits.tiny), 1 - limits.eps, validate_args=False)
        super().__init__(
            base, [log, AffineTransform(0, -1), log, AffineTransform(self.loc, -self.scale)], validate_args
        )

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self.loc - checked(self, value)) / self.scale
        return z - z.exp() - self.scale.log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)


class Pareto(TransformedDistribution):
    """Values above `scale`, which exceed `x` with the probability `(scale / x) ** alpha`."""

    arg_constraints: Any = {"alpha": constraints.positive, "scale": constraints.positive}
    mean = property(lambda self: (a := self.alpha.clamp(1)) * self.scale / (a - 1))
    mode = property(lambda self: self.scale)
    variance = property(lambda self: (a := self.alpha.clamp(2)) * self.scale**2 / ((a - 1) ** 2 * (a - 2)))
    _batched = ("base_dist", "scale", "alpha")

    def __init__(self, scale: Operand, alpha: Operand, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        super().__init__(
            Exponential(self.alpha, validate_args), [ExpTransform(), AffineTransform(0, self.scale)], validate_args
        )

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Weibull(TransformedDistribution):
    """Values that exceed `x` with the probability `exp(-(x / scale) ** concentration)`."""

    arg_constraints: Any = {"scale": constraints.positive, "concentration": constraints.positive}
    support: Any = constraints.positive
    mean = property(lambda self: self._moment(1))
    mode = property(lambda self: self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration))
    variance = property(lambda self: self._moment(2) - self.mean**2)
    _batched = ("base_dist", "scale", "concentration")

    def __init__(self, scale: Operand, concentration: Operand, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        steps: list[Transform] = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(Exponential(ones_like(self.scale), validate_args), steps, validate_args)

    def _moment(self, n: int) -> Tensor:
        return self.scale**n * (1 + n / self.concentration).lgamma().exp()

    def entropy(self) -> Tensor:
        return euler_constant * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class Kumaraswamy(TransformedDistribution):
    """Values in (0, 1) that exceed `x` with the probability `(1 - x ** concentration1) ** concentration0`."""

    arg_constraints: Any = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support: Any = constraints.unit_interval
    has_rsample = True
    mean = property(lambda self: self._moment(1))
    variance = property(lambda self: self._moment(2) - self.mean**2)
    _batched = ("base_dist", "concentration1", "concentration0")

    def __init__(self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None) -> None:
        a, b = self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        steps: list[Transform] = [PowerTransform(1 / b), AffineTransform(1, -1), PowerTransform(1 / a)]
        super().__init__(Uniform(zeros_like(a), 1, validate_args), steps, validate_args)

    def _moment(self, n: int) -> Tensor:
        return self.concentration0 * log_beta(1 + n / self.concentration1, self.concentration0).exp()

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return where((a < 1) | (b < 1), math.nan, ((a - 1) / (a * b - 1)) ** (1 / a))

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + euler_constant) - (a * b).log()


class InverseGamma(TransformedDistribution):
    """One over a draw of `Gamma(concentration, rate)`."""

    arg_constraints = Gamma.arg_constraints
    support: Any = constraints.positive
    has_rsample = True
    concentration, rate = _of_base("concentration"), _of_base("rate")
    mean = property(lambda self: where(self.concentration > 1, self.rate / (self.concentration - 1), math.inf))
    mode = property(lambda self: self.rate / (self.concentration + 1))
    variance = property(lambda self: where(self.concentration > 2, self.mean**2 / (self.concentration - 2), math.inf))
    _batched = ("base_dist",)

    def __init__(self, concentration: Operand, rate: Operand, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, validate_args)
        super().__init__(base, PowerTransform(-base.rate.new_ones(())), validate_args)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()
