"""Attention with the keys along the vectors: for a few queries, and for any number over a paged cache.

A *row* is one query of one head, and the rows that share a key head go through its keys together. The keys are cut into
*parts* at fixed places. A row's softmax is taken over each part alone, and the parts are then merged in their order.
So its bits depend neither on the other rows, nor on whether threads shared out the parts: decode agrees with prefill.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lamina.core import dtypes
from lamina.core.block_formats import PANEL
from lamina.core.graphs.schedule import Place
from lamina.core.primitives.attention import PAGE, Operands
from lamina.devices.common.attention import Page, hull, shift_for, sizes_of
from lamina.devices.common.spaces import ceil_div, round_up
from lamina.devices.cpu.attention.operands import Given, Strided, Variant, arguments, variant_of
from lamina.devices.cpu.products import tiles
from lamina.devices.cpu.products.micro_kernels import FLOATS
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.ir import f32, i8, i64
from lamina.kernel.jit import kernel
from lamina.kernel.math import log
from lamina.kernel.math.exponential import exp_of_negative
from lamina.kernel.values import Pointer, Value

_PART = 256
# A chunk takes this many tiles of rows through a part, while that is in cache.
_TILES = 8
# With fewer chunks than this, each is split up by its parts.
_ENOUGH_CHUNKS = 12


def _record_size(depth: Any) -> Any:
    return PANEL + (depth + PANEL - 1) // PANEL * PANEL


class _Softmax(NamedTuple):
    """A row's record of some keys: their largest score, the denominator, and from `PANEL` on their weighted values."""

    given: Given
    record: Pointer

    def _sums(self) -> Iterator[Value]:
        return self.given.k.loop(PANEL, PANEL + self.given.value_depth, self.given.lanes)

    def start(self, head: Value) -> None:
        self.record[0], self.record[1] = self.given.start_of_softmax(head)
        for at in self._sums():
            (self.record + at).store(self.given.vector(0))

    def merge(self, part: Pointer) -> None:
        k, record, lanes = self.given.k, self.record, self.given.lanes
        peak = k.max(record[0], part[0])
        factors = exp_of_negative(k.vector([record[0], part[0]]) - shift_for(peak))
        record[0], record[1] = peak, k.fma(record[1], factors[0], part[1] * factors[1])
        for at in self._sums():
            (record + at).store(k.fma((record + at).load(lanes), factors[0], (part + at).load(lanes) * factors[1]))

    def finish(self, results: Sequence[Strided], batch: Value, head: Value, query: Value) -> None:
        given, k, (result, log_denominator), total = self.given, self.given.k, results, self.record[1]
        if given.it.pages is not None:
            total = k.select(given.bounds(batch, query).is_inside, total, math.nan)
        share = k.select(total == 0, 0, 1 / total)
        for first, count in k.vectors(given.value_depth, given.lanes):
            sums = (self.record + PANEL + first).load(given.lanes)
            (result.at(batch, head, query, 0) + first).store((sums * share).to(result.data.type), count)
        log_denominator.at(batch, head, query).store(k.select(total == 0, math.inf, self.record[0] + log(total)))


def dot_each(x: Pointer, others: Sequence[Pointer], depth: Value) -> Value:
    """A lane for the dot product with each of the others. `x` is float32, with zeros up to a whole vector."""
    k, lanes = x.k, len(others)
    (totals,) = tiles.zeros(k, f32, 1, lanes)
    for d, count in k.vectors(depth, lanes):
        for total, other in zip(totals, others):
            total.set(k.fma((x + d).load(lanes), (other + d).load(lanes, count).to(f32), total))
    sums = [total.get() for total in totals]
    while len(sums) > 1:
        pairs = zip(sums[::2], sums[1::2])
        sums = [k.shuffle(*pair, range(0, 2 * lanes, 2)) + k.shuffle(*pair, range(1, 2 * lanes, 2)) for pair in pairs]
    return sums[0]


