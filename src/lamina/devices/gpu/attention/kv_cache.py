"""Writing a paged cache of keys and values, and attending over it. `core/primitives/quantized.py` has the layout."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.block_formats import PANEL
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.attention import PAGE
from lamina.devices.common.accumulators import Accumulator
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import ceil_div
from lamina.devices.gpu.elementwise.loops import Team
from lamina.devices.gpu.runtime.arguments import THREADS, Operand, divided, item
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.math import exp, tanh
from lamina.kernel.values import Value


class _Cache(NamedTuple):
    memory: Any
    capacity: Any
    heads: Any
    page_size: Any
    depth: Any

    def _page(self, position: Value, head: Value, half: int) -> tuple[Value, Value]:
        page, slot = divided(position, PAGE)
        return ((page * self.heads + head) * 2 + half) * self.page_size, slot

    def key(self, position: Value, head: Value) -> Value:
        """The offset of a key's first element. The others follow at steps of `PANEL`."""
        start, slot = self._page(position, head, 0)
        return start + slot // PANEL * (self.page_size // PAGE * PANEL) + slot % PANEL

    def value(self, position: Value, head: Value, d: Value) -> Value:
        start, slot = self._page(position, head, 1)
        return start + (d // PANEL * PAGE + slot) * PANEL + d % PANEL


def _cache(place: Place, depth: int) -> _Cache:
    pages, heads, _, page_size = place.spec.shape
    return _Cache(place, pages * PAGE, heads, page_size, depth)


def _cache_write(k: Builder, size: Value, cache: _Cache, key: Operand, value: Operand, start: Operand) -> None:
    element = item(k, size)
    rest, d = divided(element, cache.depth)
    token, head = divided(rest, cache.heads)
    position = start.load() + token.to(ir.i64)
    with k.when((position >= 0) & (position < cache.capacity.to(ir.i64))):
        cache.memory.store(cache.key(position.to(k.index), head) + d * PANEL, key.load(element))
        cache.memory.store(cache.value(position.to(k.index), head, d), value.load(element))


def lower_cache_write(program: GpuProgram, call: Call) -> None:
    key, value, start = (dense(program, place) for place in call.inputs[1:])
    for result in writing_densely(program, call.outputs[0]):
        copy(program, call.inputs[0], result)
        program.for_each(_cache_write, key.spec.numel, _cache(result, key.spec.shape[2]), key, value, start)


class _Queries(NamedTuple):
    memory: Any
    tokens: Any
    heads: Any
    start: Any
    scale: Any
    softcap: Any
    window: Any
    # A group gives this many elements of one result: a power of two.
    width: Any


def _cached_attention(k: Builder, queries: _Queries, cache: _Cache, result: Operand) -> None:
    """A group takes one query. Its threads score a key each, and then share out the depth to sum the values."""
    group, thread = k.workgroup(THREADS)
    row, chunk = divided(group, (cache.depth + queries.width - 1) // queries.width)
    token, head = divided(row, queries.heads)
    key_head, start = head // (queries.heads // cache.heads), queries.start.load()
    is_inside = (start >= 0) & (start <= (cache.capacity - queries.tokens).to(ir.i64))
    stop = k.select(is_inside, start.to(k.index) + token + 1, 0)
    member, d = divided(thread, queries.width)
    members, d = THREADS // queries.width, d + chunk * queries.width
    everyone, weights = Team(thread, thread, THREADS, 1), k.shared(ir.f32, THREADS)
    largest = Accumulator(k, p.amax, dtypes.float32, 1)
    denominator, total = (Accumulator(k, p.sum, dtypes.float32, 1) for _ in range(2))

    for first in k.loop(k.select(queries.window > 0, k.max(stop - queries.window, 0), 0), stop, THREADS):
        score, old = k.var(k.constant(-math.inf, ir.f32)), largest.state[0].get()
        with k.when(first + thread < stop):
            product, key = k.var(k.constant(0, ir.f32)), cache.key(first + thread, key_head)
            for i in k.loop(cache.depth):
                product.set(
                    k.fma(queries.memory.load(row * cache.depth + i), cache.memory.load(key + i * PANEL), product)
                )
            score.set(product * queries.scale.load().to(ir.f32))
            if queries.softcap is not None:
                cap = queries.softcap.load().to(ir.f32)
                score.set(cap * tanh(score / cap))
        largest.update(score, thread, None)
        everyone.join(largest)
        weight, shrink = (exp(x - largest.state[0]) for x in (score, old))
        weights[thread] = weight
        denominator.state[0].set(k.fma(denominator.state[0], shrink, weight))
        total.state[0].set(total.state[0] * shrink)
        k.barrier()
        for i in k.loop(member, k.min(stop - first, THREADS), members):
            value = cache.memory.load(cache.value(first + i, key_head, k.min(d, cache.depth - 1)))
            total.update(weights[i] * value, i, None)

    everyone.join(denominator)
    Team(thread, member, members, queries.width).join(total)
    with k.when((member == 0) & (d < cache.depth)):
        result.store(row * cache.depth + d, k.select(is_inside, total.state[0] / denominator.state[0], math.nan))


def lower_cached_attention(program: GpuProgram, call: Call) -> None:
    query, cache, start, scale, softcap = (dense(program, place) for place in call.inputs)
    tokens, heads, depth = query.spec.shape
    width, pages = min(1 << (depth - 1).bit_length(), THREADS), _cache(cache, depth)
    cap, window = softcap if call.params["is_capped"] else None, min(call.params["window"], pages.capacity)
    queries = _Queries(query, tokens, heads, start, scale, cap, window, width)
    iterations = ceil_div(window or pages.capacity, THREADS) * (depth + width + 16)
    for result in writing_densely(program, call.outputs[0]):
        program.launch(
            _cached_attention, tokens * heads * ceil_div(depth, width), queries, pages, result, iterations=iterations
        )
