"""What the attention kernels of every device compute alike: bounds, the soft cap, dropout, and places in a cache."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lamina.core import dtypes
from lamina.core.block_formats import PANEL
from lamina.core.graphs.schedule import Place
from lamina.core.primitives.attention import PAGE, Operands
from lamina.devices.common import elements
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.math import tanh
from lamina.kernel.threefry import threefry
from lamina.kernel.values import Value

# The operands that are numbers.
NUMBERS = dict.fromkeys(["scale", "softcap", "fill", "probability"], ir.f64) | dict.fromkeys(
    ["window", "seed", "offset"], ir.i64
)


def named(places: Sequence[Place]) -> Operands:
    return Operands.of(places, lambda x: x.spec.dtype is dtypes.bool)


def sizes_of(it: Operands) -> tuple[int, ...]:
    """The heads, how many of them share a key head, the queries, the keys, their depth, and that of the values."""
    (_, heads, queries, depth), (_, key_heads, keys, value_depth) = it.query.spec.shape, it.value.spec.shape
    if it.pages is not None:
        keys, value_depth = PAGE * it.pages.spec.shape[1], depth
    return heads, heads // key_heads, queries, keys, depth, value_depth


class Bounds(NamedTuple):
    """A query sees the keys from `start` up to `stop`. If there are none, `start` is the keys' number and `stop` 0."""

    start: Value
    stop: Value
    # Whether its last key is one that there is.
    is_inside: Value


def bounds(
    query: Value, keys: Value, first: Value | None, last: Value | None, window: Value | None, is_causal: bool
) -> Bounds:
    k, query, keys = query.k, query.to(ir.i64), keys.to(ir.i64)
    if is_causal:
        last = query if last is None else k.min(last, query)
    last = keys - 1 if last is None else k.max(last, -1)
    start, stop = k.constant(0, ir.i64) if first is None else k.max(first, 0), k.min(last, keys - 1) + 1
    start = start if window is None else k.max(start, last - k.max(window, 0) + 1)
    is_empty = (start >= stop) | (False if window is None else window <= 0)
    start, stop = k.select(is_empty, keys, start), k.select(is_empty, 0, stop)
    return Bounds(start.to(k.index), stop.to(k.index), (last >= 0) & (last < keys))


def hull(ranges: Iterable[Sequence[Value]], keys: Value) -> tuple[Value, Value]:
    """The keys from the first to the last that lie in any of some `Bounds`, which a kernel's loop may give."""
    k = keys.k
    start, stop = k.var(keys), k.var(0)
    for each in ranges:
        start.set(k.min(start, each[0]))
        stop.set(k.max(stop, each[1]))
    return start.get(), stop.get()


def capped(product: Value, scale: Value, softcap: Value | None) -> tuple[Value, Value]:
    """A score before its bias, and its derivative with respect to the product."""
    if softcap is None:
        return product * scale, scale
    squashed = tanh(product * (scale / softcap))
    return squashed * softcap, scale * (1 - squashed * squashed)


def start_of_softmax(k: Builder, type: ir.Type, sink: Value | None) -> tuple[Value, Value]:
    """The largest score and the denominator, before any key."""
    if sink is None:
        return k.constant(-math.inf, type), k.constant(0, type)
    return sink.to(type), (sink.to(type) != -math.inf).to(type)


def shift_for(peak: Value) -> Value:
    """What to subtract from scores whose largest is `peak`."""
    return peak.k.select(peak == -math.inf, 0, peak)


def dropout_factor(probability: Value, seed: Value, counter: Value, type: ir.Type) -> Value:
    is_dropped = elements.uniform(threefry(seed, counter)) < probability.to(ir.f32)
    return counter.k.select(is_dropped, 0, (1 / (1 - probability)).to(type))


class Page(NamedTuple):
    """Offsets within the keys, or the values, of one head in a page. `page_size` describes the layout."""

    depth: Any

    def key(self, slot: Value | int) -> Value:
        """A key's first element. The others follow at steps of `PANEL`."""
        return slot // PANEL * PANEL * ((self.depth + (PANEL - 1)) & -PANEL) + slot % PANEL

    def value(self, slot: Value | int, d: Value) -> Value:
        return (d // PANEL * PAGE + slot) * PANEL + d % PANEL

    def scale(self, slot: Value) -> Value:
        return PAGE * ((self.depth + (PANEL - 1)) & -PANEL) + 4 * slot


def code(x: Value, scale: Value) -> Value:
    """What a cache of int8 holds for `x`."""
    return x.k.round(x / x.k.max(scale, 1e-30)).to(ir.i8)
