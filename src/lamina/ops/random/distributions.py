"""Draws from distributions other than the uniform and the normal one. They are computed in float64."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.dtypes import BOOLEAN, FLOATING, INTEGER
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.opaque import Opaque, Optionals
from lamina.core.recording.declarations import does
from lamina.core.tensor import Operand, Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import shaped
from lamina.ops.array.ranges import arange
from lamina.ops.array.searching import bisected
from lamina.ops.checks import holds
from lamina.ops.chunking import Cut, in_blocks
from lamina.ops.random.basic import blank, open_uniform, rand, randint
from lamina.ops.random.generators import Generator, reserve
from lamina.ops.registry import method, op
from lamina.transforms.staging.fused import Fused, fused

# Rejection may take this many rounds. Each accepts more than two draws in three, so it never needs them all.
_ROUNDS = 64
# Among fewer, drawing all again is quicker than picking out the rejected.
_FEW_DRAWS = 1024
# Counts with a smaller mean are found by adding up their probabilities.
_SMALL_MEAN = 10


def _uniforms(like: Tensor, seed: Tensor, offset: Tensor, total: Operand, count: int) -> list[Tensor]:
    """`count` draws, whose counters lie `total` apart."""
    return [open_uniform(like, seed, offset + n * total) for n in range(count)]


def _gaussian(radius: Tensor, angle: Tensor) -> Tensor:
    return p.sqrt(-2 * p.log(radius)) * p.cos(2 * math.pi * angle)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "exponential_": lambda u, v, rate, _: -p.log(u) / rate,
    "cauchy_": lambda u, v, median, sigma: median + sigma * p.tan(math.pi * (u - 0.5)),
    "log_normal_": lambda u, v, mean, std: p.exp(mean + std * _gaussian(u, v)),
    "geometric_": lambda u, v, log_of_failure, _: p.ceil(p.log(u) / log_of_failure),
}


@fused(widen=False)
def _transformed(like: Tensor, seed: Tensor, offset: Tensor, name: str, first: float, second: float) -> Tensor:
    dtypes.require(name, like.dtype, (INTEGER, FLOATING) if name == "geometric_" else (FLOATING,))
    return converted(_FORMULAS[name](*_uniforms(like, seed, offset, like.numel(), 2), first, second), like.dtype)


def _overwrite(name: str, input: Tensor, generator: Generator | None, first: float, second: float = 0.0) -> Tensor:
    draw = reserve(generator, 2 * input.numel(), input.device)
    return _transformed(blank(input), *draw, name, float(first), float(second), out=input)


def _require_positive(name: str, parameter: str, value: float) -> None:
    if not value > 0:
        raise RuntimeError(f"{name}: {parameter} must be positive, got {value}")


@method
@shortcut
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Overwrite with values of density `lambd * exp(-lambd * x)`."""
    _require_positive("exponential_", "lambd", lambd)
    return _overwrite("exponential_", input, generator, lambd)


@method
@shortcut
def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Overwrite with values of density `sigma / (π * ((x - median)² + sigma²))`."""
    _require_positive("cauchy_", "sigma", sigma)
    return _overwrite("cauchy_", input, generator, median, sigma)


@method
@shortcut
def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Overwrite with values whose logarithms are normal, with this `mean` and `std`."""
    _require_positive("log_normal_", "std", std)
    return _overwrite("log_normal_", input, generator, mean, std)


