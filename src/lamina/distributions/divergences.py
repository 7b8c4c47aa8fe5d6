"""The rules of `kl_divergence` for Lamina's own distributions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lamina.core.tensor import Tensor
from lamina.distributions.categories import Categorical, OneHotCategorical
from lamina.distributions.composite import Independent, TransformedDistribution
from lamina.distributions.counts import Bernoulli, Binomial, Geometric, Poisson
from lamina.distributions.derived import Gumbel, HalfNormal, Pareto
from lamina.distributions.distribution import ExponentialFamily, tangent_plane
from lamina.distributions.gamma_family import Beta, Dirichlet, Exponential, Gamma, log_beta
from lamina.distributions.kl import kl_divergence, register_kl
from lamina.distributions.location_scale import LOG_TWO_PI, Cauchy, Laplace, Normal, Uniform
from lamina.distributions.multivariate import Gaussian, LowRankMultivariateNormal
from lamina.distributions.specialized import ContinuousBernoulli
from lamina.distributions.utils import _sum_rightmost, broadcast_all, euler_constant
from lamina.ops.array.creation import full_like
from lamina.ops.checks import holds
from lamina.ops.elementwise.arithmetic import where
from lamina.ops.linalg.solvers import solve_triangular
from lamina.ops.nn.activations import log_sigmoid
from lamina.ops.special.statistics import xlogy
from lamina.transforms.staging.fused import fused_arithmetic


def _within(kind: Any) -> Any:
    return register_kl(kind, kind)


def _no_rule(p: Any, q: Any, why: str) -> NotImplementedError:
    return NotImplementedError(f"kl_divergence: no rule for {type(p).__name__} and {type(q).__name__} with {why}")


def _term(p_chance: Tensor, q_chance: Tensor, log_ratio: Tensor) -> Tensor:
    """One outcome's part in a divergence."""
    return where(p_chance == 0, 0, where(q_chance == 0, math.inf, p_chance * log_ratio))


