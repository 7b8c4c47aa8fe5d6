"""Sorting and selection, by radix.

A record is one word: 32 bits of an element's key, above its index. Those are the highest bits in which the row's keys
differ, so small integers take few passes. Where 64-bit keys agree in them, their records are sorted again by the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal as Choice

from lamina.core import layout
from lamina.core.errors import ShapeError
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common import elements
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, dims_of
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.ir import i32, i64, u32, u64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

# Which records are made: all in one run; in buckets by their first digit, and only those that hold a wanted rank; or
# those that are no worse than a bound on the first few.
Start = Choice["all", "buckets", "best"]

_INDEX = (1 << 32) - 1
# So few records are sorted by counting the smaller ones. So many are first put in buckets, which then fit in cache.
_FEW, _MANY = 96, 1 << 16
_NARROW_DIGIT, _WIDE_DIGIT = 8, 11
# "best" takes the least key of each of twice as many groups as ranks are wanted, and of at least this many.
_GROUPS = 32


def _key(x: Value) -> Value:
    """An integer that orders as `x` does, with NaN last and the two zeros equal."""
    if x.type.kind != "float":
        return x.to(i64 if x.type.size == 8 else i32)
    real, whole, infinity = (ir.f64, i64, 0x7FF << 52) if x.type.size == 8 else (ir.f32, i32, 0xFF << 23)
    unused, x = {ir.bf16: 16, ir.f16: 13}.get(x.type, 0), x.to(real)
    magnitude = x.k.select(x != x, (infinity >> unused) + 1, abs(x).bits_as(whole) >> unused)
    return x.k.select(x < 0, -magnitude, magnitude)


def _bit_length(x: Value) -> Value:
    length = x.k.constant(0, u64)
    for step in (32, 16, 8, 4, 2, 1):
        length = x.k.select(x >> (length + step) != 0, length + step, length)
    return (length + (x != 0).to(u64)).to(i64)


def _clear(counts: Pointer, length: Value) -> None:
    for start in counts.k.loop(0, length, 8):
        (counts + start).store(counts.k.constant(0, u32, 8))


def _by_counting(k: Builder, source: Pointer, target: Pointer, n: Value) -> None:
    lanes = 2 * k.target.lanes(u64)
    places = k.array(i64, lanes)
    for start, partial in k.vectors(n, lanes):
        own, smaller = (source + start).load(lanes, partial), k.var(k.constant(0, i64, lanes))
        for other in k.loop(n):
            smaller += (source[other] < own).to(i64)
        places.store(smaller.get())
        for lane in k.loop(lanes if partial is None else partial):
            target[places[lane]] = source[start + lane]


def _by_digit(k: Builder, source: Pointer, target: Pointer, n: Value, shift: Value, digits: Value) -> None:
    places, total = k.array(u32, 1 << _WIDE_DIGIT), k.var(k.constant(0, u32))

    def records() -> Iterator[tuple[Value, Value]]:
        for start, partial in k.vectors(n, 4):
            for lane in range(4) if partial is None else k.loop(partial):
                yield (record := source[start + lane]), (record >> shift.to(u64)).to(i64) & (digits - 1)

    _clear(places, digits)
    for _, digit in records():
        places[digit] += 1
    for digit in k.loop(digits):
        size, places[digit] = places[digit], total.get()
        total += size
    for record, digit in records():
        place = places[digit]
        target[place.to(i64)], places[digit] = record, place + 1


def _by_insertion(k: Builder, records: Pointer, n: Value) -> Value:
    """For records that are nearly in order. Gives whether they were; if not, equal keys are still in theirs."""
    moves_left, largest = k.var(n), k.var(records[0])
    for last in k.loop(1, n):
        with k.when(((record := records[last]) < largest) & (moves_left > 0)):
            place = k.var(last)
            with k.forever():
                records[place] = records[place - 1]
                place -= 1
                k.break_if((place == 0) | (records[k.max(place - 1, 0)] < record))
            records[place] = record
            moves_left -= last - place
        largest.set(k.max(largest, record))
    return moves_left > 0


@kernel
def _sort_even_records(k: Builder) -> None:
    """`_sort_records`, for keys that are likely to be evenly spread: their two highest digits all but settle it."""
    records, spare, n, bits = k.pointer(u64), k.pointer(u64), k.argument(), k.argument()
    width = (_bit_length(n.to(u64)) + 7) >> 1
    with k.when((n > _FEW) & (width <= _WIDE_DIGIT) & (bits > 2 * width)):
        _by_digit(k, records, spare, n, 32 + bits - 2 * width, 1 << width)
        _by_digit(k, spare, records, n, 32 + bits - width, 1 << width)
        with k.when(_by_insertion(k, records, n)):
            k.finish()
    k.call(_sort_records(), records, spare, n, bits)


@kernel
def _sort_records(k: Builder) -> None:
    """Sort records whose keys differ only in their lowest `bits`. Equal keys are in the order of their indices."""
    records, spare, n, bits = k.pointer(u64), k.pointer(u64), k.argument(), k.argument()
    source, target = k.var(records.address), k.var(spare.address)
    with k.when((n < 2) | (bits == 0)):
        k.finish()
    with k.when(n <= _FEW):
        _by_counting(k, records, spare, n)
        source.set(spare.address)
    with k.otherwise():
        widest = k.select(n < 1 << _WIDE_DIGIT, _NARROW_DIGIT, _WIDE_DIGIT)
        passes = (bits + widest - 1) // widest
        width = (bits + passes - 1) // passes
        for shift in k.loop(32, 32 + bits, width):
            here, there = source.get(), target.get()
            _by_digit(k, Pointer(here, u64), Pointer(there, u64), n, shift, 1 << width)
            source.set(there)
            target.set(here)
    with k.when(source.to(i64) != records.address.to(i64)):
        for start, partial in k.vectors(n, lanes := k.target.lanes(u64)):
            (records + start).store((spare + start).load(lanes, partial), partial)


class _Row:
    """A row of `n` elements, and the range of its keys."""

    def __init__(self, source: Pointer, n: Value, descending: bool) -> None:
        self.k = k = source.k
        self.source, self.n, self.descending, self.lanes = source, n, descending, k.target.lanes(i32)
        first = self.keys(0, 1, None).spread(self.lanes)
        low, high = k.var(first), k.var(first)
        for start, partial in k.vectors(n, self.lanes):
            keys = self.keys(start, self.lanes, partial)
            keys = keys if partial is None else k.select(k.first_lanes(partial, self.lanes), keys, first)
            low.set(k.min(low, keys))
            high.set(k.max(high, keys))
        self.least = k.across(k.min, low.get())
        bits = _bit_length(self._above_least(k.across(k.max, high.get())).to(u64))
        # How many bits of a key a record has, and how many lower ones it lacks.
        self.bits = k.min(bits, 32)
        self.lacked = bits - self.bits if source.type.size == 8 else None

    def keys(self, start: Value | int, lanes: int, partial: Value | None) -> Value:
        keys = _key((self.source + start).load(lanes, partial))
        return ~keys if self.descending else keys

    def _above_least(self, keys: Value) -> Value:
        return (keys - self.least).bits_as(u64 if keys.type is i64 else u32)

    def prefixes(self, start: Value, partial: Value | None = None) -> Value:
        distances = self._above_least(self.keys(start, self.lanes, partial))
        return distances if self.lacked is None else (distances >> self.lacked.to(u64)).to(u32)

    def each(self, is_wanted: Callable[[Value], Value] | None = None) -> Iterator[tuple[Value, Value]]:
        """Loop over the prefixes, with their records. Vectors in which none `is_wanted` are passed over."""
        k, staged = self.k, self.k.array(u32, self.lanes)
        for start, partial in k.vectors(self.n, self.lanes):
            staged.store(prefixes := self.prefixes(start, partial))
            with k.when(k.any(is_wanted(prefixes)) if is_wanted else k.constant(True, ir.boolean)):
                for lane in range(self.lanes) if partial is None else k.loop(partial):
                    yield (prefix := staged[lane]), (prefix.to(u64) << 32) | (start + lane).to(u64)

    def sort(self, records: Pointer, spare: Pointer, n: Value, bits: Value, *, is_even: bool = False) -> None:
        k = self.k
        k.call(_sort_even_records() if is_even else _sort_records(), records, spare, n, bits)
        if self.lacked is None:
            return
        first, has_ties, lanes = k.var(0), k.var(k.constant(False, ir.boolean)), k.target.lanes(u64)
        for start, partial in k.vectors(k.select(self.lacked > 0, k.max(n - 1, 0), 0), lanes):
            here, later = ((records + (start + step)).load(lanes, partial) for step in (0, 1))
            is_tied = (here ^ later) >> 32 == 0
            has_ties |= k.any(is_tied if partial is None else is_tied & k.first_lanes(partial, lanes))
        for stop in k.loop(1, k.select(has_ties, n + 1, 0)):
            with k.when((stop == n) | ((records[k.min(stop, n - 1)] ^ records[stop - 1]) >> 32 != 0)):
                with k.when(stop - first > 1):
                    for place in k.loop(first.get(), stop):
                        index = records[place] & _INDEX
                        records[place] = (self._above_least(self.keys(index.to(i64), 1, None)) << 32) | index
                    k.call(_sort_records(), records + first, spare, stop - first, self.lacked)
                first.set(stop)


def _sort_all(row: _Row, records: Pointer, spare: Pointer) -> None:
    k = row.k
    for start, partial in k.vectors(row.n, row.lanes):
        indices = (start + k.lane_numbers(row.lanes)).to(u64)
        (records + start).store((row.prefixes(start, partial).to(u64) << 32) | indices, partial)
    row.sort(records, spare, row.n, row.bits)


def _sort_best(row: _Row, records: Pointer, spare: Pointer, wanted: Value) -> None:
    """Of the groups' least keys, that of rank `wanted` has at least so many elements at or below it."""
    k, least = row.k, spare.cast(u32)
    groups = (2 * wanted + _GROUPS - 1) & -_GROUPS
    for group in k.loop(0, groups, row.lanes):
        (least + group).store(row.prefixes(group))
    for start in k.loop(groups, row.n - groups + 1, groups):
        for group in k.loop(0, groups, row.lanes):
            (least + group).store(k.min((least + group).load(row.lanes), row.prefixes(start + group)))
    for group in k.loop(groups):
        records[group] = (least[group].to(u64) << 32) | group.to(u64)
    k.call(_sort_records(), records, spare, groups, row.bits)
    bound, found = (records[wanted - 1] >> 32).to(u32), k.var(0)
    for prefix, record in row.each(lambda prefixes: prefixes <= bound):
        records[found] = record
        found += (prefix <= bound).to(i64)
    row.sort(records, spare, found.get(), _bit_length(bound.to(u64)))


