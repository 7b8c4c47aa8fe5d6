"""Reading packed weights in a kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from lamina.core.block_formats import PANEL, BlockFormat
from lamina.core.graphs.schedule import Call
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.spaces import ceil_div
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.dot_products import lookup
from lamina.kernel.ir import Type, bf16, f16, f32, i8, i32, i64, u8, u16
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value


class Rows(NamedTuple):
    """One block of `lanes` neighbouring rows of a panel, from row `first` on."""

    block: Pointer
    first: Value | int
    lanes: int

    def _field(self, at: int, type: Type) -> Value:
        return ((self.block + PANEL * at).cast(type) + self.first).load(self.lanes)

    def word(self, at: int) -> Value:
        return self._field(at, i32)

    def short(self, at: int) -> Value:
        return self._field(at, u16).to(i32)

    def half(self, at: int) -> Value:
        return self._field(at, f16).to(f32)

    def codes(self, format: BlockFormat, i: int) -> Value:
        """Four weights of each row from weight `i` on, as i8, before the zero point is taken off."""
        assert format.codes is not None
        codes = format.codes(self, i).bits_as(i8)
        return lookup(format.table, codes) if format.table else codes


def float_type(format: BlockFormat) -> Type:
    return bf16 if format.name == "BF16" else f16


def vectors_of(k: Builder, count: int, first_panel: Value | int, last_panel: Value) -> Iterator[tuple[Value, int]]:
    """The panel and the first row in it of each of `count` vectors. Past the end, the last panel repeats."""
    for row in range(0, count * k.target.lanes(f32), k.target.lanes(f32)):
        yield k.min(last_panel, first_panel + row // PANEL), row % PANEL


@kernel
def _dequantize(k: Builder, format: BlockFormat) -> None:
    task = Task(k)
    packed, indices, result = task.pointer(u8), task.pointer(i64), task.pointer(f32)
    count, per_chunk, panels, blocks = task.params(4)
    for number in k.loop(*task.share(task.chunk, per_chunk, count)):
        is_inside = (indices[number] >= 0) & (indices[number] < panels * PANEL)
        index, poison = k.select(is_inside, indices[number], 0), k.select(is_inside, k.constant(1, f32), math.nan)
        for block in k.loop(blocks):
            row = Rows(packed + (index // PANEL * blocks + block) * (PANEL * format.nbytes), index % PANEL, 1)
            weights = result + (number * blocks + block) * format.size
            if format.codes is None:
                weights.store(row.block.cast(float_type(format))[row.first].to(f32) * poison)
                continue
            for first in range(0, format.size, format.group):
                words = k.vector([format.codes(row, i) for i in range(first, first + format.group, 4)]).bits_as(i8)
                codes = (lookup(format.table, words) if format.table else words).to(f32) - format.zero
                scale = row.half(format.halves[0]) * poison
                values = codes * (scale * format.factor(row, first).to(f32) if format.factor else scale)
                (weights + first).store(values + format.offset(row, first) if format.offset else values)
    task.done()


def lower_dequantize(program: CpuProgram, call: Call) -> None:
    packed, rows = (dense(program, place) for place in call.inputs)
    count, columns = call.outputs[0].spec.shape
    per_chunk = items_per_chunk(count, columns)
    for result in writing_densely(program, call.outputs[0]):
        program.launch(
            _dequantize(call.params["format"]),
            [packed, rows, result],
            [count, per_chunk, *packed.spec.shape[:2]],
            chunks=ceil_div(count, per_chunk),
            work=count * columns,
        )
