"""Forward mode: an observer that carries a tangent beside each value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from lamina.autodiff.cotangents import grown_to
from lamina.core.dispatch import Observer, Op
from lamina.core.errors import AutogradError
from lamina.core.opaque import Opaque, Optionals
from lamina.core.tensor import Tensor, Tracer


class Dual(Tracer):
    __slots__ = ("observer", "primal", "tangent")

    def __init__(self, observer: Jvp, primal: Tensor, tangent: Tensor) -> None:
        super().__init__(primal._spec)
        self.observer, self.primal, self.tangent = observer, primal, tangent

    def _parts(self) -> tuple[Tensor, ...]:
        return self.primal, self.tangent

    def __repr__(self) -> str:
        return f"Dual({self.primal!r})"


class Jvp(Observer):
    # Whether its tangents are only recorded, to be transposed; and whether its transform has returned.
    is_reverse = has_ended = False
    # The observer that records what is done to its tangents, once an op has had to look ahead. See `look_ahead.py`.
    deferred: Any = None

    def pair(self, primal: Any, tangent: Tensor | None) -> Any:
        if tangent is None or not primal._spec.dtype.is_differentiable:
            return primal
        return Dual(self, primal, grown_to(tangent, primal._spec))

    def split(self, x: Any) -> tuple[Any, Tensor | None]:
        return (x.primal, x.tangent) if isinstance(x, Dual) and x.observer is self else (x, None)

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        primals, tangents = zip(*map(self.split, operands)) if operands else ((), ())
        if all(tangent is None for tangent in tangents):
            return op(*operands, **params)
        if op.is_composite and op.jvp_rule is None:
            return self.inline(op, operands, params)
        result = op(*primals, **params)
        if not any(x._spec.dtype.is_differentiable for x in as_tuple(result)):
            return result
        if op.choosing_rule is not None:
            dots = op.choosing_rule(op, primals, params).tangents(self, primals, result, tangents)
            return tuple(map(self.pair, result, dots))
        with self.deferred or nullcontext():
            return self._paired(op, result, primals, tangents, params)

    def _paired(self, op: Op, result: Any, primals: Sequence[Any], tangents: Optionals, params: dict[str, Any]) -> Any:
        if isinstance(op, Opaque):
            dots = self.opaque_tangents(op, primals, result, tangents)
            return tuple([x if n in op.constants else self.pair(x, dots[n]) for n, x in enumerate(result)])
        if op.jvp_rule is None:
            raise AutogradError(f"the derivative of {op.name} is not implemented")
        tangent = op.jvp_rule(result, *primals, *tangents, **params)
        if isinstance(result, tuple):
            return tuple(map(self.pair, result, tangent or [None] * len(result)))
        return self.pair(result, tangent)

    def opaque_tangents(
        self, op: Opaque, operands: Sequence[Tensor], results: Sequence[Tensor], tangents: Optionals
    ) -> Optionals:
        return op.jvp(op.kept([*operands, *results]), tangents)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def push_forward(
    function: Callable[..., Any], operands: Sequence[Any], tangents: Sequence[Tensor | None]
) -> tuple[Any, list[Tensor | None]]:
    """`function(*operands)`, a tensor or a tuple of them, and the tangent of each."""
    observer = Jvp()
    duals = list(map(observer.pair, operands, tangents))
    with observer:
        results = function(*duals)
    primals, result_tangents = zip(*map(observer.split, as_tuple(results)))
    return primals if isinstance(results, tuple) else primals[0], list(result_tangents)
