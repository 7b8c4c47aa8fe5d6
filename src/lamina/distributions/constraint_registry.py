"""Maps from free numbers onto a constraint. `biject_to` gives a bijection; `transform_to` may give a simpler map."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lamina.distributions import constraints, transforms
from lamina.distributions.constraints import Constraint
from lamina.distributions.transforms import AffineTransform, ComposeTransform, ExpTransform, SigmoidTransform, Transform

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]

Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """Called with a constraint, it gives a transform onto it."""

    def __init__(self) -> None:
        self._registry: dict[type, Factory] = {}

    def register(self, constraint: Constraint | type[Constraint], factory: Factory | None = None) -> Any:
        """Use `factory(constraint)` for this class of constraints. Without one, this is a decorator."""
        kind = type(constraint) if isinstance(constraint, Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, Constraint)):
            raise TypeError(f"register: expected a constraint or a class of them, got {constraint!r}")
        if factory is None:
            return lambda factory: self.register(kind, factory)
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        if type(constraint) not in self._registry:
            raise NotImplementedError(f"no transform onto {constraint} is registered")
        return self._registry[type(constraint)](constraint)


def _onto_interval(c: Any) -> Transform:
    bounds = c.lower_bound, c.upper_bound
    if all(isinstance(x, int | float) for x in bounds) and bounds == (0, 1):
        return SigmoidTransform()
    return ComposeTransform([SigmoidTransform(), AffineTransform(c.lower_bound, c.upper_bound - c.lower_bound)])


def _with_common_maps() -> ConstraintRegistry:
    onto = ConstraintRegistry()
    onto.register(constraints.real, lambda c: transforms.identity_transform)
    onto.register(
        constraints.less_than, lambda c: ComposeTransform([ExpTransform(), AffineTransform(c.upper_bound, -1)])
    )
    for above in (constraints.greater_than, constraints.greater_than_eq):
        onto.register(above, lambda c: ComposeTransform([ExpTransform(), AffineTransform(c.lower_bound, 1)]))
    for between in (constraints.interval, constraints.half_open_interval):
        onto.register(between, _onto_interval)
    onto.register(constraints.corr_cholesky, lambda c: transforms.CorrCholeskyTransform())
    onto.register(
        constraints.independent,
        lambda c: transforms.IndependentTransform(onto(c.base_constraint), c.reinterpreted_batch_ndims),
    )
    onto.register(constraints.cat, lambda c: transforms.CatTransform(map(onto, c.cseq), c.dim, c.lengths))
    onto.register(constraints.stack, lambda c: transforms.StackTransform(map(onto, c.cseq), c.dim))
    return onto


biject_to, transform_to = _with_common_maps(), _with_common_maps()
biject_to.register(constraints.simplex, lambda c: transforms.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda c: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda c: transforms.LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda c: transforms.PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda c: transforms.PositiveDefiniteTransform())
