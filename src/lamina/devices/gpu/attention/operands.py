"""How the attention kernels get their operands, and what they make of a product of a query and a key."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from lamina.core import layout
from lamina.core.graphs.schedule import Place
from lamina.core.primitives.attention import Operands
from lamina.devices.common import attention
from lamina.devices.gpu.products.tiles import Panel
from lamina.kernel import ir
from lamina.kernel.values import Value


class Strided(NamedTuple):
    """A tensor or a number, with dimensions added in front so that it has four."""

    memory: Any
    strides: Any

    def offset(self, *index: Value) -> Value:
        """The index is that of the last dimensions."""
        first, *others = (i * stride for i, stride in zip(index, self.strides[-len(index) :]))
        return sum(others, first)

    def at(self, *index: Value) -> Value:
        return self.memory.load(self.offset(*index))

    def positions(self, batch: Value, head: Value, first: Value, stop: Value) -> Panel:
        """Of (batch, heads, positions, depth), for a sum over the depth."""
        start, (down, across) = self.offset(batch, head, first, batch.k.constant(0)), self.strides[2:]
        return Panel(self.memory.load, lambda i: start + i * down, lambda d: d * across, stop - first, True)

    def features(self, batch: Value, head: Value, position: Value, first: Value, stop: Value) -> Panel:
        """For a sum over the positions from `position` on."""
        first = stop.k.min(first, stop - 1)
        start, (down, across) = self.offset(batch, head, position, first), self.strides[2:]
        return Panel(self.memory.load, lambda j: start + j * across, lambda d: d * down, stop - first, False)


def strided(place: Place) -> Strided:
    return Strided(place, layout.broadcast_strides(place.spec.shape, place.spec.strides, 4))


class Given(NamedTuple):
    it: Operands
    is_causal: bool
    heads: Any
    sharing: Any
    queries: Any
    keys: Any
    depth: Any
    value_depth: Any

    def bounds(self, batch: Value, query: Value) -> attention.Bounds:
        """A query past the end has those of the last."""
        it, query = self.it, query.k.min(query, self.queries - 1)
        first, last = (x and x.at(batch, query) for x in (it.first, it.last))
        return attention.bounds(query, self.keys, first, last, it.window and it.window.load(), self.is_causal)

    def start_of_softmax(self, head: Value, type: ir.Type) -> tuple[Value, Value]:
        """The largest score and the denominator, before any key."""
        return attention.start_of_softmax(head.k, type, self.it.sinks and self.it.sinks.at(head))

    def score(self, product: Value, batch: Value, head: Value, query: Value, key: Value) -> tuple[Value, Value]:
        """With its slope. It is -inf for a key that is hidden, and past the last query or key."""
        k, it, (start, stop, _) = product.k, self.it, self.bounds(batch, query)
        scale, softcap = (x and x.load().to(product.type) for x in (it.scale, it.softcap))
        score, slope = attention.capped(product, scale, softcap)
        mask = it.mask.at(batch, head, k.min(query, self.queries - 1), k.min(key, self.keys - 1))
        is_seen = (query < self.queries) & (key >= start) & (key < stop)
        fill = -math.inf if it.fill is None else it.fill.load().to(score.type)
        score = k.select(mask, score, fill) if mask.type is ir.boolean else score + mask
        return k.select(is_seen, score, -math.inf), k.select(is_seen, slope, 0)

    def dropped(self, x: Value, batch: Value, head: Value, query: Value, key: Value) -> Value:
        if self.it.probability is None:
            return x
        row = ((batch * self.heads + head) * self.queries + query).to(ir.i64)
        counter = self.it.offset.load() + row * self.keys.to(ir.i64) + key.to(ir.i64)
        return x * attention.dropout_factor(self.it.probability.load(), self.it.seed.load(), counter, x.type)


def given_of(it: Operands, is_causal: bool) -> Given:
    tensors = {name: strided(x) for name, x in it._asdict().items() if x and name not in attention.NUMBERS}
    return Given(it._replace(**tensors), bool(is_causal), *attention.sizes_of(it))
