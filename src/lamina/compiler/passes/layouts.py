"""Passes that change no value, only where values lie in memory. They leave `Hints` on the nodes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lamina.compiler.rewriting import Context, is_launched, roots
from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph, Hints, Node, Value

# With fewer channels than this, vectors along them would be mostly empty.
MANY_CHANNELS = 8
CONVOLUTIONS = (p.convolution, p.convolution_to_image, p.convolution_to_filters)
_WRITE_ANYWHERE = (p.fusion, p.winograd_transform)
_TAKE_EPILOGUES = (
    p.contract,
    p.convolution,
    p.separable_convolution,
    p.int8_linear,
    p.int8_convolution,
    p.quantized_matmul,
)
_WRITE_DENSELY = (p.contract, p.concatenate, p.stack)


def hinted(node: Node, **hints: Any) -> Node:
    return replace(node, hints=(node.hints or Hints())._replace(**hints))


def _convolves(node: Node) -> bool:
    return node.primitive in (p.convolution, p.winograd_transform) or node.params.get("name") == "convolution"


def choose_layouts(graph: Graph, context: Context) -> Graph:
    """Put channels innermost around convolutions, so that tiles are stored as they are. Elementwise ops follow suit."""
    root = roots(graph)
    images = {root.get(node.inputs[0], node.inputs[0]) for node in graph.nodes if _convolves(node)}
    convolved = set[Value]()
    for node in graph.nodes:
        if _convolves(node) or not convolved.isdisjoint(node.inputs):
            convolved.update(node.outputs)

    def choose(node: Node) -> Node:
        shape = node.outputs[0].spec.shape
        is_image = node.primitive in (p.convolution, p.convolution_to_image) or (
            node.primitive is p.pad and node.outputs[0] in images
        )
        is_pooled = node.primitive is p.pad_with_lowest and node.inputs[0] in convolved and len(shape) == 4
        if (is_image or is_pooled) and shape[1] >= MANY_CHANNELS:
            return hinted(node, order=(0, *range(2, len(shape)), 1))
        return hinted(node, order=tuple(range(len(shape)))) if node.primitive in CONVOLUTIONS else node

    return Graph(graph.inputs, list(map(choose, graph.nodes)), graph.outputs)


def enclose(graph: Graph) -> Graph:
    """Have kernels write straight into the padded image, or the joined tensor, that their results are copied to."""
    results = set(graph.outputs)
    # The values that may yet be given a place: with any strides, and if it is row-major.
    free = {x for node in graph.nodes if node.primitive in _WRITE_ANYWHERE for x in node.outputs} - results
    free_if_dense = free | {node.outputs[0] for node in graph.nodes if node.primitive in _WRITE_DENSELY} - results
    # What is viewed in another shape must be row-major, as a part along the first dimension is.
    free -= {node.inputs[0] for node in graph.nodes if node.primitive in (p.reshape, p.restride, p.bitcast)}
    sources = {node.outputs[0]: node.inputs[0] for node in graph.nodes if node.primitive is p.reshape}

    def enclosing(node: Node) -> Node:
        is_padding = node.primitive in (p.pad, p.pad_with_lowest) and node.hints is not None
        is_padding = is_padding and all(type(part) is tuple and part[2] == 1 for part in node.params["index"])
        if not (is_padding or node.primitive in (p.concatenate, p.stack)) or node.outputs[0] in results:
            return node
        dim = node.params.get("dim")
        parts = {sources.get(x, x) if dim == 0 else x: n for n, x in enumerate(node.inputs) if x not in results}
        parts = {x: n for x, n in parts.items() if x in (free_if_dense if dim == 0 else free)}
        # An image keeps its own order of dimensions, unless no part would have to be copied.
        if len(parts) < len(node.inputs) and dim not in (0, len(node.outputs[0].spec.shape) - 1):
            return node
        free.difference_update(parts)
        free_if_dense.difference_update(parts)
        return hinted(node, encloses=tuple(parts.values())) if parts else node

    return Graph(graph.inputs, list(map(enclosing, graph.nodes)), graph.outputs)


def fuse_epilogues(graph: Graph) -> Graph:
    """Mark each product whose result the next kernel goes through element by element.

    Elementwise kernels that stand between the two, such as those of a batch norm's scales, move ahead of the product.
    """
    root, nodes = roots(graph), list[Node]()
    # The latest product, if nothing has read it yet, and its views.
    waiting: list[Node] = []
    for node in graph.nodes:
        reads_it = bool(waiting) and waiting[0].outputs[0] in [root.get(x, x) for x in node.inputs]
        if not is_launched(node) or (node.primitive is p.fusion and not reads_it):
            (waiting if reads_it else nodes).append(node)
            continue
        if node.primitive is p.fusion and p.fusion.can_overwrite(0, node.params):
            waiting[0] = hinted(waiting[0], has_epilogue=True)
        nodes += waiting
        waiting = []
        (waiting if node.primitive in _TAKE_EPILOGUES else nodes).append(node)
    return Graph(graph.inputs, [*nodes, *waiting], graph.outputs)
