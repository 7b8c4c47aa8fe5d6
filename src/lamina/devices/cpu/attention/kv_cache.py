"""Attention over a cache whose length is known only at run time, and writing to that cache."""

from __future__ import annotations

import math
from typing import Any

from lamina.core import dtypes
from lamina.core.block_formats import PANEL
from lamina.core.graphs.schedule import Call
from lamina.core.primitives.attention import PAGE
from lamina.devices.common import elements
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import ceil_div, round_up
from lamina.devices.cpu.products import tiles as register_tiles
from lamina.devices.cpu.products.micro_kernels import FLOATS
from lamina.devices.cpu.products.packed_weights import vectors_of
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, f32, f64, i64
from lamina.kernel.jit import kernel
from lamina.kernel.math import exp, log, tanh
from lamina.kernel.values import Pointer, Value

# One token has too few heads to go round the threads, so its keys are cut into parts, this many chunks in all.
_CHUNKS_FOR_ONE_TOKEN = 12


class _Cache:
    def __init__(self, task: Task, type: Type) -> None:
        self.data, self.start = task.pointer(type), task.pointer(i64)[0]
        self.tokens, self.depth, self.pages, self.heads, self.page_size = task.params(5)

    def keys(self, page: Value, head: Value) -> Pointer:
        return self.data + (page * self.heads + head) * 2 * self.page_size

    def values(self, page: Value, head: Value) -> Pointer:
        return self.keys(page, head) + self.page_size


