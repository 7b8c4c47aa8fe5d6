"""Turning new values back into writes to the tensors that they replace.

A value goes straight into its tensor only once nothing reads the old one, and once every check has passed. A program
that fails has therefore changed nothing, and can be run again op by op to fail as eager code would.
"""

from __future__ import annotations

from collections import Counter

from lamina.compiler.passes.functionalize import can_fail
from lamina.compiler.passes.layouts import hinted
from lamina.compiler.rewriting import is_launched, roots
from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph, Value
from lamina.core.primitives.host import HostPrimitive


class _Uses:
    def __init__(self, graph: Graph) -> None:
        self.nodes, self.root = graph.nodes, roots(graph)
        self.made_at = {value: number for number, node in enumerate(graph.nodes) for value in node.outputs}
        enclosing = [node for node in graph.nodes if node.hints and node.hints.encloses]
        self.sharing = {self.root.get(x, x) for node in enclosing for x in (*node.inputs, *node.outputs)}
        # A library's routine takes memory as it runs, and may find none.
        may_fail = [can_fail(node) or isinstance(node.primitive, HostPrimitive) for node in graph.nodes]
        self.last_check = max([number for number, may in enumerate(may_fail) if may], default=-1)
        self.last_read = {self.root.get(x, x): number for number, node in enumerate(graph.nodes) for x in node.inputs}
        self.last_read |= {self.root.get(x, x): len(graph.nodes) for x in graph.outputs}

    def can_replace(self, old: Value, number: int) -> bool:
        """Whether node `number` may write over a value that owns its memory."""
        node = self.nodes[number]
        if self.last_read.get(old, -1) != number:
            return self.last_read.get(old, -1) < number
        readers = [(position, x) for position, x in enumerate(node.inputs) if self.root.get(x, x) is old]
        return all(x is old and node.primitive.can_overwrite(position, node.params) for position, x in readers)

    def may_write_at(self, number: int) -> bool:
        """A `put` checks its indices before it writes. What `cache_write` overwrites is past the end of its cache."""
        primitive = self.nodes[number].primitive
        return (
            number > self.last_check or (number == self.last_check and primitive is p.put) or primitive is p.cache_write
        )

    def updates_in_place(self, value: Value) -> bool:
        """Whether a value is a partial update of one that is not needed afterwards."""
        number = self.made_at.get(value)
        if number is None or self.nodes[number].primitive not in (p.put, p.overlay):
            return False
        base = self.nodes[number].inputs[0]
        return base not in self.root and base not in self.sharing and self.can_replace(base, number)


def write_back(graph: Graph, written: list[int], *, in_place: bool) -> Graph:
    """Make it safe to give the first outputs the memory of the inputs numbered in `written`."""
    uses, nodes, outputs = _Uses(graph), list(graph.nodes), list(graph.outputs)
    olds, inputs = [graph.inputs[index] for index in written], set(graph.inputs)
    updates = {node.outputs[0] for node in nodes if in_place and uses.updates_in_place(node.outputs[0])}
    for value in updates:
        if nodes[uses.made_at[value]].inputs[0] not in inputs:
            nodes[uses.made_at[value]] = hinted(nodes[uses.made_at[value]], in_place=True)

    def copied(value: Value) -> Value:
        nodes.append(p.convert.node([value], {"dtype": value.spec.dtype}))
        return nodes[-1].outputs[0]

    overwritten = set(olds)
    for index, value in enumerate(outputs):
        if uses.root.get(value, value) in overwritten and (index >= len(olds) or value is not olds[index]):
            outputs[index] = copied(value)  # before any of them is overwritten
    counts = Counter(outputs)
    for index, old in enumerate(olds):
        new = first = outputs[index]
        while first in updates and nodes[uses.made_at[first]].inputs[0] not in inputs:
            first = nodes[uses.made_at[first]].inputs[0]
        start = nodes[uses.made_at[first]] if first in updates else None
        if start is not None and start.inputs[0] is old and uses.may_write_at(uses.made_at[first]):
            nodes[uses.made_at[first]] = hinted(start, in_place=True)
        number = uses.made_at.get(new)
        is_direct = in_place and number is not None and is_launched(nodes[number]) and counts[new] == 1
        if new is not old and not (is_direct and uses.may_write_at(number) and uses.can_replace(old, number)):  # type: ignore[arg-type]
            outputs[index] = copied(new)
            counts[new] -= 1
    return Graph(graph.inputs, nodes, outputs)
