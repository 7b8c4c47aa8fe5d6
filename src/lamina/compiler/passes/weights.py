"""Work on weights that need not be done on every run: packing them, and keeping what depends on them alone."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from lamina.compiler.rewriting import Context, Rewriter, is_launched, roots
from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.device import WeightLayout
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.replacements import replacements

# A weight that changes is still packed once if this many products read it, as the steps of a recurrent layer do.
_USES_TO_PACK = 4
# With so few rows, packing is much of a product's work, and a last panel is worth filling up with zeros.
_FEW_ROWS = 24


def all_of(shape: layout.Shape) -> tuple[tuple[Any, Any, int], ...]:
    return tuple([(0, size, 1) for size in shape])


def _copied_in_order(x: Any, order: tuple[int, ...]) -> Any:
    ordered = p.permute(x, order=order)
    return p.fill(ordered, dtype=x.dtype, shape=ordered._spec.shape, device=x.device)


def _split(x: Any, labels: tuple[int, ...], label: int, outer: int, inner: int) -> tuple[Any, tuple[int, ...]]:
    """A dimension as two, of which the second keeps its label and has the size `inner`."""
    dim = labels.index(label)
    shape = layout.replace_at(x.shape, dim, x.shape[dim] // inner, inner)
    return p.reshape(x, shape=shape), layout.replace_at(labels, dim, outer, label)


def _with_panels(a: Any, weight: Any, node: Node, wanted: WeightLayout, keep: Any) -> Any:
    """The product, with the weight's columns cut into panels that each lie row by row."""
    (of_a, of_weight, of_result), result = node.params["labels"], node.outputs[0].spec
    column, panel, summed = of_result[-1], max(*of_a, *of_weight) + 1, [x for x in of_a if x not in of_result]
    columns, inner = result.shape[-1], summed[-1:] if wanted.together > 1 else []
    if inner and a.shape[of_a.index(inner[0])] % wanted.together:
        return None
    if spare := -columns % wanted.width:
        if columns < 2 * wanted.width or result.numel > _FEW_ROWS * columns:
            return None
        shape = layout.replace_at(weight.shape, of_weight.index(column), columns + spare)
        weight = p.pad(weight, shape=shape, index=all_of(weight.shape))
    if wanted.dtype is not a.dtype:
        a, weight = (p.convert(x, dtype=wanted.dtype) for x in (a, weight))
    weight, labels = _split(weight, of_weight, column, panel, wanted.width)
    if inner:
        a, of_a = _split(a, of_a, inner[0], panel + 1, wanted.together)
        (weight, labels), summed[-1] = _split(weight, labels, inner[0], panel + 1, wanted.together), panel + 1
    last = (panel, *summed, column, *inner)
    ordered = (*[label for label in labels if label not in last], *last)
    params: dict[str, Any] = {"labels": (of_a, ordered, (*of_result[:-1], panel, column)), "name": node.params["name"]}
    params |= {} if result.dtype is a.dtype else {"unrounded": True}
    product = p.contract(a, keep(_copied_in_order(weight, tuple(map(labels.index, ordered)))), **params)
    product = p.reshape(product, shape=(*result.shape[:-1], columns + spare))
    return p.slice(product, index=all_of(result.shape)) if spare else product


def weight_layout_for(product: Node, context: Context) -> WeightLayout | None:
    """How a product's second operand should lie, or None if the product has no use for panels."""
    (a, weight), (of_a, _, of_result), result = product.inputs, product.params["labels"], product.outputs[0].spec
    if p.contract in replacements:  # a user's kernel expects the operands that the user wrote
        return None
    if not a.spec.numel or not of_result or of_result[-1] in of_a or result.numel <= result.shape[-1]:
        return None
    return context.device.backend.weight_layout(weight.spec.dtype)


def pack_weights(graph: Graph, context: Context) -> Graph:
    """Copy the second operand of a product into the layout that the device reads fastest, if that copy can be kept."""
    rewriter, root = Rewriter(), roots(graph)
    frozen = {node.outputs[0] for node in graph.nodes if node.primitive is p.frozen}
    uses = Counter([(node.inputs[1], node.params["labels"]) for node in graph.nodes if node.primitive is p.contract])

    def rule(node: Node, a: Any = None, weight: Any = None, *_: Any) -> Any:
        if node.primitive is not p.contract or not (wanted := weight_layout_for(node, context)):
            return None
        operand = node.inputs[1]
        is_fixed = operand in frozen or root.get(operand, operand) in context.fixed
        if not is_fixed and uses[operand, node.params["labels"]] < _USES_TO_PACK:
            return None
        return _with_panels(a, weight, node, wanted, p.frozen if is_fixed else lambda x: x)

    return rewriter.rewrite(graph, rule)


def fold_constants(graph: Graph) -> tuple[Graph, list[Graph]]:
    """Cut off what is marked `frozen`, and products and the like that depend on no input.

    Each becomes a graph of its own, with the inputs that it needs, and its result is one more input of the main graph.
    """
    varying, cuts = set(graph.inputs), list[Value]()
    for node in graph.nodes:
        if any(x in varying for x in node.inputs):
            varying.update(node.outputs)
        is_heavy = is_launched(node) and not node.primitive.is_fusable
        if node.primitive is p.frozen or (is_heavy and node.outputs[0] not in varying):
            cuts += node.outputs
    nodes, read = graph.needed_for(graph.outputs, cuts)
    kept = [value for value in cuts if value in read]
    producers = {value: (number, node) for number, node in enumerate(graph.nodes) for value in node.outputs}
    return Graph([*graph.inputs, *kept], nodes, graph.outputs), [_computing(value, producers) for value in kept]


def _computing(result: Value, producers: dict[Value, tuple[int, Node]]) -> Graph:
    nodes: dict[int, Node] = {}
    inputs: dict[Value, None] = {}
    pending = [result]
    while pending:
        if (value := pending.pop()) not in producers:
            inputs |= {value: None} if value.constant is None else {}
        elif producers[value][0] not in nodes:
            number, node = producers[value]
            nodes[number] = replace(node, primitive=p.detach) if node.primitive is p.frozen else node
            pending += node.inputs
    return Graph(list(inputs), [nodes[number] for number in sorted(nodes)], [result])
