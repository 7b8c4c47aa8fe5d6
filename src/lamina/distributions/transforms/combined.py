"""Transforms made of others."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from lamina.core.tensor import Tensor
from lamina.distributions import constraints
from lamina.distributions.constraints import Constraint
from lamina.distributions.distribution import Shape
from lamina.distributions.transforms.base import Transform
from lamina.distributions.utils import _sum_rightmost
from lamina.ops.array.creation import zeros_like
from lamina.ops.array.joining import cat, stack


def _with_cache(transforms: Iterable[Transform], cache_size: int) -> list[Transform]:
    return [x.with_cache(cache_size) if cache_size else x for x in transforms]


def with_event_dim(constraint: Constraint, event_dim: int) -> Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


def _last_set(steps: Sequence[tuple[Constraint, Constraint]]) -> Constraint:
    """Where a chain of maps between these sets ends, with events as large as any of them needs."""
    event_dim = 0
    for source, target in steps:
        event_dim = max(event_dim - source.event_dim, 0) + target.event_dim
    return with_event_dim(steps[-1][1], event_dim) if steps else constraints.real


class ComposeTransform(Transform):
    """Each of `parts` in turn."""

    domain = property(lambda self: _last_set([(x.codomain, x.domain) for x in reversed(self.parts)]))
    codomain = property(lambda self: _last_set([(x.domain, x.codomain) for x in self.parts]))
    bijective = property(lambda self: all(x.bijective for x in self.parts))
    sign = property(lambda self: math.prod(x.sign for x in self.parts))
    inv = property(lambda self: ComposeTransform([x.inv for x in reversed(self.parts)]))
    _defined_by = ("parts",)

    def __init__(self, parts: Iterable[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = _with_cache(parts, cache_size)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if cache_size == self._cache_size else ComposeTransform(self.parts, cache_size)

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total: Any = 0 if self.parts else zeros_like(x)
        event_dim = self.domain.event_dim
        for number, part in enumerate(self.parts, 1):
            image = y if number == len(self.parts) else part(x)
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, image), event_dim - part.domain.event_dim)
            x, event_dim = image, event_dim + part.codomain.event_dim - part.domain.event_dim
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"ComposeTransform({', '.join(map(repr, self.parts))})"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """The same map, with `reinterpreted_batch_ndims` more dimensions in each event."""

    domain = property(lambda self: constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims))
    codomain = property(
        lambda self: constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)
    )
    bijective = property(lambda self: self.base_transform.bijective)
    sign = property(lambda self: self.base_transform.sign)
    _defined_by = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.base_transform,) = _with_cache([base_transform], cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    def _events(self, x: Tensor, constraint: Constraint) -> Tensor:
        if x.ndim < constraint.event_dim:
            raise ValueError(f"{self}: expected at least {constraint.event_dim} dimensions, got {x.ndim}")
        return x

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(self._events(x, self.domain))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(self._events(y, self.codomain))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"IndependentTransform({self.base_transform}, {self.reinterpreted_batch_ndims})"


class CatTransform(Transform):
    """One transform for each stretch along `dim`. By default each has the length 1."""

    domain = property(lambda self: constraints.cat([x.domain for x in self.transforms], self.dim, self.lengths))
    codomain = property(lambda self: constraints.cat([x.codomain for x in self.transforms], self.dim, self.lengths))
    bijective = property(lambda self: all(x.bijective for x in self.transforms))
    length = property(lambda self: sum(self.lengths))
    _defined_by = ("transforms", "dim", "lengths")

    def __init__(
        self, tseq: Iterable[Transform], dim: int = 0, lengths: Iterable[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = _with_cache(tseq, cache_size), dim
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)

    def _pieces(self, *values: Tensor) -> Iterable[Any]:
        return zip(self.transforms, *[x.split(self.lengths, self.dim) for x in values], strict=True)

    def _call(self, x: Tensor) -> Tensor:
        return cat([each(piece) for each, piece in self._pieces(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return cat([each.inv(piece) for each, piece in self._pieces(y)], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim = self.event_dim
        terms = [
            _sum_rightmost(t.log_abs_det_jacobian(a, b), event_dim - t.event_dim) for t, a, b in self._pieces(x, y)
        ]
        batch_dim = self.dim % x.ndim - x.ndim + event_dim
        return cat(terms, batch_dim) if batch_dim < 0 else stack(terms).sum(0)


class StackTransform(Transform):
    """One transform for each slice along `dim`."""

    domain = property(lambda self: constraints.stack([x.domain for x in self.transforms], self.dim))
    codomain = property(lambda self: constraints.stack([x.codomain for x in self.transforms], self.dim))
    bijective = property(lambda self: all(x.bijective for x in self.transforms))
    _defined_by = ("transforms", "dim")

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = _with_cache(tseq, cache_size), dim

    def _slices(self, *values: Tensor) -> Iterable[Any]:
        return zip(self.transforms, *[x.unbind(self.dim) for x in values], strict=True)

    def _call(self, x: Tensor) -> Tensor:
        return stack([each(piece) for each, piece in self._slices(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return stack([each.inv(piece) for each, piece in self._slices(y)], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return stack([each.log_abs_det_jacobian(a, b) for each, a, b in self._slices(x, y)], self.dim)
