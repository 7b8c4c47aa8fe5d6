"""Products with packed weights.

A few rows wait for memory, so they read the weights as they lie, several panels at once. Many rows wait for arithmetic,
so each chunk unpacks its panels once, and runs a tile that formats share.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from lamina.core import dtypes
from lamina.core.block_formats import PANEL, BlockFormat
from lamina.core.graphs.schedule import Call
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.lowered import number
from lamina.devices.common.spaces import ceil_div, round_up
from lamina.devices.cpu.products import packed_float_tile
from lamina.devices.cpu.products.int8_tile import (
    InMemory,
    Packed,
    Scheme,
    Unpacked,
    multiply_block,
    round_activations,
    scheme_for,
)
from lamina.devices.cpu.products.packed_weights import Rows, float_type, vectors_of
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task
from lamina.devices.cpu.runtime.threads import pool
from lamina.kernel.builder import Builder
from lamina.kernel.ir import f32, i32, i64, u8
from lamina.kernel.jit import kernel
from lamina.kernel.target import Target, host_target
from lamina.kernel.values import Pointer, Value

_FEW_ROWS = 2
_BLOCK_ROWS = 516
_PREFETCH_BYTES, _CHUNKS_PER_THREAD = 1024, 2


def _tile(target: Target, format: BlockFormat, is_few: bool) -> tuple[int, int]:
    """A tile's rows and vectors."""
    per_panel = PANEL // target.lanes(f32)
    if format.codes is None:
        rows = 1 if is_few else packed_float_tile.TILE_ROWS
        return rows, packed_float_tile.tile_vectors(target, rows)
    if is_few:
        # Memory serves two streams faster than one. Small blocks lose by it, and narrow codes wait for arithmetic.
        has_two_panels = per_panel == 1 or (per_panel == 2 and format.size > 32 and format.bits >= 4)
        return 1, per_panel * (2 if has_two_panels else 1)
    has_room = per_panel == 1 or (per_panel == 2 and scheme_for(format, target, is_few).method == "doubled")
    return 6 if has_room else 4, max(per_panel, 2)


def _store(sums: Sequence[Value], row: Pointer, columns: Value) -> None:
    """Write the first `columns` lanes of some vectors."""
    k, lanes = row.k, sums[0].lanes
    with k.when(columns >= lanes * len(sums)):
        for v, total in enumerate(sums):
            (row + v * lanes).store(total)
    with k.otherwise():
        staged = k.array(f32, lanes * len(sums))
        for v, total in enumerate(sums):
            (staged + v * lanes).store(total)
        for column in k.loop(columns):
            row[column] = staged[column]


@kernel
def _integer_tiles(k: Builder, scheme: Scheme, height: int, vectors: int) -> None:
    """Rows of records times unpacked weights."""
    records, unpacked, spare, result = k.pointer(i32), k.pointer(i32), k.pointer(i32), k.pointer(f32)
    rows, blocks, features, columns = (k.argument() for _ in range(4))
    lanes, cells = k.target.lanes(i32), height * vectors
    totals = [InMemory((spare + n * lanes).cast(f32)) for n in range(cells)]
    partials = [InMemory(spare + (cells + n) * lanes) for n in range(cells)]
    for first in k.loop(0, rows, height):
        for total in totals:
            total.set(k.constant(0, f32, lanes))
        for block in k.loop(blocks):
            start = records + (first * blocks + block * height) * scheme.record_words
            weights = unpacked + block * (scheme.unpacked_vectors * vectors * lanes)
            sources = [Unpacked(weights + v * lanes, vectors * lanes, scheme) for v in range(vectors)]
            tile = [start + r * scheme.record_words for r in range(height)]
            multiply_block(scheme, tile, sources, totals, partials, k.loop, k.loop)
        for r in k.loop(k.min(height, rows - first)):
            sums = [(spare.cast(f32) + (r * vectors + v) * lanes).load(lanes) for v in range(vectors)]
            _store(sums, result + (first + r) * features, columns)


