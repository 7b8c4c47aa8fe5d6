"""The kernel of convolutions whose groups are too narrow for a product's tile. Each lane takes a channel of its own.

A chunk takes a *band* of an image's rows. For a few vectors of channels at a time, it lays the band out in scratch
memory, with its padding and with the channels innermost, whatever its layout and type were. Then

    Y[row] = the sum over depth of X[row + depth] * W[depth]

where tables give the offsets. In a convolution the rows are pixels and the depth is taps. For the filters' gradient it
is the other way round, and the image's gradient has a *phase* with its own tables for each offset within the stride.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from lamina.devices.cpu.products import tiles
from lamina.devices.cpu.products.epilogues import Callee
from lamina.devices.cpu.products.micro_kernels import FLOATS
from lamina.devices.cpu.products.packing import (
    TABLE_SLACK,
    Matrix,
    Panels,
    is_run,
    pack,
    tabulate,
    tabulate_evenly,
    unpack,
)
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, f32, f64, i64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

_TABLES = 10


class Variant(NamedTuple):
    # The types in memory, of X and W, and of Y.
    operands: Type
    result: Type
    # How many channels are laid out at a time.
    width: int
    # Whether X is not in memory, but is a pointwise convolution that each chunk computes its band of.
    is_expanded: bool = False

    @property
    def held(self) -> Type:
        return f64 if self.operands is f64 else f32

    def scratch_bytes(self, pixels: int, longest: int) -> int:
        """For a padded band of so many pixels, and no table longer than `longest`."""
        vectors = (pixels + 2 * (longest + TABLE_SLACK)) * self.width * self.held.size
        return vectors + 8 * _TABLES * (longest + TABLE_SLACK) + 32 * (self.width + TABLE_SLACK)


def _tile_arguments(k: Builder, type: Type) -> tuple[list[Pointer], list[Pointer], list[Value]]:
    """X, W and Y; the tables of rows (X, Y) and of depth (X, W); their lengths; and a line's length and step in Y."""
    return [k.pointer(type) for _ in range(3)], [k.pointer(i64) for _ in range(4)], [k.argument() for _ in range(4)]


class Line(NamedTuple):
    """A tile of neighbouring pixels, and a run of neighbouring taps. Steps count pixels in scratch memory."""

    pixels: int
    pixel_step: int
    taps: int
    tap_step: int
    weight_step: int


@kernel
def slide_along(k: Builder, type: Type, width: int, line: Line) -> None:
    """Each of the tables' rows is a line of pixels, and each step in depth a run of taps, which share their loads.

    A line's last tile overlaps the one before it.
    """
    (x, w, y), (x_rows, y_rows, x_depths, w_depths), (rows, depth, length, y_step) = _tile_arguments(k, type)
    lanes, readers = k.target.lanes(type), dict[int, list[tuple[int, int]]]()
    for pixel, tap in product(range(line.pixels), range(line.taps)):
        readers.setdefault(pixel * line.pixel_step + tap * line.tap_step, []).append((pixel, tap))
    for row in k.loop(rows):
        for tile in k.loop(0, length, line.pixels):
            first = k.min(tile, length - line.pixels)
            for lane in k.loop(0, width, lanes):
                start, (sums,) = (
                    x + x_rows[row] + first * (line.pixel_step * width) + lane,
                    tiles.zeros(k, type, 1, line.pixels),
                )
                for p in k.loop(depth):
                    inputs, run = start + x_depths[p], w + w_depths[p] + lane
                    weights = [(run + tap * line.weight_step * width).load(lanes) for tap in range(line.taps)]
                    for offset, pairs in sorted(readers.items()):
                        value = (inputs + offset * width).load(lanes)
                        for pixel, tap in pairs:
                            sums[pixel].set(k.fma(value, weights[tap], sums[pixel]))
                for pixel, total in enumerate(sums):
                    (y + y_rows[row] + lane + (first + pixel) * y_step).store(total)


