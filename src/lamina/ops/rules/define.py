"""Ways to state an op's derivative. Each is stated once, as a JVP; linear ops also have a transpose.

A transpose is the adjoint, so it conjugates. Rules need not broadcast or promote their result; that is done for them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

from lamina.autodiff.cotangents import zeros
from lamina.core import primitives as p
from lamina.core.dispatch import Op
from lamina.core.tensor import Tensor, spec_of

Rule: TypeAlias = Callable[..., Any]


def jvp_rule(op: Op) -> Callable[[Rule], Rule]:
    """`rule(result, *operands, *tangents, **params)`. A tangent of None is zero, and so is a result of None."""

    def register(rule: Rule) -> Rule:
        op.jvp_rule = rule
        return rule

    return register


def partials(op: Op, *terms: Rule | None) -> None:
    """A JVP as a sum: for each operand, `term(result, *operands, tangent, **params)`, or None if it is zero."""

    @jvp_rule(op)
    def total(result: Tensor, *arguments: Any, **params: Any) -> Tensor | None:
        operands, tangents = arguments[: len(terms)], arguments[len(terms) :]
        parts = [
            term(result, *operands, dot, **params) for term, dot in zip(terms, tangents) if term and dot is not None
        ]
        return reduce(p.add, parts) if parts else None


def no_derivative(*ops: Op) -> None:
    """These ops are constant wherever they have a derivative."""
    for op in ops:
        op.jvp_rule = lambda result, *_, **__: None


def transposes(op: Op, *per_operand: Rule | None) -> None:
    """For each operand that the op is linear in, `rule(cotangent, *operands, **params)`.

    Of that operand, a rule may use the dtype and shape only.
    """
    op.transpose_rule = lambda index, /, *arguments, **params: (
        NotImplemented if (rule := per_operand[index]) is None else rule(*arguments, **params)
    )


def linear(op: Op, *per_operand: Rule | None) -> None:
    """The op is linear in its floating-point operands together, so it is its own JVP. Give its `transposes`."""
    op.is_linear = True
    transposes(op, *per_operand)

    @jvp_rule(op)
    def itself(result: Any, *arguments: Any, **params: Any) -> Any:
        pairs = zip(arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :])
        filled = [
            x if not spec_of(x).dtype.is_differentiable else zeros(x._spec) if dot is None else dot for x, dot in pairs
        ]
        return op(*filled, **params)


def bilinear(op: Op, of_first: Rule, of_second: Rule) -> None:
    """The op is linear in each of its two operands. Give its `transposes`."""
    partials(
        op, lambda y, a, b, dot, **params: op(dot, b, **params), lambda y, a, b, dot, **params: op(a, dot, **params)
    )
    transposes(op, of_first, of_second)


def unimplemented(name: str) -> Rule:
    """A term of `partials` that raises."""

    def refuse(*_: object, **__: object) -> Tensor:
        raise NotImplementedError(f"the derivative of {name} by its first argument is not implemented")

    return refuse
