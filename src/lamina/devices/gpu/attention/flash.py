"""Attention, a tile of scores at a time, so that the matrix of scores is never in memory.

A group *owns* some queries and goes through the keys, or for the gradients of keys and values the other way round. So
each result is written once, by one group, with no atomics. The softmax is rescaled as its maximum grows.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from lamina.core import dtypes
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common.attention import hull, named, shift_for
from lamina.devices.common.spaces import ceil_div
from lamina.devices.gpu.attention import paged
from lamina.devices.gpu.attention.operands import Given, Strided, given_of, strided
from lamina.devices.gpu.products.contraction import multiply_and_add
from lamina.devices.gpu.products.tiles import Panel, Sums, Tile, Tiler, in_turn
from lamina.devices.gpu.runtime.arguments import divided
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel.builder import Builder
from lamina.kernel.math import exp, log
from lamina.kernel.values import Value

_TILE = Tile(8, 8, 4, 4, 8)
_SIDE = _TILE.height
# A group holds this many tiles of its result. Other groups take what is deeper, and compute the scores again.
_MOST_TILES = 4


@dataclass(frozen=True)
class _Owned:
    """Which tensor a launch gives the gradient of, or "result"; and how many tiles of its depth a group holds."""

    name: Literal["result", "query", "key", "value"]
    tiles: int


class _Group:
    """A group's share of the output: `_SIDE` positions of one head, and some tiles of their depth."""

    def __init__(self, k: Builder, owned: _Owned, output: Strided, heads: Value, length: Value, depth: Value) -> None:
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

    def add_weighted(self, x: Strided, head: Value, first: Value, stop: Value) -> None:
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


def _keys_of(given: Given, batch: Value, top: Value) -> tuple[Value, Value]:
    """The keys from the first to the last that any of a tile's queries sees."""
    k, it = top.k, given.it
    if it.first is None and it.last is None and it.window is None:
        return k.constant(0), given.bounds(batch, top + _SIDE - 1).stop
    return hull((given.bounds(batch, query) for query in k.loop(top, top + _SIDE)), given.keys)


