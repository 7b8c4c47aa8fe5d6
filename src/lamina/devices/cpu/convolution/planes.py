"""Convolutions with narrow groups whose pixels lie side by side, as in a contiguous image. Each lane takes a pixel.

That needs none of the transposes that `depthwise` would make, and fills the lanes however few the channels are.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from lamina.core.graphs.schedule import Place
from lamina.devices.common import elements
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count
from lamina.devices.cpu.products import tiles
from lamina.devices.cpu.products.packing import TABLE_SLACK, tabulate
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, f32, f64, i64
from lamina.kernel.jit import kernel
from lamina.kernel.target import host_target

_MOST_VECTORS = 8
# A chunk takes at most this many pixels of a line.
_LONGEST = 4096


def is_faster(source: Place, filters: Place, result: Place, stride: int) -> bool:
    """Than `depthwise`, whose taps share their loads, and so repay its transposes unless they are few."""
    lanes, (batch, channels, *_, length) = host_target().lanes(elements.held(source.spec.dtype)), result.spec.shape
    is_possible = source.spec.strides[-1] == result.spec.strides[-1] == stride == 1 and length >= lanes
    return is_possible and (batch * channels < lanes or (length >= 5 * lanes and prod(filters.spec.shape[1:]) <= 16))


@kernel
def _slide_lines(k: Builder, operands: Type, result: Type, vectors: int) -> None:
    """A chunk is a stretch of some lines. The vectors at a line's end overlap the ones before them."""
    task, type = Task(k), f64 if operands is f64 else f32
    x, w, y, lanes = task.pointer(operands), task.pointer(operands), task.pointer(result), k.target.lanes(type)
    lines, taps, (lines_per_chunk, length, stretches) = task.space(3), task.table(), task.params(3)
    x_taps, w_taps = (task.scratch(i64, taps[0] + TABLE_SLACK) for _ in range(2))
    tabulate(taps, k.constant(0), taps[0], (x_taps, w_taps))
    start, stop = (length * (task.chunk % stretches + n) // stretches for n in (0, 1))
    for _, (of_x, of_w, of_y) in lines.walk(*task.share(task.chunk // stretches, lines_per_chunk, lines.count)):
        for first in k.loop(start, stop, vectors * lanes):
            base = k.max(k.min(first, stop - vectors * lanes), start)
            columns = [k.constant(n * lanes) for n in range(vectors)]
            columns[-1] = k.min(columns[-1], stop - lanes - base)
            (sums,) = tiles.zeros(k, type, 1, vectors)
            for tap in k.loop(taps[0]):
                weight, pixels = w[of_w + w_taps[tap]].to(type), x + (of_x + base + x_taps[tap])
                for column, total in zip(columns, sums):
                    total.set(k.fma((pixels + column).load(lanes).to(type), weight, total))
            for column, total in zip(columns, sums):
                (y + (of_y + base) + column).store(total.to(result))
    task.done()


def run(program: CpuProgram, places: Sequence[Place], kept: list[Dim], summed: list[Dim]) -> None:
    """As `run_product`, where the last kept dimension is the line."""
    lines, taps, length = coalesce(kept[:-1]), [Dim(size, strides[:2]) for size, strides in summed], kept[-1].size
    stretches, lanes = ceil_div(length, _LONGEST), host_target().lanes(elements.held(places[0].spec.dtype))
    vectors = ceil_div(length // stretches, lanes)
    work = length // stretches * (count(taps) + 4) // 4
    per_chunk = items_per_chunk(count(lines), work)
    operands, result = (elements.STORED[place.spec.dtype] for place in places[::2])
    program.launch(
        _slide_lines(operands, result, ceil_div(vectors, ceil_div(vectors, _MOST_VECTORS))),
        places,
        [space(lines, 3), space(coalesce(taps), 2), per_chunk, length, stretches],
        chunks=ceil_div(count(lines), per_chunk) * stretches,
        work=work * count(lines) * stretches,
        scratch_bytes=16 * (count(taps) + TABLE_SLACK),
    )
