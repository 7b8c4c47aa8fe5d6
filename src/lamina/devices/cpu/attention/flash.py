"""Attention, a block of scores at a time, so that memory grows with the length and not with its square.

Scores are kept transposed, a row for each key with the queries along the vectors. The softmax then needs no sum across
lanes, and a block of weights is already laid out as the B of the next product.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from lamina.core import dtypes
from lamina.core.graphs.schedule import Place
from lamina.core.primitives.attention import Operands
from lamina.devices.common.attention import dropout_factor, shift_for, sizes_of
from lamina.devices.common.spaces import ceil_div, round_up
from lamina.devices.cpu.attention.operands import Given, Strided, Variant, arguments, variant_of
from lamina.devices.cpu.products.bfloat16 import Pairs
from lamina.devices.cpu.products.micro_kernel import MicroKernel
from lamina.devices.cpu.products.micro_kernels import for_dtype
from lamina.devices.cpu.products.operand_rooms import LeftRoom, Order, room_bytes
from lamina.devices.cpu.products.packing import TABLE_SLACK, Matrix, Panels, pack, tabulate_evenly, transposed, unpack
from lamina.devices.cpu.products.tiles import Left, Result, Right
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import Kernel, kernel
from lamina.kernel.math import log
from lamina.kernel.math.exponential import exp_of_negative
from lamina.kernel.values import Pointer, Value, Variable

_QUERIES, _KEYS = 64, 128
_TABLES, _BUFFERS = 24, 8
# A mask is searched this many keys at a time.
_RUN = 16


class _Blocks:
    """An operand of shape (batch, heads, positions, depth), with tables for a block of its positions."""

    def __init__(self, attention: _Attention, tensor: Strided, depth: Value) -> None:
        self.tensor, self.depth, self.positions, self.depths = tensor, depth, attention.table(), attention.table()
        tabulate_evenly(self.depths, depth, tensor.strides[3])

    def block(self, batch: Value, head: Value, first: Value, count: Value) -> Matrix:
        tabulate_evenly(self.positions, count, self.tensor.strides[2])
        return Matrix(self.tensor.at(batch, head, first, 0), self.positions, self.depths, count, self.depth)


class _Attention(Given):
    """What the forward and backward kernels share. Buffers have a row of `_QUERIES` elements for each key or depth."""

    def __init__(self, k: Builder, variant: Variant, micro: MicroKernel) -> None:
        task = Task(k)
        self.micro, self.longest = micro, task.param()
        super().__init__(task, variant)
        it = self.it
        self.query, self.key = _Blocks(self, it.query, self.depth), _Blocks(self, it.key, self.depth)
        self.value = _Blocks(self, it.value, self.value_depth)
        self.buffer_rows, self.counting = self.table(), self.table()
        tabulate_evenly(self.buffer_rows, self.longest, _QUERIES)
        tabulate_evenly(self.counting, self.longest, 1)
        self.scores = self.buffer()
        # The bounds of the queries at hand. Those of a sequence's queries differ only with `last` or a window.
        self.starts, self.stops = k.array(ir.i32, _QUERIES), k.array(ir.i32, _QUERIES)
        self.is_ragged = self.is_causal or it.last is not None
        self.rooms = {
            order: LeftRoom(k, micro, order, self.task.scratch, self.longest, self.longest)
            for order in (Order if micro.step > 1 else ())
        }

    def table(self) -> Pointer:
        return self.task.scratch(ir.i64, self.longest + TABLE_SLACK)

    def buffer(self) -> Pointer:
        return self.task.scratch(self.type, (self.longest + TABLE_SLACK) * _QUERIES)

    def other(self, type: ir.Type, depth: Value) -> _Blocks:
        return _Blocks(self, Strided(self.task, type), depth)

    def as_panels(self, buffer: Pointer) -> Panels:
        width = self.micro.width(self.k.target)
        return Panels(buffer, _QUERIES, width, width)

    def as_right(self, panels: Panels, rows: Value, columns: Value) -> Right:
        """Make floats the B of a product. A micro-kernel on pairs overwrites them."""
        if isinstance(self.micro, Pairs):
            self.micro.pair_rows(panels, rows, columns)
        return Right(panels.data.cast(self.micro.right), panels.step, panels.panel_step)

    def multiply(self, a: Matrix, order: Order, b: Right, c: Result, columns: Value, adds: Value | int) -> None:
        """`order` is the one in which A most likely lies."""
        left = self.rooms[order].pack(a) if self.rooms else Left(*a[:3])
        self.micro.multiply(left, b, c, a.outer_count, columns, self.micro.words(a.data.type, a.inner_count), adds)

    def times(self, a: Matrix, order: Order, b: Right, result: Pointer, queries: Value, adds: Value | int) -> None:
        """A matrix in memory times a buffer, into a buffer."""
        self.multiply(a, order, b, Result(result, self.buffer_rows), (queries + self.lanes - 1) & -self.lanes, adds)

    def query_blocks(self, batch: Value, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        """Each block's first query and their number. No block holds two sequences, which so never meet in a product."""
        k, done = self.k, self.k.var(start)
        with k.forever():
            k.break_if(done >= stop)
            first, end = done.get(), k.min(done + _QUERIES, stop)
            done.set(end if self.it.first is None else first + 1)
            if self.it.first is not None:
                with k.forever():
                    k.break_if(done == end)
                    k.break_if(self.it.first.at(batch, done).load() != self.it.first.at(batch, first).load())
                    done += 1
            yield first, done - first

    def key_blocks(
        self, batch: Value, head: Value, first_query: Value, queries: Value
    ) -> Iterator[tuple[Value, Value, Value]]:
        """Each block's first key, its number of keys, and how many keys the blocks before it had. There is a block."""
        k = self.k
        start, end = k.var(self.keys - 1), k.var(1)
        for n in k.loop((queries + self.lanes - 1) & -self.lanes if self.is_ragged else 1):
            bounds = self.bounds(batch, first_query + k.min(n, queries - 1))
            self.starts[n], self.stops[n] = bounds.start.to(ir.i32), bounds.stop.to(ir.i32)
            start.set(k.min(start, bounds.start))
            end.set(k.max(end, bounds.stop))
        start.set(k.min(start, end - 1))
        if (mask := self.it.mask) is not None and mask.data.type is ir.boolean:
            with k.when((mask.strides[3] == 1) & (self.fill == -math.inf)):
                rows = k.select(mask.strides[2] == 0, 1, queries)
                self._trim(mask.at(batch, head, first_query, 0), rows, start, end)
        for first in k.loop(start.get(), end.get(), _KEYS):
            yield first, k.min(_KEYS, end - first), first - start

    def _trim(self, mask: Pointer, queries: Value, start: Variable, end: Variable) -> None:
        """Drop the keys at either end that a mask hides from all of these queries, as it does padding."""
        k = self.k
        for edge, offset, step in (start, 0, _RUN), (end, -_RUN, -_RUN):
            with k.forever():
                k.break_if(end - start <= _RUN)
                seen = k.var(k.constant(0, ir.u8, _RUN))
                for row in k.loop(queries):
                    seen.set(seen | (mask.cast(ir.u8) + (row * self.it.mask.strides[2] + edge + offset)).load(_RUN))
                k.break_if(k.any(seen != 0))
                edge.set(edge + step)

    def cells(self, buffer: Pointer, column: Value, count: Value) -> Iterator[tuple[Value, Pointer]]:
        for row in self.k.loop(count):
            yield row, buffer + (row * _QUERIES + column)

    def keys_seen(self, column: Value, first_key: Value, keys: Value, *blanked: Pointer) -> Value:
        """How many of a block's keys a vector of queries can see. In the given buffers, the rest are set to zero."""
        k = self.k
        stop = k.across(k.max, (self.stops + column).load(self.lanes)) if self.is_ragged else self.stops[0]
        seen = k.max(k.min(stop.to(ir.i64) - first_key, keys), 0)
        for row in k.loop(seen, keys):
            for buffer in blanked:
                (buffer + (row * _QUERIES + column)).store(self.vector(0))
        return seen

    def bounded_score(self, product: Value, column: Value, *index: Value) -> tuple[Value, Value]:
        """The scores of a vector of queries for one key, and their slopes. `index` is the first one's."""
        (score, slope), key = self.score(product, index, along=2), index[3].to(ir.i32)
        if self.is_ragged:
            is_seen = key < (self.stops + column).load(self.lanes)
            if self.it.window is not None:
                is_seen &= key >= (self.starts + column).load(self.lanes)
            score = self.k.select(is_seen, score, -math.inf)
        return score, slope

    def dropout_factor(self, batch: Value, head: Value, query: Value, key: Value) -> Value | float:
        if self.it.probability is None:
            return 1.0
        rows = (batch * self.heads + head) * self.queries + query + self.k.lane_numbers(self.lanes)
        return dropout_factor(self.it.probability, self.it.seed, self.it.offset + rows * self.keys + key, self.type)


