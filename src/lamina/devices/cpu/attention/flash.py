"""Attention, a block of scores at a time, so that memory grows with the length and not with its square.

Scores are kept transposed, a row for each key with the queries along the vectors. The softmax then needs no sum across
lanes, and a block of weights is already laid out as the B of the next product.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lamina.core import layout
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common import elements
from lamina.devices.common.lowered import number
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import ceil_div, round_up
from lamina.devices.cpu.products.micro_kernels import FLOATS
from lamina.devices.cpu.products.packing import TABLE_SLACK, Matrix, Panels, pack, tabulate_evenly, unpack
from lamina.devices.cpu.products.tiles import Left, Result, Right
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import Kernel, kernel
from lamina.kernel.math import exp, log
from lamina.kernel.threefry import threefry
from lamina.kernel.values import Pointer, Value, Variable

_QUERIES, _KEYS = 64, 128
_TABLES, _BUFFERS = 24, 8
# A mask is searched this many keys at a time.
_RUN = 16


def _longest_table(depth: int, value_depth: int) -> int:
    return round_up(max(depth, value_depth, _KEYS), 64)


class _Variant(NamedTuple):
    type: ir.Type
    mask: ir.Type | None
    is_causal: bool
    has_dropout: bool


class _Heads:
    """An operand of shape (batch, heads, positions, depth), with tables for a block of its positions."""

    def __init__(self, attention: _Attention, type: ir.Type, depth: Value | None) -> None:
        self.data, self.strides = attention.task.pointer(type), attention.task.params(4)
        if depth is not None:
            self.depth, self.positions, self.depths = depth, attention.table(), attention.table()
            tabulate_evenly(self.depths, depth, self.strides[3])

    def at(self, batch: Value, head: Value, position: Value) -> Pointer:
        return self.data + (batch * self.strides[0] + head * self.strides[1] + position * self.strides[2])

    def block(self, batch: Value, head: Value, first: Value, count: Value) -> Matrix:
        tabulate_evenly(self.positions, count, self.strides[2])
        return Matrix(self.at(batch, head, first), self.positions, self.depths, count, self.depth)


def _transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.data, matrix.inner, matrix.outer, matrix.inner_count, matrix.outer_count)


class _Attention:
    """What the forward and backward kernels share. Buffers have a row of `_QUERIES` elements for each key or depth."""

    def __init__(self, k: Builder, variant: _Variant) -> None:
        self.k, self.variant, self.type, self.task = k, variant, variant.type, Task(k)
        self.lanes, task = k.target.lanes(variant.type), self.task
        self.heads, self.group, self.queries, self.keys, self.depth, self.value_depth, self.longest = task.params(7)
        self.query, self.key = _Heads(self, self.type, self.depth), _Heads(self, self.type, self.depth)
        self.value = _Heads(self, self.type, self.value_depth)
        self.mask = _Heads(self, variant.mask or ir.boolean, None)
        self.scale = task.operand().bits_as(ir.f64).to(self.type)
        if variant.has_dropout:
            self.probability, self.seed, self.offset = task.operand().bits_as(ir.f64), task.operand(), task.operand()
        self.buffer_rows, self.counting = self.table(), self.table()
        tabulate_evenly(self.buffer_rows, self.longest, _QUERIES)
        tabulate_evenly(self.counting, self.longest, 1)
        self.scores = self.buffer()

    def table(self) -> Pointer:
        return self.task.scratch(ir.i64, self.longest + TABLE_SLACK)

    def buffer(self) -> Pointer:
        return self.task.scratch(self.type, (self.longest + TABLE_SLACK) * _QUERIES)

    def as_panels(self, buffer: Pointer) -> Panels:
        return Panels(buffer, _QUERIES, _QUERIES, 0)

    def times(self, a: Matrix, buffer: Pointer, result: Pointer, queries: Value, adds: Value | int) -> None:
        """A matrix in memory times a buffer, into a buffer."""
        right, columns = (
            Right(buffer, _QUERIES, FLOATS[self.type].width(self.k.target)),
            (queries + self.lanes - 1) & -self.lanes,
        )
        FLOATS[self.type].multiply(
            Left(*a[:3]), right, Result(result, self.buffer_rows), a.outer_count, columns, a.inner_count, adds
        )

    def key_blocks(
        self, batch: Value, head: Value, first_query: Value, queries: Value
    ) -> Iterator[tuple[Value, Value, Value]]:
        """Each block's first key, its number of keys, and how many keys the blocks before it had."""
        k = self.k
        start, end = k.var(0), k.var(k.min(self.keys, first_query + queries) if self.variant.is_causal else self.keys)
        if self.variant.mask is ir.boolean:
            with k.when(self.mask.strides[3] == 1):
                self._trim(self.mask.at(batch, head, first_query), queries, start, end)
        for first in k.loop(start.get(), end.get(), _KEYS):
            yield first, k.min(_KEYS, end - first), first - start

    def _trim(self, mask: Pointer, queries: Value, start: Variable, end: Variable) -> None:
        """Drop the keys at either end that a mask hides from all of these queries, as it does in packed sequences."""
        k = self.k
        for edge, offset, step in (start, 0, _RUN), (end, -_RUN, -_RUN):
            with k.forever():
                k.break_if(end - start <= _RUN)
                seen = k.var(k.constant(0, ir.u8, _RUN))
                for row in k.loop(queries):
                    seen.set(seen | (mask.cast(ir.u8) + (row * self.mask.strides[2] + edge + offset)).load(_RUN))
                k.break_if(k.any(seen != 0))
                edge.set(edge + step)

    def cells(self, buffer: Pointer, column: Value, count: Value) -> Iterator[tuple[Value, Pointer]]:
        for row in self.k.loop(count):
            yield row, buffer + (row * _QUERIES + column)

    def keys_seen(self, query: Value, first_key: Value, keys: Value, *blanked: tuple[Pointer, Value]) -> Value:
        """How many of a block's keys a vector of queries can see. In the given columns, the rest are set to zero."""
        if not self.variant.is_causal:
            return keys
        seen = self.k.max(self.k.min(query + self.lanes - first_key, keys), 0)
        for row in self.k.loop(seen, keys):
            for buffer, column in blanked:
                (buffer + (row * _QUERIES + column)).store(self.vector(0))
        return seen

    def score(self, product: Value, batch: Value, head: Value, query: Value, key: Value) -> Value:
        """The scores of a vector of queries, from `query` on, for one key."""
        k, score = self.k, product * self.scale
        if self.variant.mask is not None:
            place = self.mask.at(batch, head, query) + key * self.mask.strides[3]
            mask = place.load(self.lanes, self.queries - query, self.mask.strides[2])
            score = k.select(mask, score, -math.inf) if mask.type is ir.boolean else score + mask
        if self.variant.is_causal:
            ahead = k.max(k.min(key - query, self.lanes), 0)
            score = k.select(k.first_lanes(ahead, self.lanes), -math.inf, score)
        return score

    def dropout_factor(self, batch: Value, head: Value, query: Value, key: Value) -> Value | float:
        if not self.variant.has_dropout:
            return 1.0
        row = (batch * self.heads + head) * self.queries + query
        counter = self.offset + row * self.keys + key + self.k.lane_numbers(self.lanes) * self.keys
        is_dropped = elements.uniform(threefry(self.seed, counter)) < self.probability.to(ir.f32)
        return self.k.select(is_dropped, 0, (1 / (1 - self.probability)).to(self.type))

    def vector(self, value: float) -> Variable:
        return self.k.var(self.k.constant(value, self.type, self.lanes))


