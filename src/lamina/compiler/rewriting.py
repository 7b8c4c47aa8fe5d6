"""Writing a graph anew, node by node, so that a pass is a function that returns a node's replacement."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lamina.base.signals import intercepted
from lamina.compiler.capture import Capture, Placeholder
from lamina.compiler.options import Options
from lamina.core import primitives as p
from lamina.core.device import device as Device
from lamina.core.dispatch import unobserved
from lamina.core.graphs.extent import substitute
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.primitive import Primitive
from lamina.core.recording.interrupts import handle_apart


@dataclass
class Context:
    """What passes know besides the graph."""

    device: Device
    options: Options
    # In a program that only infers, the inputs that it does not write. Copies of these may be kept between runs.
    fixed: set[Value]


class Rewriter(Capture):
    """Repeated work is written once, and `graph` drops dead work."""

    def __init__(self) -> None:
        super().__init__("the compiler")
        self._sizes: dict[tuple[str, Any], Value] = {}

    @contextmanager
    def writing(self) -> Iterator[None]:
        with intercepted(handle_apart), unobserved(), self:
            yield

    def made_by(self, x: Any, *primitives: Primitive) -> Node | None:
        """The node that computes `x`, if it is one of these primitives."""
        node = self.producers.get(x.value if isinstance(x, Placeholder) else x)
        return node if node is not None and node.primitive in primitives else None

    def copy(
        self, graph: Graph, operands: Sequence[Any], sizes: Sequence[Any] = (), rule: Callable[..., Any] | None = None
    ) -> list[Placeholder]:
        """Write a graph's nodes, or what `rule(node, *operands)` returns in their place if that is not None."""
        known = dict(zip(graph.inputs, operands, strict=True))

        def read(value: Value) -> Any:
            if value.constant is None:
                return known[value]
            if value.is_literal:
                return value.constant
            size = substitute(value.constant, sizes) if sizes else value.constant
            return Placeholder(self._sizes.setdefault((repr(size), size), Value(value.spec, size)))

        for node in graph.nodes:
            inputs = [read(value) for value in node.inputs]
            if rule is None or (results := rule(node, *inputs)) is None:
                results = node.primitive(*inputs, **node.params_for(sizes))
            known.update(zip(node.outputs, results if node.primitive.has_many_results else [results]))
        return [read(value) for value in graph.outputs]

    def rewrite(self, graph: Graph, rule: Callable[..., Any]) -> Graph:
        self.inputs = graph.inputs
        with self.writing():
            return self.graph(self.copy(graph, list(map(Placeholder, graph.inputs)), rule=rule))


def operands_of(node: Node) -> list[Any]:
    """A node's inputs, to be passed to primitives again."""
    return [value.constant if value.is_literal else Placeholder(value) for value in node.inputs]


def is_launched(node: Node) -> bool:
    return not node.primitive.is_view and node.primitive is not p.positions


def roots(graph: Graph) -> dict[Value, Value]:
    """For each view, the value whose memory it may show."""
    found: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.primitive.is_view:
            found |= dict.fromkeys(node.outputs, found.get(node.inputs[0], node.inputs[0]))
    return found