@kernel
def sum_pixels(k: Builder, type: Type, width: int) -> None:
    """Each of the tables' rows is a tap. Filters tend to have just under a multiple of five."""
    (x, w, y), (x_rows, y_rows, x_depths, w_depths), (rows, depth, _, _) = _tile_arguments(k, type)
    lanes = k.target.lanes(type)
    height, vectors = 10 * lanes // width, width // lanes
    for first in k.loop(0, rows, height):
        starts, sums = [x + x_rows[first + r] for r in range(height)], tiles.zeros(k, type, height, vectors)
        for p in k.loop(depth):
            offset, weights = x_depths[p], [(w + w_depths[p] + v * lanes).load(lanes) for v in range(vectors)]
            for start, row in zip(starts, sums):
                for v, total in enumerate(row):
                    total.set(k.fma((start + offset + v * lanes).load(lanes), weights[v], total))
        for r, row in enumerate(sums):
            for v, total in enumerate(row):
                (y + y_rows[first + r] + v * lanes).store(total)


# For each phase: its tile's address; its starts in X, W and Y; its lines' length and step in Y; how many positions of Y
# a row stands for; and where its spaces of rows and of depth lie.
PHASE_WORDS = 9


class _Band:
    """The positions of an operand that one band covers, with their offsets in memory and in scratch.

    Parameters: the space of all positions; the first band's start, the step to the next, and their length.
    """

    def __init__(self, task: Task, band: Value, tables: tuple[Pointer, Pointer]) -> None:
        k, space, (start, step, length) = task.k, task.table(), task.params(3)
        self.first, self.end = k.max(start + band * step, 0), k.min(start + band * step + length, space[0])
        self.count, self.total, (self.in_memory, self.in_scratch) = self.end - self.first, space[0], tables
        with k.when(self.count > 0):
            tabulate(space, self.first, self.end, tables)

    def matrix(self, data: Pointer, channels: Pointer, count: Value) -> Matrix:
        return Matrix(data, self.in_memory, channels, self.count, count)


class _Expansion:
    """A pointwise convolution and its epilogue. Its operand is X, whose table gives each pixel's first channel."""

    def __init__(self, task: Task, type: Type, table: Pointer) -> None:
        self._micro, self._weights, self._depths = FLOATS[type], task.pointer(type), table
        (self._depth, step, self.operands_read), self._epilogue = task.params(3), Callee(task)
        tabulate_evenly(table, self._depth, step)

    def compute(self, x: Pointer, band: _Band, channel: Value, count: Value, image: Pointer) -> None:
        """Into the band's place in scratch."""
        panel = self._micro.width(x.k.target)
        left, weights = (
            tiles.Left(x, band.in_memory, self._depths),
            self._weights + channel // panel * panel * self._depth,
        )
        right = tiles.Right(weights + channel % panel, panel, panel * self._depth)
        self._micro.multiply(left, right, tiles.Result(image, band.in_scratch), band.count, count, self._depth, 0)
        self._epilogue(image + -channel, (band.first, band.end), (channel, channel + count))


def _lay_out(x: Pointer, band: _Band, channels: Pointer, count: Value, image: Pointer, dense: Panels) -> None:
    """Channels that lie side by side go straight to their places in the `image`, and others by way of `dense`."""
    k, width = x.k, dense.width
    assert isinstance(width, int)
    with k.when((count == width) & is_run(channels, width)):
        for n in k.loop(band.count):
            (image + band.in_scratch[n]).store((x + channels[0] + band.in_memory[n]).load(width).to(image.type))
    with k.otherwise():
        pack(band.matrix(x, channels, count), dense)
        for n in k.loop(band.count):
            (image + band.in_scratch[n]).store((dense.data + n * width).load(width))


