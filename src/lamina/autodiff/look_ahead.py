"""Derivatives with a choice to make, which depends on what becomes of the op's results.

Reverse mode knows that from the cotangents. Forward mode records what is done to the tangents from such an op on, pulls
an arbitrary cotangent back through the record so that the op can choose, and only then computes them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.autodiff.cotangents import arbitrary
from lamina.autodiff.grad_mode import in_grad_mode
from lamina.autodiff.jvp import Jvp
from lamina.autodiff.mutation import value_of
from lamina.autodiff.transposition import LinearPart, Tangent
from lamina.core.autocast import without_autocast
from lamina.core.dispatch import Op
from lamina.core.opaque import Opaque, Optionals
from lamina.core.tensor import Tensor


class Choosing(Opaque):
    """One call of a primitive with a `choosing_rule`. Only its first operand has a derivative."""

    # While looking ahead, `backward` keeps its choice for `jvp`. It is told whether what follows is real, as a loss is.
    is_looking_ahead = False
    is_loss = True

    def __init__(self, op: Op, params: dict[str, Any]) -> None:
        self.op, self.params, self.name = op, params, op.name.title().replace("_", "")

    def forward(self, *operands: Tensor) -> tuple[Tensor, ...]:
        return self.op(*operands, **self.params)

    def must_look_ahead(self, values: Optionals) -> bool:
        """Whether there may be anything to choose."""
        raise NotImplementedError

    def tangents(self, jvp: Jvp, operands: Sequence[Tensor], results: Sequence[Tensor], dots: Optionals) -> Optionals:
        values = self.kept([*operands, *results])
        linear = dots[0].observer if isinstance(dots[0], Tangent) else jvp.deferred
        if linear is None:
            if not self.must_look_ahead(values):
                return self.jvp(values, dots)
            linear = jvp.deferred = LinearPart()
        return linear.record(self, dots, {"values": values}, [x._spec for x in results])


def look_ahead(linear: LinearPart, outputs: Optionals) -> None:
    """Have the recorded calls make their choices, for these tangents of a function's outputs."""
    calls = [call for call, *_ in linear.calls if isinstance(call, Choosing)]
    recorded: list[Any] = list(filter(linear.owns, outputs))
    for call in calls:
        call.is_looking_ahead, call.is_loss = True, not any(x.dtype.is_complex for x in recorded)
    if calls:
        cotangents = [arbitrary(x._spec, seed) for seed, x in enumerate(recorded)]
        in_grad_mode(False, without_autocast, linear.pull_back, recorded, cotangents, [])


def computed(jvp: Jvp, tangents: Optionals) -> Optionals:
    """Forward mode's tangents, with values for those that were put off."""
    if (linear := jvp.deferred) is None or not any(map(linear.owns, tangents)):
        return tangents
    look_ahead(linear, tangents)
    return list(map(value_of, without_autocast(linear.push_forward, [], [], tangents)))
