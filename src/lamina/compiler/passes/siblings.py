"""Products of one input with several fixed weights, such as queries, keys and values, as one wide product.

The joined weight is made only where the weights would be packed anyway, and takes the place of their packed copies.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import accumulate
from typing import Any, NamedTuple

from lamina.compiler.capture import Placeholder
from lamina.compiler.passes.weights import all_of, panel_width_for
from lamina.compiler.rewriting import Context, Rewriter
from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph, Node, Value


class _Layer(NamedTuple):
    """A product, or the sum of a product and a bias."""

    product: Node
    bias: Value | None
    result: Value

    @property
    def weight(self) -> Value:
        return self.product.inputs[1]


def _layers(graph: Graph, context: Context) -> list[_Layer]:
    uses = Counter([*graph.outputs, *[x for node in graph.nodes for x in node.inputs]])
    expanded = {node.outputs[0]: node.inputs[0] for node in graph.nodes if node.primitive is p.expand}
    layers: dict[Value, _Layer] = {}
    for node in graph.nodes:
        result = node.outputs[0]
        if node.primitive is p.contract and node.inputs[1] in context.fixed:
            if (width := panel_width_for(node, context)) and not result.spec.shape[-1] % width:
                layers[result] = _Layer(node, None, result)
        elif node.primitive is p.add and (product := node.inputs[0]) in layers and uses[product] == 1:
            bias = expanded.get(node.inputs[1], node.inputs[1])
            is_row = bias in context.fixed and bias.spec.shape == product.spec.shape[-1:]
            if is_row and bias.spec.dtype is product.spec.dtype and result.spec.shape == product.spec.shape:
                layers[product] = _Layer(layers[product].product, bias, result)
    results = set(graph.outputs)  # a part of the wide result would have to be copied
    return [layer for layer in layers.values() if layer.result not in results]


def _families(graph: Graph, context: Context) -> list[list[_Layer]]:
    """The layers to join. A weight that is also used without its siblings would be kept twice, and is left."""
    alike: defaultdict[Hashable, list[_Layer]] = defaultdict(list)
    for layer in _layers(graph, context):
        alike[layer.product.inputs[0], layer.product.params["labels"], layer.bias is None].append(layer)
    uses = Counter([node.inputs[1] for node in graph.nodes if node.primitive is p.contract])
    joinable = [family for family in alike.values() if len(family) > 1 and _is_matrix(family[0].product)]
    weights = [tuple([layer.weight for layer in family]) for family in joinable]
    together = Counter(weights)
    return [family for family, each in zip(joinable, weights) if all(uses[x] == together[each] for x in each)]


def _is_matrix(product: Node) -> bool:
    """Whether the weight gives the result its last dimension and no other."""
    _, of_weight, of_result = product.params["labels"]
    return [label for label in of_result if label in of_weight] == [of_result[-1]]


def _joined(family: list[_Layer], x: Any) -> dict[Value, Any]:
    params = family[0].product.params
    _, of_weight, of_result = params["labels"]
    weight = p.concatenate(*[Placeholder(layer.weight) for layer in family], dim=of_weight.index(of_result[-1]))
    wide = p.contract(x, p.frozen(weight), **params)
    if biases := [Placeholder(layer.bias) for layer in family if layer.bias]:
        wide = p.add(wide, p.frozen(p.concatenate(*biases, dim=0)))
    sizes, rows = [layer.result.spec.shape[-1] for layer in family], all_of(wide.shape[:-1])
    parts = [p.slice(wide, index=(*rows, (start, size, 1))) for start, size in zip(accumulate(sizes, initial=0), sizes)]
    return {layer.result: part for layer, part in zip(family, parts)}


def join_siblings(graph: Graph, context: Context) -> Graph:
    is_kept = context.options.disabled.isdisjoint(("pack_weights", "fold_constants"))
    if not (context.fixed and is_kept and (families := _families(graph, context))):
        return graph
    by_first, parts = {family[0].product.outputs[0]: family for family in families}, dict[Value, Any]()

    def rule(node: Node, x: Any = None, *_: Any) -> Any:
        if family := by_first.get(node.outputs[0]):
            parts.update(_joined(family, x))
        return parts.get(node.outputs[0])

    return Rewriter().rewrite(graph, rule)