@kernel
def depthwise(k: Builder, variant: Variant) -> None:
    """Operands: X, W, Y, and those of the expansion and the epilogue.

    Parameters: the spaces of batches (X, W, Y) and of channels, (X, W) and (Y, Y); the number of bands, a chunk's
    channels and the number of such; the sizes of `scratch_bytes`; X's offset in the first band's scratch, and the step
    to the next band; those of a `_Band` for X, W and Y; whether tiles write to Y itself; the number of phases and a
    table of them; and the expansion's and the epilogue's.
    """
    task, type, width = Task(k), variant.held, variant.width
    operands = task.pointer(variant.operands), task.pointer(variant.operands), task.pointer(variant.result)
    batches, channel_spaces = task.space(3), (task.table(), task.table())
    bands, channels_per_chunk, across, pixels, longest, x_start, band_step = task.params(7)
    band, batch = task.chunk // across % bands, task.chunk // across // bands
    x, w, y = (data + offset for data, offset in zip(operands, batches.offsets(batch)))
    channel_range = task.share(task.chunk % across, channels_per_chunk, channel_spaces[0][0])

    image, dense, weights = (
        task.scratch(type, width * n) for n in (pixels, longest + TABLE_SLACK, longest + TABLE_SLACK)
    )
    dense_panels, weight_panels = Panels(dense, width, width, 0), Panels(weights, width, width, 0)

    def tables(length: Value | int = longest) -> tuple[Pointer, Pointer]:
        return task.scratch(i64, length + TABLE_SLACK), task.scratch(i64, length + TABLE_SLACK)

    of_x, spare = _Band(task, band, tables()), tables()
    of_w, of_y = (_Band(task, band, (table, spare[1])) for table in tables())
    (x_channels, w_channels), (y_channels, _) = tables(width), tables(width)
    (x_rows, y_rows), (x_depths, w_depths), (is_direct, phases), phase_table = (
        tables(),
        tables(),
        task.params(2),
        task.table(),
    )
    expansion = _Expansion(task, type, spare[0]) if variant.is_expanded else None
    epilogue, inside = Callee(task, expansion.operands_read if expansion else 0), image + (x_start - band * band_step)

    for pixel in k.loop(pixels):
        (image + pixel * width).store(k.constant(0, type, width))
    for channel in k.loop(*channel_range, width):
        count = k.min(width, channel_range[1] - channel)
        tabulate(channel_spaces[0], channel, channel + count, (x_channels, w_channels))
        tabulate(channel_spaces[1], channel, channel + count, (y_channels, y_channels))
        with k.when(of_x.count > 0):
            if expansion:
                expansion.compute(x, of_x, channel, count, inside)
            else:
                _lay_out(x, of_x, x_channels, count, inside, dense_panels)
        pack(of_w.matrix(w, w_channels, count), weight_panels)
        for phase in k.loop(phases):
            words = [phase_table[PHASE_WORDS * phase + n] for n in range(PHASE_WORDS)]
            tile, *offsets, length, y_step, per_row, at_rows, at_depth = words
            rows = k.min(phase_table[at_rows], (of_y.count + per_row - 1) // per_row)
            depth = k.min(phase_table[at_depth], of_w.count)
            with k.when((phases > 1) | (channel == channel_range[0])):
                tabulate(phase_table + at_rows, k.constant(0), rows, (x_rows, y_rows))
                with k.when(depth > 0):
                    tabulate(phase_table + at_depth, k.constant(0), depth, (x_depths, w_depths))
            sums = k.select(is_direct != 0, (y + y_channels[0] + of_y.in_memory[0]).address, dense.address)
            starts = [data + offset for data, offset in zip((image, weights, sums.as_pointer(type)), offsets)]
            k.call(tile, *starts, x_rows, y_rows, x_depths, w_depths, rows, depth, length, y_step)
        with k.when(is_direct == 0):
            unpack(dense_panels, of_y.matrix(y, y_channels, count))
    before = batch * of_y.total
    epilogue(operands[2], (before + of_y.first, before + of_y.end), channel_range)
    task.done()
