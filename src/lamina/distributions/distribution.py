"""The bases of distributions."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.autodiff.tape.engine import grad
from lamina.core import layout
from lamina.core.spec import Size
from lamina.core.tensor import Tensor
from lamina.distributions import constraints
from lamina.distributions.utils import _sum_rightmost, lazy_property
from lamina.ops.checks import holds

Shape: TypeAlias = Sequence[int]
SCALAR = Size(())


def _undefined(distribution: Distribution, name: str) -> NotImplementedError:
    return NotImplementedError(f"{type(distribution).__name__} does not define {name}")


def _abstract(name: str) -> Any:
    """A property for subclasses to replace, with another or with a constant."""

    def fail(distribution: Distribution) -> Any:
        raise _undefined(distribution, name)

    return property(fail)


class Distribution:
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`.

    Parameters are checked against `arg_constraints`, and values against `support`, unless `validate_args` is false.
    """

    has_rsample: Any = False
    has_enumerate_support: Any = False
    arg_constraints: Any = _abstract("arg_constraints")
    support: Any = _abstract("support")
    mean: Any = _abstract("mean")
    mode: Any = _abstract("mode")
    variance: Any = _abstract("variance")

    _validate_args = __debug__
    # The attributes that `expand` expands: tensors and distributions whose shapes start with the batch shape.
    _batched: tuple[str, ...]

    def __init__(
        self, batch_shape: Shape = SCALAR, event_shape: Shape = SCALAR, validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            _validate_parameters(self)
        super().__init__()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Switch the checks on or off for distributions that do not say."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, got {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distribution with a larger batch shape. Its parameters are views."""
        owner = next((kind for kind in type(self).__mro__ if "_batched" in vars(kind)), None)
        if owner is None:
            raise _undefined(self, "expand")
        new, shape, rank = self._get_checked_instance(owner, _instance), Size(batch_shape), len(self.batch_shape)
        for name, x in vars(self).items():
            if name in self._batched:
                setattr(new, name, x.expand(shape + (x.shape if isinstance(x, Tensor) else x.batch_shape)[rank:]))
            elif not isinstance(getattr(type(self), name, None), lazy_property):
                vars(new).setdefault(name, x)
        new._batch_shape = shape
        return new

    def sample(self, sample_shape: Shape = SCALAR) -> Tensor:
        """Draws, which have no gradient."""
        return in_grad_mode(False, self.rsample, sample_shape)

    def rsample(self, sample_shape: Shape = SCALAR) -> Tensor:
        """Draws that are differentiable in the parameters."""
        raise _undefined(self, "rsample")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`"""
        return self.sample(Size((n,)))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the mass, at `value`."""
        raise _undefined(self, "log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is at most `value`."""
        raise _undefined(self, "cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise _undefined(self, "icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension. Without `expand`, the batch dimensions have size 1."""
        raise _undefined(self, "enumerate_support")

    def entropy(self) -> Tensor:
        """The mean of `-log_prob`."""
        raise _undefined(self, "entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy)`"""
        return self.entropy().exp()

    # Subclasses that were written for PyTorch call these three.

    def _extended_shape(self, sample_shape: Shape = SCALAR) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _validate_sample(self, value: Tensor) -> None:
        name, shape = type(self).__name__, self._extended_shape()
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a tensor, not {type(value).__name__}")
        fits = all(a == b or 1 in (a, b) for a, b in zip(value.shape[::-1], shape[::-1]))
        if not fits or value.shape[max(0, value.ndim - len(self._event_shape)) :] != self._event_shape:
            shapes = f"batch shape {tuple(self._batch_shape)} and event shape {tuple(self._event_shape)}"
            raise ValueError(f"{name}: a value of shape {tuple(value.shape)} does not fit the {shapes}")
        support = _declared(self, "support")
        if support is not None and not holds(support.check(value)):
            raise ValueError(f"{name}: expected values within the support {support}, got {value}")

    def _get_checked_instance(self, cls: type[Any], _instance: Any = None) -> Any:
        if _instance is None and type(self).__init__ is not cls.__init__:
            raise NotImplementedError(f"{type(self).__name__} has its own __init__, so it must define expand")
        return object.__new__(type(self)) if _instance is None else _instance

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = [f"{name}: {x if x.numel() == 1 else x.shape}" for name, x in given.items()]
        return f"{type(self).__name__}({', '.join(shown)})"


def _declared(distribution: Distribution, name: str) -> Any:
    try:
        return getattr(distribution, name)
    except NotImplementedError:
        problem = f"{type(distribution).__name__} does not define {name}; define it, or pass validate_args=False"
        warnings.warn(problem, stacklevel=3)
        return None


def _validate_parameters(distribution: Distribution) -> None:
    kind = type(distribution)
    for name, constraint in (_declared(distribution, "arg_constraints") or {}).items():
        is_derived = name not in vars(distribution) and isinstance(getattr(kind, name, None), lazy_property)
        if is_derived or constraints.is_dependent(constraint):
            continue
        if not holds(constraint.check(value := getattr(distribution, name))):
            raise ValueError(f"{kind.__name__}: expected parameter {name} to satisfy {constraint}, got {value}")


def checked(distribution: Distribution, value: Tensor) -> Tensor:
    """`value`, which is checked if the distribution asks for that."""
    if distribution._validate_args:
        distribution._validate_sample(value)
    return value


def enumerated(distribution: Distribution, values: Tensor, expand: bool) -> Tensor:
    """A list of events, in the shape that `enumerate_support` gives."""
    values = values.reshape(len(values), *[1] * len(distribution.batch_shape), *distribution.event_shape)
    return values.expand(distribution._extended_shape((len(values),))) if expand else values


def only_one(distribution: Distribution, **arguments: Any) -> tuple[str, Any]:
    """The name and value of the one that is given, among several ways to give the same parameter."""
    given = [item for item in arguments.items() if item[1] is not None]
    if len(given) != 1:
        raise ValueError(f"{type(distribution).__name__}: give exactly one of {', '.join(arguments)}")
    return given[0]


def common_batch(distribution: Distribution, *shapes: Shape) -> Size:
    return Size(layout.broadcast(type(distribution).__name__, *map(tuple, shapes)))


class ExponentialFamily(Distribution):
    """Densities `exp(<t(x), θ> - F(θ) + k(x))`. A subclass that gives θ as `_natural_params`, F as `_log_normalizer`
    and the mean of k as `_mean_carrier_measure` gets its entropy and divergence from the derivatives of F.
    """

    _natural_params: Any = _abstract("_natural_params")
    _mean_carrier_measure: Any = _abstract("_mean_carrier_measure")
    _log_normalizer: Any = _abstract("_log_normalizer")

    def entropy(self) -> Tensor:
        carrier = self._mean_carrier_measure
        return tangent_plane(self, [0] * len(self._natural_params)) - carrier


def tangent_plane(distribution: ExponentialFamily, at: Sequence[Any]) -> Tensor:
    """The height at `at` of the plane that touches the log-normalizer at this distribution's natural parameters."""

    def differentiate() -> tuple[Any, ...]:
        natural = [x.clone() if x.requires_grad else x.detach().requires_grad_() for x in parameters]
        height = distribution._log_normalizer(*natural)
        return height, grad(height.sum(), natural, create_graph=True)

    parameters = distribution._natural_params
    height, slopes = in_grad_mode(True, differentiate)
    for here, there, slope in zip(parameters, at, slopes):
        height = height + _sum_rightmost((there - here) * slope, slope.ndim - len(distribution.batch_shape))
    return height