class _Keys:
    """One key head of one sequence, in which each key and each value is a run of elements."""

    def __init__(self, given: Given, batch: Value, head: Value, height: int) -> None:
        self.given, self.k, self.lanes, self.batch, self.head = given, given.k, given.lanes, batch, head
        self.height, self.vectors = height, tiles.panel_vectors(given.k.target, height)

    def multiply(self, queries: Sequence[Pointer], scores: Sequence[Pointer], start: Value, stop: Value) -> None:
        """Store each query's products with these keys, in whole vectors. `scores` are indexed by key."""
        given = self.given
        for first in self.k.loop(start & -self.lanes, stop, self.lanes):
            keys = [
                given.it.key.at(self.batch, self.head, self.k.min(first + n, stop - 1), 0) for n in range(self.lanes)
            ]
            for query, row in zip(queries, scores):
                (row + first).store(dot_each(query, keys, given.depth))

    def scaled(self, x: Value, first: Value, half: int) -> Value:
        """`x` times the scales of the keys (half 0) or the values from `first` on."""
        return x

    def column(self, first: Value) -> Value:
        """Where to read a vector of a value. Near the end it overlaps the one before."""
        return self.k.min(first, self.given.value_depth - self.lanes)

    def values(self, columns: Sequence[Value], start: Value, stop: Value) -> Iterator[tuple[Value, list[Pointer]]]:
        """Each key, with its value's vectors at these columns."""
        for key in self.k.loop(start, stop):
            yield key, [self.given.it.value.at(self.batch, self.head, key, 0) + column for column in columns]


