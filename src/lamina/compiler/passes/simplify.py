"""Dropping what does nothing: copies, views that change nothing or undo each other, repeated work and dead work."""

from __future__ import annotations

from typing import Any

from lamina.compiler.capture import Placeholder
from lamina.compiler.rewriting import Context, Rewriter, operands_of
from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph, Node
from lamina.core.layout import Shape


def simplify(graph: Graph, context: Context) -> Graph:
    rewriter = Rewriter()

    def reshape(x: Any, shape: Shape) -> Any:
        if earlier := rewriter.made_by(x, p.reshape):
            (x,) = operands_of(earlier)
        return x if x.shape == shape else p.reshape(x, shape=shape)

    def permute(x: Any, order: tuple[int, ...]) -> Any:
        if earlier := rewriter.made_by(x, p.permute):
            (x,), order = operands_of(earlier), tuple([earlier.params["order"][dim] for dim in order])
        return x if order == tuple(range(len(order))) else p.permute(x, order=order)

    def rule(node: Node, x: Any = None, *others: Any) -> Any:
        primitive, result = node.primitive, node.outputs[0].spec
        if not isinstance(x, Placeholder) or x._spec.is_number:
            return None
        if primitive is p.reshape:
            return reshape(x, result.shape)
        if primitive is p.permute:
            return permute(x, node.params["order"])
        if primitive is p.concatenate and others:  # stacks that are joined can be one, whose parts are not copied twice
            stacks = [rewriter.made_by(part, p.stack) for part in (x, *others)]
            if all(each and each.params["dim"] == node.params["dim"] for each in stacks):
                return p.stack(*[part for each in stacks if each for part in operands_of(each)], **node.params)
        if primitive not in (p.convert, p.fill, p.expand, p.detach, p.slice, p.concatenate):
            return None
        changes_nothing = x.shape == result.shape and x.dtype is result.dtype
        if primitive is p.slice:
            changes_nothing = node.params["index"] == tuple([(0, size, 1) for size in x.shape])
        if primitive is p.concatenate:
            changes_nothing = not others
        return x if changes_nothing else None

    return rewriter.rewrite(graph, rule)
