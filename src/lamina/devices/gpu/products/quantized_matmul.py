"""Packed weights: reading rows of them, and multiplying by them.

A few rows of x meet the weights as they are unpacked, so each byte is read once. Many rows meet them in an ordinary
product, once a stretch of them has been unpacked to memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.block_formats import PANEL, BlockFormat
from lamina.core.graphs.schedule import POSITIONS, Call, Place
from lamina.core.spec import Spec
from lamina.devices.common.accumulators import Accumulator
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.elements import maximum
from lamina.devices.common.spaces import Dim, ceil_div
from lamina.devices.gpu.elementwise.loops import Team
from lamina.devices.gpu.products.contraction import product_of
from lamina.devices.gpu.runtime.arguments import THREADS, Operand, divided, item
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.values import Pointer, Value

_FEW_ROWS = 8
# How many weights are unpacked at a time.
_STRETCH = 1 << 23


class _Block(NamedTuple):
    """One row's block, in a panel's."""

    start: Pointer
    row: Value

    def _field(self, at: int, type: ir.Type) -> Value:
        return (self.start + PANEL * at).cast(type)[self.row]

    def word(self, at: int) -> Value:
        return self._field(at, ir.i32)

    def short(self, at: int) -> Value:
        return self._field(at, ir.u16).to(ir.i32)

    def half(self, at: int) -> Value:
        return self._field(at, ir.f16).to(ir.f32)


def _looked_up(table: tuple[int, ...], code: Value) -> Value:
    """From sixteen signed bytes, which are four constant words."""
    k = code.k
    a, b, c, d = (int.from_bytes(bytes([x & 255 for x in table[n : n + 4]]), "little") for n in range(0, 16, 4))
    word = k.select(code < 8, k.select(code < 4, a, b), k.select(code < 12, c, d))
    return (word << (24 - (code & 3) * 8)) >> 24


def _weights(
    format: BlockFormat,
    packed: Operand,
    blocks: Value,
    row: Value,
    number: Value,
    of_four: Sequence[Value | int] = range(4),
) -> Iterator[Value]:
    """The weights of one block of one row: of each four, those that are named."""
    panel, row = divided(row, PANEL)
    block = _Block(packed.pointer + (panel * blocks + number) * (PANEL * format.nbytes), row)
    if format.codes is None:
        yield block._field(0, ir.bf16 if format.name == "BF16" else ir.f16).to(ir.f32)
        return
    whole = block.half(format.halves[0])
    for first in range(0, format.size, format.group):
        scale = whole * format.factor(block, first).to(ir.f32) if format.factor else whole
        offset = format.offset(block, first) if format.offset else None
        for word in (format.codes(block, i) for i in range(first, first + format.group, 4)):
            for code in ((word << (24 - 8 * n)) >> 24 for n in of_four):
                weight = (_looked_up(format.table, code) if format.table else code - format.zero).to(ir.f32) * scale
                yield weight if offset is None else weight + offset


def _dequantize(
    k: Builder,
    size: Value,
    format: BlockFormat,
    packed: Operand,
    rows: Operand,
    result: Operand,
    panels: Value,
    blocks: Value,
) -> None:
    """Four threads share a block, so that they write side by side."""
    position, first = divided(item(k, size), min(format.size, 4))
    number, block = divided(position, blocks)
    row = rows.load(number)
    is_inside = (row >= 0) & (row < (panels * PANEL).to(ir.i64))
    weights = _weights(format, packed, blocks, k.select(is_inside, row.to(k.index), 0), block, [first])
    for i, weight in enumerate(weights):
        result.store(position * format.size + first + 4 * i, k.select(is_inside, weight, math.nan))


def _unpack(program: GpuProgram, format: BlockFormat, packed: Place, rows: Place, result: Place) -> None:
    panels, blocks, _ = packed.spec.shape
    threads = rows.spec.numel * blocks * min(format.size, 4)
    program.for_each(_dequantize, threads, format, packed, rows, result, panels, blocks)


def lower_dequantize(program: GpuProgram, call: Call) -> None:
    packed, rows = (dense(program, place) for place in call.inputs)
    for result in writing_densely(program, call.outputs[0]):
        _unpack(program, call.params["format"], packed, rows, result)


def _round_blocks(k: Builder, size: Value, format: BlockFormat, x: Operand, rounded: Operand) -> None:
    """To multiples of 1/127 of each block's largest magnitude, as the primitive is defined."""
    first, largest = item(k, size) * format.size, k.var(k.constant(0, ir.f32))
    for i in k.loop(first, first + format.size):
        largest.set(maximum(largest, abs(x.load(i))))
    up, down = k.select(largest > 1e-30, 127 / largest, 0), largest / 127
    for i in k.loop(first, first + format.size):
        rounded.store(i, k.round(x.load(i) * up) * down)


def _times_rows(
    k: Builder,
    format: BlockFormat,
    x: Operand,
    packed: Operand,
    chosen: Operand | None,
    result: Operand,
    panels: Value,
    blocks: Value,
    features: Value,
) -> None:
    """A group multiplies one row of x by one panel, each of whose rows has a team that shares its blocks."""
    group, thread = k.workgroup(THREADS)
    wanted = (features + PANEL - 1) // PANEL
    (row, panel), (member, beside) = divided(group, wanted), divided(thread, PANEL)
    feature, first, is_inside = panel * PANEL + beside, k.constant(0), k.constant(True, ir.boolean)
    if chosen is not None:
        choice = chosen.load(row)
        is_inside = (choice >= 0) & (choice <= (panels - wanted).to(ir.i64))
        first = k.select(is_inside, choice.to(k.index), 0) * PANEL
    accumulator = Accumulator(k, p.sum, dtypes.float32, 1)
    for block in k.loop(member, blocks, THREADS // PANEL):
        total, terms = k.constant(0, ir.f32), x.pointer + (row * blocks + block) * format.size
        for i, weight in enumerate(_weights(format, packed, blocks, first + feature, block)):
            total = k.fma(weight, terms[i], total)
        accumulator.update(total, block, None)
    Team(thread, member, THREADS // PANEL, PANEL).join(accumulator)
    with k.when((member == 0) & (feature < features)):
        result.store(row * features + feature, k.select(is_inside, accumulator.state[0], math.nan))


def lower_quantized_matmul(program: GpuProgram, call: Call) -> None:
    (x, packed, *chosen), format = (dense(program, place) for place in call.inputs), call.params["format"]
    (rows, features), (panels, blocks, _) = call.outputs[0].spec.shape, packed.spec.shape
    columns = blocks * format.size
    if format.codes is not None:
        x, exact = program.temporary(dtypes.float32, x.spec.shape), x
        program.for_each(_round_blocks, rows * blocks, format, exact, x)
    for result in writing_densely(program, call.outputs[0]):
        if rows <= _FEW_ROWS or chosen:
            operands = x, packed, chosen[0] if chosen else None, result
            program.launch(_times_rows, rows * ceil_div(features, PANEL), format, *operands, panels, blocks, features)
            continue
        for first in range(0, features, step := max(_STRETCH // columns, 1)):
            count = min(step, features - first)
            numbers = Place(POSITIONS, 0, Spec(dtypes.int64, x.spec.device, ())).restrided((count,), (1,), first)
            weights = program.temporary(dtypes.float32, (count, columns))
            _unpack(program, format, packed, numbers, weights)
            dims = Dim(rows, (columns, 0, features)), Dim(count, (0, columns, 1)), Dim(columns, (1, 1, 0))
            places = x, weights, result.restrided((rows, count), (features, 1), first)
            program.multiply(program, product_of(places, [[], *[[dim] for dim in dims]], None))