class _PagedKeys(_Keys):
    def _page(self, key: Value, half: int) -> tuple[Pointer, Value]:
        """The page of a key, or any page; and whether it is the right one."""
        number, cache = self.given.it.pages.at(self.batch, key // PAGE).load(), self.given.it[1 + half]
        exists = (number >= 0) & (number < self.given.pages)
        return cache.at(self.k.select(exists, number, 0), self.head, half, 0), exists

    def multiply(self, queries: Sequence[Pointer], scores: Sequence[Pointer], start: Value, stop: Value) -> None:
        k, lanes, width = self.k, self.lanes, self.vectors * self.lanes
        for first in k.loop(start & -width, stop, width):
            (keys, exists), sums = self._page(first, 0), tiles.zeros(k, f32, self.height, self.vectors)
            columns = [keys + Page(self.given.depth).key(first % PAGE + n) for n in range(0, width, lanes)]
            for d in k.loop(self.given.depth):
                FLOATS[f32].add(sums, [query + d for query in queries], [column + d * PANEL for column in columns], d)
            for row, totals in zip(scores, sums):
                for n, total in enumerate(totals):
                    (row + first + n * lanes).store(k.select(exists, total, math.nan))

    def scaled(self, x: Value, first: Value, half: int) -> Value:
        if self.given.it.key.data.type is not i8:
            return x
        scales = self._page(first, half)[0] + Page(self.given.depth).scale(first % PAGE)
        return x * scales.cast(f32).load(self.lanes)

    def column(self, first: Value) -> Value:
        return self.k.min(first, (self.given.depth - 1) & -self.lanes)

    def values(self, columns: Sequence[Value], start: Value, stop: Value) -> Iterator[tuple[Value, list[Pointer]]]:
        for first in self.k.loop(start & -PAGE, stop, PAGE):
            tops = [self._page(first, 1)[0] + Page(self.given.depth).value(0, column) for column in columns]
            for slot in self.k.loop(self.k.max(start - first, 0), self.k.min(stop - first, PAGE)):
                yield first + slot, [top + slot * PANEL for top in tops]


def _weigh(keys: _Keys, scores: Pointer, index: Sequence[Value], seen: Sequence[Value], span: Sequence[Value]) -> Value:
    """Turn a row's products in a `span` into the softmax's numerators over those `seen`. Gives its peak and total."""
    given, k, lanes = keys.given, keys.k, keys.lanes
    peaks, totals = k.var(given.vector(-math.inf)), k.var(given.vector(0))

    def vectors() -> Iterator[tuple[Value, Value | None]]:
        """Each vector's first key, and which of its keys are seen if not all of the span's are."""
        with k.when((seen[0] <= span[0] & -lanes) & (seen[1] >= (span[1] + lanes - 1) & -lanes)):
            for first in k.loop(span[0] & -lanes, span[1], lanes):
                yield first, None
        with k.otherwise():
            for first in k.loop(span[0] & -lanes, span[1], lanes):
                yield first, k.first_lanes(seen[1] - first, lanes) & ~k.first_lanes(seen[0] - first, lanes)

    for first, is_seen in vectors():
        score, _ = given.score(keys.scaled((scores + first).load(lanes), first, 0), (*index, first), along=3)
        score = score if is_seen is None else k.select(is_seen, score, -math.inf)
        (scores + first).store(score)
        peaks.set(k.max(score, peaks))
    peak = k.across(k.max, peaks)
    for first in k.loop(span[0] & -lanes, span[1], lanes):
        weight = exp_of_negative((scores + first).load(lanes) - shift_for(peak))
        totals += weight
        (scores + first).store(keys.scaled(weight, first, 1))
    return k.vector([peak, k.across(Value.__add__, totals)])


@kernel
def _attend_rows(k: Builder, variant: Variant, height: int, is_split: bool) -> None:
    """Some rows of one key head. If it `is_split`, it takes some of their parts and leaves a record of each."""
    task = Task(k)
    given = Given(task, variant)
    results = [Strided(task, type) for type in ([f32] if is_split else [variant.types.query, f32])]
    (blocks, splits), lanes, most = task.params(2), given.lanes, _TILES * height
    pair, key_heads = task.chunk // splits // blocks, given.heads // given.group
    batch, key_head = pair // key_heads, pair % key_heads
    first_row, end_row = task.share(task.chunk // splits % blocks, k.constant(most), given.queries * given.group)
    keys = (_Keys if given.it.pages is None else _PagedKeys)(given, batch, key_head, height)
    size, query_size, count = _record_size(given.value_depth), _record_size(given.depth), end_row - first_row
    queries, merged, records = (task.scratch(f32, n) for n in (most * query_size, most * size, height * size))
    scores, table = task.scratch(f32, height * (_PART + PANEL)), k.array(i64, 4 * most)

    def row(number: Value) -> list[Value]:
        """A row's bounds, its head and its query."""
        return [table[4 * number + n] for n in range(4)]

    for number in k.loop(count):
        head, query = key_head * given.group + (first_row + number) % given.group, (first_row + number) // given.group
        (table + 4 * number).store(k.vector([*given.bounds(batch, query)[:2], head, query]))
        for d, some in k.vectors(given.depth, lanes):
            element = given.it.query.at(batch, head, query, 0) + d
            (queries + (number * query_size + d)).store(element.load(lanes, some).to(f32))
        if not is_split:
            _Softmax(given, merged + number * size).start(head)

    start, stop = hull(map(row, k.loop(count)), given.keys)
    first_part, parts = start // _PART, k.max((stop + _PART - 1) // _PART - start // _PART, 0)
    for part in k.loop(*[first_part + parts * (task.chunk % splits + n) // splits for n in (0, 1)]):
        for top in k.loop(0, count, height):
            some, base = k.min(height, count - top), part * _PART
            reach = hull(map(row, k.loop(top, top + some)), given.keys)
            span = k.max(reach[0], base), k.min(reach[1], base + _PART)
            with k.when(span[0] < span[1]):
                numbers = [k.min(r, some - 1) for r in range(height)]  # the last row fills the tile
                weights = [scores + (r * (_PART + PANEL) - base) for r in numbers]
                keys.multiply([queries + (top + r) * query_size for r in numbers], weights, *span)
                for r in k.loop(some):
                    *seen, head, query = row(top + r)
                    products = scores + (r * (_PART + PANEL) - base)
                    (records + r * size).store(_weigh(keys, products, (batch, head, query), seen, span))
                _weigh_values(keys, weights, [records + r * size + PANEL for r in range(height)], *span)
                for r in k.loop(some):
                    *seen, head, query = row(top + r)
                    if is_split:
                        kept = results[0].at(batch, head, query, 0) + part * size
                        for at in k.loop(0, size, lanes):
                            (kept + at).store((records + (r * size + at)).load(lanes))
                    else:
                        with k.when((seen[0] < span[1]) & (seen[1] > span[0])):
                            _Softmax(given, merged + (top + r) * size).merge(records + r * size)
    for number in () if is_split else k.loop(count):
        _Softmax(given, merged + number * size).finish(results, batch, *row(number)[2:])
    task.done()


def _weigh_values(keys: _Keys, weights: Sequence[Pointer], sums: Sequence[Pointer], start: Value, stop: Value) -> None:
    k, lanes = keys.k, keys.lanes
    for first in k.loop(0, keys.given.value_depth, keys.vectors * lanes):
        columns = [keys.column(first + n * lanes) for n in range(keys.vectors)]
        tile = tiles.zeros(k, f32, keys.height, keys.vectors)
        for key, vectors in keys.values(columns, start, stop):
            FLOATS[f32].add(tile, [row + key for row in weights], vectors, key)
        for row, totals in zip(sums, tile):
            for column, total in zip(columns, totals):
                (row + column).store(total)


@kernel
def _merge_parts(k: Builder, variant: Variant) -> None:
    """The rows of one head."""
    task = Task(k)
    given = Given(task, variant)
    records, *results = (Strided(task, type) for type in (f32, variant.types.query, f32))
    batch, head, size = task.chunk // given.heads, task.chunk % given.heads, _record_size(given.value_depth)
    softmax = _Softmax(given, task.scratch(f32, size))
    for query in k.loop(given.queries):
        start, stop, _ = given.bounds(batch, query)
        softmax.start(head)
        for part in k.loop(start // _PART, (stop + _PART - 1) // _PART):
            softmax.merge(records.at(batch, head, query, 0) + part * size)
        softmax.finish(results, batch, head, query)
    task.done()


def launch(program: CpuProgram, it: Operands, is_causal: bool, results: Sequence[Place]) -> None:
    """The last dimension of the query, the key, the value and the result must have a stride of 1."""
    batch, (heads, group, queries, keys, depth, value_depth) = it.query.spec.shape[0], sizes_of(it)
    variant, rows, size = variant_of(it, is_causal), queries * group, _record_size(value_depth)
    # Each height is another kernel, which is not worth compiling for the last piece of a prompt.
    height = ceil_div(rows, ceil_div(rows, tiles.TILE_ROWS)) if queries == 1 else tiles.TILE_ROWS
    blocks, parts = ceil_div(rows, _TILES * height), ceil_div(keys, _PART)
    chunks = batch * heads // group * blocks
    is_split = chunks < _ENOUGH_CHUNKS and queries == 1
    splits = min(round_up(ceil_div(_ENOUGH_CHUNKS, chunks), 2), parts) if is_split else 1
    records = [program.temporary(dtypes.float32, (batch, heads, queries, parts * size))] if splits > 1 else []
    operands, params = arguments(it, records or results)
    program.launch(
        _attend_rows(variant, height, bool(records)),
        operands,
        [*params, blocks, splits],
        chunks=chunks * splits,
        work=batch * heads * queries * keys * (depth + value_depth) // 4,
        scratch_bytes=4 * height * ((2 * _TILES + 1) * (size + depth + PANEL) + _PART + PANEL),
    )
    if records:
        operands, params = arguments(it, [*records, *results])
        program.launch(_merge_parts(variant), operands, params, chunks=batch * heads, work=0, scratch_bytes=4 * size)
