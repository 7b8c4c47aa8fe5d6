"""Packed weights times a row or two. That waits for memory, so they are read as they lie, several panels at once.

Each row gets the bits that the engine would give it among many.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from lamina.core.block_formats import PANEL, BlockFormat
from lamina.core.graphs.schedule import Place
from lamina.devices.common.lowered import number
from lamina.devices.common.spaces import ceil_div, round_up
from lamina.devices.cpu.products import tiles
from lamina.devices.cpu.products.block_tile import Packed, apart, copy_row, multiply_block, prefetch, scheme_for
from lamina.devices.cpu.products.micro_kernels import WIDENING
from lamina.devices.cpu.products.packed_weights import Rows, float_type, vectors_of
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import Task
from lamina.devices.cpu.runtime.threads import pool
from lamina.kernel.builder import Builder
from lamina.kernel.ir import f32, i32, i64, u8
from lamina.kernel.jit import kernel
from lamina.kernel.target import Target, host_target
from lamina.kernel.values import Pointer, Value, Variable

_CHUNKS_PER_THREAD = 2


def _vectors(target: Target, format: BlockFormat) -> int:
    """Memory serves two streams faster than one. Small blocks lose by it, and narrow codes wait for arithmetic."""
    if format.codes is None:
        return tiles.panel_vectors(target, 1)
    per_panel = PANEL // target.lanes(f32)
    has_two_panels = per_panel == 1 or (per_panel == 2 and format.size > 32 and format.bits >= 4)
    return per_panel * (2 if has_two_panels else 1)


def _with_floats(format: BlockFormat, totals: list[Variable], x: Pointer, panels: Sequence[Rows], depth: Value) -> None:
    k, type = x.k, float_type(format)
    micro, columns = WIDENING[type], [each.block.cast(type) + each.first for each in panels]
    block_depth = micro.even_depth(type, depth)
    for start in k.loop(0, depth, block_depth):
        sums = tiles.zeros(k, f32, 1, len(totals))
        for p in k.loop(start, k.min(start + block_depth, depth)):
            micro.add(sums, [x.cast(f32) + p], [column + p * PANEL for column in columns], k.constant(PANEL))
        for total, part in zip(totals, sums[0]):
            total += part


def _with_blocks(format: BlockFormat, totals: list[Variable], x: Pointer, panels: Sequence[Rows], depth: Value) -> None:
    k, scheme = x.k, scheme_for(format, x.k.target, True)

    def groups_of(weights: list[Packed], count: int) -> Iterator[int]:
        for group in apart(x.address.to(i64), range(count)):
            prefetch(weights, group, count)  # all at once, they would wait for each other
            yield group

    (partials,) = tiles.zeros(k, i32, 1, len(totals))
    for block in k.loop(depth):
        offset = block * (PANEL * format.nbytes)
        weights = [Packed(each._replace(block=each.block + offset), format, scheme) for each in panels]
        if scheme.groups == 1:
            prefetch(weights)
        record = x + block * scheme.record_words
        multiply_block(scheme, [record], weights, totals, partials, iter, partial(groups_of, weights), range)


@kernel
def _packed_times_rows(k: Builder, format: BlockFormat, has_choices: bool) -> None:
    """A chunk is some rows of `x` and some columns. If it `has_choices`, it is one row, with panels of its own."""
    task, lanes, vectors = Task(k), k.target.lanes(f32), _vectors(k.target, format)
    x, packed, result, choices = task.pointer(i32), task.pointer(u8), task.pointer(f32), task.pointer(i64)
    rows, rows_per_chunk, row_step, features, features_per_chunk, across, depth, panels = task.params(8)
    first_row, end_row = task.share(task.chunk // across, rows_per_chunk, rows)
    columns = task.share(task.chunk % across, features_per_chunk, features)
    first_panel, staged = choices[first_row] if has_choices else k.constant(0), k.array(f32, vectors * lanes)
    if has_choices:
        with k.when((first_panel < 0) | (first_panel > panels - (features + PANEL - 1) // PANEL)):
            for column in k.loop(*columns):
                result[first_row * features + column] = math.nan
            task.done()
    for column in k.loop(*columns, vectors * lanes):
        places = vectors_of(k, vectors, first_panel + column // PANEL, panels - 1)
        weights = [Rows(packed + panel * depth * (PANEL * format.nbytes), first, lanes) for panel, first in places]
        for row in k.loop(first_row, end_row):
            (totals,) = tiles.zeros(k, f32, 1, vectors)
            (_with_blocks if format.codes else _with_floats)(format, totals, x + row * row_step, weights, depth)
            for v, total in enumerate(totals):
                (staged + v * lanes).store(total)
            copy_row(staged, result + (row * features + column), vectors * lanes, features - column)
    task.done()


def times_rows(
    program: CpuProgram, format: BlockFormat, x: Place, packed: Place, result: Place, *choices: Place
) -> None:
    """`x` is rows of float32 for a float format, and of records for the others."""
    (rows, features), (panels, depth, _) = result.spec.shape, packed.spec.shape
    rows_per_chunk, weights = 1 if choices else rows, features * depth * format.size
    # Long runs of weights keep the prefetcher going, and short ones even out the threads.
    chunks = max(_CHUNKS_PER_THREAD * pool.count, weights * rows_per_chunk >> 20)
    features_per_chunk = round_up(
        ceil_div(features, chunks), _vectors(host_target(), format) * host_target().lanes(f32)
    )
    across = ceil_div(features, features_per_chunk)
    program.launch(
        _packed_times_rows(format, bool(choices)),
        [x, packed, result, *(choices or [number(0)])],
        [rows, rows_per_chunk, x.spec.numel // rows, features, features_per_chunk, across, depth, panels],
        chunks=ceil_div(rows, rows_per_chunk) * across,
        work=(rows + 7) * weights // 16,
    )