@_within(Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _term(p.probs, q.probs, log_sigmoid(p.logits) - log_sigmoid(q.logits))
    return ones + _term(1 - p.probs, 1 - q.probs, log_sigmoid(-p.logits) - log_sigmoid(-q.logits))


@_within(Categorical)
@_within(OneHotCategorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@_within(Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if not holds(p.total_count >= q.total_count):
        raise _no_rule(p, q, "a larger total_count in the second")
    each = p._log_chance(p.probs, 1 - p.probs) - q._log_chance(p.probs, 1 - p.probs)
    return where(p.total_count > q.total_count, math.inf, p.total_count * each)


@_within(Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return -p.entropy() - q._log_chance(1, p.mean)


@_within(Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return p.rate * (p.rate.log() - q.rate.log()) + q.rate - p.rate


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs * q.rate.log() - p.entropy()


@fused_arithmetic
def _between_normals(p_loc: Tensor, p_scale: Tensor, q_loc: Tensor, q_scale: Tensor) -> Tensor:
    ratio, shift = p_scale / q_scale, (p_loc - q_loc) / q_scale
    return (ratio * ratio + shift * shift - 1) / 2 - ratio.log()


@_within(Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    return _between_normals(p.loc, p.scale, q.loc, q.scale)


@_within(HalfNormal)
def _half_normal(p: HalfNormal, q: HalfNormal) -> Tensor:
    return _normal(p.base_dist, q.base_dist)


@_within(Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale)).log()


@_within(Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return q._log_normalizer(b) - p._log_normalizer(a) + ((a - b) * p._mean_log()).sum(-1)


@_within(Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


def _sum_of_squares(matrix: Tensor) -> Tensor:
    return (matrix**2).sum((-2, -1))


def _trace_ratio(p: Any, q: Any) -> Tensor:
    """`trace(q.precision_matrix @ p.covariance_matrix)`"""
    if not (isinstance(p, LowRankMultivariateNormal) and isinstance(q, LowRankMultivariateNormal)):
        return _sum_of_squares(solve_triangular(q._unbroadcasted_scale_tril, p._unbroadcasted_scale_tril, upper=False))
    lost = solve_triangular(
        q._capacitance_tril, q._weighted, upper=False
    )  # the precision is 1 / diagonal - lost.T @ lost
    whole = (p.variance / q._diagonal).sum(-1)
    return whole - _sum_of_squares(lost @ p._factor) - ((lost**2).sum(-2) * p._diagonal).sum(-1)


@_within(Gaussian)
def _gaussian(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {tuple(p.event_shape)} and {tuple(q.event_shape)} differ")
    spread = _trace_ratio(p, q) + q._mahalanobis(p.loc - q.loc) - p.event_shape[0]
    return spread / 2 + q._half_log_det() - p._half_log_det()


@_within(Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_rule(p, q, "different numbers of dimensions in an event")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@_within(TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _no_rule(p, q, "different transforms or event shapes")
    return kl_divergence(p.base_dist, q.base_dist)


@_within(ExponentialFamily)
def _exponential_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _no_rule(p, q, "different families")
    return q._log_normalizer(*q._natural_params) - tangent_plane(p, q._natural_params)


# Between distributions of real numbers, the divergence is the mean of `-q.log_prob` less the entropy of `p`. That mean
# needs only a few statistics of `p`.


def _statistic(formulas: dict[type, Callable[..., Any]]) -> Callable[..., Any]:
    return lambda p, *args: next(formulas[kind] for kind in type(p).__mro__ if kind in formulas)(p, *args)


def _uniform_mean_log(low: Tensor, high: Tensor) -> Tensor:
    return (xlogy(high, high) - xlogy(low, low)) / (high - low) - 1


_mean_log = _statistic(
    {
        Beta: lambda p: p._dirichlet._mean_log()[..., 0],
        Exponential: lambda p: -p.rate.log() - euler_constant,
        Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
        Pareto: lambda p: p.scale.log() + 1 / p.alpha,
        Uniform: lambda p: _uniform_mean_log(p.low, p.high),
    }
)
# The mean of exp((loc - x) / scale)
_mean_decay = _statistic(
    {
        Exponential: lambda p, loc, scale: (loc / scale - (1 / (p.rate * scale)).log1p()).exp(),
        Gamma: lambda p, loc, scale: (loc / scale - p.concentration * (1 / (p.rate * scale)).log1p()).exp(),
        Gumbel: lambda p, loc, scale: ((loc - p.loc) / scale + (1 + p.scale / scale).lgamma()).exp(),
        Normal: lambda p, loc, scale: ((loc - p.loc) / scale + (p.scale / scale) ** 2 / 2).exp(),
        Uniform: lambda p, loc, scale: (
            (((loc - p.low) / scale).exp() - ((loc - p.high) / scale).exp()) * scale / (p.high - p.low)
        ),
    }
)
# The mean of abs(p.scale * z + shift), where z is a draw in the standard form
_mean_distance = _statistic(
    {
        Laplace: lambda p, shift: shift.abs() + p.scale * (-shift.abs() / p.scale).exp(),
        Normal: lambda p, shift: (
            shift * (z := shift / p.scale / math.sqrt(2)).erf() + math.sqrt(2 / math.pi) * p.scale * (-z * z).exp()
        ),
    }
)


def _bounds(distribution: Any) -> tuple[Any, Any]:
    support = distribution.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _surprise(kind: Any, *others: Any) -> Any:
    """Make rules from `others` to `kind`, out of a function that gives the mean of `-q.log_prob` over `p`."""

    def register(surprise: Callable[[Any, Any], Tensor]) -> None:
        def rule(p: Any, q: Any) -> Tensor:
            (p_low, p_high), (q_low, q_high) = _bounds(p), _bounds(q)
            result, leaks = surprise(p, q) - p.entropy(), (p_low < q_low) | (p_high > q_high)
            return where(leaks, math.inf, result) if isinstance(leaks, Tensor) else result

        for other in others:
            register_kl(other, kind)(rule)

    return register


_POSITIVE = Beta, Exponential, Gamma, Pareto, Uniform


@_surprise(Normal, *_POSITIVE, ContinuousBernoulli, Gumbel, Laplace)
def _(p: Any, q: Normal) -> Tensor:
    return (p.variance + (p.mean - q.loc) ** 2) / (2 * q.variance) + q.scale.log() + LOG_TWO_PI / 2


@_surprise(Laplace, Laplace, Normal)
def _(p: Any, q: Laplace) -> Tensor:
    return _mean_distance(p, p.loc - q.loc) / q.scale + (2 * q.scale).log()


@_surprise(Gumbel, Exponential, Gamma, Gumbel, Normal, Uniform)
def _(p: Any, q: Gumbel) -> Tensor:
    return (p.mean - q.loc) / q.scale + _mean_decay(p, q.loc, q.scale) + q.scale.log()


@_surprise(Exponential, *_POSITIVE, ContinuousBernoulli)
def _(p: Any, q: Exponential) -> Tensor:
    return q.rate * p.mean - q.rate.log()


@_surprise(Gamma, *_POSITIVE)
def _(p: Any, q: Gamma) -> Tensor:
    a = q.concentration
    return q.rate * p.mean - (a - 1) * _mean_log(p) + a.lgamma() - a * q.rate.log()


@_surprise(Pareto, Pareto, Uniform)
def _(p: Any, q: Pareto) -> Tensor:
    return (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log()


@_surprise(Beta, Uniform)
def _(p: Uniform, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    return log_beta(a, b) - (a - 1) * _mean_log(p) - (b - 1) * _uniform_mean_log(1 - p.high, 1 - p.low)


@_surprise(Uniform, Beta, ContinuousBernoulli, Uniform)
def _(p: Any, q: Uniform) -> Tensor:
    return q.entropy()


@_surprise(ContinuousBernoulli, Beta, ContinuousBernoulli, Uniform)
def _(p: Any, q: ContinuousBernoulli) -> Tensor:
    return q._log_normalizer(q.logits) - q.logits * p.mean


def _infinite(p: Any, q: Any) -> Tensor:
    return full_like(broadcast_all(p.mean, q.mean)[0], math.inf)


# Each of these has mass where the other has none, whatever their parameters.
for _kind, _wider in {
    Bernoulli: (Poisson,),
    Binomial: (Poisson,),
    Beta: (Exponential, Gamma, Gumbel, Laplace, Normal, Pareto),
    Uniform: (Exponential, Gamma, Gumbel, Laplace, Normal, Pareto),
    ContinuousBernoulli: (Exponential, Gamma, Gumbel, Laplace, Normal, Pareto),
    Pareto: (Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Normal),
    Exponential: (Gumbel, Laplace, Normal),
    Gamma: (Gumbel, Laplace, Normal),
}.items():
    for _other in _wider:
        register_kl(_other, _kind)(_infinite)
