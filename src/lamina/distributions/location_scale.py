"""Distributions of real numbers that are a standard one, shifted and scaled."""

from __future__ import annotations

import math
from typing import Any

from lamina.core.dtypes import finfo
from lamina.core.tensor import Operand, Tensor
from lamina.distributions import constraints
from lamina.distributions.distribution import SCALAR, Distribution, ExponentialFamily, Shape, checked
from lamina.distributions.gamma_family import Chi2, log_beta
from lamina.distributions.utils import broadcast_all
from lamina.ops.array.creation import full_like
from lamina.ops.elementwise.arithmetic import where
from lamina.ops.special.statistics import ndtr
from lamina.transforms.staging.fused import fused_arithmetic

LOG_TWO_PI = math.log(2 * math.pi)


class _LocationScale(Distribution):
    arg_constraints: Any = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    mean: Any = property(lambda self: self.loc)
    mode = property(lambda self: self.loc)
    _batched = ("loc", "scale")

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def _standardized(self, value: Tensor) -> Tensor:
        return (checked(self, value) - self.loc) / self.scale


@fused_arithmetic
def _normal_log_prob(value: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    z = (value - loc) / scale
    return -0.5 * z * z - scale.log() - LOG_TWO_PI / 2


class Normal(_LocationScale, ExponentialFamily):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)
    _natural_params = property(lambda self: (self.loc / self.variance, -0.5 / self.variance))
    _mean_carrier_measure = 0

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.loc + self.loc.new_empty(self._extended_shape(sample_shape)).normal_() * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return _normal_log_prob(checked(self, value), self.loc, self.scale)

    def cdf(self, value: Tensor) -> Tensor:
        return ndtr(self._standardized(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + LOG_TWO_PI) / 2

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:
        return (-math.pi / y).log() / 2 - x * x / (4 * y)


class Laplace(_LocationScale):
    """The density `exp(-abs(x - loc) / scale) / (2 * scale)`."""

    stddev = property(lambda self: math.sqrt(2) * self.scale)
    variance = property(lambda self: 2 * self.scale**2)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        u = self.loc.new_empty(self._extended_shape(sample_shape)).uniform_(finfo(self.loc.dtype).eps - 1, 1)
        return self.loc - self.scale * (u.sign() * (-u.abs()).log1p())

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        u = 2 * value - 1
        return self.loc - self.scale * u.sign() * (-u.abs()).log1p()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(_LocationScale):
    """The density `1 / (pi * scale * (1 + ((x - loc) / scale) ** 2))`."""

    mean = property(lambda self: full_like(self.loc, math.nan))
    variance = property(lambda self: full_like(self.loc, math.inf))

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.loc + self.loc.new_empty(self._extended_shape(sample_shape)).cauchy_() * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -(self._standardized(value) ** 2).log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardized(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom, times `scale`, plus `loc`."""

    arg_constraints: Any = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    mean = property(lambda self: where(self.df > 1, self.loc, math.nan))
    mode = property(lambda self: self.loc)
    _batched = ("df", "loc", "scale")

    def __init__(
        self, df: Operand, loc: Operand = 0.0, scale: Operand = 1.0, validate_args: bool | None = None
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / where(self.df > 2, self.df - 2, 1)
        return where(self.df > 2, finite, where(self.df > 1, math.inf, math.nan))

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        squares = Chi2(self.df, validate_args=False).rsample(sample_shape)
        return self.loc + self.scale * squares.new_empty(squares.shape).normal_() * (squares / self.df).rsqrt()

    def _log_width(self) -> Tensor:
        return self.scale.log() + self.df.log() / 2 + log_beta(self.df / 2, full_like(self.df, 0.5))

    def log_prob(self, value: Tensor) -> Tensor:
        z = (checked(self, value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z * z / self.df).log1p() - self._log_width()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return self._log_width() + half * (half.digamma() - (self.df / 2).digamma())


class Uniform(Distribution):
    """Even over [low, high)."""

    has_rsample = True
    mean = property(lambda self: (self.low + self.high) / 2)
    mode = property(lambda self: self.high * math.nan)
    stddev = property(lambda self: (self.high - self.low) / math.sqrt(12))
    variance = property(lambda self: (self.high - self.low) ** 2 / 12)
    _batched = ("low", "high")

    def __init__(self, low: Operand, high: Operand, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.icdf(self.low.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        is_inside = (self.low <= checked(self, value)) & (self.high > value)
        return is_inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((checked(self, value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
