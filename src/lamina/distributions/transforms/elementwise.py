"""Transforms of single numbers."""

from __future__ import annotations

import math
from typing import Any

from lamina.core import layout
from lamina.core.dtypes import finfo
from lamina.core.spec import Size
from lamina.core.tensor import Tensor
from lamina.distributions import constraints
from lamina.distributions.distribution import Distribution, Shape
from lamina.distributions.transforms.base import Transform
from lamina.distributions.utils import _sum_rightmost, broadcast_all
from lamina.ops.array.creation import full_like
from lamina.ops.nn.activations import log_sigmoid, softplus


def inside_unit_interval(x: Tensor) -> Tensor:
    return x.clamp(finfo(x.dtype).tiny, 1 - finfo(x.dtype).eps)


class _Rising(Transform):
    bijective, sign = True, 1
    domain: Any = constraints.real


class ExpTransform(_Rising):
    """`exp(x)`"""

    codomain, _defined_by = constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """`1 / (1 + exp(-x))`, which stays clear of 0 and 1."""

    codomain, _defined_by = constraints.unit_interval, ()

    def _call(self, x: Tensor) -> Tensor:
        return inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        y = inside_unit_interval(y)
        return y.log() - (-y).log1p()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x) + log_sigmoid(-x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`"""

    codomain, _defined_by = constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x)


class TanhTransform(_Rising):
    """`tanh(x)`. It rounds to ±1 early, where only a cache can invert it."""

    codomain, _defined_by = constraints.interval(-1.0, 1.0), ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x + log_sigmoid(2 * x))


class CumulativeDistributionTransform(_Rising):
    """`distribution.cdf(x)`"""

    domain = property(lambda self: self.distribution.support)
    codomain = constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class AbsTransform(Transform):
    """`abs(x)`"""

    domain, codomain, _defined_by = constraints.real, constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Broadcasting(Transform):
    """A bijection whose parameters broadcast with its argument."""

    bijective = True

    def forward_shape(self, shape: Shape) -> Shape:
        shapes = [tuple(getattr(getattr(self, name), "shape", ())) for name in self._defined_by]
        return Size(layout.broadcast(type(self).__name__, tuple(shape), *shapes))

    inverse_shape = forward_shape


class PowerTransform(_Broadcasting):
    """`x ** exponent`"""

    domain = codomain = constraints.positive
    sign = property(lambda self: self.exponent.sign())
    _defined_by = ("exponent",)

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AffineTransform(_Broadcasting):
    """`loc + scale * x`, for events of `event_dim` dimensions."""

    _defined_by = ("loc", "scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    @property
    def domain(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self._event_dim) if self._event_dim else constraints.real

    codomain = domain

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else full_like(x, self.scale)
        return _sum_rightmost(broadcast_all(scale.abs().log(), x)[0], self._event_dim)
