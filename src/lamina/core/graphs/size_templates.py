"""Plans for sizes that have not been seen, from a formula.

Planning is arithmetic on sizes, and comparisons that seldom change their answers. So once an op has been planned a few
times, it is planned again on extents, and what that did is printed as a Python function. For other sizes the function
gives the very numbers that planning would, or else the guard that failed. Such a guard leads to the next function.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from lamina.base.bounded_cache import BoundedCache
from lamina.base.system import fork_lock
from lamina.core.graphs.extent import printing
from lamina.core.plan import Plan
from lamina.core.spec import Spec, intern

P = TypeVar("P", bound=Plan)
Make = Callable[[Sequence[Spec], Any], P]

# Printing a function takes as long as ten plans. A model whose sizes are fixed seldom has this many of one form.
PLANS_BEFORE_TEMPLATE = 5
_MOST_BRANCHES = 64


@dataclass(slots=True)
class Branch:
    """The sizes for which all the guards on the way here failed."""

    # From the numbers of the operands: a list of the plan's own, or else a guard's number and the answer that it got.
    formula: Callable[..., Any] | None = None
    model: Plan | None = None
    link: Callable[..., Any] | None = None
    branches: dict[tuple[int, Any], Branch] = field(default_factory=dict)
    plans: int = 0
    refusal: str | None = None


def _split(static: tuple[Any, ...], numbers: list[Any]) -> tuple[Any, ...]:
    """Move the sizes above 1 in nested tuples to a list, and give what is left."""
    form: list[Any] = []
    for x in static:
        if (kind := type(x)) is int and x > 1:
            numbers.append(x)
            form.append(kind)
        else:
            form.append(_split(x, numbers) if kind is tuple else x)
    return tuple(form)


def _joined(form: Any, numbers: Any) -> Any:
    if type(form) is tuple:
        return tuple([_joined(x, numbers) for x in form])
    return next(numbers) if form is int else form


def _form_of(spec: Spec) -> tuple[Any, tuple[int, ...]]:
    if spec.is_row_major and (not spec.shape or min(spec.shape) > 1):
        spec.form = (spec.device, spec.dtype, (int,) * len(spec.shape), None), spec.shape
        return spec.form
    numbers: list[int] = []
    dims = _split(spec.shape, numbers), None if spec.is_row_major else _split(spec.strides, numbers)
    spec.form = (spec.device, spec.dtype, *dims), tuple(numbers)
    return spec.form


def _on_extents(spec: Spec, form: Any, numbers: Any) -> Spec:
    shape, strides = _joined(form[2:], numbers)
    return spec if spec.is_number else intern(spec.dtype, spec.device, shape, strides)


def _print(branch: Branch, model: Plan, make: Make[Any], specs: Sequence[Spec], forms: Any, numbers: Any) -> None:
    if (described := model.described()) is None:
        return
    with fork_lock, printing(numbers) as (extents, inputs):
        remaining = iter(inputs)
        operands = [_on_extents(spec, form, remaining) for spec, form in zip(specs, forms)]
        formula = extents.printed(make(operands, _joined(forms[-1], remaining)).described()[0])
    if formula(*numbers) != described[0]:
        raise TypeError("it is lowered otherwise on extents")
    branch.model, branch.link, branch.formula = model, described[1], formula


def planned(templates: BoundedCache[Branch], kind: Hashable, specs: Sequence[Spec], sized: Any, make: Make[P]) -> P:
    """`make(specs, sized)`. The `kind` stands for all else that this depends on, and `sized` is nested tuples."""
    forms, numbers = [], list[Any]()
    for spec in specs:
        form, own = spec.form or _form_of(spec)
        forms.append(form)
        numbers += own
    forms.append(sized and _split(sized, numbers))
    branch = templates.get(key := (kind, *forms)) or templates.put(key, Branch())
    while branch.formula is not None:
        if type(found := branch.formula(*numbers)) is list:
            return branch.model.resized(specs, found, branch.link, partial(make, specs, sized))  # type: ignore[union-attr, return-value]
        if found not in branch.branches and len(branch.branches) >= _MOST_BRANCHES:
            return make(specs, sized)
        branch = branch.branches.get(found) or branch.branches.setdefault(found, Branch())
    plan = make(specs, sized)
    branch.plans += 1
    if branch.plans == PLANS_BEFORE_TEMPLATE:
        try:
            _print(branch, plan, make, specs, forms, numbers)
        except Exception as error:  # an extent is no `int`. These sizes go on being planned in full
            branch.refusal = repr(error)
    return plan
