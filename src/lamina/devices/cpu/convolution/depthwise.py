"""Lowering convolutions with narrow groups, in all three directions, to `depthwise_kernel`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from lamina.core import dtypes, layout
from lamina.core.graphs.schedule import Place
from lamina.core.primitives.products import Sliding
from lamina.devices.common import elements
from lamina.devices.common.regions import add_up
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, round_up
from lamina.devices.cpu.convolution.depthwise_kernel import (
    PHASE_WORDS,
    Line,
    Variant,
    depthwise,
    slide_along,
    sum_pixels,
)
from lamina.devices.cpu.convolution.phases import ConvolutionDims, Phase, convolution_dims, phases_of
from lamina.devices.cpu.products.epilogues import NO_EPILOGUE, Fused, fitting_epilogue
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram, Params
from lamina.devices.cpu.runtime.task import space
from lamina.devices.cpu.runtime.threads import pool
from lamina.kernel.ir import Type
from lamina.kernel.jit import Kernel
from lamina.kernel.target import host_target

X, W, Y = range(3)
# A band's results should have about this many pixels, which with their operands fill a part of the second cache.
_BAND_PIXELS = 1024
_CHUNKS_PER_THREAD, _LONG_CHUNK = 4, 16 * CHUNK_WORK
_LONGEST_RUN, _LONGEST_TILE = 7, 12


class _Axis(NamedTuple):
    """One dimension of X, of the taps and of the pixels, each with its size and its stride in memory."""

    image: tuple[int, int]
    taps: tuple[int, int]
    pixels: tuple[int, int]
    # The pixels repeat their pattern after `period`, by which time X has moved on by `advance`.
    period: int
    advance: int
    phases: list[Phase]

    def extent(self, periods: int) -> tuple[int, int]:
        """The first of X's positions that so many periods of pixels read, and how many they span."""
        ends = [x.source - u * x.source_step for x in self.phases for u in (0, x.taps - 1) if x.taps] or [0]
        return min(ends), max(ends) - min(ends) + (periods - 1) * self.advance + 1

    @property
    def periods(self) -> int:
        return ceil_div(self.pixels[0], self.period)


def _forward_axes(image: Place, d: ConvolutionDims, sliding: Sliding) -> list[_Axis]:
    axes = []
    for n, (pixels, taps) in enumerate(zip(d.pixels, d.taps)):
        phase = Phase(0, pixels.size, 0, taps.size, 1, -sliding.padding[n][0], -sliding.dilation[n])
        of_image = image.spec.shape[2 + n], image.spec.strides[2 + n]
        axes.append(
            _Axis(
                of_image, (taps.size, taps.strides[W]), (pixels.size, pixels.strides[Y]), 1, sliding.stride[n], [phase]
            )
        )
    return _with_summed_channels(axes, d.inputs)


def _with_summed_channels(axes: list[_Axis], channels: Dim) -> list[_Axis]:
    """A group's input channels are one more dimension, that a filter spans whole."""
    size, (x, w, _) = channels
    summed = _Axis((size, x), (size, w), (1, 0), 1, 1, [Phase(0, 1, 0, size, 1, 0, -1)])
    return [axes[0], summed, *axes[1:]]


def _table(dims: Sequence[Dim]) -> list[int]:
    return space(coalesce(dims), 2)


def _in_memory(sizes_and_strides: Sequence[tuple[int, int]]) -> list[int]:
    return _table([Dim(size, (stride, 0)) for size, stride in sizes_and_strides])


class Expansion(NamedTuple):
    """A pointwise convolution that gives X: its weights in panels, its image's channels, and its epilogue."""

    weights: Place
    channels: tuple[int, int]
    epilogue: Fused