def _sort_buckets(row: _Row, records: Pointer, spare: Pointer, ranks: tuple[Value, Value] | None) -> Value:
    """Gives how many elements come before the first record."""
    k, places = row.k, row.k.array(u32, 1 << _WIDE_DIGIT)
    # All are sorted in buckets of a thousand or so. For a few ranks, the narrower the buckets the better.
    width = k.min(_bit_length(row.n.to(u64)) - (2 if ranks else 10), k.min(row.bits, _WIDE_DIGIT))
    digits, shift = 1 << width, (row.bits - width).to(u32)
    _clear(places, digits)
    for prefix, _ in row.each():
        places[(prefix >> shift).to(i64)] += 1
    (start, stop), first, before, total = ranks or (k.constant(0), row.n), k.var(0), k.var(0), k.var(0)
    with k.forever():
        k.break_if(before + places[first].to(i64) > start)
        before += places[first].to(i64)
        first += 1
    end = k.var(first.get())
    with k.forever():
        k.break_if(before + total >= stop)
        size, places[end] = places[end].to(i64), total.to(u32)
        total += size
        end += 1

    def is_wanted(prefixes: Value) -> Value:
        return (prefixes >> shift) - first.to(u32) < (end - first).to(u32)

    for prefix, record in row.each(is_wanted if ranks else None):
        with k.when(is_wanted(prefix) if ranks else k.constant(True, ir.boolean)):
            place = places[digit := (prefix >> shift).to(i64)]
            records[place.to(i64)], places[digit] = record, place + 1
    total.set(0)
    for digit in k.loop(first.get(), end.get()):
        row.sort(records + total, spare, places[digit].to(i64) - total, shift.to(i64), is_even=True)
        total.set(places[digit].to(i64))
    return before.get()


