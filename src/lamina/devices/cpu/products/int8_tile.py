"""The register tile for quantized weights, and the rounding of activations to int8 that feeds it.

Each lane belongs to one row of the weights and takes four of its columns at a step, so nothing is summed across lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lamina.core.block_formats import BlockFormat
from lamina.devices.cpu.products.packed_weights import Rows
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.dot_products import dot, pair_products, times_sign
from lamina.kernel.ir import f32, i8, i16, i32, u8
from lamina.kernel.jit import kernel
from lamina.kernel.target import Target
from lamina.kernel.values import Pointer, Value

_UNROLL = 2


class Scheme(NamedTuple):
    """How a target multiplies a format. Formats with equal schemes share their kernels, once they are unpacked."""

    size: int
    group: int
    zero: int
    has_offsets: bool
    # "unsigned" and "signed" use a dot product. Without one, "narrow" codes are summed in 16 bits, and "wide" ones give
    # their signs to the activations, since a pair of products with an offset of 128 would overflow. For many
    # rows they are "doubled" to 16 bits, which takes as many instructions, but half as many of the scarcer kind.
    method: str

    @property
    def words(self) -> int:
        """How many a block's codes take."""
        return self.size // (2 if self.method == "doubled" else 4)

    @property
    def groups(self) -> int:
        return self.size // self.group

    @property
    def record_words(self) -> int:
        """A block of activations is its codes, its scale, and for each group the zero point's share and the sum."""
        return self.words + 1 + self.groups * (bool(self.zero) + self.has_offsets)

    @property
    def unpacked_vectors(self) -> int:
        """An unpacked block of weights is its codes, its scale, and each group's factor and offset."""
        return self.words + 1 + 2 * self.groups


def scheme_for(format: BlockFormat, target: Target, is_few: bool) -> Scheme:
    method, zero, group = target.dot, format.zero, format.group
    if method is None:
        method = ("wide" if is_few else "doubled") if format.is_signed else "narrow"
        largest = max(zero, (1 << format.bits) - 1 - zero)
        group = group if format.is_signed or group // 2 * largest * 127 < 1 << 15 else group // 2
    elif method == "unsigned" and format.is_signed:
        zero = 128
    return Scheme(format.size, group, zero, format.offset is not None, method)


