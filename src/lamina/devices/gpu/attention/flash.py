"""Attention, a tile of scores at a time, so that the matrix of scores is never in memory.

A group *owns* some queries and goes through the keys, or for the gradients of keys and values the other way round. So
each result is written once, by one group, with no atomics. The softmax is rescaled as its maximum grows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from lamina.core import layout
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common import elements
from lamina.devices.common.spaces import ceil_div
from lamina.devices.gpu.products.contraction import multiply_and_add
from lamina.devices.gpu.products.tiles import Panel, Sums, Tile, Tiler, in_turn
from lamina.devices.gpu.runtime.arguments import divided
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.math import exp, log
from lamina.kernel.threefry import threefry
from lamina.kernel.values import Value

_TILE = Tile(8, 8, 4, 4, 8)
_SIDE = _TILE.height
# A group holds this many tiles of its result. Other groups take what is deeper, and compute the scores again.
_MOST_TILES = 4


class _Heads(NamedTuple):
    """A tensor of (batch, heads, positions, depth)."""

    memory: Any
    strides: Any

    def offset(self, *index: Value) -> Value:
        first, *others = (i * stride for i, stride in zip(index, self.strides))
        return sum(others, first)

    def at(self, *index: Value) -> Value:
        return self.memory.load(self.offset(*index))

    def positions(self, batch: Value, head: Value, first: Value, stop: Value) -> Panel:
        """For a sum over the depth."""
        start, (down, across) = self.offset(batch, head, first), self.strides[2:]
        return Panel(self.memory.load, lambda i: start + i * down, lambda d: d * across, stop - first, True)

    def features(self, batch: Value, head: Value, position: Value, first: Value, stop: Value) -> Panel:
        """For a sum over the positions from `position` on."""
        first = stop.k.min(first, stop - 1)
        start, (down, across) = self.offset(batch, head, position, first), self.strides[2:]
        return Panel(self.memory.load, lambda j: start + j * across, lambda d: d * down, stop - first, False)


def _heads(place: Place) -> _Heads:
    return _Heads(place, layout.broadcast_strides(place.spec.shape, place.spec.strides, 4))


class _Given(NamedTuple):
    query: _Heads
    key: _Heads
    value: _Heads
    mask: _Heads
    scale: Any
    dropout: Any
    is_causal: bool
    heads: Any
    sharing: Any
    queries: Any
    keys: Any
    depth: Any
    value_depth: Any

    def score(self, product: Value, batch: Value, head: Value, query: Value, key: Value) -> Value:
        """-inf for a key that is hidden, and past the last query or key."""
        k = product.k
        score, is_seen = product * self.scale.load().to(product.type), (query < self.queries) & (key < self.keys)
        mask = self.mask.at(batch, head, k.min(query, self.queries - 1), k.min(key, self.keys - 1))
        score, is_seen = (score, is_seen & mask) if mask.type is ir.boolean else (score + mask, is_seen)
        return k.select(is_seen & (key <= query) if self.is_causal else is_seen, score, -math.inf)

    def dropped(self, x: Value, batch: Value, head: Value, query: Value, key: Value) -> Value:
        if not self.dropout:
            return x
        probability, seed, offset = (each.load() for each in self.dropout)
        row = ((batch * self.heads + head) * self.queries + query).to(ir.i64)
        drawn = elements.uniform(threefry(seed, offset + row * self.keys.to(ir.i64) + key.to(ir.i64)))
        return x.k.select(drawn < probability.to(ir.f32), 0, x / (1 - probability).to(x.type))


@dataclass(frozen=True)
class _Owned:
    """Which tensor a launch gives the gradient of, or "result"; and how many tiles of its depth a group holds."""

    name: Literal["result", "query", "key", "value"]
    tiles: int


class _Group:
    """A group's share of the output: `_SIDE` positions of one head, and some tiles of their depth."""

    def __init__(self, k: Builder, owned: _Owned, output: _Heads, heads: Value, length: Value, depth: Value) -> None:
        self.k, self.output, self.length, self.depth = k, output, length, depth
        group, thread = k.workgroup(_TILE.threads)
        group, chunk = divided(group, (depth + owned.tiles * _SIDE - 1) // (owned.tiles * _SIDE))
        group, block = divided(group, (length + _SIDE - 1) // _SIDE)
        (self.batch, self.head), self.first = divided(group, heads), block * _SIDE
        self.tiler = Tiler(thread, _TILE, output.memory.type)
        self.left, self.sums = chunk * owned.tiles * _SIDE, [self.tiler.zeros() for _ in range(owned.tiles)]
        self.weights = k.shared(output.memory.type, _SIDE * (_SIDE + 1))

    def product(self, mine: Panel, theirs: Panel, depth: Value) -> Sums:
        sums = self.tiler.zeros()
        self.tiler.accumulate(sums, mine, theirs, 0, depth)
        return sums

    def put(self, row: Value, j: int, weight: Value) -> None:
        self.weights[row * (_SIDE + 1) + self.tiler.column(j)] = weight

    def add_weighted(self, x: _Heads, head: Value, first: Value, stop: Value) -> None:
        """Add the weights that were put, times the positions of `x` from `first` on."""
        self.k.barrier()
        weights = Panel(self.weights.__getitem__, lambda i: i * (_SIDE + 1), lambda d: d, _SIDE, True)
        for n, sums in in_turn(*map(list, zip(*self.sums))):
            features = x.features(self.batch, head, first, self.left + n * _SIDE, self.depth)
            self.tiler.accumulate(sums, weights, features, 0, self.k.min(stop - first, _SIDE))

    def store(self, row: Value, rows: list[list[Any]], factor: Value | float = 1) -> None:
        for n, (totals,) in in_turn(rows):
            for j, total in enumerate(totals):
                position, column = self.first + row, self.left + n * _SIDE + self.tiler.column(j)
                with self.k.when((position < self.length) & (column < self.depth)):
                    self.output.memory.store(
                        self.output.offset(self.batch, self.head, position, column), total * factor
                    )


def _attend(k: Builder, owned: _Owned, given: _Given, result: _Heads, log_denominator: _Heads) -> None:
    group = _Group(k, owned, result, given.heads, given.queries, given.value_depth)
    tiler, batch, head, top, type = group.tiler, group.batch, group.head, group.first, result.memory.type
    key_head, edge = head // given.sharing, k.shared(type, _SIDE * _TILE.across)
    # For each row: the largest score so far, and this thread's share of the denominator.
    state = [[k.var(k.constant(start, type)) for start in (-math.inf, 0)] for _ in range(_TILE.rows)]

    def across(row: Value) -> list[Value]:
        return [edge[row * _TILE.across + x] for x in range(_TILE.across)]

    stop = k.min(given.keys, top + _SIDE) if given.is_causal else given.keys
    for left in k.loop(0, stop, _SIDE):
        queries = given.query.positions(batch, head, top, given.queries)
        scores = group.product(queries, given.key.positions(batch, key_head, left, stop), given.depth)
        for row, (totals,) in tiler.rows_of(scores):
            largest = k.constant(-math.inf, type)
            for j, total in enumerate(totals):
                total.set(given.score(total, batch, head, top + row, left + tiler.column(j)))
                largest = k.max(total, largest)
            edge[row * _TILE.across + tiler.x] = largest
        k.barrier()
        for row, (totals, (old, denominator), *sums) in tiler.rows_of(scores, state, *group.sums):
            largest = old.get()
            for each in across(row):
                largest = k.max(each, largest)
            shift = k.select(largest == -math.inf, 0, largest)
            shrink = exp(old - shift)
            old.set(largest)
            for total in (denominator, *[total for each in sums for total in each]):
                total *= shrink
            for j, total in enumerate(totals):
                weight = exp(total - shift)
                denominator += weight
                group.put(row, j, given.dropped(weight, batch, head, top + row, left + tiler.column(j)))
        group.add_weighted(given.value, key_head, left, stop)

    for row, ((_, denominator),) in tiler.rows_of(state):
        edge[row * _TILE.across + tiler.x] = denominator
    k.barrier()
    for row, ((old, _), *sums) in tiler.rows_of(state, *group.sums):
        first, *others = across(row)
        whole = sum(others, first)
        group.store(row, sums, k.select(whole == 0, 0, 1 / whole))
        with k.when((top + row < given.queries) & (group.left + tiler.x == 0)):
            logarithm = k.select(whole == 0, math.inf, old + log(whole))
            log_denominator.memory.store(log_denominator.offset(batch, head, top + row), logarithm)


def _attend_backward(
    k: Builder,
    owned: _Owned,
    given: _Given,
    output: _Heads,
    cotangent: _Heads,
    log_denominator: _Heads,
    alignment: _Heads,
) -> None:
    """`alignment` is each query's sum of its result times the cotangent."""
    owns_queries, depth = owned.name == "query", given.value_depth if owned.name == "value" else given.depth
    heads, length = (given.heads, given.queries) if owns_queries else (given.heads // given.sharing, given.keys)
    group = _Group(k, owned, output, heads, length, depth)
    tiler, batch, mine = group.tiler, group.batch, group.first
    key_head = group.head // given.sharing if owns_queries else group.head

    def tiles() -> Iterator[tuple[Value, Value, Value]]:
        """A query head, a first query and a first key."""
        if owns_queries:
            for left in k.loop(0, k.min(given.keys, mine + _SIDE) if given.is_causal else given.keys, _SIDE):
                yield group.head, mine, left
            return
        for head in k.loop(key_head * given.sharing, (key_head + 1) * given.sharing):
            for top in k.loop(mine if given.is_causal else 0, given.queries, _SIDE):
                yield head, top, mine

    for head, top, left in tiles():
        factors = [(given.query, given.key, given.depth), (cotangent, given.value, given.value_depth)]
        products = []
        for of_queries, of_keys, terms in factors[: 1 if owned.name == "value" else 2]:
            a = of_queries.positions(batch, head, top, given.queries)
            b = of_keys.positions(batch, key_head, left, given.keys)
            products.append(group.product(a, b, terms) if owns_queries else group.product(b, a, terms))
        for row, rows in tiler.rows_of(*products):
            for j, (product, *of_weight) in enumerate(zip(*rows)):
                down, across = (row, tiler.column(j)) if owns_queries else (tiler.column(j), row)
                at, query = (batch, head, top + down, left + across), k.min(top + down, given.queries - 1)
                weight = exp(given.score(product, *at) - log_denominator.at(batch, head, query))
                if of_weight:
                    slope = given.dropped(of_weight[0], *at) - alignment.at(batch, head, query)
                    group.put(row, j, weight * slope * given.scale.load().to(weight.type))
                else:
                    group.put(row, j, given.dropped(weight, *at))
        if owns_queries:
            group.add_weighted(given.key, key_head, left, given.keys)
        else:
            group.add_weighted(given.query if owned.name == "key" else cotangent, head, top, given.queries)
    for row, sums in tiler.rows_of(*group.sums):
        group.store(row, sums)


def _given(call: Call, operands: list[Place]) -> _Given:
    query, key, value, mask, scale, *dropout = operands
    (_, heads, queries, depth), (_, key_heads, keys, value_depth) = query.spec.shape, value.spec.shape
    sizes = heads, heads // key_heads, queries, keys, depth, value_depth
    tensors = _heads(query), _heads(key), _heads(value), _heads(mask)
    return _Given(*tensors, scale, dropout, bool(call.params["is_causal"]), *sizes)


def _launch(program: GpuProgram, build: Any, name: Any, given: _Given, output: Place, *others: Any) -> None:
    batch, heads, length, depth = output.spec.shape
    tiles = min(1 << (ceil_div(depth, _SIDE) - 1).bit_length(), _MOST_TILES * 4 // output.spec.dtype.itemsize)
    groups = batch * heads * ceil_div(length, _SIDE) * ceil_div(depth, tiles * _SIDE)
    visited = given.sharing * given.queries if name in ("key", "value") else given.keys
    iterations = ceil_div(visited, _SIDE) * (given.depth + given.value_depth + (tiles + 1) * _SIDE) * 5 // 4
    program.launch(build, groups, _Owned(name, tiles), given, _heads(output), *others, iterations=iterations)


def _per_query(place: Place) -> _Heads:
    return _Heads(place, place.spec.strides[:3])


def lower_attention(program: GpuProgram, call: Call) -> None:
    result, log_denominator = call.outputs
    _launch(program, _attend, "result", _given(call, call.inputs), result, _per_query(log_denominator))


def lower_attention_backward(program: GpuProgram, call: Call) -> None:
    cotangent, result, log_denominator, *operands = call.inputs
    dtype, shape = result.spec.dtype, result.spec.shape
    alignment = program.temporary(dtype, (*shape[:3], 1))
    program.run_region(multiply_and_add(dtype), [cotangent, result], [alignment], shape, (3,))
    others = _heads(cotangent), _per_query(log_denominator), _per_query(alignment)
    for name, output in zip(("query", "key", "value"), call.outputs):
        _launch(program, _attend_backward, name, _given(call, operands), output, *others)
