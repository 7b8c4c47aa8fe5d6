"""The Kullback-Leibler divergence, by a rule for each pair of classes."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from lamina.core.tensor import Tensor
from lamina.distributions.distribution import Distribution

__all__ = ["kl_divergence", "register_kl"]

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Tensor])
_KL_REGISTRY: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[Rule], Rule]:
    """A decorator for `rule(p, q)`, which then serves these classes and their subclasses, unless a closer one does."""
    for kind in (type_p, type_q):
        if not isinstance(kind, type):  # other libraries have a base class of their own
            raise TypeError(f"register_kl: expected a class of distributions, got {kind!r}")

    def register(rule: Rule) -> Rule:
        _KL_REGISTRY[type_p, type_q] = rule
        _rule_for.cache_clear()
        return rule

    return register


@lru_cache(256)
def _rule_for(type_p: type, type_q: type) -> Callable[[Any, Any], Tensor]:
    ps, qs = type_p.__mro__, type_q.__mro__
    matches = [(ps.index(p), qs.index(q)) for p, q in _KL_REGISTRY if p in ps and q in qs]
    if not matches:
        raise NotImplementedError(f"kl_divergence: no rule for {type_p.__name__} and {type_q.__name__} is registered")
    by_p, by_q = (_KL_REGISTRY[ps[i], qs[j]] for i, j in (min(matches), min(matches, key=lambda x: x[::-1])))
    if by_p is not by_q:
        problem = f"kl_divergence: two rules fit {type_p.__name__} and {type_q.__name__}; register one for both"
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    return by_p


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws of `p`, in closed form."""
    return _rule_for(type(p), type(q))(p, q)  # type: ignore[arg-type]
