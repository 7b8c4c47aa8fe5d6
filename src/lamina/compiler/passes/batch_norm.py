"""Folding a scale for each channel, such as a batch norm's in inference, into the convolution before it."""

from __future__ import annotations

from collections import Counter
from typing import Any

from lamina.compiler.capture import Placeholder
from lamina.compiler.rewriting import Context, Rewriter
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

    # For results of the form `convolution + shift`: the convolution's operands and parameters, and the shift or None.
    affine: dict[Value, tuple[Any, Any, dict[str, Any], Any]] = {}

    def assemble(image: Any, filters: Any, params: dict[str, Any], shift: Any) -> Any:
        result = p.convolution(image, filters, **params)
        result = result if shift is None else p.add(result, p.frozen(shift))
        affine[result.value] = image, filters, params, shift
        return result

    def rule(node: Node, *operands: Any) -> Any:
        if node.primitive is p.convolution:
            image, filters = operands
            widening = rewriter.made_by(filters, p.convert)
            is_kept = (widening.inputs[0] if widening else node.inputs[1]) in context.fixed
            if not (is_kept and image.dtype.is_floating_point):
                return None
            return assemble(image, p.frozen(filters) if widening else filters, node.params, None)
        if node.primitive not in (p.add, p.sub, p.mul, p.convert) or not isinstance(x := operands[0], Placeholder):
            return None
        if x.value not in affine or uses[node.inputs[0]] > 1:
            return None
        image, filters, params, shift = affine[x.value]
        wide = dtypes.widened(image.dtype)
        if node.primitive is p.convert:  # a rounding to 16 bits between the two is left out
            result = p.convert(x, **node.params)
            if dtypes.widened(result.dtype) is wide:
                affine[result.value] = affine[x.value]
            return result
        if x.dtype is not wide or not is_per_channel(term := operands[1], x):
            return None
        params = params if wide is image.dtype else params | {"unrounded": True}
        if node.primitive is not p.mul:
            term = p.neg(term) if node.primitive is p.sub else term
            return assemble(image, filters, params, term if shift is None else p.add(shift, term))
        scaled = p.mul(filters, p.reshape(term, shape=(x.shape[1], *[1] * (x.ndim - 1))))
        scaled = scaled if wide is image.dtype else p.convert(scaled, dtype=image.dtype)
        return assemble(image, p.frozen(scaled), params, None if shift is None else p.mul(shift, term))

    has_convolutions = any(node.primitive is p.convolution for node in graph.nodes)
    return rewriter.rewrite(graph, rule) if context.fixed and has_convolutions else graph
