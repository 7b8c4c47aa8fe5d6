"""The base of transforms."""

from __future__ import annotations

from copy import copy
from typing import Any

from lamina.core.tensor import Tensor
from lamina.distributions.distribution import Shape


class Transform:
    """A map from `domain` to `codomain`. A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` it remembers its last pair, so that inverting the very tensor that it gave is exact.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    # For Lamina's own transforms: the attributes that say whether two of a class are the same map.
    _defined_by: tuple[str, ...]

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None
        super().__init__()

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{self}: its domain and codomain each have their own event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse map, which shares the cache."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """For a monotone map of numbers, 1 if it rises and -1 if it falls."""
        raise NotImplementedError(f"{type(self).__name__} does not define sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same map with this size of cache."""
        if cache_size == self._cache_size:
            return self
        new = copy(self)
        new._cache_size, new._cached_x_y = cache_size, (None, None)
        return new

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log(abs(det(dy / dx)))` for each event, where `y` is the image of `x`."""
        raise NotImplementedError(f"{type(self).__name__} does not define log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the image of a tensor of this shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of a tensor whose image has this shape."""
        return shape

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or "_defined_by" not in vars(type(self)):
            return self is other
        return all(_are_equal(getattr(self, name), getattr(other, name)) for name in self._defined_by)

    def __hash__(self) -> int:
        return hash(type(self)) if "_defined_by" in vars(type(self)) else id(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _are_equal(a: Any, b: Any) -> bool:
    return bool(same.all() if isinstance(same := a == b, Tensor) else same)


class _InverseTransform(Transform):
    _defined_by = ("_inv",)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    domain = property(lambda self: self._inv.codomain)
    codomain = property(lambda self: self._inv.domain)
    bijective = property(lambda self: self._inv.bijective)
    sign = property(lambda self: self._inv.sign)
    inv = property(lambda self: self._inv)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self._inv})"
