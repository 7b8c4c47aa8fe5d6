"""Distributions of angles, of correlations, and of what exceeds a threshold; and Bernoulli's, made continuous."""

from __future__ import annotations

import math
from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core.dtypes import finfo
from lamina.core.tensor import Operand, Tensor
from lamina.distributions import constraints
from lamina.distributions.counts import Trials
from lamina.distributions.distribution import SCALAR, Distribution, ExponentialFamily, Shape, checked
from lamina.distributions.gamma_family import Beta, log_beta
from lamina.distributions.location_scale import LOG_TWO_PI
from lamina.distributions.utils import broadcast_all
from lamina.ops.array.ranges import arange
from lamina.ops.checks import holds
from lamina.ops.elementwise.arithmetic import where
from lamina.ops.nn.padding import pad
from lamina.ops.special.bessel import i0e, i1e


class VonMises(Distribution):
    """Angles, with a density in proportion to `exp(concentration * cos(x - loc))`. `variance` is the circular one."""

    arg_constraints: Any = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    mean = mode = property(lambda self: self.loc)
    variance = property(lambda self: 1 - i1e(self.concentration) / i0e(self.concentration))
    _batched = ("loc", "concentration")

    def __init__(self, loc: Operand, concentration: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        kappa = self.concentration
        return kappa * ((checked(self, value) - self.loc).cos() - 1) - i0e(kappa).log() - LOG_TWO_PI

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        """Angles in [-pi, pi), by Best and Fisher's rejection from a wrapped Cauchy distribution."""
        shape, kappa = self._extended_shape(sample_shape), self.concentration.double()
        r = (1 + (1 + 4 * kappa**2).sqrt()) / (2 * kappa)
        angles, is_done = kappa.new_zeros(shape), ~kappa.isfinite().expand(shape)
        while not holds(is_done):
            turn, u = kappa.new_empty((2, *shape)).uniform_()
            z = (2 * math.pi * turn).cos()
            cosine = ((1 + r * z) / (r + z)).clamp(-1, 1)
            c = kappa * (r - cosine)
            angles = where(is_done, angles, cosine.acos().copysign(turn - 0.5))
            is_done = is_done | ~(u > c * (1 - c).exp())
        return ((angles + self.loc + math.pi) % (2 * math.pi) - math.pi).to(self.loc.dtype)


class LKJCholesky(Distribution):
    """Cholesky factors of `dim` by `dim` correlation matrices, whose density goes as `det ** (concentration - 1)`."""

    arg_constraints: Any = {"concentration": constraints.positive}
    support = constraints.corr_cholesky
    _batched = ("concentration",)

    def __init__(self, dim: int, concentration: Operand = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: dim must be at least 2, not {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _rows(self) -> tuple[Tensor, Tensor]:
        """In each row but the first, the squares below the diagonal sum to a beta draw with these concentrations."""
        halves = arange(1, self.dim, dtype=self.concentration.dtype, device=self.concentration.device) / 2
        return halves, self.concentration.unsqueeze(-1) + (self.dim - 1) / 2 - halves

    @no_grad()
    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        squares = pad(Beta(*self._rows(), validate_args=False).sample(sample_shape), (1, 0))
        below = squares.new_empty(self._extended_shape(sample_shape)).normal_().tril(-1)
        lengths = below.norm(dim=-1, keepdim=True).clamp(finfo(below.dtype).tiny)
        return below / lengths * squares.sqrt().unsqueeze(-1) + (1 - squares).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        (a, b), diagonal = self._rows(), checked(self, value).diagonal(0, -2, -1)[..., 1:]
        return (2 * (b - 1) * diagonal.log() - a * math.log(math.pi) + a.lgamma() - log_beta(a, b)).sum(-1)


class GeneralizedPareto(Distribution):
    """Values that exceed `loc + scale * z` with the probability `(1 + concentration * z) ** (-1 / concentration)`."""

    arg_constraints: Any = {"loc": constraints.real, "scale": constraints.positive, "concentration": constraints.real}
    has_rsample = True
    mode = property(lambda self: self.loc)
    _batched = ("loc", "scale", "concentration")

    def __init__(self, loc: Operand, scale: Operand, concentration: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        end = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, where(self.concentration < 0, end, math.inf))

    @property
    def mean(self) -> Tensor:
        exists = self.concentration < 1
        return where(exists, self.loc + self.scale / where(exists, 1 - self.concentration, 1), math.nan)

    @property
    def variance(self) -> Tensor:
        xi = where(exists := self.concentration < 0.5, self.concentration, 0)
        return where(exists, self.scale**2 / ((1 - xi) ** 2 * (1 - 2 * xi)), math.nan)

    def _bent(self, function: Any, z: Tensor) -> Tensor:
        """`function(concentration * z) / concentration`, whose limit at zero is `z`."""
        is_flat = self.concentration.abs() <= 1e-8
        return where(is_flat, z, function(self.concentration * z) / where(is_flat, 1, self.concentration))

    def log_survival_function(self, value: Tensor) -> Tensor:
        """`log(1 - cdf(value))`"""
        return -self._bent(Tensor.log1p, (checked(self, value) - self.loc) / self.scale)

    def log_cdf(self, value: Tensor) -> Tensor:
        """`log(cdf(value))`"""
        return self.cdf(value).log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._bent(Tensor.expm1, -(-value).log1p())

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.icdf(self.loc.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1


class ContinuousBernoulli(Trials, ExponentialFamily):
    """Values in [0, 1], with a density in proportion to `exp(logits * x)`.

    The formulas are 0 / 0 where `probs` is a half, so series stand in for them between `lims`.
    """

    support = constraints.unit_interval
    has_rsample = True
    _natural_params = property(lambda self: (self.logits,))
    _mean_carrier_measure = 0
    _batched = Trials._batched

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._lims = lims
        super().__init__(probs, logits, validate_args)

    def _either(self, x: Tensor, formula: Any, series: Tensor) -> Tensor:
        is_near = (x.sigmoid() > self._lims[0]) & (x.sigmoid() <= self._lims[1])
        return where(is_near, series, formula(where(is_near, 1, x)))

    def _log_normalizer(self, x: Tensor) -> Tensor:
        return self._either(x, lambda x: x.clamp(0) + (-(-x.abs()).expm1() / x.abs()).log(), x / 2 + x * x / 24)

    @property
    def mean(self) -> Tensor:
        x = self.logits
        return self._either(x, lambda x: 0.5 + 0.5 / (x / 2).tanh() - 1 / x, 0.5 + x / 12 - x**3 / 720)

    @property
    def variance(self) -> Tensor:
        x = self.logits
        return self._either(x, lambda x: x**-2 - (2 * (x / 2).sinh()) ** -2, 1 / 12 - x * x / 240)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * checked(self, value) - self._log_normalizer(self.logits)

    def cdf(self, value: Tensor) -> Tensor:
        x, v = self.logits, checked(self, value).clamp(0, 1)
        return self._either(x, lambda x: (x * v).expm1() / x.expm1(), v + x * v * (v - 1) / 2)

    def icdf(self, value: Tensor) -> Tensor:
        x, u = self.logits, value
        return self._either(x, lambda x: (u * x.expm1()).log1p() / x, u + x * u * (1 - u) / 2)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        return self.icdf(self._noise(sample_shape))

    def entropy(self) -> Tensor:
        return self._log_normalizer(self.logits) - self.logits * self.mean
