"""The micro-kernel for GGUF's quantized blocks, and the rounding of activations to int8 that feeds it.

Each lane belongs to one row of the weights and takes four of its columns at a step, so nothing is summed across lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from lamina.core.block_formats import PANEL, BlockFormat
from lamina.devices.cpu.products import tiles
from lamina.devices.cpu.products.micro_kernel import BLOCK_DEPTH, MicroKernel
from lamina.devices.cpu.products.packed_weights import Rows, vectors_of
from lamina.devices.cpu.products.packing import Matrix, Panels
from lamina.devices.cpu.products.prefetch import LINE_BYTES
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.dot_products import dot, pair_products, times_sign
from lamina.kernel.ir import Type, f32, i8, i16, i32, i64, u8
from lamina.kernel.jit import Kernel, kernel
from lamina.kernel.target import Target
from lamina.kernel.values import Pointer, Value

_PREFETCH_BYTES = 1024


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
def round_activations(k: Builder, scheme: Scheme) -> None:
    """A record for each block of each row."""
    task = Task(k)
    x, records = task.pointer(f32), task.pointer(i32)
    blocks, per_chunk = task.params(2)
    group, lanes = scheme.group, k.target.lanes(f32)
    for block in k.loop(*task.share(task.chunk, per_chunk, blocks)):
        values, record = x + block * scheme.size, records + block * scheme.record_words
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


def apart(never_negative: Value, numbers: Iterable[int]) -> Iterator[int]:
    """Unroll, with each turn behind a branch that is always taken. Otherwise LLVM mixes them until registers spill."""
    for number in numbers:
        with never_negative.k.when(never_negative != -1 - number):
            yield number


def multiply_block(
    scheme: Scheme,
    records: Sequence[Pointer],
    columns: Sequence[Packed | Unpacked],
    totals: Sequence[Any],
    partials: Sequence[Any],
    over_steps: Callable[[range], Iterable[Any]],
    over_groups: Callable[[int], Iterable[Any]],
    over_offsets: Callable[[int], Iterable[Any]],
) -> None:
    """Add one block to the float `totals`, which are variables for each record and column in turn.

    `partials` are as many of i32, to work in. Each of the three loops is one of the kernel's, or unrolls.
    """
    k, method, has_factors = records[0].k, scheme.method, scheme.size > 32
    lanes, steps, extras = k.target.lanes(i32), scheme.words // scheme.groups, scheme.words + 1
    cells = [(record, v) for record in records for v in range(len(columns))]
    zero = k.constant(0, i32, lanes)

    def group_sums(group: Any) -> list[Value]:
        starts = [record[extras + group].spread(lanes) if scheme.zero else zero for record, _ in cells]
        sums = [k.var(start.bits_as(i16) if method == "narrow" else start) for start in starts]
        factors = [x.factor(group) if has_factors else k.constant(0x10001, i32, lanes) for x in columns]
        for number in over_steps(range(steps)):
            step = group * steps + number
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
        for each in partials:
            each.set(zero)
        for group in over_groups(scheme.groups):
            for each, product in zip(partials, group_sums(group)):
                each.set(each.get() + product)
        products = [each.get() for each in partials]
    scales, sums = [column.scale() for column in columns], []
    for (record, v), total, product in zip(cells, totals, products):
        sums.append(k.var(k.fma(product.to(f32), scales[v] * record[extras - 1].bits_as(f32), total.get())))
    for group in over_offsets(scheme.groups) if scheme.has_offsets else ():
        offsets, at = [column.offset(group) for column in columns], extras + scheme.groups * bool(scheme.zero) + group
        for (record, v), total in zip(cells, sums):
            total.set(k.fma(offsets[v], record[at].bits_as(f32), total))
    for total, finished in zip(totals, sums):
        total.set(finished.get())


@dataclass(frozen=True, repr=False, kw_only=True)
class Blocks(MicroKernel):
    """A step in depth is a block: a record of A, and bytes of B, which are unpacked once for all rows."""

    format: BlockFormat
    scheme: Scheme

    is_fetched = False  # `pack_right` does that itself

    @property
    def effort(self) -> int:
        return self.format.size // 2

    def width(self, target: Target) -> int:
        return _tile_shape(self.scheme, target)[1] * target.lanes(i32)

    def block_depth(self, stored: Type) -> tuple[int, int]:
        return BLOCK_DEPTH // self.scheme.unpacked_vectors, 1

    def packed_rows(self, depth: Value) -> Value:
        return depth * self.scheme.unpacked_vectors

    def pack_right(self, matrix: Matrix, panels: Panels) -> None:
        matrix.data.k.call(_unpack(self.format, self.scheme), *matrix, panels.data, panels.panel_step)

    def kernel(self) -> Kernel:
        return _multiply_blocks(self.scheme)


@cache
def micro_kernel_for(format: BlockFormat, target: Target) -> Blocks:
    scheme = scheme_for(format, target, False)
    return Blocks(format.name, i32, i32, f32, dot, format=format, scheme=scheme)


def _tile_shape(scheme: Scheme, target: Target) -> tuple[int, int]:
    """A tile's rows and vectors."""
    per_panel = PANEL // target.lanes(i32)
    has_room = per_panel == 1 or (per_panel == 2 and scheme.method == "doubled")
    return 6 if has_room else 4, max(per_panel, 2)