@kernel
def _order(k: Builder, type: ir.Type, descending: bool, start: Start, is_whole: bool, has_rank: bool) -> None:
    """For each row, the indices of `wanted` ranks, from the first or a given one. A whole row is sorted in place."""
    task = Task(k)
    source, result, ranks = task.pointer(type), task.pointer(u64), task.pointer(i64)
    rows, (n, wanted, per_chunk) = task.space(3), task.params(3)
    spare, own = task.scratch(u64, n), task.scratch(u64, 0)
    for _, (at_source, at_result, at_rank) in rows.walk(*task.share(task.chunk, per_chunk, rows.count)):
        row, records = _Row(source + at_source, n, descending), result + at_result if is_whole else own
        first = k.max(k.min(ranks[at_rank], n - 1), 0) if has_rank else k.constant(0)
        if start == "buckets":
            first -= _sort_buckets(row, records, spare, None if is_whole else (first, first + wanted))
        elif start == "best":
            _sort_best(row, records, spare, wanted)
        else:
            _sort_all(row, records, spare)
        for place, partial in k.vectors(wanted, lanes := k.target.lanes(u64)):
            (result + (at_result + place)).store((records + (first + place)).load(lanes, partial) & _INDEX, partial)
    task.done()


def _in_rows(program: CpuProgram, place: Place, dim: int) -> Place:
    """The place if its elements are neighbours along `dim`, or else room for a copy in which they are."""
    spec = place.spec
    if spec.strides[dim] == 1 or spec.shape[dim] == 1:
        return place
    order = [*[axis for axis in range(len(spec.shape)) if axis != dim], dim]
    return program.temporary(spec.dtype, spec.shape, layout.dense_strides(spec.shape, order))


