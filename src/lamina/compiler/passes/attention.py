"""Recognizing attention that a model spells out as two products and a softmax, so that its scores are never stored."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.compiler.rewriting import Context, Rewriter
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive
from lamina.core.primitives.attention import Operands
from lamina.core.replacements import replacements

_MOST_STEPS = 10


class _Step(NamedTuple):
    """A node, and which of its operands is the scores."""

    node: Node
    at: int


class _Spelled(NamedTuple):
    scores: Node
    # First the scalings, and then one `where` or any number of additions.
    scalings: list[_Step]
    maskings: list[_Step]
    mixing: _Step
    # The permutations that take the query, the key and the value to (..., positions, depth), and the result from it.
    orders: list[Shape]


def _order(labels: Sequence[int], wanted: Sequence[int]) -> Shape | None:
    fits = len(set(labels)) == len(labels) and sorted(labels) == sorted(wanted)
    return tuple(map(labels.index, wanted)) if fits else None


def _query_at(scores: Node) -> int:
    *operands, result = scores.params["labels"]
    return int(result[-2] not in operands[0])


def _orders(scores: Node, mixing: _Step) -> list[Any]:
    """See `_Spelled`. Among them is None if the products are not attention's."""
    *pair, (*batch, queries, keys) = scores.params["labels"]
    query, key = pair[_query_at(scores)], pair[1 - _query_at(scores)]
    depth = sorted(set(query) - {*batch, queries})
    orders = [_order(query, [*batch, queries, *depth]), _order(key, [*batch, keys, *depth])]
    *pair, result = mixing.node.params["labels"]
    (*batch, queries, keys), value = pair[mixing.at], pair[1 - mixing.at]
    columns = sorted(set(value) - {*batch, keys})
    orders += _order(value, [*batch, keys, *columns]), _order([*batch, queries, *columns], result)
    return orders if len(depth) == len(columns) == 1 else [None]


class _Search:
    def __init__(self, graph: Graph) -> None:
        self.producers = {x: node for node in graph.nodes for x in node.outputs}
        self.uses = Counter([*graph.outputs, *[x for node in graph.nodes for x in node.inputs]])

    def made_by(self, value: Value, *primitives: Primitive, uses: int = 1) -> Node | None:
        node = self.producers.get(value)
        return node if node and node.primitive in primitives and self.uses[value] == uses else None

    def steps_to(
        self, value: Value, types: Sequence[Any], uses: int = 1, most: int = _MOST_STEPS
    ) -> tuple[list[_Step], Value] | None:
        """The elementwise steps that lead to a matrix of scores from a product or a softmax, and what they start at."""
        if value.spec.dtype not in types or most < 0:
            return None
        if self.made_by(value, p.contract, uses=uses) or self.before_softmax(value):
            return [], value
        node = self.made_by(value, p.convert, p.reshape, p.mul, p.div, p.add, p.where, uses=uses)
        for at, operand in enumerate(node.inputs if node else ()):
            assert node is not None
            compared = slice(-2 if node.primitive is p.reshape else 0, None)
            is_divisor = node.primitive is p.div and at == 1
            could_be = operand.spec.shape[compared] == value.spec.shape[compared] and not is_divisor
            if could_be and (found := self.steps_to(operand, types, most=most - 1)):
                is_kept = node.primitive not in (p.convert, p.reshape)
                return [*found[0], *[_Step(node, at)] * is_kept], found[1]
        return None

    def before_softmax(self, weights: Value) -> Value | None:
        """The operand of the softmax over the last dimension that gives `weights`, which it uses twice."""
        product = self.made_by(weights, p.mul)
        exp = product and self.made_by(product.inputs[0], p.exp, uses=2)
        share = product and self.made_by(product.inputs[1], p.div)
        total, shifted = share and self.made_by(share.inputs[1], p.sum), exp and self.made_by(exp.inputs[0], p.sub)
        peak = shifted and self.made_by(shifted.inputs[1], p.amax)
        if not (exp and share and total and shifted and peak):
            return None
        is_last = total.params["axes"] == peak.params["axes"] == (len(weights.spec.shape) - 1,)
        is_linked = total.inputs == exp.outputs and peak.inputs[0] is shifted.inputs[0]
        is_inverse = share.inputs[0].is_literal and share.inputs[0].constant == 1
        return peak.inputs[0] if is_last and is_linked and is_inverse else None

    def attention(self, mixing: _Step) -> _Spelled | None:
        weights, dtype = mixing.node.inputs[mixing.at], mixing.node.outputs[0].spec.dtype
        types = dtype, dtypes.widened(dtype)
        after = self.steps_to(weights, types) if dtype.is_floating_point and len(weights.spec.shape) > 1 else None
        logits = self.before_softmax(after[1]) if after and not after[0] else None
        steps, start = (logits and self.steps_to(logits, types, uses=2)) or ([], None)
        if start is None or (scores := self.producers[start]).primitive is not p.contract:
            return None
        count = next((n for n, step in enumerate(steps) if step.node.primitive not in (p.mul, p.div)), len(steps))
        spelled = _Spelled(scores, steps[:count], steps[count:], mixing, _orders(scores, mixing))
        operands = [x.spec for x in (*scores.inputs, *mixing.node.inputs)]
        fits = None not in spelled.orders and all(x.dtype is dtype and 0 not in x.shape for x in operands)
        return spelled if fits and _has_plain_steps(spelled) else None