@kernel
def _cache_write(k: Builder, type: Type) -> None:
    task = Task(k)
    cache, head = _Cache(task, type), task.chunk
    keys, values = task.pointer(f32), task.pointer(f32)
    for token in k.loop(cache.tokens):
        position, source = cache.start + token, (token * cache.heads + head) * cache.depth
        with k.when((position >= 0) & (position < cache.pages * PAGE)):
            page, slot = position // PAGE, position % PAGE
            key = cache.keys(page, head) + (slot // PANEL * (cache.page_size // (PAGE // PANEL)) + slot % PANEL)
            value = cache.values(page, head) + slot * PANEL
            for first, count in k.vectors(cache.depth, PANEL):
                (key + first * PANEL).store((keys + (source + first)).load(PANEL, count).to(type), stride=PANEL)
                (value + first * PAGE).store((values + (source + first)).load(PANEL, count).to(type))
    task.done()


def _accumulate(sums: Any, rows: list[Pointer], columns: list[Pointer], steps: list[Value]) -> None:
    for p in steps[0].k.loop(*steps):
        FLOATS[f32].add(sums, [row + p for row in rows], [column + p * PANEL for column in columns], p)


def _to_weights(
    scores: Pointer, span: Value, seen: tuple[Value, Value], scale: Value, cap: Value | None
) -> list[Value]:
    """Replace `span` products with the numerators of a softmax over those in `seen`. Gives its peak and its total."""
    k, lanes = scores.k, scores.k.target.lanes(f32)
    peaks, totals = k.var(k.constant(-math.inf, f32, lanes)), k.var(k.constant(0, f32, lanes))
    for first in k.loop(0, span, lanes):
        score = (scores + first).load(lanes) * scale
        is_seen = k.first_lanes(seen[1] - first, lanes) & ~k.first_lanes(seen[0] - first, lanes)
        score = k.select(is_seen, score if cap is None else cap * tanh(score / cap), -math.inf)
        (scores + first).store(score)
        peaks.set(k.max(score, peaks))
    peak = k.across(k.max, peaks)
    peak = k.select(peak == -math.inf, 0, peak)
    for first in k.loop(0, span, lanes):
        below = (scores + first).load(lanes) - peak
        weight = k.select(below < -80, 0, exp(k.max(-80, below)))  # or it would be subnormal, which is slow
        (scores + first).store(weight)
        totals += weight
    return [peak, k.across(Value.__add__, totals)]


@kernel
def _cached_attention(k: Builder, type: Type, height: int, is_capped: bool) -> None:
    """One tile of the queries that share a key head, over one part of the keys that they see."""
    task, lanes = Task(k), k.target.lanes(f32)
    cache, query, results, logarithms = _Cache(task, type), task.pointer(f32), task.pointer(f32), task.pointer(f32)
    scale, cap = (task.operand().bits_as(f64).to(f32) for _ in range(2))
    group, window, tiles, parts = task.params(4)
    vectors, depth, all_rows = (
        register_tiles.panel_vectors(k.target, height),
        cache.depth,
        cache.tokens * group * cache.heads,
    )
    part, head = task.chunk % parts, task.chunk // parts // tiles
    first_row = task.chunk // parts % tiles * height

    def row_of(r: Value | int) -> tuple[Value, Value]:
        """A query's number and its position. The last one fills the tile."""
        row = k.min(first_row + r, cache.tokens * group - 1)
        return (row // group * cache.heads + head) * group + row % group, cache.start + row // group

    is_inside = (cache.start >= 0) & (cache.start <= cache.pages * PAGE - cache.tokens)
    oldest, end = k.max(row_of(0)[1] + 1 - window, 0), k.select(is_inside, row_of(height - 1)[1] + 1, 0)
    per_part = ((end - 1) // PAGE - oldest // PAGE + parts) // parts
    first_page = k.select(is_inside, oldest // PAGE + part * per_part, 0)
    base = first_page * PAGE
    count = k.select(is_inside, k.max(k.min(end - base, per_part * PAGE), 0), 0)
    span = (count + vectors * lanes - 1) & -(vectors * lanes)
    sums_buffer, shares = task.scratch(f32, height * vectors * lanes), k.array(f32, height)
    scores = task.scratch(f32, height * (span + PANEL))
    score_rows = [scores + r * (span + PANEL) for r in range(height)]

    queries = [query + row_of(r)[0] * depth for r in range(height)]
    for first in k.loop(0, span, vectors * lanes):
        keys, sums = cache.keys(first_page + first // PAGE, head), register_tiles.zeros(k, f32, height, vectors)
        panels = vectors_of(k, vectors, first % PAGE // PANEL, k.constant(PAGE // PANEL - 1))
        _accumulate(sums, queries, [keys + n * (cache.page_size // 4) + lane for n, lane in panels], [depth])
        for row, row_sums in zip(score_rows, sums):
            for v, total in enumerate(row_sums):
                (row + first + v * lanes).store(total)

    for r in k.loop(height):
        number, position = row_of(r)
        seen = k.max(position + 1 - window - base, 0), k.min(position + 1 - base, count)
        peak, denominator = _to_weights(scores + r * (span + PANEL), span, seen, scale, cap if is_capped else None)
        shares[r] = k.select(is_inside, k.select(denominator == 0, 0, 1 / denominator), math.nan)
        logarithms[part * all_rows + number] = peak + log(denominator)

    for column in k.loop(0, depth, vectors * lanes):
        sums, panels = (
            register_tiles.zeros(k, f32, height, vectors),
            vectors_of(k, vectors, column // PANEL, (depth - 1) // PANEL),
        )
        offsets = [n * (PAGE * PANEL) + lane for n, lane in panels]
        for first in k.loop(0, count, PAGE):
            values, steps = cache.values(first_page + first // PAGE, head), [k.min(count - first, PAGE)]
            _accumulate(sums, [row + first for row in score_rows], [values + at for at in offsets], steps)
        for n, total in enumerate([total for row_sums in sums for total in row_sums]):
            (sums_buffer + n * lanes).store(total)
        for r in k.loop(height):
            result = results + ((part * all_rows + row_of(r)[0]) * depth + column)
            for first, some in k.vectors(k.min(depth - column, vectors * lanes), lanes):
                (result + first).store((sums_buffer + (r * (vectors * lanes) + first)).load(lanes) * shares[r], some)
    task.done()


@kernel
def _join_parts(k: Builder) -> None:
    """Average the results of the parts, each weighted by its softmax's denominator."""
    task, lanes = Task(k), k.target.lanes(f32)
    results, logarithms, joined = task.pointer(f32), task.pointer(f32), task.pointer(f32)
    rows, depth, parts = task.params(3)
    weights = k.array(f32, PANEL)
    for row in k.loop(rows):
        logs = (logarithms + row).load(PANEL, parts, rows)
        numerators = k.select(k.first_lanes(parts, PANEL), exp(logs - k.across(k.max, logs)), 0)
        weights.store(numerators / k.across(Value.__add__, numerators))
        for first, count in k.vectors(depth, lanes):
            total = k.var(k.constant(0, f32, lanes))
            for part in k.loop(parts):
                total += weights[part] * (results + ((part * rows + row) * depth + first)).load(lanes, count)
            (joined + (row * depth + first)).store(total, count)
    task.done()


def lower_cache_write(program: CpuProgram, call: Call) -> None:
    key, value, start = (dense(program, place) for place in call.inputs[1:])
    tokens, heads, depth = key.spec.shape
    for cache in writing_densely(program, call.outputs[0]):
        copy(program, call.inputs[0], cache)
        pages, _, _, page_size = cache.spec.shape
        program.launch(
            _cache_write(elements.STORED[cache.spec.dtype]),
            [cache, start, key, value],
            [tokens, depth, pages, heads, page_size],
            chunks=heads,
            work=4 * key.spec.numel,
        )


def lower_cached_attention(program: CpuProgram, call: Call) -> None:
    query, cache, start = (dense(program, place) for place in call.inputs[:3])
    (tokens, heads, depth), (pages, key_heads, _, page_size) = query.spec.shape, cache.spec.shape
    group, window = heads // key_heads, min(call.params["window"] or pages * PAGE, pages * PAGE)
    tiles = ceil_div(tokens * group, register_tiles.TILE_ROWS)
    height = ceil_div(group, tiles) if tokens == 1 else register_tiles.TILE_ROWS
    parts = round_up(ceil_div(_CHUNKS_FOR_ONE_TOKEN, key_heads * tiles), 2) if tokens == 1 else 1
    logarithms = program.temporary(dtypes.float32, (parts, tokens, heads))
    for result in writing_densely(program, call.outputs[0]):
        in_parts = result if parts == 1 else program.temporary(dtypes.float32, (parts, heads, depth))
        program.launch(
            _cached_attention(elements.STORED[cache.spec.dtype], height, call.params["is_capped"]),
            [cache, start, query, in_parts, logarithms, *call.inputs[3:]],
            [tokens, depth, pages, key_heads, page_size, group, window, tiles, parts],
            chunks=key_heads * tiles * parts,
            work=query.spec.numel * window // 8,
            scratch_bytes=4 * height * (min(window, pages * PAGE) + 5 * PAGE),
        )
        if parts > 1:
            program.launch(_join_parts(), [in_parts, logarithms, result], [heads, depth, parts], chunks=1, work=0)
