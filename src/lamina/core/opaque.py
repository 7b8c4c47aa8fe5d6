"""Ops that are Python functions, and bring their own rules for every transform."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from lamina.core.dispatch import Op, state
from lamina.core.errors import AutogradError
from lamina.core.hooks import hooks
from lamina.core.recording.learning import cannot_repeat
from lamina.core.tensor import Tensor

Optionals: TypeAlias = Sequence[Tensor | None]


class Opaque(Op):
    """One call of a function from tensors to a tuple of them. Observers see the call, and not what it is made of.

    The rules get `values`: the operands and then the results, as the transform that asks has them.
    """

    has_many_results = True
    # Once `forward` has run: the positions of the values that the rules read, and of the results without a derivative.
    reads: Collection[int] = ()
    constants: Collection[int] = ()

    def __call__(self, *operands: Any) -> tuple[Tensor, ...]:  # type: ignore[override]
        cannot_repeat()
        if (observer := state.observer) is None:
            return hooks.record_opaque(self, operands)
        state.observer = observer.beneath
        try:
            return observer.process(self, operands, {})
        finally:
            state.observer = observer

    def forward(self, *operands: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def backward(self, values: Optionals, cotangents: Optionals, wanted: Sequence[bool]) -> Optionals:
        """From a cotangent or None for each result, one for each operand."""
        raise NotImplementedError

    def jvp(self, values: Optionals, tangents: Optionals) -> Optionals:
        """From a tangent or None for each operand, one for each result."""
        raise NotImplementedError

    def batch(self, vmap: Any, operands: Sequence[Tensor]) -> tuple[Tensor, ...] | None:
        """The results under the observer `vmap`, or None if that should map the three methods above."""
        return None

    def kept(self, values: Sequence[Tensor]) -> list[Tensor | None]:
        """With None in place of those that no rule reads."""
        return [x if position in self.reads else None for position, x in enumerate(values)]

    def expand(self, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        raise AutogradError(f"{self.name} cannot run inside a fused function, which would bypass its backward")
