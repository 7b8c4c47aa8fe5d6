"""Putting an op that brings its own rules on the tape."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.autodiff.tape.nodes import Cotangents, History, Node
from lamina.autodiff.tape.recording import edge_of
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.hooks import hooks
from lamina.core.opaque import Opaque
from lamina.core.tensor import Tensor, alias


class OpaqueNode(Node):
    __slots__ = ("op",)

    runs_user_code = True

    op: Opaque

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...]) -> Cotangents:
        values = [*self.unpack()]
        for index, x in enumerate(values[len(wanted) :]):
            if x is not None and _has_derivative(self.op, index, x):
                values[len(wanted) + index] = self.as_result(x, index)
        return self.op.backward(values, cotangents, wanted)

    def name(self) -> str:
        return f"{self.op.name}Backward"


def _has_derivative(op: Opaque, index: int, result: Tensor) -> bool:
    return result.dtype.is_differentiable and index not in op.constants


def record_opaque(op: Opaque, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
    edges = [edge_of(x) if state.grad_enabled else None for x in operands]
    results = [alias(x) for x in in_grad_mode(False, op.forward, *operands)]
    if any(edges):
        # A write to a result in an operand's memory would bypass the node.
        storages = {x._storage for x in operands}
        results = [p.convert(x, dtype=x.dtype) if x._storage in storages else x for x in results]
        node = OpaqueNode(edges, [x._spec for x in results], op.kept([*operands, *map(alias, results)]))
        node.op = op
        for index, x in enumerate(results):
            x._history = History((node, index)) if _has_derivative(op, index, x) else None
    return tuple(results)


hooks.record_opaque = record_opaque
