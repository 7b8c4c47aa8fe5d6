"""An observer that writes ops into a graph instead of running them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.core.dispatch import Observer, Op
from lamina.core.graphs.extent import Extent
from lamina.core.graphs.graph import Graph, Node, Value, constant
from lamina.core.primitive import Primitive
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer


class Placeholder(Tracer):
    __slots__ = ("is_read", "value")

    def __init__(self, value: Value) -> None:
        super().__init__(value.spec)
        self.value = value
        # Whether an op was given this very object, and not just another that stands for the same value.
        self.is_read = False


class Capture(Observer):
    """Composites are inlined, and an op that was already called on the same values is not written twice."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.inputs: list[Value] = []
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._constants: dict[Any, Value] = {}
        self.producers: dict[Value, Node] = {}

    def placeholder(self, spec: Spec) -> Placeholder:
        self.inputs.append(Value(spec))
        return Placeholder(self.inputs[-1])

    def value(self, x: Any) -> Value:
        if isinstance(x, Placeholder):
            return x.value
        if isinstance(x, Tensor):
            raise TypeError(f"{self.name} uses a tensor that is not one of its arguments; a fused function cannot")
        return self._constants.setdefault(id(x) if isinstance(x, Extent) else repr(x), constant(x))

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        if not isinstance(op, Primitive):
            return self.inline(op, operands, params)
        inputs = [self.value(x) for x in operands]
        for x in operands:
            if isinstance(x, Placeholder):
                x.is_read = True
        key = (op, *inputs, *sorted(params.items()))
        if key not in self._nodes:
            node = self._nodes[key] = op.node(inputs, params)
            self.producers |= dict.fromkeys(node.outputs, node)
        results = tuple(map(Placeholder, self._nodes[key].outputs))
        return results if op.has_many_results else results[0]

    def graph(self, outputs: Sequence[Any]) -> Graph:
        return Graph(self.inputs, list(self._nodes.values()), [self.value(x) for x in outputs]).pruned()
