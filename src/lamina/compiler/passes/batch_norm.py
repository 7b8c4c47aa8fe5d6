"""Folding a scale for each channel, such as a batch norm's in inference, into the convolution before it."""

from __future__ import annotations

from collections import Counter
from typing import Any

from lamina.compiler.capture import Placeholder
from lamina.compiler.rewriting import Context, Rewriter, operands_of
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph, Node, Value


def fold_batch_norm(graph: Graph, context: Context) -> Graph:
    """`(convolution(x, w) + b) * s` becomes `convolution(x, w * s) + b * s`, and shifts in a row become one."""
    rewriter, uses = Rewriter(), Counter([*graph.outputs, *[x for node in graph.nodes for x in node.inputs]])

    def is_fixed(value: Value, channels: int) -> bool:
        pending, seen = [value], set()
        while pending:
            if (x := pending.pop()) in seen or x.constant is not None or x.spec.is_number:
                continue
            seen.add(x)
            node = rewriter.producers.get(x)
            if x.spec.numel not in (1, channels) or (node is None and x not in context.fixed):
                return False
            pending += node.inputs if node else ()
        return True

    def is_per_channel(x: Any, result: Any) -> bool:
        shape = (result.shape[1], *[1] * (result.ndim - 2))
        is_vector = isinstance(x, Placeholder) and x.dtype is result.dtype and x.shape in (shape, (1, *shape))
        return is_vector and is_fixed(x.value, shape[0])

    # For results of the form `convolution + shift`: the convolution's node, and the shift or None.
    affine: dict[Value, tuple[Node, Any]] = {}

    def assemble(convolution: Any, shift: Any) -> Any:
        result = convolution if shift is None else p.add(convolution, p.frozen(shift))
        affine[result.value] = rewriter.producers[convolution.value], shift
        return result

    def rule(node: Node, *operands: Any) -> Any:
        if node.primitive is p.convolution and node.inputs[1] in context.fixed:
            is_wide = node.outputs[0].spec.dtype in (dtypes.float32, dtypes.float64)
            return assemble(p.convolution(*operands, **node.params), None) if is_wide else None
        if node.primitive not in (p.add, p.sub, p.mul) or not isinstance(x := operands[0], Placeholder):
            return None
        if x.value not in affine or uses[node.inputs[0]] > 1 or not is_per_channel(term := operands[1], x):
            return None
        convolution, shift = affine[x.value]
        if node.primitive is not p.mul:
            term = p.neg(term) if node.primitive is p.sub else term
            return assemble(Placeholder(convolution.outputs[0]), term if shift is None else p.add(shift, term))
        image, filters = operands_of(convolution)
        scaled = p.mul(filters, p.reshape(term, shape=(x.shape[1], *[1] * (x.ndim - 1))))
        folded = p.convolution(image, p.frozen(scaled), **convolution.params)
        return assemble(folded, None if shift is None else p.mul(shift, term))

    has_convolutions = any(node.primitive is p.convolution for node in graph.nodes)
    return rewriter.rewrite(graph, rule) if context.fixed and has_convolutions else graph
