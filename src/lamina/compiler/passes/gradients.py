"""The gradient of a weight that is used many times, as one product over all its uses.

Backward makes a shallow product for each use and adds them up, so the whole gradient passes through memory every time.
With the operands stacked, the uses are one more dimension to sum over. The stacks are rarely copies: see `enclose`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from lamina.compiler.capture import Placeholder
from lamina.compiler.rewriting import Context, Rewriter, operands_of
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.graphs.extent import decided
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.replacements import replacements

_FEWEST_USES = 3
# Every use's operands stay in memory until the last. That pays if they are smaller than the gradient, or than this.
_SMALL = 1 << 14


class _Term(NamedTuple):
    """One operand of a long sum: `views`, from the innermost on, of `source`."""

    value: Value
    source: Value
    views: tuple[Node, ...]

    @property
    def form(self) -> Hashable:
        return self.source.spec.shape, *[(node.params.get("order"), node.outputs[0].spec.shape) for node in self.views]

    def viewed(self, x: Any) -> Any:
        return reduce(lambda x, node: node.primitive(x, **node.params), self.views, x)


class _Sums:
    """A graph's chains of additions, and the terms in each that can be computed together."""

    def __init__(self, graph: Graph) -> None:
        self.producers = {value: node for node in graph.nodes for value in node.outputs}
        self.uses = Counter([*graph.outputs, *[x for node in graph.nodes for x in node.inputs]])
        chains: dict[Value, list[Value]] = {}
        for node in filter(_is_plain_addition, graph.nodes):
            left, right = (chains.pop(x) if self.uses[x] == 1 and x in chains else [x] for x in node.inputs)
            left += right
            chains[node.outputs[0]] = left
        self.terms = {total: list(map(self._term, chain)) for total, chain in chains.items() if len(chain) > 2}
        self.products = self._groups(self._product_kind)
        groups = [group for groups in self.products.values() for group in groups]
        stacks = {
            self._unreshaped([self.producers[x.source].inputs[n] for x in each]) for each in groups for n in (0, 1)
        }
        # A bias's gradient adds up the cotangents that are stacked for its weight's.
        self.biases = {
            total: [each for each in groups if self._unreshaped([self.summed(x)[0] for x in each]) in stacks]
            for total, groups in self._groups(self._bias_kind).items()
        }

    def _made_by(self, value: Value, *primitives: Any) -> Node | None:
        node = self.producers.get(value)
        return node if node is not None and node.primitive in primitives else None

    def _term(self, value: Value) -> _Term:
        source, views = value, tuple[Node, ...]()
        while self.uses[source] == 1 and (node := self._made_by(source, p.reshape, p.permute)):
            source, views = node.inputs[0], (node, *views)
        return _Term(value, source, views)

    def _unreshaped(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple([node.inputs[0] if (node := self._made_by(x, p.reshape)) else x for x in values])

    def summed(self, term: _Term) -> tuple[Value, tuple[int, ...]]:
        """What a term adds up, and along which axes. With a batch of one there are none."""
        node = self._made_by(term.source, p.sum)
        return (node.inputs[0], node.params["axes"]) if node else (term.source, ())

    def _bias_kind(self, term: _Term) -> Hashable:
        operand, axes = self.summed(term)
        return operand.spec.shape, axes

    def _product_kind(self, term: _Term) -> Hashable:
        """In a weight's gradient both operands are activations, so what is summed comes first in each."""
        if (node := self._made_by(term.source, p.contract)) is None or self.uses[term.source] > 1:
            return None
        (a, b), (of_a, of_b, kept) = node.inputs, node.params["labels"]
        is_summed = [[label not in kept for label in labels] for labels in (of_a, of_b)]
        if a.spec.dtype is not term.source.spec.dtype or any(x != sorted(x, reverse=True) or all(x) for x in is_summed):
            return None
        held = a.spec.numel + b.spec.numel
        pays = held <= _SMALL or held <= term.source.spec.numel
        return (node.params["labels"], a.spec.shape, b.spec.shape) if pays else None

    def _groups(self, kind_of: Callable[[_Term], Hashable]) -> dict[Value, list[list[_Term]]]:
        found = {}
        for total, terms in self.terms.items():
            kinds = [kind and (kind, term.form) for term in terms for kind in [kind_of(term)]]
            if any(kinds) and (groups := decided(positions_alike, _FEWEST_USES, *kinds)):
                found[total] = [[terms[position] for position in group] for group in groups]
        return found


def positions_alike(fewest: int, *kinds: Hashable) -> list[list[int]]:
    """The positions of each kind that comes so many times. What is false is of no kind."""
    alike: defaultdict[Hashable, list[int]] = defaultdict(list)
    for position, kind in enumerate(kinds):
        alike[kind].append(position)
    return [group for kind, group in alike.items() if kind and len(group) >= fewest]


def _is_plain_addition(node: Node) -> bool:
    """Of floats that are summed in their own precision, with nothing to broadcast or convert."""
    if node.primitive is not p.add or (dtype := node.outputs[0].spec.dtype) not in (dtypes.float32, dtypes.float64):
        return False
    sizes = node.outputs[0].spec.shape
    return all(x.spec.dtype is dtype and not x.spec.is_number and x.spec.shape == sizes for x in node.inputs)


def _stacked(rewriter: Rewriter, parts: Sequence[Any]) -> Any:
    """Stack what the parts are reshaped from, so that stacks of the same values in two shapes are one."""
    sources = [operands_of(node)[0] if (node := rewriter.made_by(x, p.reshape)) else x for x in parts]
    if any(x.shape != sources[0].shape for x in sources):
        return p.stack(*parts, dim=0)
    whole = p.stack(*sources, dim=0)
    is_same = sources[0].shape == parts[0].shape
    return whole if is_same else p.reshape(whole, shape=(len(parts), *parts[0].shape))


def join_gradients(graph: Graph, context: Context) -> Graph:
    if p.contract in replacements or not (sums := _Sums(graph)).products:
        return graph
    rewriter, new = Rewriter(), dict[Value, Placeholder]()

    def product(terms: list[_Term]) -> Any:
        nodes = [sums.producers[term.source] for term in terms]
        a, b = (_stacked(rewriter, [new[node.inputs[n]] for node in nodes]) for n in (0, 1))
        of_a, of_b, kept = nodes[0].params["labels"]
        use = max(*of_a, *of_b) + 1
        labels = (use, *of_a), (use, *of_b), kept
        return terms[0].viewed(p.contract(a, b, labels=labels, name=nodes[0].params["name"]))

    def bias(terms: list[_Term]) -> Any:
        whole, axes = _stacked(rewriter, [new[sums.summed(term)[0]] for term in terms]), sums.summed(terms[0])[1]
        total = p.sum(whole, axes=(0, *[axis + 1 for axis in axes]))
        return terms[0].viewed(p.reshape(total, shape=terms[0].source.spec.shape))

    def rule(node: Node, *operands: Any) -> Any:
        new.update(zip(node.inputs, operands))
        products, biases = sums.products.get(total := node.outputs[0], []), sums.biases.get(total, [])
        if not (products or biases):
            return None
        joined = {term.value for group in (*products, *biases) for term in group}
        others = [new[term.value] for term in sums.terms[total] if term.value not in joined]
        return reduce(p.add, [*others, *map(product, products), *map(bias, biases)])

    return rewriter.rewrite(graph, rule)