def _attend(k: Builder, owned: _Owned, given: Given, result: Strided, log_denominator: Strided) -> None:
    group = _Group(k, owned, result, given.heads, given.queries, given.value_depth)
    tiler, batch, head, top, type = group.tiler, group.batch, group.head, group.first, result.memory.type
    key_head, edge = head // given.sharing, k.shared(type, _SIDE * _TILE.across)
    # For each row: the largest score so far, and this thread's share of the denominator.
    peak, sink_weight = given.start_of_softmax(head, type)
    state = [[k.var(peak), k.var(k.select(tiler.x == 0, sink_weight, 0))] for _ in range(_TILE.rows)]

    def across(row: Value) -> list[Value]:
        return [edge[row * _TILE.across + x] for x in range(_TILE.across)]

    start, stop = _keys_of(given, batch, top)
    for left in k.loop(start, stop, _SIDE):
        queries = given.it.query.positions(batch, head, top, given.queries)
        scores = group.product(queries, given.it.key.positions(batch, key_head, left, stop), given.depth)
        for row, (totals,) in tiler.rows_of(scores):
            largest = k.constant(-math.inf, type)
            for j, total in enumerate(totals):
                total.set(given.score(total, batch, head, top + row, left + tiler.column(j))[0])
                largest = k.max(total, largest)
            edge[row * _TILE.across + tiler.x] = largest
        k.barrier()
        for row, (totals, (old, denominator), *sums) in tiler.rows_of(scores, state, *group.sums):
            largest = old.get()
            for each in across(row):
                largest = k.max(each, largest)
            shift = shift_for(largest)
            shrink = exp(old - shift)
            old.set(largest)
            for total in (denominator, *[total for each in sums for total in each]):
                total *= shrink
            for j, total in enumerate(totals):
                weight = exp(total - shift)
                denominator += weight
                group.put(row, j, given.dropped(weight, batch, head, top + row, left + tiler.column(j)))
        group.add_weighted(given.it.value, key_head, left, stop)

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
    given: Given,
    output: Strided,
    cotangent: Strided,
    log_denominator: Strided,
    alignment: Strided,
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
            for left in k.loop(*_keys_of(given, batch, mine), _SIDE):
                yield group.head, mine, left
            return
        for top in k.loop(0, given.queries, _SIDE):
            start, stop = _keys_of(given, batch, top)
            is_seen = (start < mine + _SIDE) & (stop > mine)
            for member in k.loop(k.select(is_seen, given.sharing, 0)):
                yield key_head * given.sharing + member, top, mine

    for head, top, left in tiles():
        factors = [(given.it.query, given.it.key, given.depth), (cotangent, given.it.value, given.value_depth)]
        products = []
        for of_queries, of_keys, terms in factors[: 1 if owned.name == "value" else 2]:
            a = of_queries.positions(batch, head, top, given.queries)
            b = of_keys.positions(batch, key_head, left, given.keys)
            products.append(group.product(a, b, terms) if owns_queries else group.product(b, a, terms))
        for row, rows in tiler.rows_of(*products):
            for j, (product, *of_weight) in enumerate(zip(*rows)):
                down, across = (row, tiler.column(j)) if owns_queries else (tiler.column(j), row)
                at, query = (batch, head, top + down, left + across), k.min(top + down, given.queries - 1)
                score, slope = given.score(product, *at)
                weight = exp(score - log_denominator.at(batch, head, query))
                if of_weight:
                    of_score = given.dropped(of_weight[0], *at) - alignment.at(batch, head, query)
                    group.put(row, j, weight * of_score * slope)
                else:
                    group.put(row, j, given.dropped(weight, *at))
        if owns_queries:
            group.add_weighted(given.it.key, key_head, left, given.keys)
        else:
            group.add_weighted(given.it.query if owned.name == "key" else cotangent, head, top, given.queries)
    for row, sums in tiler.rows_of(*group.sums):
        group.store(row, sums)


def _launch(program: GpuProgram, build: Any, name: Any, given: Given, output: Place, *others: Any) -> None:
    batch, heads, length, depth = output.spec.shape
    tiles = min(
        1 << (ceil_div(depth, _SIDE) - 1).bit_length(), _MOST_TILES * 4 // dtypes.widened(output.spec.dtype).itemsize
    )
    groups = batch * heads * ceil_div(length, _SIDE) * ceil_div(depth, tiles * _SIDE)
    visited = given.sharing * given.queries if name in ("key", "value") else given.keys
    iterations = ceil_div(visited, _SIDE) * (given.depth + given.value_depth + (tiles + 1) * _SIDE) * 5 // 4
    program.launch(build, groups, _Owned(name, tiles), given, strided(output), *others, iterations=iterations)


def lower_attention(program: GpuProgram, call: Call) -> None:
    given, (result, log_denominator) = given_of(named(call.inputs), call.params["is_causal"]), call.outputs
    if given.it.pages is not None:
        return paged.launch(program, given, result, log_denominator)
    _launch(program, _attend, "result", given, result, strided(log_denominator))


def lower_attention_backward(program: GpuProgram, call: Call) -> None:
    cotangent, result, log_denominator, *operands = call.inputs
    given, shape, wide = (
        given_of(named(operands), call.params["is_causal"]),
        result.spec.shape,
        log_denominator.spec.dtype,
    )
    alignment = program.temporary(wide, (*shape[:3], 1))
    program.run_region(multiply_and_add(result.spec.dtype, wide), [cotangent, result], [alignment], shape, (3,))
    others = cotangent, log_denominator, alignment.restrided(shape[:3], alignment.spec.strides[:3])
    for name, output in zip(("query", "key", "value"), call.outputs):
        _launch(program, _attend_backward, name, given, output, *map(strided, others))