class _Product:
    """The operands and sizes of one chunk: some rows of `x` times some tiles of columns."""

    def __init__(self, k: Builder, format: BlockFormat, is_few: bool, has_choices: bool) -> None:
        self.k, self.format, self.task = k, format, (task := Task(k))
        self.height, self.vectors = _tile(k.target, format, is_few)
        self.lanes, self.block_bytes = k.target.lanes(f32), PANEL * format.nbytes
        self.x, self.packed, self.result = task.pointer(i32), task.pointer(u8), task.pointer(f32)
        choices = task.pointer(i64)
        rows, rows_per_chunk, self.features, features_per_chunk, across, self.blocks, self.panels = task.params(7)
        self.first_row, self.end_row = task.share(task.chunk // across, rows_per_chunk, rows)
        self.columns = task.share(task.chunk % across, features_per_chunk, self.features)
        self.first_panel: Value | int = 0
        if has_choices:  # then a chunk has one row
            self.first_panel = choices[self.first_row]
            with k.when(
                (self.first_panel < 0) | (self.first_panel > self.panels - (self.features + PANEL - 1) // PANEL)
            ):
                for column in k.loop(*self.columns):
                    self.result[self.first_row * self.features + column] = math.nan
                task.done()

    def panels_at(self, column: Value) -> list[tuple[Pointer, int]]:
        vectors = vectors_of(self.k, self.vectors, self.first_panel + column // PANEL, self.panels - 1)
        return [(self.packed + panel * self.blocks * self.block_bytes, first) for panel, first in vectors]

    def block_of(self, panels: list[tuple[Pointer, int]], block: Value, scheme: Scheme) -> list[Packed]:
        rows = [Rows(panel + block * self.block_bytes, first, self.lanes) for panel, first in panels]
        return [Packed(each, self.format, scheme) for each in rows]

    def prefetch(self, weights: list[Packed], share: int = 0, shares: int = 1) -> None:
        lines = range(self.block_bytes + _PREFETCH_BYTES, 2 * self.block_bytes + _PREFETCH_BYTES, 64)
        for block in [each.rows.block for each in weights if not each.rows.first]:
            for line in lines[share * len(lines) // shares : (share + 1) * len(lines) // shares]:
                (block + line).prefetch()

    def store(self, sums: Sequence[Value], row: Value, column: Value) -> None:
        _store(sums, self.result + (row * self.features + column), self.features - column)

    def with_floats(self, column: Value) -> None:
        k = self.k
        panels = [panel.cast(float_type(self.format)) + first for panel, first in self.panels_at(column)]
        for first in k.loop(self.first_row, self.end_row, self.height):
            rows = [k.min(first + r, self.end_row - 1) for r in range(self.height)]
            sums = packed_float_tile.zeros(k, self.height, self.vectors)
            packed_float_tile.accumulate(
                sums, [self.x.cast(f32) + row * self.blocks for row in rows], panels, [self.blocks]
            )
            for row, row_sums in zip(rows, sums):
                self.store(row_sums, row, column)

    def groups_of(self, weights: list[Packed], count: int) -> Iterator[int]:
        """`range`, each turn behind a branch that is always taken. Otherwise LLVM mixes them until registers spill."""
        for group in range(count):
            with self.k.when(self.panels != -group):
                self.prefetch(weights, group, count)  # all at once, they would wait for each other
                yield group

    def as_packed(self, column: Value, scheme: Scheme) -> None:
        k, panels = self.k, self.panels_at(column)
        for row in k.loop(self.first_row, self.end_row):
            (totals,) = packed_float_tile.zeros(k, 1, self.vectors)
            partials = [k.var(k.constant(0, i32, self.lanes)) for _ in totals]
            for block in k.loop(self.blocks):
                record = self.x + (row * self.blocks + block) * scheme.record_words
                weights = self.block_of(panels, block, scheme)
                if scheme.groups == 1:
                    self.prefetch(weights)
                multiply_block(scheme, [record], weights, totals, partials, range, partial(self.groups_of, weights))
            self.store(totals, row, column)

    def unpacked(self, column: Value, scheme: Scheme) -> None:
        k, panels, width = self.k, self.panels_at(column), self.vectors * self.lanes
        spare = self.task.scratch(i32, 2 * self.height * width)
        copy = self.task.scratch(i32, self.blocks * (scheme.unpacked_vectors * width))
        for block in k.loop(self.blocks):
            self.prefetch(weights := self.block_of(panels, block, scheme))
            for v, source in enumerate(weights):
                Unpacked(copy + block * (scheme.unpacked_vectors * width) + v * self.lanes, width, scheme).fill(source)
        records = self.x + self.first_row * self.blocks * scheme.record_words
        result = self.result + (self.first_row * self.features + column)
        sizes = self.end_row - self.first_row, self.blocks, self.features, self.features - column
        k.call(_integer_tiles(scheme, self.height, self.vectors), records, copy, spare, result, *sizes)


@kernel
def _quantized_matmul(k: Builder, format: BlockFormat, is_few: bool, has_choices: bool) -> None:
    product = _Product(k, format, is_few, has_choices)
    for column in k.loop(*product.columns, product.vectors * product.lanes):
        if format.codes is None:
            product.with_floats(column)
        else:
            (product.as_packed if is_few else product.unpacked)(column, scheme_for(format, k.target, is_few))
    product.task.done()


def lower_quantized_matmul(program: CpuProgram, call: Call) -> None:
    x, packed, *choices = (dense(program, place) for place in call.inputs)
    format, features, target = call.params["format"], call.params["features"], host_target()
    (rows, depth), (panels, blocks, _) = x.spec.shape, packed.spec.shape
    is_few = rows <= _FEW_ROWS or bool(choices)
    height, vectors = _tile(target, format, is_few)
    width, scratch_bytes = vectors * target.lanes(f32), 0
    if format.codes is not None:
        scheme, padded_rows = scheme_for(format, target, is_few), round_up(rows, height)
        records = program.temporary(dtypes.int32, (padded_rows, blocks, scheme.record_words))
        per_chunk = round_up(items_per_chunk(padded_rows, depth), height)
        program.launch(
            round_activations(scheme, height),
            [x, records],
            [rows, padded_rows, per_chunk, blocks],
            chunks=ceil_div(padded_rows, per_chunk),
            work=rows * depth,
        )
        x, scratch_bytes = records, 0 if is_few else 4 * width * (2 * height + blocks * scheme.unpacked_vectors)

    rows_per_chunk = 1 if choices else round_up(ceil_div(rows, ceil_div(rows, _BLOCK_ROWS)), height)
    # Long runs of weights keep the prefetcher going, and short ones even out the threads.
    chunks = max(_CHUNKS_PER_THREAD * pool.count, features * depth * rows_per_chunk >> (20 if is_few else 21))
    features_per_chunk = round_up(ceil_div(features, chunks), width)
    across = ceil_div(features, features_per_chunk)
    for result in writing_densely(program, call.outputs[0]):
        program.launch(
            _quantized_matmul(format, is_few, bool(choices)),
            [x, packed, result, *(choices or [number(0)])],
            [rows, rows_per_chunk, features, features_per_chunk, across, blocks, panels],
            chunks=ceil_div(rows, rows_per_chunk) * across,
            work=(rows + 7) * features * depth // 16,
            scratch_bytes=scratch_bytes,
        )