@method
@shortcut
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Overwrite with the number of trials up to the first success, if each succeeds with probability `p`."""
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_: p must lie between 0 and 1, got {p}")
    return _overwrite("geometric_", input, generator, math.log1p(-p))


@method
@shortcut
def random_(input: Tensor, *bounds: int | None, generator: Generator | None = None, **named: int | None) -> Tensor:
    """Overwrite with integers drawn evenly: `random_(to)` or `random_(from, to)`, without `to` itself.

    They start at 0 by default, and go as far as the dtype holds every integer.
    """
    dtypes.require("random_", dtype := input.dtype, (BOOLEAN, INTEGER, FLOATING))
    given = [*bounds, *[named.pop(name) for name in ("from", "to") if name in named]]
    if named or len(given) > 2:
        raise TypeError(f"random_: expected the bounds `from` and `to`, got {[*given, *named]}")
    low, high = (0, *given, None)[:2] if len(given) < 2 else given
    if dtype.is_floating_point:
        end = int(2 / dtypes.finfo(dtype).eps) + 1
    else:
        end = 2 if dtype is dtypes.bool else dtypes.iinfo(dtype).max + 1
    low, high = operator.index(low), end if high is None else operator.index(high)  # type: ignore[arg-type]
    if dtype.is_floating_point and max(-low, high - 1) > dtypes.finfo(dtype).max:
        raise DTypeError(f"random_: the range from {low} to {high} does not fit {dtype}")
    return input.copy_(randint(low, high, input.shape, generator=generator, dtype=dtype, device=input.device))


@fused(widen=False)
def _race(weights: Tensor, seed: Tensor, offset: Tensor) -> Tensor:
    """Weights over exponential waiting times: their order is a draw without replacement."""
    fractions = open_uniform(weights, seed, offset)
    return converted(weights, fractions.dtype) / -p.log(fractions)


@fused(widen=False)
def _are_weights(rows: Tensor) -> Tensor:
    return ((rows >= 0) & rows.isfinite()).all() & (rows.amax(-1) > 0).all()


@op
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Indices along the last dimension, drawn in proportion to the weights there."""
    dtypes.require("multinomial", input.dtype, (FLOATING,))
    if input.ndim not in (1, 2) or num_samples < 1 or not 0 < (1 if replacement else num_samples) <= input.shape[-1]:
        raise ShapeError(f"multinomial: cannot draw {num_samples} samples from weights of shape {input._spec.shape}")
    weights = input.detach()
    if not holds(_are_weights(weights)):
        raise RuntimeError("multinomial: weights must be finite and not negative, and each row needs a positive one")
    if not replacement or num_samples == 1:
        times = _race(weights, *reserve(generator, weights.numel(), weights.device))
        return times.argmax(-1, keepdim=True) if num_samples == 1 else times.topk(num_samples).indices
    shape, wide = (*weights.shape[:-1], num_samples), input.device.widest()
    operands = weights, rand(shape, generator=generator, dtype=wide, device=input.device)
    return in_blocks("multinomial", _quantiles, operands, [Cut(0, (0, 0))] * (input.ndim - 1), 16 * weights.numel())


def _quantiles(weights: Tensor, fractions: Tensor) -> Tensor:
    """The first index at which the running sum of a row's weights passes each of these fractions of their total."""
    totals = weights.cumsum(-1, dtype=fractions.dtype)
    return bisected(totals, fractions * totals[..., -1:], right=True).clamp(max=weights.shape[-1] - 1)


@does("draws random numbers by rejection")
def _by_rejection(
    name: str, attempt: Callable[..., Tensor], generator: Generator | None, *parameters: Tensor
) -> Tensor:
    """Repeat `attempt(like, seed, offset, total, *parameters)`, which gives -1 where it rejects, until none is -1.

    An attempt may use four counters for each element. Those of all rounds are reserved, used or not, so that later
    draws do not depend on these values.
    """
    shape = layout.broadcast(name, *[x._spec.shape for x in parameters])
    total, device = math.prod(shape), parameters[0].device
    seed, offset = reserve(generator, 4 * total * _ROUNDS, device)

    def draw(*operands: Any) -> Tensor:
        *parts, positions = operands
        parts, like = [converted(x, dtypes.float64) for x in parts], shaped((len(positions),), dtypes.float64, device)
        found = attempt(like, seed, first := offset + positions.start, total, *parts)
        for round in range(1, _ROUNDS):
            if holds(found != -1):
                break
            start = first + 4 * total * round
            if state.observer is not None or len(positions) < _FEW_DRAWS:
                found = p.where(found == -1, attempt(like, seed, start, total, *parts), found)
                continue
            (again,) = (found == -1).nonzero(as_tuple=True)
            # Each keeps its own counters. Repeats round their number up, so that few sizes are planned.
            again = again[arange(1 << len(again).bit_length(), device=device) % len(again)]
            starts = again - arange(len(again), device=device) + start
            found[again] = attempt(
                shaped((len(again),), dtypes.float64, device), seed, starts, total, *[x[again] for x in parts]
            )
        return found

    operands = [*[x.detach().expand(shape).reshape(total) for x in parameters], range(total)]
    return in_blocks(name, draw, operands, [Cut(0, (0,) * len(operands))], 96 * total).reshape(shape)