def prefetch(weights: Sequence[Packed], share: int = 0, shares: int = 1) -> None:
    """Ask for a share of the lines of a later block, in each of these weights' panels."""
    nbytes = PANEL * weights[0].format.nbytes
    lines = range(nbytes + _PREFETCH_BYTES, 2 * nbytes + _PREFETCH_BYTES, 64)
    for block in [each.rows.block for each in weights if not each.rows.first]:
        for line in lines[share * len(lines) // shares : (share + 1) * len(lines) // shares]:
            (block + line).prefetch()


@kernel
def _unpack(k: Builder, format: BlockFormat, scheme: Scheme) -> None:
    matrix = Matrix(k.pointer(u8), k.pointer(i64), k.pointer(i64), k.argument(), k.argument())
    unpacked, tile_step, lanes = k.pointer(i32), k.argument(), k.target.lanes(i32)
    vectors = _tile_shape(scheme, k.target)[1]
    width, last_panel = vectors * lanes, (matrix.inner_count - 1) // PANEL
    for tile in k.loop((matrix.inner_count + width - 1) // width):
        panels = list(vectors_of(k, vectors, tile * (width // PANEL), last_panel))
        for block in k.loop(matrix.outer_count):
            start, copy = matrix.data + matrix.outer[block], unpacked + tile * tile_step
            weights = [Packed(Rows(start + matrix.inner[n * PANEL], row, lanes), format, scheme) for n, row in panels]
            prefetch(weights)
            for v, source in enumerate(weights):
                Unpacked(copy + block * (scheme.unpacked_vectors * width) + v * lanes, width, scheme).fill(source)


@kernel
def _multiply_blocks(k: Builder, scheme: Scheme) -> None:
    """Sums go on from those in C, so that a row has the bits that it would have if all its blocks came at once."""
    a, b, c = tiles.operands(k, MicroKernel("blocks", i32, i32, f32, dot))
    rows, columns, blocks, adds = (k.argument() for _ in range(4))
    k.pointer(i64), k.argument()  # the queue
    (height, vectors), lanes = _tile_shape(scheme, k.target), k.target.lanes(i32)
    width, spare = vectors * lanes, k.array(i32, 2 * height * vectors * lanes)
    cells = height * vectors
    staged = [InMemory((spare + n * lanes).cast(f32)) for n in range(cells)]
    totals: Sequence[Any] = staged
    partials: Sequence[Any] = [InMemory(spare + n * lanes) for n in range(cells, 2 * cells)]
    if 2 * cells + vectors + 3 <= k.target.registers:  # there is room for those that are added to most often
        (in_registers,) = tiles.zeros(k, f32 if scheme.groups == 1 else i32, 1, cells)
        totals, partials = (in_registers, partials) if scheme.groups == 1 else (totals, in_registers)

    def move(first: Value, column: Value, is_back: bool) -> None:
        for r in k.loop(k.min(height, rows - first)):
            ends = c.data + c.rows[first + r] + column, spare.cast(f32) + r * width
            copy_row(*(ends[::-1] if is_back else ends), width, columns - column)

    across = (columns + width - 1) // width
    share = (blocks * scheme.record_words + across - 1) // across
    for first in k.loop(0, rows, height):
        for tile in k.loop(across):
            for word in k.loop(
                tile * share, (tile + 1) * share, LINE_BYTES // 4
            ):  # another core may hold the next rows
                for r in range(height):
                    (a.data + a.rows[first + height + r] + a.depths[0] + word).prefetch()
            for total in staged:
                total.set(k.constant(0, f32, lanes))
            with k.when(adds != 0):
                move(first, tile * width, False)
            for total, start in zip(totals, staged):
                total.set(start.get())
            starts = [a.data + a.rows[first + r] + a.depths[0] for r in range(height)]
            for block in k.loop(blocks):
                weights = b.data + tile * b.panel_step + block * (scheme.unpacked_vectors * width)
                sources = [Unpacked(weights + v * lanes, width, scheme) for v in range(vectors)]
                records = [start + block * scheme.record_words for start in starts]
                multiply_block(scheme, records, sources, totals, partials, partial(apart, adds), k.loop, k.loop)
            for total, end in zip(totals, staged):
                end.set(total.get())
            move(first, tile * width, True)


def copy_row(source: Pointer, destination: Pointer, width: int, count: Value) -> None:
    """Copy `width` elements, or `count` if that is less."""
    k = source.k
    with k.when(count >= width):
        destination.store(source.load(width))
    with k.otherwise():
        for column in k.loop(count):
            destination[column] = source[column]