@kernel
def _attend(k: Builder, variant: _Variant) -> None:
    """One block of one head's queries. The softmax is kept up to date as each block of keys arrives."""
    it = _Attention(k, variant)
    result, log_denominator = _Heads(it, it.type, it.value_depth), _Heads(it, it.type, None)
    packed_query, sums, lanes = it.buffer(), it.buffer(), it.lanes
    peaks, totals = k.array(it.type, _QUERIES), k.array(it.type, _QUERIES)
    blocks = (it.queries + _QUERIES - 1) // _QUERIES
    batch, head = it.task.chunk // blocks // it.heads, it.task.chunk // blocks % it.heads
    first_query, end_query = it.task.share(it.task.chunk % blocks, k.constant(_QUERIES), it.queries)
    queries = end_query - first_query

    pack(_transposed(it.query.block(batch, head, first_query, queries)), it.as_panels(packed_query))
    for column in k.loop(0, queries, lanes):
        (peaks + column).store(it.vector(-math.inf))
        (totals + column).store(it.vector(0))
    for first_key, keys, done in it.key_blocks(batch, head, first_query, queries):
        it.times(it.key.block(batch, head // it.group, first_key, keys), packed_query, it.scores, queries, 0)
        for column in k.loop(0, queries, lanes):
            query, old_peak = first_query + column, (peaks + column).load(lanes)
            peak, total, seen = k.var(old_peak), it.vector(0), it.keys_seen(query, first_key, keys, (it.scores, column))
            for row, cell in it.cells(it.scores, column, seen):
                score = it.score(cell.load(lanes), batch, head, query, first_key + row)
                cell.store(score)
                peak.set(k.max(score, peak))
            shift = k.select(peak == -math.inf, 0, peak)
            for row, cell in it.cells(it.scores, column, seen):
                weight = exp(cell.load(lanes) - shift)
                total += weight
                cell.store(weight * it.dropout_factor(batch, head, query, first_key + row))
            fade = exp(old_peak - shift)
            (peaks + column).store(peak)
            (totals + column).store(k.fma((totals + column).load(lanes), fade, total))
            for _, cell in it.cells(sums, column, k.select(done > 0, it.value_depth, 0)):
                cell.store(cell.load(lanes) * fade)
        it.times(_transposed(it.value.block(batch, head // it.group, first_key, keys)), it.scores, sums, queries, done)

    for column in k.loop(0, queries, lanes):
        final = (totals + column).load(lanes)
        share = k.select(final == 0, 0, 1 / final)
        for _, cell in it.cells(sums, column, it.value_depth):
            cell.store(cell.load(lanes) * share)
        logarithm = k.select(final == 0, math.inf, (peaks + column).load(lanes) + log(final))
        place = log_denominator.at(batch, head, first_query + column)
        place.store(logarithm, queries - column, log_denominator.strides[2])
    unpack(it.as_panels(sums), _transposed(result.block(batch, head, first_query, queries)))
    it.task.done()


@kernel
def _attend_backward(k: Builder, variant: _Variant) -> None:
    """One key head, with every query head that shares it, so that no other thread adds to its gradients."""
    it = _Attention(k, variant)
    cotangent, result = _Heads(it, it.type, it.value_depth), _Heads(it, it.type, it.value_depth)
    log_denominator = _Heads(it, it.type, None)
    of_query, of_key, of_value = (_Heads(it, it.type, depth) for depth in (it.depth, it.depth, it.value_depth))
    packed_query, packed_cotangent, of_scores, query_sums, query_rows, cotangent_rows = (it.buffer() for _ in range(6))
    logarithms, corrections, lanes = k.array(it.type, _QUERIES), k.array(it.type, _QUERIES), it.lanes
    batch, key_head = it.task.chunk // (it.heads // it.group), it.task.chunk % (it.heads // it.group)
    width = FLOATS[it.type].width(k.target)

    def add_product(weights: Pointer, rows: Pointer, total: Matrix, queries: Value) -> None:
        """total[key] += the sum over queries of weights[key, query] * rows[query]"""
        with k.when((total.outer_count & 1) == 1):  # the table of results repeats its last row, so this one must too
            last = weights + (total.outer_count - 1) * _QUERIES
            (last + _QUERIES).store(last.load(_QUERIES))
        left, right = Left(weights, it.buffer_rows, it.counting), Right(rows, width, _QUERIES * width)
        FLOATS[it.type].multiply(
            left, right, Result(total.data, total.outer), total.outer_count, total.inner_count, queries, 1
        )

    for head in k.loop(key_head * it.group, (key_head + 1) * it.group):
        for first_query in k.loop(0, it.queries, _QUERIES):
            queries = k.min(_QUERIES, it.queries - first_query)
            for operand, transposed, rows in (
                (it.query, packed_query, query_rows),
                (cotangent, packed_cotangent, cotangent_rows),
            ):
                block = operand.block(batch, head, first_query, queries)
                pack(_transposed(block), it.as_panels(transposed))
                pack(block, Panels(rows, width, width, _QUERIES * width))
            pack(_transposed(result.block(batch, head, first_query, queries)), it.as_panels(query_sums))
            for column in k.loop(0, queries, lanes):
                correction = it.vector(0)
                for row, cell in it.cells(query_sums, column, it.value_depth):
                    correction.set(
                        k.fma(cell.load(lanes), (packed_cotangent + row * _QUERIES + column).load(lanes), correction)
                    )
                (corrections + column).store(correction)
                place = log_denominator.at(batch, head, first_query + column)
                (logarithms + column).store(place.load(lanes, queries - column, log_denominator.strides[2]))

            for first_key, keys, done in it.key_blocks(batch, head, first_query, queries):
                key = it.key.block(batch, key_head, first_key, keys)
                it.times(key, packed_query, it.scores, queries, 0)
                it.times(it.value.block(batch, key_head, first_key, keys), packed_cotangent, of_scores, queries, 0)
                for column in k.loop(0, queries, lanes):
                    logarithm, offset = (logarithms + column).load(lanes), (corrections + column).load(lanes)
                    seen = it.keys_seen(first_query + column, first_key, keys, (it.scores, column), (of_scores, column))
                    for row, cell in it.cells(it.scores, column, seen):
                        where = batch, head, first_query + column, first_key + row
                        other = of_scores + row * _QUERIES + column
                        weight, factor = exp(it.score(cell.load(lanes), *where) - logarithm), it.dropout_factor(*where)
                        cell.store(weight * factor)
                        other.store(weight * (other.load(lanes) * factor - offset) * it.scale)
                add_product(it.scores, cotangent_rows, of_value.block(batch, key_head, first_key, keys), queries)
                add_product(of_scores, query_rows, of_key.block(batch, key_head, first_key, keys), queries)
                it.times(_transposed(key), of_scores, query_sums, queries, done)
            unpack(it.as_panels(query_sums), _transposed(of_query.block(batch, head, first_query, queries)))
    it.task.done()


def _launch(
    program: CpuProgram, attend: Kernel, operands: Sequence[Place], others: Sequence[Place], chunks: int
) -> None:
    query, key, value, mask = operands[:4]
    (batch, heads, queries, depth), (_, key_heads, keys, value_depth) = query.spec.shape, value.spec.shape
    longest, itemsize = _longest_table(depth, value_depth), query.spec.dtype.itemsize
    params = [heads, heads // key_heads, queries, keys, depth, value_depth, longest]
    for place in (query, key, value, mask, *others):
        strides = layout.broadcast_strides(place.spec.shape, place.spec.strides, 4 if place is mask else 0)
        params += (*strides, 0)[:4]
    program.launch(
        attend,
        [*operands, *others],
        params,
        chunks=chunks,
        work=batch * heads * queries * keys * (depth + value_depth + 32) // 8,
        scratch_bytes=(longest + TABLE_SLACK) * (8 * _TABLES + itemsize * _QUERIES * _BUFFERS),
    )


def _variant(operands: Sequence[Place], is_causal: bool) -> _Variant:
    query, mask = operands[0].spec, operands[3].spec
    mask_type = None if mask.is_number else elements.STORED[mask.dtype]
    return _Variant(elements.STORED[query.dtype], mask_type, is_causal, len(operands) > 5)


def lower_attention(program: CpuProgram, call: Call) -> None:
    batch, heads, queries, _ = call.inputs[0].spec.shape
    attend = _attend(_variant(call.inputs, call.params["is_causal"]))
    _launch(program, attend, call.inputs, call.outputs, batch * heads * ceil_div(queries, _QUERIES))


def lower_attention_backward(program: CpuProgram, call: Call) -> None:
    operands, (of_query, *of_keys) = call.inputs[3:], call.outputs
    # The kernel adds to these a vector at a time.
    sums = [x if x.spec.strides[3] == 1 else program.temporary(x.spec.dtype, x.spec.shape) for x in of_keys]
    for place in sums:
        copy(program, number(0), place)
    batch, key_heads = operands[1].spec.shape[:2]
    attend = _attend_backward(_variant(operands, call.params["is_causal"]))
    _launch(program, attend, operands, [*call.inputs[:3], of_query, *sums], batch * key_heads)
    for place, output in zip(sums, of_keys):
        copy(program, place, output)
