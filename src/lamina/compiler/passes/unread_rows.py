"""Computing one position of a dimension where no other is read, as in the last layer under a classifier's first token.

What is wanted of each value is found from the results backwards, through every op that treats positions separately.
"""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from lamina.compiler.passes.weights import all_of
from lamina.compiler.rewriting import Context, Rewriter
from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.graphs.extent import decided
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.layout import Shape
from lamina.core.primitives.elementwise import CAN_FAIL, Elementwise
from lamina.core.primitives.reductions import Reduction
from lamina.core.replacements import replacements


class _Row(NamedTuple):
    dim: int
    position: Any


def _dim_taken(whole: Shape, shape: Shape, strides: Shape, offset: int) -> int | None:
    """The dimension of which a view shows one position, if it shows all of the others in their order."""
    dense, shown = layout.dense_strides(whole), [each for each in zip(shape, strides) if each[0] != 1]
    for dim, (size, step) in enumerate(zip(whole, dense)):
        others = [each for n, each in enumerate(zip(whole, dense)) if n != dim and each[0] != 1]
        if size > 1 and 0 not in whole and shown == others and offset in range(0, size * step, step):
            return dim
    return None


def _row_taken(node: Node) -> _Row | None:
    if node.primitive is not p.restride:
        return None
    whole, (shape, strides, offset) = node.inputs[0].spec.shape, map(node.params.get, ("shape", "strides", "offset"))
    dim = decided(_dim_taken, whole, shape, strides, offset)
    return None if dim is None else _Row(dim, node.params["offset"] // prod(whole[dim + 1 :]))


def _aligned(node: Node, dim: int) -> list[int | None]:
    """For each operand, the dimension that broadcasts to the result's `dim`, unless it is spread over that."""
    back = dim - len(node.outputs[0].spec.shape)
    return [
        len(shape) + back if len(shape) >= -back and shape[back] != 1 else None
        for shape in (x.spec.shape for x in node.inputs)
    ]


def _sources(node: Node, dim: int) -> list[int | None] | None:
    """For each operand, the dimension whose positions give those of the result's `dim`. None if the op mixes them."""
    primitive, params, shape = node.primitive, node.params, node.outputs[0].spec.shape
    if primitive in replacements or primitive in CAN_FAIL:
        return None
    if isinstance(primitive, Elementwise) and primitive is not p.fill:
        return _aligned(node, dim)
    if isinstance(primitive, Reduction):
        return [dim]
    if primitive is p.permute:
        return [params["order"][dim]]
    if primitive is p.contract:
        label = params["labels"][2][dim]
        return [labels.index(label) if label in labels else None for labels in params["labels"][:2]]
    if primitive is p.reshape:
        old = node.inputs[0].spec.shape
        same = (n for n in range(len(old)) if prod(old[:n]) == prod(shape[:dim]) and old[n] == shape[dim])
        return None if (found := next(same, None)) is None else [found]
    if primitive is p.attention and dim == 2 and len(node.inputs) == 5 and not params["is_causal"]:
        return [2, None, None, _aligned(node, dim)[3], None]
    return None


def skip_unread_rows(graph: Graph, context: Context) -> Graph:
    # A value that is wanted whole has None.
    wanted: dict[Value, _Row | None] = dict.fromkeys([*graph.inputs, *graph.outputs])
    narrowed: dict[Node, list[_Row | None]] = {}
    for node in reversed(graph.nodes):
        row = None if any(x in wanted for x in node.outputs[1:]) else wanted.get(node.outputs[0])
        reads: list[_Row | None] = [None] * len(node.inputs)
        if row and (dims := _sources(node, row.dim)):
            reads = narrowed[node] = [None if dim is None else row._replace(dim=dim) for dim in dims]
        else:
            wanted |= dict.fromkeys(node.outputs)
            reads[:1] = [_row_taken(node)] if node.inputs else []
        for value, read in zip(node.inputs, reads):
            wanted[value] = read if wanted.get(value, read) == read else None

    def rule(node: Node, *operands: Any) -> Any:
        if node.primitive is p.restride and wanted[node.inputs[0]]:
            return p.reshape(operands[0], shape=node.params["shape"])
        if node not in narrowed or (row := wanted[node.outputs[0]]) is None:
            return None
        pieces = [
            _piece(x, read) if read and not wanted[value] else x
            for x, value, read in zip(operands, node.inputs, narrowed[node])
        ]
        if node.primitive is p.reshape:
            return p.reshape(pieces[0], shape=layout.replace_at(node.params["shape"], row.dim, 1))
        return node.primitive(*pieces, **node.params)

    return Rewriter().rewrite(graph, rule) if any(node.primitive is p.contract for node in narrowed) else graph


def _piece(x: Any, row: _Row) -> Any:
    whole = all_of(x.shape)
    return p.slice(x, index=(*whole[: row.dim], (row.position, 1, 1), *whole[row.dim + 1 :]))