@kernel
def round_activations(k: Builder, scheme: Scheme, height: int) -> None:
    """Records lie by tile of `height` rows, then by block, then by row. The last row fills its tile."""
    task = Task(k)
    x, records = task.pointer(f32), task.pointer(i32)
    rows, padded_rows, per_chunk, blocks = task.params(4)
    group, lanes = scheme.group, k.target.lanes(f32)
    for row in k.loop(*task.share(task.chunk, per_chunk, padded_rows)):
        for block in k.loop(blocks):
            values = x + (k.min(row, rows - 1) * blocks + block) * scheme.size
            record = records + ((row // height * blocks + block) * height + row % height) * scheme.record_words
            peak = k.var(k.constant(0, i32, lanes))  # as integers, so that NaN is the largest and reaches the scale
            for first in k.loop(0, scheme.size, lanes):
                peak.set(k.max(abs((values + first).load(lanes)).bits_as(i32), peak))
            largest = k.across(k.max, peak).bits_as(f32)
            scale, inverse = largest / 127, k.select(largest > 1e-30, 127 / largest, 0)
            record[scheme.words] = scale.bits_as(i32)
            for number in k.loop(scheme.groups):
                codes = k.round((values + number * group).load(group) * inverse).to(i32)
                if scheme.method == "doubled":  # in the order that `Packed.codes` gives
                    order = [first + n for first in range(0, group, 4) for n in (0, 2, 1, 3)]
                    (record.cast(i16) + number * group).store(k.shuffle(codes, codes, order).to(i16))
                else:
                    (record.cast(i8) + number * group).store(codes.to(i8))
                while codes.lanes > 4:
                    codes = Value.__add__(*k.halves(codes))
                low, high, extras = codes[0] + codes[1], codes[2] + codes[3], record + (scheme.words + 1) + number
                if scheme.zero:  # sums start from this
                    halves = (k.vector([low, high]) * -scheme.zero).to(i16).bits_as(i32)
                    extras[0] = halves if scheme.method == "narrow" else (low + high) * -scheme.zero
                if scheme.has_offsets:
                    extras[scheme.groups * bool(scheme.zero)] = ((low + high).to(f32) * scale).bits_as(i32)
    task.done()


class Packed(NamedTuple):
    """A vector of rows in one block, read as the file has it. Positions must be known while the kernel is built."""

    rows: Rows
    format: BlockFormat
    scheme: Scheme

    def codes(self, step: Any) -> Value:
        if self.scheme.method == "doubled":  # the even bytes of a word, and then the odd ones
            pairs = self.rows.codes(self.format, step // 2 * 4).bits_as(i16)
            return (pairs if step % 2 else pairs << 8) >> 8
        codes = self.rows.codes(self.format, 4 * step)
        return codes ^ -128 if self.scheme.zero == 128 else codes

    def scale(self) -> Value:
        return self.rows.half(self.format.halves[0])

    def factor(self, group: Any) -> Value:
        assert self.format.factor is not None
        factor = self.format.factor(self.rows, group * self.scheme.group)
        return (factor << 16) | (factor & 0xFFFF) if self.scheme.method in ("narrow", "wide") else factor

    def offset(self, group: Any) -> Value:
        assert self.format.offset is not None
        return self.format.offset(self.rows, group * self.scheme.group)


class Unpacked(NamedTuple):
    """The same, from a copy that has a byte or two for each code. Its vectors lie `stride` words apart."""

    data: Pointer
    stride: int
    scheme: Scheme

    def _at(self, number: Value | int) -> Pointer:
        return self.data + number * self.stride

    def _load(self, number: Value | int) -> Value:
        return self._at(number).load(self.data.k.target.lanes(i32))

    def codes(self, step: Value | int) -> Value:
        return self._load(step).bits_as(i8)

    def scale(self) -> Value:
        return self._load(self.scheme.words).bits_as(f32)

    def factor(self, group: Value | int) -> Value:
        return self._load(self.scheme.words + 1 + group)

    def offset(self, group: Value | int) -> Value:
        return self._load(self.scheme.words + 1 + self.scheme.groups + group).bits_as(f32)

    def fill(self, source: Packed) -> None:
        scheme, steps = self.scheme, self.scheme.words
        for step in range(steps):
            self._at(step).store(source.codes(step).bits_as(i32))
        self._at(steps).store(source.scale().bits_as(i32))
        for group in range(scheme.groups):
            if scheme.size > 32:
                self._at(steps + 1 + group).store(source.factor(group))
            if scheme.has_offsets:
                self._at(steps + 1 + scheme.groups + group).store(source.offset(group).bits_as(i32))


class InMemory(NamedTuple):
    """A variable for which there is no register."""

    place: Pointer

    def get(self) -> Value:
        return self.place.load(self.place.k.target.lanes(i32))

    def set(self, value: Value) -> None:
        self.place.store(value)


def _step(method: str, total: Value, weights: Value, inputs: Value, factor: Value) -> Value:
    if method == "narrow":
        return total + pair_products(weights.bits_as(u8), inputs)
    if method == "doubled":
        return total + pair_products(weights.bits_as(i16), inputs.bits_as(i16))
    if method == "wide":
        return total + pair_products(pair_products(abs(weights).bits_as(u8), times_sign(inputs, weights)), factor)
    return dot(total, weights.bits_as(u8) if method == "unsigned" else weights, inputs)


def multiply_block(
    scheme: Scheme,
    records: Sequence[Pointer],
    columns: Sequence[Packed | Unpacked],
    totals: Sequence[Any],
    partials: Sequence[Any],
    loop: Callable[..., Iterable[Any]],
    loop_apart: Callable[[int], Iterable[Any]],
) -> None:
    """Add one block to the float `totals`, which are variables for each record and column in turn.

    `partials` are as many of i32, to work in. The loops are `k.loop`, or unroll: the second is for the groups.
    """
    k, method, has_factors = records[0].k, scheme.method, scheme.size > 32
    lanes, steps, extras = k.target.lanes(i32), scheme.words // scheme.groups, scheme.words + 1
    cells = [(record, v) for record in records for v in range(len(columns))]
    zero = k.constant(0, i32, lanes)

    def group_sums(group: Any) -> list[Value]:
        starts = [record[extras + group].spread(lanes) if scheme.zero else zero for record, _ in cells]
        sums = [k.var(start.bits_as(i16) if method == "narrow" else start) for start in starts]
        factors = [x.factor(group) if has_factors else k.constant(0x10001, i32, lanes) for x in columns]
        for first in loop(0, steps, _UNROLL):
            for step in [group * steps + first + n for n in range(_UNROLL)]:
                weights = [column.codes(step) for column in columns]
                for (record, v), total in zip(cells, sums):
                    inputs = record[step].spread(lanes).bits_as(i8)
                    total.set(_step(method, total.get(), weights[v], inputs, factors[v].bits_as(i16)))
        if method == "narrow":
            return [pair_products(total, factors[v].bits_as(i16)) for (_, v), total in zip(cells, sums)]
        is_scaled = method == "wide" or not has_factors
        return [total.get() if is_scaled else total * factors[v] for (_, v), total in zip(cells, sums)]

    if scheme.groups == 1:
        products = group_sums(0)
    else:
        for partial in partials:
            partial.set(zero)
        for group in loop_apart(scheme.groups):
            for partial, product in zip(partials, group_sums(group)):
                partial.set(partial.get() + product)
        products = [partial.get() for partial in partials]
    scales, sums = [column.scale() for column in columns], []
    for (record, v), total, product in zip(cells, totals, products):
        sums.append(k.var(k.fma(product.to(f32), scales[v] * record[extras - 1].bits_as(f32), total.get())))
    for group in loop(scheme.groups) if scheme.has_offsets else ():
        offsets, at = [column.offset(group) for column in columns], extras + scheme.groups * bool(scheme.zero) + group
        for (record, v), total in zip(cells, sums):
            total.set(k.fma(offsets[v], record[at].bits_as(f32), total))
    for total, finished in zip(totals, sums):
        total.set(finished.get())