def _leading(spelled: _Spelled) -> Shape:
    """The batch's shape, which is the one that the masks broadcast to."""
    return (spelled.maskings[0].node if spelled.maskings else spelled.scores).outputs[0].spec.shape[:-2]


def _has_plain_steps(spelled: _Spelled) -> bool:
    if any(node.inputs[1 - at].spec.shape for node, at in spelled.scalings):
        return False
    if len(spelled.maskings) == 1 and (step := spelled.maskings[0]).node.primitive is p.where:
        return (
            len(_leading(spelled)) <= 2
            and not step.node.inputs[0].spec.is_number
            and _is_float(step.node.inputs[3 - step.at])
        )
    return all(
        node.primitive is p.add
        and node.outputs[0].spec.shape[:-2] == _leading(spelled)
        and len(_leading(spelled)) <= 2
        and not node.inputs[1 - at].spec.is_number
        for node, at in spelled.maskings
    )


def _is_float(value: Value) -> bool:
    return value.spec.is_number and value.spec.dtype is dtypes.float64


def _fused(spelled: _Spelled, operands: dict[Node, Sequence[Any]]) -> Any:
    (mixing, at), first, leading = spelled.mixing, _query_at(spelled.scores), _leading(spelled)
    batch = math.prod(leading[:-1]), leading[-1] if leading else 1
    given = operands[spelled.scores][first], operands[spelled.scores][1 - first], operands[mixing][1 - at]
    ordered = [p.permute(x, order=order) for x, order in zip(given, spelled.orders)]
    query, key, value = (p.reshape(x, shape=(*batch, *x.shape[-2:])) for x in ordered)
    it = Operands(query, key, value, True, 1.0)
    for node, at in spelled.scalings:
        if len(spelled.scalings) == 1 and node.primitive is p.mul and _is_float(node.inputs[1 - at]):
            it = it._replace(scale=operands[node][1 - at])
        else:
            it = it._replace(query=p.convert(node.primitive(it.query, operands[node][1 - at]), dtype=key.dtype))
    for node, at in spelled.maskings:
        if node.primitive is p.where:
            condition, fill = operands[node][0], operands[node][3 - at]
            it = it._replace(mask=condition if at == 1 else p.eq(condition, False), fill=fill)
        else:
            bias = p.convert(operands[node][1 - at], dtype=dtypes.widened(key.dtype))
            it = it._replace(mask=bias if it.mask is True else p.add(it.mask, bias))
    mixed, log_denominator = p.attention(*it.passed(), is_causal=False)
    # The softmax of nothing but minus infinity is NaN, where the primitive gives zeros.
    mixed = p.where(p.eq(p.reshape(log_denominator, shape=(*log_denominator.shape, 1)), math.inf), math.nan, mixed)
    return p.permute(p.reshape(mixed, shape=(*ordered[2].shape[:-2], *mixed.shape[2:])), order=spelled.orders[3])


def recognize_attention(graph: Graph, context: Context) -> Graph:
    """Only where nothing else reads the scores or the weights, which a backward does."""
    search, products = _Search(graph), [node for node in graph.nodes if node.primitive is p.contract]
    found = {node: x for node in products for at in (0, 1) if (x := search.attention(_Step(node, at)))}
    operands: dict[Node, Sequence[Any]] = {}

    def rule(node: Node, *inputs: Any) -> Any:
        operands[node] = inputs
        return _fused(found[node], operands) if node in found else None

    return Rewriter().rewrite(graph, rule) if found and p.contract not in replacements else graph
