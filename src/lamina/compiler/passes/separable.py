"""Fusing a pointwise convolution into the depthwise one after it, so that the image between them stays in cache."""

from __future__ import annotations

from collections import Counter
from typing import Any

from lamina.compiler.rewriting import Context
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.graphs.extent import decided
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.replacements import replacements

# Bands of an image overlap by a filter's reach, and compute those rows twice. They should be no more pixels than this.
_MOST_OVERLAP = 512


def _is_worth_it(width: int, reach: int) -> bool:
    return width * reach <= _MOST_OVERLAP


def _is_depthwise(node: Node) -> bool:
    if node.primitive is not p.convolution:
        return False
    (image, filters, *_), sliding = [x.spec for x in node.inputs], node.params["sliding"]
    is_plain = len(image.shape) == 4 and image.dtype is dtypes.float32 and filters.shape[:2] == (sliding.groups, 1)
    return is_plain and decided(_is_worth_it, image.shape[3], (filters.shape[2] - 1) * sliding.dilation[0])


def _is_per_channel(value: Value) -> bool:
    return all(size == 1 for dim, size in enumerate(reversed(value.spec.shape)) if dim != 2)


def _is_pointwise(node: Node) -> bool:
    """As `choose_convolutions` spells it. Its weights are in panels if they fill those."""
    if node.primitive is not p.contract or node.params["name"] != "convolution":
        return False
    pixels, weights = (x.spec for x in node.inputs)
    is_plain = len(pixels.shape) == 6 and pixels.dtype is dtypes.float32 and pixels.shape[3:5] == (1, 1)
    return is_plain and (1, 1, pixels.shape[5]) in (weights.shape[1:-1], weights.shape[:0:-1])


def fuse_separable(graph: Graph, context: Context) -> Graph:
    """Each is a product, two views of it, an elementwise kernel and a convolution, of which no part has another use."""
    if context.device.type != "cpu" or not replacements.keys().isdisjoint((p.contract, p.convolution)):
        return graph
    producers = {x: node for node in graph.nodes for x in node.outputs}
    uses, fused = Counter([*graph.outputs, *[x for node in graph.nodes for x in node.inputs]]), dict[int, Any]()

    def source(value: Value, *primitives: Any) -> list[Node] | None:
        """The nodes that lead to a value, from the last, if they are these."""
        chain = []
        for primitive in primitives:
            if uses[value] > 1 or (node := producers.get(value)) is None or node.primitive is not primitive:
                return None
            chain.append(node)
            value = node.inputs[0] if node.inputs else value
        return chain

    def product_behind(image: Value) -> list[Node] | None:
        return source(image, p.permute, p.reshape, p.contract) or source(image, p.permute, p.contract)

    for node in filter(_is_depthwise, graph.nodes):
        middle = found[0] if (found := source(node.inputs[0], p.fusion)) else None
        if not middle or len(middle.outputs) > 1 or not p.fusion.can_overwrite(0, middle.params):
            continue
        images = [x for x in middle.inputs if not _is_per_channel(x)]
        chain = product_behind(images[0]) if len(images) == 1 else None
        if not chain or not _is_pointwise(chain[-1]) or chain[0].params["order"] != (0, 3, 1, 2):
            continue
        if images[0].spec.shape == node.inputs[0].spec.shape:
            inputs = *chain[-1].inputs, node.inputs[1], *[x for x in middle.inputs if x is not images[0]]
            params = node.params | {"region": middle.params["region"], "position": middle.inputs.index(images[0])}
            fused |= dict.fromkeys(map(id, (middle, *chain)))
            fused[id(node)] = Node(p.separable_convolution, inputs, params, node.outputs, node.hints)
    nodes = [new for node in graph.nodes if (new := fused.get(id(node), node))]
    return Graph(graph.inputs, nodes, graph.outputs) if fused else graph
