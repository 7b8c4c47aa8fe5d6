"""Reverse mode from forward mode: record what a JVP does to its tangents, which is linear, and run that backwards."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lamina.autodiff.cotangents import shrunk_to
from lamina.autodiff.jvp import as_tuple, push_forward
from lamina.core import primitives as p
from lamina.core.dispatch import Observer, Op
from lamina.core.errors import AutogradError
from lamina.core.graphs.graph import Value
from lamina.core.opaque import Opaque
from lamina.core.primitive import Primitive
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer, spec_of, untraced

Cotangents: TypeAlias = Sequence[Tensor | None]


class Tangent(Tracer):
    """A tangent that has no value: only the linear ops on it matter."""

    __slots__ = ("_observer",)

    def __init__(self, observer: LinearPart, spec: Spec) -> None:
        super().__init__(spec)
        self._observer = weakref.ref(observer)  # a cycle would keep every saved tensor until the next collection

    @property
    def observer(self) -> LinearPart | None:
        return self._observer()


def transpose(op: Op, index: int, cotangent: Any, operands: Sequence[Any], params: dict[str, Any]) -> Tensor:
    """The cotangent of one operand of a linear op."""
    result = op.transpose_rule(index, cotangent, *operands, **params) if op.transpose_rule else NotImplemented
    if result is NotImplemented:
        raise AutogradError(f"a JVP rule passes a tangent to {op.name}, which is not linear in it")
    return shrunk_to(result, operands[index]._spec)


def transposes(
    op: Op, wanted: Sequence[bool], cotangent: Any, operands: Sequence[Any], params: dict[str, Any]
) -> Cotangents:
    """The cotangents of the `wanted` operands, and None for the others."""
    if op is p.stack:  # it may have thousands, and its rule is given them all for each one
        return [part if want else None for part, want in zip(p.unbind(cotangent, **params), wanted)]
    return [transpose(op, n, cotangent, operands, params) if want else None for n, want in enumerate(wanted)]


class LinearPart(Observer):
    """Records the ops on its tangents, and lets the others run."""

    def __init__(self) -> None:
        self.calls: list[tuple[Op, Sequence[Any], dict[str, Any], tuple[Tangent, ...]]] = []
        # The memory that those calls read, and its version then.
        self.versions: list[tuple[Op, Tensor, int]] = []

    def owns(self, x: Any) -> bool:
        return isinstance(x, Tangent) and x.observer is self

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        if not any(map(self.owns, operands)):
            return op(*operands, **params)
        if not isinstance(op, Primitive):
            return self.inline(op, operands, params)
        outputs = op.node([Value(spec_of(x)) for x in operands], params).outputs
        results = self.record(op, operands, params, [value.spec for value in outputs])
        return results if op.has_many_results else results[0]

    def record(
        self, op: Op, operands: Sequence[Any], params: dict[str, Any], specs: Sequence[Spec]
    ) -> tuple[Tangent, ...]:
        """Note a call. That of an `Opaque` stands for its JVP, and has the `values` that its rules read as a param."""
        results = tuple([Tangent(self, spec) for spec in specs])
        self.calls.append((op, operands, params, results))
        for x in params["values"] if isinstance(op, Opaque) else operands:
            if isinstance(x, Tensor) and not isinstance(memory := untraced(x), Tracer):
                self.versions.append((op, memory, memory._version))
        return results

    def _check_versions(self) -> None:
        for op, x, version in self.versions:
            if x._version != version:
                raise AutogradError(
                    "one of the variables needed for a derivative has been modified by an inplace operation: "
                    f"{op.name} saved a tensor of {x._spec} at version {version}, and it is now at {x._version}"
                )

    def push_forward(self, inputs: Cotangents, tangents: Cotangents, outputs: Cotangents) -> list[Tensor | None]:
        """Run the calls, with `tangents` as the values of `inputs`."""
        self._check_versions()
        known = dict(zip(map(id, inputs), tangents))
        for op, operands, params, results in self.calls:
            given = [known[id(x)] if self.owns(x) else x for x in operands]
            values = op.jvp(params["values"], given) if isinstance(op, Opaque) else as_tuple(op(*given, **params))
            known.update(zip(map(id, results), values))
        return [known[id(x)] if self.owns(x) else x for x in outputs]

    def pull_back(self, outputs: Cotangents, cotangents: Cotangents, inputs: Cotangents) -> list[Tensor | None]:
        """Run the calls' transposes, from the last to the first."""
        self._check_versions()
        totals: dict[int, Tensor] = {}

        def add(tangent: Tensor | None, cotangent: Tensor | None) -> None:
            if tangent is not None and cotangent is not None:
                totals[id(tangent)] = p.add(totals[id(tangent)], cotangent) if id(tangent) in totals else cotangent

        for output, cotangent in zip(outputs, cotangents, strict=True):
            add(output, cotangent)
        for op, operands, params, results in reversed(self.calls):
            found = [totals.pop(id(result), None) for result in results]
            if all(cotangent is None for cotangent in found):
                continue
            wanted = list(map(self.owns, operands))
            if isinstance(op, Opaque):
                gradients = op.backward(params["values"], found, wanted)
            else:
                gradients = transposes(op, wanted, found if op.has_many_results else found[0], operands, params)
            for operand, gradient in zip(operands, gradients):
                add(operand, gradient)
        return [totals.get(id(tangent)) for tangent in inputs]


def linearize(
    function: Callable[..., Any], operands: Sequence[Any], needs: Sequence[bool]
) -> tuple[Any, list[bool], Callable[[Cotangents], list[Tensor | None]]]:
    """Run `function`. Gives its results, which of them have a derivative, and a pullback.

    That takes a cotangent or None for each result, and gives one for each operand that `needs` it.
    """
    with LinearPart() as linear:
        inputs = [Tangent(linear, x._spec) if needed else None for x, needed in zip(operands, needs)]
        results, outputs = push_forward(function, operands, inputs)
    assert len(outputs) == len(as_tuple(results))
    return results, [x is not None for x in outputs], lambda cotangents: linear.pull_back(outputs, cotangents, inputs)
