"""Products that share an operand, as one larger product.

One input may meet several fixed weights, as for queries, keys and values. Those are joined only where they would be
packed anyway, and the joined weight takes the place of their packed copies. Or one weight may meet many inputs that are
all at hand, as the steps of a sequence are when a cell reads the first.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import accumulate
from typing import Any, NamedTuple

from lamina.compiler.capture import Placeholder
from lamina.compiler.passes.gradients import positions_alike
from lamina.compiler.passes.weights import all_of, weight_layout_for
from lamina.compiler.rewriting import Context, Rewriter
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.graphs.extent import decided
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.replacements import replacements

_FEWEST_STEPS = 4
# All steps' results are in memory at once. Larger products than this are efficient one by one.
_SMALL = 1 << 13


class _Layer(NamedTuple):
    """A product, or the sum of a product and a bias, which may then be rounded to 16 bits."""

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
            if (wanted := weight_layout_for(node, context)) and not result.spec.shape[-1] % wanted.width:
                layers[result] = _Layer(node, None, result)
        elif node.primitive is p.add and (product := node.inputs[0]) in layers and uses[product] == 1:
            bias = expanded.get(node.inputs[1], node.inputs[1])
            is_row = bias in context.fixed and bias.spec.shape == product.spec.shape[-1:]
            is_alike = dtypes.widened(bias.spec.dtype) is product.spec.dtype and result.spec.shape == product.spec.shape
            if is_row and is_alike and layers[product].bias is None:
                layers[result] = layers.pop(product)._replace(bias=bias, result=result)
        elif node.primitive is p.convert and (wide := node.inputs[0]) in layers and uses[wide] == 1:
            layer = layers[wide]
            if layer.bias and wide.spec.dtype is not layer.bias.spec.dtype is result.spec.dtype:
                layers[result] = layers.pop(wide)._replace(result=result)
    results = set(graph.outputs)  # a part of the wide result would have to be copied
    return [layer for layer in layers.values() if layer.result not in results]


def _families(graph: Graph, context: Context) -> list[list[_Layer]]:
    """The layers to join. A weight that is also used without its siblings would be kept twice, and is left."""
    alike: defaultdict[Hashable, list[_Layer]] = defaultdict(list)
    for layer in _layers(graph, context):
        types = [x and x.spec.dtype for x in (layer.product.outputs[0], layer.bias, layer.result)]
        alike[layer.product.inputs[0], layer.product.params["labels"], *types].append(layer)
    uses = Counter([node.inputs[1] for node in graph.nodes if node.primitive is p.contract])
    joinable = [family for family in alike.values() if len(family) > 1 and _is_matrix(family[0].product)]
    weights = [tuple([layer.weight for layer in family]) for family in joinable]
    together = Counter(weights)
    return [family for family, each in zip(joinable, weights) if all(uses[x] == together[each] for x in each)]


def _is_matrix(product: Node) -> bool:
    """Whether the weight gives the result its last dimension and no other."""
    _, of_weight, of_result = product.params["labels"]
    return [label for label in of_result if label in of_weight] == [*of_result[-1:]] != []


def _joined(family: list[_Layer], x: Any) -> dict[Value, Any]:
    params = family[0].product.params
    _, of_weight, of_result = params["labels"]
    weight = p.concatenate(*[Placeholder(layer.weight) for layer in family], dim=of_weight.index(of_result[-1]))
    wide = p.contract(x, p.frozen(weight), **params)
    if biases := [Placeholder(layer.bias) for layer in family if layer.bias]:
        wide = p.add(wide, p.frozen(p.concatenate(*biases, dim=0)))
    if wide.dtype is not family[0].result.spec.dtype:
        wide = p.convert(wide, dtype=family[0].result.spec.dtype)
    sizes, rows = [layer.result.spec.shape[-1] for layer in family], all_of(wide.shape[:-1])
    parts = [p.slice(wide, index=(*rows, (start, size, 1))) for start, size in zip(accumulate(sizes, initial=0), sizes)]
    return {layer.result: part for layer, part in zip(family, parts)}


def _join_weights(graph: Graph, context: Context) -> Graph:
    is_kept = context.options.disabled.isdisjoint(("pack_weights", "fold_constants"))
    if not (context.fixed and is_kept and (families := _families(graph, context))):
        return graph
    by_first, parts = {family[0].product.outputs[0]: family for family in families}, dict[Value, Any]()

    def rule(node: Node, x: Any = None, *_: Any) -> Any:
        if family := by_first.get(node.outputs[0]):
            parts.update(_joined(family, x))
        return parts.get(node.outputs[0])

    return Rewriter().rewrite(graph, rule)


def _sequences(graph: Graph, views: dict[Value, Node]) -> list[list[Node]]:
    """Small products with one weight, whose inputs are ready when the first of them runs."""
    made_at = {value: number for number, node in enumerate(graph.nodes) for value in node.outputs}
    by_weight: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.primitive is p.contract and _is_matrix(node):
            steps, x = by_weight[node.inputs[1], *node.params.items()], node.inputs[0]
            if not steps or made_at.get(views[x].inputs[0] if x in views else x, -1) < made_at[steps[0].outputs[0]]:
                steps.append(node)
    found = []
    for steps in by_weight.values():
        if len(steps) >= _FEWEST_STEPS:
            kinds = [
                x.outputs[0].spec.numel + x.inputs[0].spec.numel <= _SMALL and x.inputs[0].spec.shape for x in steps
            ]
            groups = decided(positions_alike, _FEWEST_STEPS, *kinds)
            found += [[steps[position] for position in group] for group in groups]
    return found


def _join_inputs(graph: Graph) -> Graph:
    views = {node.outputs[0]: node for node in graph.nodes if node.primitive in (p.slice, p.restride)}
    if p.contract in replacements or not (sequences := _sequences(graph, views)):
        return graph
    rewriter, by_first = Rewriter(), {steps[0].outputs[0]: steps for steps in sequences}
    new: dict[Value, Any] = {x: Placeholder(x) for x in graph.inputs}
    parts: dict[Value, Any] = {}

    def early(x: Value) -> Any:
        return new[x] if x in new else views[x].primitive(new[views[x].inputs[0]], **views[x].params)

    def rule(node: Node, *operands: Any) -> Any:
        if steps := by_first.get(result := node.outputs[0]):
            of_x, of_weight, of_result = node.params["labels"]
            step = max(*of_x, *of_weight) + 1
            params: dict[str, Any] = node.params | {"labels": ((step, *of_x), of_weight, (step, *of_result))}
            whole = p.contract(p.stack(*[early(each.inputs[0]) for each in steps], dim=0), operands[1], **params)
            rows = all_of(result.spec.shape)
            parts.update({each.outputs[0]: p.slice(whole, index=(n, *rows)) for n, each in enumerate(steps)})
        made = parts[result] if result in parts else node.primitive(*operands, **node.params)
        new.update(zip(node.outputs, made if node.primitive.has_many_results else [made]))
        return made

    return rewriter.rewrite(graph, rule)


def join_siblings(graph: Graph, context: Context) -> Graph:
    return _join_inputs(_join_weights(graph, context))
