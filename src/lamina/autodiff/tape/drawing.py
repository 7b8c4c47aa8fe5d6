"""The tape behind a tensor, as text and as DOT."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from lamina.autodiff.tape.nodes import Edge, Leaf, Node
from lamina.autodiff.tape.recording import edge_of
from lamina.base import graphviz
from lamina.core.errors import AutogradError
from lamina.core.tensor import Tensor


class TapeEntry(NamedTuple):
    """A node of the tape. Each operand is an earlier entry's number and one of its results, or None if untracked."""

    name: str
    results: tuple[str, ...]
    operands: tuple[tuple[int, int] | None, ...]
    note: str
    is_leaf: bool


class TapeGraph:
    """The nodes that a backward pass would visit, oldest first. It holds no tensor, and does not change later."""

    def __init__(self, nodes: list[TapeEntry], outputs: list[tuple[int, int]]) -> None:
        self.nodes, self.outputs = nodes, outputs

    def _name(self, result: tuple[int, int] | None) -> str:
        if result is None:
            return "_"
        number, index = result
        return f"g{number}.{index}" if len(self.nodes[number].results) > 1 else f"g{number}"

    def _line(self, number: int) -> str:
        node = self.nodes[number]
        results = ", ".join([f"{self._name((number, index))}: {spec}" for index, spec in enumerate(node.results)])
        return f"{results} = {node.name}({', '.join(map(self._name, node.operands))})"

    def __str__(self) -> str:
        lines = [self._line(n) + (f"  # {node.note}" if node.note else "") for n, node in enumerate(self.nodes)]
        return "\n    ".join(["autograd graph:", *lines, f"return {', '.join(map(self._name, self.outputs))}"])

    __repr__ = __str__

    def to_dot(self) -> str:
        """The graph in Graphviz's language. Arrows point the way that the forward pass went."""
        statements = []
        for number, node in enumerate(self.nodes):
            lines = [self._line(number), node.note] if node.note else [self._line(number)]
            statements.append(graphviz.box(f"node{number}", lines, "lightblue" if node.is_leaf else "white"))
            for operand in dict.fromkeys(filter(None, node.operands)):
                statements.append(graphviz.arrow(f"node{operand[0]}", f"node{number}", self._name(operand)))
        for number, output in enumerate(self.outputs):
            statements.append(graphviz.box(f"output{number}", [f"result {number}: {self._name(output)}"], "palegreen"))
            statements.append(graphviz.arrow(f"node{output[0]}", f"output{number}"))
        return graphviz.digraph(statements)


def _root(tensor: Tensor) -> Edge:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"graph_of: expected tensors, got {type(tensor).__name__}")
    if (edge := edge_of(tensor)) is None:
        raise AutogradError(f"graph_of: a tensor of {tensor._spec} does not require grad, so it has no graph")
    return edge


def _reachable(roots: list[Edge]) -> list[Node]:
    found, pending = set[Node](), [node for node, _ in roots]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [edge[0] for edge in node.edges if edge is not None]
    return sorted(found, key=lambda node: node.age)


def _saved(node: Node) -> str:
    if node.saved is None:
        return "has freed what it saved"
    specs = [repr(x._spec) for x in (node.saved if isinstance(node.saved, list) else ()) if isinstance(x, Tensor)]
    return f"saves {', '.join(specs)}" if specs else ""


def graph_of(*tensors: Tensor, names: Mapping[str, Tensor] | None = None) -> TapeGraph:
    """The autograd graph behind `tensors`, with what each node keeps for backward. Print it, or call its `to_dot()`.

    `names` labels leaves, as in `names=dict(model.named_parameters())`.
    """
    if not tensors:
        raise TypeError("graph_of: expected at least one tensor")
    roots, labels = [*map(_root, tensors)], {id(tensor): name for name, tensor in dict(names or {}).items()}
    numbers = {node: number for number, node in enumerate(_reachable(roots))}

    def entry(node: Node) -> TapeEntry:
        operands = tuple([None if edge is None else (numbers[edge[0]], edge[1]) for edge in node.edges])
        note = labels.get(id(node.variable), "") if isinstance(node, Leaf) else _saved(node)
        return TapeEntry(node.name(), tuple(map(repr, node.results)), operands, note, isinstance(node, Leaf))

    return TapeGraph([*map(entry, numbers)], [(numbers[node], index) for node, index in roots])