def _launch(program: CpuProgram, x: Place, result: Place, ranks: Place | None, dim: int, descending: bool) -> None:
    n, wanted = x.spec.shape[dim], 1 if ranks else result.spec.shape[dim]
    if n > _INDEX:
        raise ShapeError(f"sort: cannot sort more than {_INDEX:,} elements along a dimension, got {n:,}")
    copy(program, x, source := _in_rows(program, x, dim))
    written, is_whole = result if ranks else _in_rows(program, result, dim), not ranks and wanted == n
    dims = dims_of([source, written, ranks or written], result.spec.shape)
    # Each rank is a job of its own.
    rows = coalesce([*dims[:dim], *dims[dim + 1 :], Dim(dims[dim].size if ranks else 1, (0, *dims[dim].strides[1:]))])
    start: Start = "all" if n <= (_MANY if is_whole else _FEW) else "buckets"
    start = "best" if not ranks and 4 * max(2 * wanted, _GROUPS) <= n else start
    work = n * (4 if start == "best" else 24)
    per_chunk = items_per_chunk(count(rows), work)
    program.launch(
        _order(elements.STORED[x.spec.dtype], descending, start, is_whole, ranks is not None),
        [source, written, ranks or written],
        [space(rows, 3), n, wanted, per_chunk],
        chunks=ceil_div(count(rows), per_chunk),
        work=count(rows) * work,
        scratch_bytes=8 * (n if is_whole else 2 * n + 1),
    )
    copy(program, written, result)


def lower_argsort(program: CpuProgram, call: Call) -> None:
    _launch(program, call.inputs[0], call.outputs[0], None, call.params["dim"], call.params["descending"])


def lower_select(program: CpuProgram, call: Call) -> None:
    _launch(program, call.inputs[0], call.outputs[0], call.inputs[1], call.params["dim"], False)