@kernel
def _attend(k: Builder, variant: Variant, micro: MicroKernel) -> None:
    """One block of one head's queries. The softmax is kept up to date as each block of keys arrives."""
    it = _Attention(k, variant, micro)
    result, log_denominator = it.other(variant.types.query, it.value_depth), Strided(it.task, it.type)
    packed_query, sums, lanes = it.as_panels(it.buffer()), it.buffer(), it.lanes
    peaks, totals = k.array(it.type, _QUERIES), k.array(it.type, _QUERIES)
    blocks = (it.queries + _QUERIES - 1) // _QUERIES
    batch, head = it.task.chunk // blocks // it.heads, it.task.chunk // blocks % it.heads
    share = it.task.share(it.task.chunk % blocks, k.constant(_QUERIES), it.queries)

    for first_query, queries in it.query_blocks(batch, *share):
        pack(transposed(it.query.block(batch, head, first_query, queries)), packed_query)
        right_query = it.as_right(packed_query, it.depth, queries)
        for column in k.loop(0, queries, lanes):
            for array, start in zip((peaks, totals), it.start_of_softmax(head)):
                (array + column).store(start.spread(lanes))
        for first_key, keys, done in it.key_blocks(batch, head, first_query, queries):
            key, value = (x.block(batch, head // it.group, first_key, keys) for x in (it.key, it.value))
            it.times(key, Order.ALONG_DEPTH, right_query, it.scores, queries, 0)
            for column in k.loop(0, queries, lanes):
                query, old_peak = first_query + column, (peaks + column).load(lanes)
                peak, total = k.var(old_peak), k.var(it.vector(0))
                seen = it.keys_seen(column, first_key, keys, it.scores)
                for row, cell in it.cells(it.scores, column, seen):
                    score, _ = it.bounded_score(cell.load(lanes), column, batch, head, query, first_key + row)
                    cell.store(score)
                    peak.set(k.max(score, peak))
                shift = shift_for(peak)
                for row, cell in it.cells(it.scores, column, seen):
                    weight = exp_of_negative(cell.load(lanes) - shift)
                    total += weight
                    cell.store(weight * it.dropout_factor(batch, head, query, first_key + row))
                fade = exp_of_negative(old_peak - shift)
                (peaks + column).store(peak)
                (totals + column).store(k.fma((totals + column).load(lanes), fade, total))
                for _, cell in it.cells(sums, column, k.select(done > 0, it.value_depth, 0)):
                    cell.store(cell.load(lanes) * fade)
            weights = it.as_right(it.as_panels(it.scores), keys, queries)
            it.times(transposed(value), Order.ALONG_ROWS, weights, sums, queries, done)

        for column in k.loop(0, queries, lanes):
            final = (totals + column).load(lanes)
            factor = k.select(final == 0, 0, 1 / final)
            for _, cell in it.cells(sums, column, it.value_depth):
                cell.store(cell.load(lanes) * factor)
            logarithm = k.select(final == 0, math.inf, (peaks + column).load(lanes) + log(final))
            place = log_denominator.at(batch, head, first_query + column)
            place.store(logarithm, queries - column, log_denominator.strides[3])
        unpack(it.as_panels(sums), transposed(result.block(batch, head, first_query, queries)))
    it.task.done()


@kernel
def _attend_backward(k: Builder, variant: Variant, micro: MicroKernel) -> None:
    """One key head, with every query head that shares it, so that no other thread adds to its gradients."""
    it, stored = _Attention(k, variant, micro), variant.types.query
    cotangent, result = it.other(stored, it.value_depth), it.other(stored, it.value_depth)
    log_denominator, of_query = Strided(it.task, it.type), it.other(stored, it.depth)
    of_key, of_value = it.other(it.type, it.depth), it.other(it.type, it.value_depth)
    packed_query, packed_cotangent, of_scores, query_sums, query_rows, cotangent_rows = (it.buffer() for _ in range(6))
    logarithms, corrections, lanes = k.array(it.type, _QUERIES), k.array(it.type, _QUERIES), it.lanes
    batch, key_head = it.task.chunk // (it.heads // it.group), it.task.chunk % (it.heads // it.group)
    width = micro.width(k.target)

    def both_ways(block: Matrix, columns: Pointer, rows: Pointer) -> tuple[Right, Right]:
        """A block of queries, already packed in `columns`, as the B of a sum over its depth and over its queries."""
        pack(block, panels := Panels(rows, width, width, _QUERIES * width))
        queries, depth = block.outer_count, block.inner_count
        return it.as_right(it.as_panels(columns), depth, queries), it.as_right(panels, queries, depth)

    def add_product(weights: Pointer, rows: Right, total: Matrix, queries: Value) -> None:
        """total[key] += the sum over queries of weights[key, query] * rows[query]"""
        with k.when((total.outer_count & 1) == 1):  # the table of results repeats its last row, so this one must too
            last = weights + (total.outer_count - 1) * _QUERIES
            (last + _QUERIES).store(last.load(_QUERIES))
        left = Matrix(weights, it.buffer_rows, it.counting, total.outer_count, queries)
        it.multiply(left, Order.ALONG_DEPTH, rows, Result(total.data, total.outer), total.inner_count, 1)

    for gradient in of_key, of_value:
        it.clear(gradient.tensor, batch, key_head, gradient.depth)
    for head in k.loop(key_head * it.group, (key_head + 1) * it.group):
        for first_query, queries in it.query_blocks(batch, k.constant(0), it.queries):
            blocks = [x.block(batch, head, first_query, queries) for x in (it.query, cotangent, result)]
            for block, buffer in zip(blocks, (packed_query, packed_cotangent, query_sums)):
                pack(transposed(block), it.as_panels(buffer))
            for column in k.loop(0, queries, lanes):
                correction = k.var(it.vector(0))
                for row, cell in it.cells(query_sums, column, it.value_depth):
                    other = packed_cotangent + row * _QUERIES + column
                    correction.set(k.fma(cell.load(lanes), other.load(lanes), correction))
                (corrections + column).store(correction)
                place = log_denominator.at(batch, head, first_query + column)
                (logarithms + column).store(place.load(lanes, queries - column, log_denominator.strides[3]))
            query_by_depth, query_by_query = both_ways(blocks[0], packed_query, query_rows)
            cotangent_by_depth, cotangent_by_query = both_ways(blocks[1], packed_cotangent, cotangent_rows)

            for first_key, keys, done in it.key_blocks(batch, head, first_query, queries):
                key, value = (x.block(batch, key_head, first_key, keys) for x in (it.key, it.value))
                it.times(key, Order.ALONG_DEPTH, query_by_depth, it.scores, queries, 0)
                it.times(value, Order.ALONG_DEPTH, cotangent_by_depth, of_scores, queries, 0)
                for column in k.loop(0, queries, lanes):
                    logarithm, offset = (logarithms + column).load(lanes), (corrections + column).load(lanes)
                    seen = it.keys_seen(column, first_key, keys, it.scores, of_scores)
                    for row, cell in it.cells(it.scores, column, seen):
                        where = batch, head, first_query + column, first_key + row
                        score, slope = it.bounded_score(cell.load(lanes), column, *where)
                        weight, factor = exp_of_negative(score - logarithm), it.dropout_factor(*where)
                        cell.store(weight * factor)
                        other = of_scores + row * _QUERIES + column
                        other.store(weight * (other.load(lanes) * factor - offset) * slope)
                add_product(it.scores, cotangent_by_query, of_value.block(batch, key_head, first_key, keys), queries)
                add_product(of_scores, query_by_query, of_key.block(batch, key_head, first_key, keys), queries)
                slopes = it.as_right(it.as_panels(of_scores), keys, queries)
                it.times(transposed(key), Order.ALONG_ROWS, slopes, query_sums, queries, done)
            unpack(it.as_panels(query_sums), transposed(of_query.block(batch, head, first_query, queries)))
    it.task.done()


def _launch(
    program: CpuProgram,
    build: Callable[..., Kernel],
    it: Operands,
    is_causal: bool,
    others: Sequence[Place],
    chunks: int,
) -> None:
    (heads, _, queries, keys, depth, value_depth), query = sizes_of(it), it.query.spec
    longest, micro = round_up(max(depth, value_depth, _KEYS), 64), for_dtype(query.dtype)
    operands, params = arguments(it, others)
    own = (longest + TABLE_SLACK) * (8 * _TABLES + dtypes.widened(query.dtype).itemsize * _QUERIES * _BUFFERS)
    program.launch(
        build(variant_of(it, is_causal), micro),
        operands,
        [longest, *params],
        chunks=chunks,
        work=query.shape[0] * heads * queries * keys * (depth + value_depth + 32) // 8,
        scratch_bytes=own + (len(Order) * room_bytes(longest, longest, 4) if micro.step > 1 else 0),
    )


def launch(program: CpuProgram, it: Operands, is_causal: bool, results: Sequence[Place]) -> None:
    batch, heads, queries, _ = it.query.spec.shape
    _launch(program, _attend, it, is_causal, results, batch * heads * ceil_div(queries, _QUERIES))


def launch_backward(program: CpuProgram, it: Operands, is_causal: bool, others: Sequence[Place]) -> None:
    """`others` are the cotangent, the two results, and the three gradients."""
    _launch(program, _attend_backward, it, is_causal, others, math.prod(it.key.spec.shape[:2]))