def _large_count(u: Tensor, v: Tensor, hat: tuple[Tensor, ...], log_mass: Callable[[Tensor], Tensor]) -> Tensor:
    """Hörmann's transformed rejection, under a `hat` of this tail weight, width, centre and height."""
    (tails, width, centre, height), margin = hat, 0.5 - p.abs(u - 0.5)
    count = p.floor((2 * tails / margin + width) * (u - 0.5) + centre)
    is_rejected = (count < 0) | (p.log(v * height / (tails / (margin * margin) + width)) > log_mass(count))
    return p.where(is_rejected, -1, count)


def _counts(
    name: str, small: Fused, attempt: Fused, are_small: bool, generator: Generator | None, *parameters: Tensor
) -> Tensor:
    """`_by_rejection`. If every mean is small then nothing is rejected, and `small` gives the same in one pass."""
    dtype, device = parameters[0].dtype, parameters[0].device
    if not are_small:
        return converted(_by_rejection(name, attempt, generator, *parameters), dtype)
    like = shaped(layout.broadcast(name, *[x._spec.shape for x in parameters]), dtype, device)
    draw = reserve(generator, 4 * like.numel() * _ROUNDS, device)
    return small(like, *draw, *[x.detach() for x in parameters]).contiguous()


@fused(widen=False)
def _small_poisson(like: Tensor, seed: Tensor, offset: Tensor, rate: Tensor) -> Tensor:
    u, rate = open_uniform(like, seed, offset), converted(rate, dtypes.float64)
    return converted(p.count_at(u * p.exp(rate), rate, 0.0), like.dtype)


@fused
def _poisson(like: Tensor, seed: Tensor, offset: Tensor, total: Operand, rate: Tensor) -> Tensor:
    width = 0.931 + 2.53 * p.sqrt(rate)
    hat = 0.02483 * width - 0.059, width, rate + 0.43, 1.1239 + 1.1328 / (width - 3.4)
    u, v = _uniforms(like, seed, offset, total, 2)
    large = _large_count(u, v, hat, lambda k: k * p.log(rate) - rate - p.lgamma(k + 1))
    small = _small_poisson(like, seed, offset, p.where(is_small := rate < _SMALL_MEAN, rate, 0))
    return p.where(is_small, small, p.where(rate == math.inf, rate, large))


@fused(widen=False)
def _are_small_rates(rate: Tensor) -> Tensor:
    return ((rate >= 0) & (rate < _SMALL_MEAN)).all()


@op(is_method=False)
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """For each rate, a count from the Poisson distribution."""
    dtypes.require("poisson", input.dtype, (FLOATING,))
    if not (are_small := holds(_are_small_rates(input))) and not holds(input >= 0):
        raise RuntimeError("poisson: rates must not be negative or NaN")
    return _counts("poisson", _small_poisson, _poisson, are_small, generator, input)


def _trials(n: Tensor, prob: Tensor) -> tuple[Tensor, Tensor]:
    """Their number, and the probability of the rarer outcome, which is the one that is counted."""
    n, prob = converted(n, dtypes.float64), converted(prob, dtypes.float64)
    return n.clamp(min=0), p.minimum(prob, 1 - prob).clamp(min=0)


@fused(widen=False)
def _small_binomial(like: Tensor, seed: Tensor, offset: Tensor, count: Tensor, prob: Tensor) -> Tensor:
    u, (n, rare) = open_uniform(like, seed, offset), _trials(count, prob)
    odds = rare / (1 - rare)
    found = p.count_at(u * p.exp(-n * p.log1p(-rare)), odds * n, odds)
    return converted(p.where(prob > 0.5, n - found, found), like.dtype)


@fused
def _binomial(like: Tensor, seed: Tensor, offset: Tensor, total: Operand, count: Tensor, prob: Tensor) -> Tensor:
    (u, v), (n, rare) = _uniforms(like, seed, offset, total, 2), _trials(count, prob)
    odds, deviation, mode = rare / (1 - rare), p.sqrt(n * rare * (1 - rare)), p.floor((n + 1) * rare)
    width = 1.15 + 2.53 * deviation
    hat = 0.0248 * width + 0.01 * rare - 0.0873, width, n * rare + 0.5, (2.83 + 5.1 / width) * deviation

    def log_weight(k: Tensor) -> Tensor:
        return p.where(k > n, -math.inf, k * p.log(odds) - p.lgamma(k + 1) - p.lgamma(n - k + 1))

    large = _large_count(u, v, hat, lambda k: log_weight(k) - log_weight(mode))
    large = p.where((prob > 0.5) & (large != -1), n - large, large)
    is_small = n * rare < _SMALL_MEAN
    return p.where(is_small, _small_binomial(like, seed, offset, p.where(is_small, n, 0), prob), large)