class _Bands:
    """How the first axis is cut, and the layout of a band in scratch memory."""

    def __init__(self, axes: list[_Axis], width: int) -> None:
        first, *others = self.axes = axes
        row = first.period * prod([axis.pixels[0] for axis in others])
        # Neighbouring bands both read the rows between them, so a band is at least as tall as a filter.
        tallest = max(_BAND_PIXELS // (row * first.advance), ceil_div(first.extent(1)[1], first.advance))
        self.periods = ceil_div(first.periods, ceil_div(first.periods, tallest))
        self.count, self.width = ceil_div(first.periods, self.periods), width
        self.origins, lengths = zip(first.extent(self.periods), *[axis.extent(axis.periods) for axis in others])
        # Whole rows are laid out, even if their ends are never read, since they are quicker to transpose.
        rest = [max(length, axis.image[0] - origin) for axis, origin, length in zip(axes, self.origins, lengths)][1:]
        self.shape = (lengths[0], *rest)
        self.strides = layout.dense_strides((*self.shape, width))

    def of_x(self, x: Place) -> tuple[Place, int, list[int | list[int]]]:
        """X from its first position that is read, its offset in scratch, and the parameters of a `_Band`."""
        skips = [0, *[min(max(origin, 0), axis.image[0] - 1) for axis, origin in zip(self.axes[1:], self.origins[1:])]]
        dims = [Dim(axis.image[0] - n, (axis.image[1], step)) for axis, n, step in zip(self.axes, skips, self.strides)]
        row, step = count(dims[1:]), self.periods * self.axes[0].advance
        start = sum([(skip - origin) * stride for skip, origin, stride in zip(skips, self.origins, self.strides)])
        moved = x.restrided((), (), sum([skip * axis.image[1] for skip, axis in zip(skips, self.axes)]))
        is_read = all(origin < axis.image[0] for axis, origin in zip(self.axes[1:], self.origins[1:]))
        return moved, start, [_table(dims), self.origins[0] * row, step * row, self.shape[0] * row * is_read]

    @property
    def length(self) -> int:
        """A band's number of pixels."""
        return self.periods * self.axes[0].period * prod([axis.pixels[0] for axis in self.axes[1:]])

    def of_pixels(self) -> list[int | list[int]]:
        return [_in_memory([axis.pixels for axis in self.axes]), 0, self.length, self.length]

    def phases(self, type: Type, sums_pixels: bool, is_direct: bool) -> tuple[list[int], list[Kernel]]:
        """The table of phases, and their tiles."""
        of_pixels = layout.dense_strides((*[axis.pixels[0] for axis in self.axes], self.width))
        of_pixels = tuple([axis.pixels[1] for axis in self.axes]) if is_direct else of_pixels
        of_taps = layout.dense_strides((*[axis.taps[0] for axis in self.axes], self.width))
        combinations = list(product(*[axis.phases for axis in self.axes]))
        heads, spaces, kernels = list[int](), list[int](), list[Kernel]()
        for combination in combinations:
            pixels, taps, starts = list[Dim](), list[Dim](), [0, 0, 0]
            for axis, phase, origin, x, w, y in zip(
                self.axes, combination, self.origins, self.strides, of_taps, of_pixels
            ):
                pixels.append(Dim(phase.pixels if pixels else self.periods, (x * axis.advance, y * axis.period)))
                taps.append(Dim(phase.taps, (-x * phase.source_step, w * phase.tap_step)))
                moves = (phase.source - origin) * x, phase.first_tap * w, phase.first * y
                starts = [start + move for start, move in zip(starts, moves)]
            if len(self.axes) == 2:  # a signal, whose only axis is both the banded one and the line
                pixels, taps = (pixels, taps) if sums_pixels else (pixels[::-1], taps[::-1])
            if sums_pixels:
                kernel, along, (rows, depth) = sum_pixels(type, self.width), Dim(1, (0, 0)), (taps, pixels)
            else:
                kernel, along, (rows, depth) = (
                    slide_along(type, self.width, self._line(pixels, taps)),
                    pixels[-1],
                    (pixels[:-1], taps),
                )
            at, tables = PHASE_WORDS * len(combinations) + len(spaces), (_table(rows), _table(depth))
            heads += kernel.address, *starts, along.size, along.strides[1], along.size, at, at + len(tables[0])
            spaces += tables[0] + tables[1]
            kernels.append(kernel)
        return heads + spaces, kernels

    def _line(self, pixels: list[Dim], taps: list[Dim]) -> Line:
        """The tile along the last axis. It takes that axis's taps out of `taps`, or a run of them that divides them."""
        (length, (step, _)), (size, (x, w)) = pixels[-1], taps[-1]
        run = max([n for n in range(1, _LONGEST_RUN + 1) if size % n == 0]) if size else 1
        taps[-1] = Dim(size // run, (x * run, w * run))
        most = min(host_target().registers - run - 1, _LONGEST_TILE)
        return Line(ceil_div(length, ceil_div(length, most)), step // self.width, run, x // self.width, w // self.width)


def _width(dtype: dtypes.dtype, channels: int) -> int:
    """Two vectors, unless the second would often be empty."""
    lanes = host_target().lanes(elements.held(dtype))
    return 2 * lanes if round_up(channels, 2 * lanes) == round_up(channels, lanes) or channels > 8 * lanes else lanes


def _launch(
    program: CpuProgram,
    places: Sequence[Place],
    axes: list[_Axis],
    batch: Dim,
    channels: list[Dim],
    fused: Fused | None = None,
    expansion: Expansion | None = None,
    *,
    sums_pixels: bool = False,
) -> None:
    """Dimensions have strides for X, W and Y. If it `sums_pixels`, those are W's, and Y has the taps of each band."""
    # Where channels do not lie side by side, or are few, the images of a batch may as well share a vector.
    is_scattered = all(abs(dim.strides[X]) > 1 for dim in coalesce(channels)[-1:]) or count(channels) < 8
    batches, channels = ([], [batch, *channels]) if is_scattered and not (fused or expansion) else ([batch], channels)
    width = _width(places[X].spec.dtype, count(channels))
    bands, taps = _Bands(axes, width), prod([axis.taps[0] for axis in axes])
    (x, x_start, of_x), of_pixels = bands.of_x(places[X]), bands.of_pixels()
    sides: tuple[Params, Params]
    if sums_pixels:
        sides = of_pixels, [_in_memory([(bands.count * taps, 1)]), 0, taps, taps]
    else:
        sides = [_in_memory([axis.taps for axis in axes]), 0, 0, taps], of_pixels
    depth = expansion.channels[0] if expansion else 0
    pixels, longest = prod(bands.shape), max(prod(bands.shape), bands.length, taps, depth)
    phases, blocks = prod([len(axis.phases) for axis in axes]), ceil_div(count(channels), width)
    per_block = width * (pixels * (depth + 8) + bands.length * (taps // phases + 8)) // 8
    copies = count(batches) * bands.count
    # Each chunk clears its scratch and writes its tables, so a thread gets several only if they are long.
    turns = copies * blocks * per_block // (pool.count * _LONG_CHUNK)
    wanted = pool.count * min(max(turns, 1), _CHUNKS_PER_THREAD)
    pieces = wanted // gcd(wanted, copies) if copies < 2 * wanted else 1
    per_chunk = ceil_div(blocks, round_up(ceil_div(blocks, ceil_div(4 * _LONG_CHUNK, per_block)), pieces))
    while copies * ceil_div(blocks, per_chunk) % pool.count and per_chunk > 1 and pieces > 1:
        per_chunk -= 1
    across, types = ceil_div(blocks, per_chunk), [elements.STORED[places[n].spec.dtype] for n in (X, Y)]
    variant = Variant(types[0], types[1], width, bool(expansion))
    is_run = [dim.strides for dim in coalesce([Dim(size, (y,)) for size, (_, _, y) in channels])] == [(1,)]
    is_direct = is_run and count(channels) % width == 0 and variant.result is variant.held and phases == 1
    is_direct = (
        is_direct and not sums_pixels and (len(axes) > 2 or bands.count == 1)
    )  # a signal's line is never cut short
    phase_table, callees = bands.phases(variant.held, sums_pixels, is_direct)
    spaces = space(batches, 3), *[_table([Dim(n, (s[a], s[b])) for n, s in channels]) for a, b in ((X, W), (Y, Y))]
    sizes = bands.count, per_chunk * width, across, pixels, longest
    band_step = bands.periods * axes[0].advance * bands.strides[0]
    params: list[int | list[int]] = [*spaces, *sizes, x_start, band_step, *of_x, *sides[0], *sides[1]]
    params, operands = [*params, is_direct, phases, phase_table], [x, *places[W:]]
    if expansion:
        middle = expansion.epilogue.in_scratch([(axis.image[0], step) for axis, step in zip(axes, bands.strides)])
        middle = middle._replace(width=0 if count(channels) % width else width)
        params += *expansion.channels, len(middle.places), *middle.params
        operands, callees = [*operands, expansion.weights, *middle.places], [*callees, middle.kernel]
    program.launch(
        depthwise(variant),
        [*operands, *(fused.places if fused else ())],
        [*params, *(fused.params if fused else NO_EPILOGUE)],
        chunks=copies * across,
        work=copies * blocks * per_block,
        scratch_bytes=variant.scratch_bytes(pixels, longest),
        callees=[*callees, *([fused.kernel] if fused else [])],
    )


def convolve(program: CpuProgram, places: list[Place], sliding: Sliding, expansion: Expansion | None = None) -> None:
    """The places are the image, the filters and the result. With an expansion, the image is the one that it reads."""
    d = convolution_dims(places[X], places[W], places[Y], sliding)
    rows, channels = [d.batch, *d.pixels], [d.groups, d.outputs]
    of_result = [coalesce([Dim(size, (0, 0, y)) for size, (_, _, y) in dims]) for dims in (rows, channels)]
    factors = [*places[:Y], *([expansion.weights, *expansion.epilogue.operands] if expansion else [])]
    fused = fitting_epilogue(program.epilogue, program.is_temporary(places[Y]), [*factors, places[Y]], *of_result)
    if fused and fused.rows != of_result[0]:  # it would put the result inside a padded image
        fused = fitting_epilogue(program.epilogue, False, [*factors, places[Y]], *of_result)
    if fused:
        program.epilogue, places = None, [*places[:Y], fused.c]
    _launch(program, places, _forward_axes(places[X], d, sliding), d.batch, channels, fused, expansion)


def to_filters(program: CpuProgram, image: Place, result: Place, filters: Place, sliding: Sliding) -> None:
    """Each band of each image gives sums of its own, which are then added up."""
    d = convolution_dims(image, filters, result, sliding)
    axes, (outputs, inputs, first, *others) = _forward_axes(image, d, sliding), filters.spec.shape
    shape = d.batch.size, outputs, _Bands(axes, 1).count, first, inputs, *others
    partials = program.temporary(dtypes.widened(filters.spec.dtype), shape)
    of_batch, of_output, *_ = layout.dense_strides(shape)
    batch, *channels = (
        Dim(size, (x, y, stride))
        for (size, (x, _, y)), stride in zip(
            (d.batch, d.groups, d.outputs), (of_batch, of_output * d.outputs.size, of_output)
        )
    )
    _launch(program, [image, result, partials], axes, batch, channels, sums_pixels=True)
    o, i, t, *rest = filters.spec.strides
    add_up(program, partials, filters.restrided((1, outputs, 1, *shape[3:]), (0, o, 0, t, i, *rest)), (0, 2))


def to_image(program: CpuProgram, result: Place, filters: Place, image: Place, sliding: Sliding) -> None:
    d = convolution_dims(image, filters, result, sliding)
    batch, groups, inputs, outputs = (Dim(size, strides[::-1]) for size, strides in d[:4])
    spatial = (list(zip(x.spec.shape, x.spec.strides))[2:] for x in (result, filters, image))
    axes = [
        _Axis(source, taps, pixels, stride, 1, phases)
        for source, taps, pixels, stride, phases in zip(*spatial, sliding.stride, phases_of(image, filters, sliding))
    ]
    _launch(program, [result, filters, image], _with_summed_channels(axes, outputs), batch, [groups, inputs])
