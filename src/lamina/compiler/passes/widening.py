"""Widening 16-bit floats where they are used, so that no float32 copy of a whole operand is made to pick from."""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph, Node, Value

# These only move the elements of their first operand.
_MOVES = {p.slice, p.reshape, p.permute, p.windows, p.split, p.unbind, p.diagonal, p.pad, p.take}


def _is_widening(node: Node) -> bool:
    return (
        node.primitive is p.convert
        and node.inputs[0].spec.dtype in (dtypes.bfloat16, dtypes.float16)
        and node.outputs[0].spec.dtype is dtypes.float32
    )


def widened_late(graph: Graph) -> Graph:
    """Put each conversion after the views and gathers that follow it, if it can then be fused into all that read it."""
    if not any(map(_is_widening, graph.nodes)):
        return graph
    in_memory = set(graph.outputs)
    for node in reversed(graph.nodes):
        if not node.primitive.is_fusable and not (node.primitive in _MOVES and in_memory.isdisjoint(node.outputs)):
            in_memory.update(node.inputs)
    narrow: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        if node.primitive in _MOVES and node.inputs[0] in narrow and in_memory.isdisjoint(node.outputs):
            nodes.append(moved := node.primitive.node([narrow[node.inputs[0]], *node.inputs[1:]], node.params))
            narrow |= zip(node.outputs, moved.outputs)
            nodes += [Node(p.convert, (narrow[x],), {"dtype": x.spec.dtype}, (x,)) for x in node.outputs]
            continue
        if _is_widening(node):
            narrow[node.outputs[0]] = node.inputs[0]
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs).pruned()
