"""A program as data: calls of primitives on values, in an order that can run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from lamina.core.graphs.extent import Extent, has_extents, substitute
from lamina.core.graphs.listing import graph_dot, graph_text
from lamina.core.spec import Spec, number_spec

if TYPE_CHECKING:
    from lamina.core.primitive import Primitive


@dataclass(eq=False, slots=True)
class Value:
    """An input, a result, or a `constant` number or extent. Kernels compile a literal in, and read any other."""

    spec: Spec
    constant: Any = None
    is_literal: bool = False


def constant(number: Any) -> Value:
    return Value(number_spec(number), number, is_literal=not isinstance(number, Extent))


class Hints(NamedTuple):
    """Choices about a node that do not change what it computes."""

    # The result's dimensions in memory, from outermost to innermost.
    order: tuple[int, ...] | None = None
    # Whether the result takes over the memory of the first operand, which nothing reads afterwards.
    in_place: bool = False
    # The operands of a `pad`, a `concatenate` or a `stack` that are computed inside the result, and need no copy.
    encloses: tuple[int, ...] = ()
    # Which of the device's ways to tile the op, or None for its own choice.
    tiling: int | None = None
    # Whether the elementwise kernel that follows may run on each block of the result while that is in cache.
    has_epilogue: bool = False


@dataclass(eq=False, slots=True)
class Node:
    primitive: Primitive
    inputs: tuple[Value, ...]
    params: dict[str, Any]
    outputs: tuple[Value, ...]
    hints: Hints | None = None
    _sized: list[str] | None = field(default=None, init=False)

    def params_for(self, sizes: Sequence[Any]) -> dict[str, Any]:
        """The params, with the values of their extents. Without `sizes`, they are left as they are."""
        if not sizes:
            return self.params
        if self._sized is None:
            self._sized = [name for name, param in self.params.items() if has_extents(param)]
        params = self.params.copy()
        for name in self._sized:
            params[name] = substitute(params[name], sizes)
        return params


@dataclass(eq=False)
class Graph:
    """Nothing in a graph is written in place."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    # What the fuser made this graph from.
    unfused: Graph | None = None

    def needed_for(self, outputs: Iterable[Value], given: Iterable[Value] = ()) -> tuple[list[Node], set[Value]]:
        """The nodes that compute `outputs` when the values in `given` are at hand, and every value that is read."""
        live, known, nodes = set(outputs), set(given), []
        for node in reversed(self.nodes):
            if any(value in live and value not in known for value in node.outputs):
                nodes.append(node)
                live.update(node.inputs)
        return nodes[::-1], live

    def pruned(self) -> Graph:
        """Without the nodes that no output needs."""
        return Graph(self.inputs, self.needed_for(self.outputs, self.inputs)[0], self.outputs)

    def replay(self, operands: Sequence[Any], sizes: Sequence[Any] = ()) -> list[Any]:
        """Call each primitive in turn, under whatever observers there are. `sizes` are the values of the extents."""
        known = dict(zip(self.inputs, operands, strict=True))

        def read(value: Value) -> Any:
            return known[value] if value.constant is None else substitute(value.constant, sizes)

        for node in self.nodes:
            results = node.primitive(*map(read, node.inputs), **node.params_for(sizes))
            for value, result in zip(node.outputs, results if node.primitive.has_many_results else (results,)):
                known.setdefault(value, result)
        return [read(value) for value in self.outputs]

    def namer(self) -> Callable[[Value], str]:
        values = [*self.inputs, *(value for node in self.nodes for value in node.outputs)]
        names = {value: f"v{number}" for number, value in enumerate(values)}
        return lambda value: names[value] if value.constant is None else repr(value.constant)

    def __str__(self) -> str:
        return graph_text(self)

    __repr__ = __str__

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return graph_dot(self)