@fused(widen=False)
def _are_few_trials(count: Tensor, prob: Tensor) -> Tensor:
    return (p.mul(*_trials(count, prob)) < _SMALL_MEAN).all()


@op(is_method=False)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The number of successes in `count` trials, each of which succeeds with probability `prob`."""
    if not (count.dtype.is_floating_point and prob.dtype.is_floating_point):
        raise ValueError(f"binomial: expected floating-point count and prob, got {count.dtype} and {prob.dtype}")
    return _counts("binomial", _small_binomial, _binomial, holds(_are_few_trials(count, prob)), generator, count, prob)


@fused
def _gamma(like: Tensor, seed: Tensor, offset: Tensor, total: Operand, concentration: Tensor) -> Tensor:
    """Marsaglia and Tsang's method. A concentration below 1 is raised by 1, and the draw scaled down to match."""
    radius, angle, u, shrink = _uniforms(like, seed, offset, total, 4)
    x, d = _gaussian(radius, angle), p.where(concentration < 1, concentration + 1, concentration) - 1 / 3
    cube = (1 + x / p.sqrt(9 * d)) ** 3
    is_rejected = (cube <= 0) | (p.log(u) >= 0.5 * x * x + d * (1 - cube + p.log(cube)))
    return p.where(is_rejected, -1, d * cube * p.where(concentration < 1, p.pow(shrink, 1 / concentration), 1))


@fused
def standard_gamma_grad(input: Tensor, output: Tensor) -> Tensor:
    """How a gamma variate `output` moves with its concentration `input`, while its quantile stays the same.

    With a for the concentration and x for the variate, that is the integral over s > 0 of
    `x (s ± (log x - digamma(a))) exp(±a s - x expm1(±s))`, with either sign: the one is taken that leads away from the
    bulk of the distribution. The rule is the trapezoidal one in t, where s is proportional to `exp(t - exp(-t))`.
    """
    a, x = (converted(each, dtypes.float64).unsqueeze(-1) for each in (input, output))
    goes_up, decay = x > a.clamp(min=0.1), p.abs(a - x) + p.sqrt(x)
    sign, decay = p.where(goes_up, 1, -1), p.where(goes_up, decay, p.minimum(decay, a))
    t = converted(p.positions(shape=(64,), device=x.device), dtypes.float64) / 8 - 3.25
    s = p.exp(t - p.exp(-t)) / decay
    heights = (s + sign * (p.log(x) - p.digamma(a))) * p.exp(sign * a * s - x * p.expm1(sign * s))
    return converted((x * heights * s * (1 + p.exp(-t))).sum(-1) / 8, input.dtype)


class _Reparameterized(Opaque):
    """Passes a variate through, and gives it its derivative by the concentration. `vmap` would undo a fused rule."""

    name, reads = "StandardGamma", (0, 2)

    def forward(self, *operands: Tensor) -> tuple[Tensor, ...]:
        concentration, variate = operands
        return (converted(variate.clamp(min=dtypes.finfo(concentration.dtype).tiny), concentration.dtype),)

    def backward(self, values: Any, cotangents: Any, wanted: Sequence[bool]) -> Optionals:
        return [cotangents[0] * standard_gamma_grad(values[0], values[2]), None]

    def jvp(self, values: Any, tangents: Any) -> Optionals:
        return [tangents[0] * standard_gamma_grad(values[0], values[2])]

    def batch(self, vmap: Any, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return (vmap.wrap(self(*map(vmap.items, operands))[0]),)


def standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """For each concentration, a draw from the gamma distribution of rate 1, which has a derivative by it."""
    dtypes.require("_standard_gamma", input.dtype, (FLOATING,))
    return _Reparameterized()(input, _by_rejection("gamma", _gamma, generator, input))[0]


def sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """For the concentrations along the last dimension, a draw from the Dirichlet distribution."""
    dtypes.require("_sample_dirichlet", input.dtype, (FLOATING,))
    weights, limits = standard_gamma(converted(input, dtypes.float64), generator), dtypes.finfo(input.dtype)
    return converted((weights / weights.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2), input.dtype)
