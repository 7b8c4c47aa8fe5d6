"""Convolutions as products over a padded image, whose windows are strides and never a copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.compiled import Matrix
from lamina.core.primitives.products import Sliding
from lamina.devices.common.copies import padded
from lamina.devices.common.elements import times_matrix
from lamina.devices.common.spaces import Dim, ceil_div, count
from lamina.devices.gpu.elementwise.loops import walk
from lamina.devices.gpu.products.contraction import product_of
from lamina.devices.gpu.runtime.arguments import Operand, Space, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel.builder import Builder
from lamina.kernel.ir import u32
from lamina.kernel.values import Value

IMAGE, FILTERS, RESULT = range(3)
_EXPONENT = 0x7F800000


class _Windows(NamedTuple):
    """The dimensions of a convolution, each with its strides in the image, the filters and the result."""

    groups: list[Dim]
    pixels: list[Dim]
    inputs: list[Dim]
    outputs: list[Dim]


def _windows(places: Sequence[Place], sliding: Sliding) -> _Windows:
    image, filters, result = (place.spec for place in places)
    x, w, y = image.strides, filters.strides, result.strides
    inputs, outputs = filters.shape[1], filters.shape[0] // sliding.groups
    spatial = range(2, len(x))
    return _Windows(
        [Dim(sliding.groups, (x[1] * inputs, w[0] * outputs, y[1] * outputs))],
        [Dim(result.shape[0], (x[0], 0, y[0]))]
        + [Dim(result.shape[d], (x[d] * sliding.stride[d - 2], 0, y[d])) for d in spatial],
        [Dim(inputs, (x[1], w[1], 0))]
        + [Dim(filters.shape[d], (x[d] * sliding.dilation[d - 2], w[d], 0)) for d in spatial],
        [Dim(outputs, (0, w[0], y[1]))],
    )


def _multiply(
    program: GpuProgram, call: Call, places: Sequence[Place], roles: Sequence[int], groups: Sequence[list[Dim]]
) -> None:
    """`roles` say which of the image, the filters and the result are A, B and C."""
    a, b, c = (places[role] for role in roles)
    dims = [[Dim(size, tuple([strides[role] for role in roles])) for size, strides in group] for group in groups]
    program.multiply(program, product_of((a, b, c), dims, call.hints.tiling))


def _mend(k: Builder, size: Value, operands: list[Operand], space: Space, depth: Value, summed: Space) -> None:
    a, b, result, guess = operands
    *starts, target, source = offsets(space, item(k, size))
    total = k.var(guess.load(source))
    with k.when(total.bits_as(u32) & _EXPONENT == _EXPONENT):  # WGSL may assume that arithmetic sees no infinity
        total.set(0)
        for position in k.loop(depth):
            in_a, in_b = offsets(summed, position, starts)
            total += a.load(in_a) * b.load(in_b)
    result.store(target, total.get())


def _lower_mending(program: GpuProgram, call: Call) -> None:
    """A thread takes an element of the guess. In the rare case that it is not finite, it sums the products itself."""
    (image, other, guess), (result,), sliding = call.inputs, call.outputs, call.params["sliding"]
    to_filters = call.primitive is p.convolution_to_filters
    roles = (IMAGE, RESULT, FILTERS) if to_filters else (IMAGE, FILTERS, RESULT)

    def dims_with(last: Place) -> tuple[list[Dim], list[Dim]]:
        groups, pixels, inputs, outputs = _windows(
            (image, last, other) if to_filters else (image, other, last), sliding
        )
        return (groups + outputs + inputs, pixels) if to_filters else (groups + pixels + outputs, inputs)

    (kept, summed), (in_guess, _) = dims_with(result), dims_with(guess)
    kept = [Dim(x.size, (*[x.strides[role] for role in roles], y.strides[roles[2]])) for x, y in zip(kept, in_guess)]
    space = walk(sorted(kept, key=lambda dim: -abs(dim.strides[2])), 4)
    depth = walk([Dim(size, (strides[roles[0]], strides[roles[1]])) for size, strides in summed], 2)
    program.for_each(_mend, count(space), [image, other, result, guess], space, count(depth), depth)


def lower_convolution(program: GpuProgram, call: Call) -> None:
    if len(call.inputs) == 3:
        return _lower_mending(program, call)
    (image, filters), sliding = call.inputs, call.params["sliding"]
    places = padded(program, image, sliding.padding), filters, call.outputs[0]
    groups, pixels, inputs, outputs = _windows(places, sliding)
    _multiply(program, call, places, (IMAGE, FILTERS, RESULT), (groups, pixels, outputs, inputs))


def lower_convolution_to_filters(program: GpuProgram, call: Call) -> None:
    if len(call.inputs) == 3:
        return _lower_mending(program, call)
    (image, result), sliding = call.inputs, call.params["sliding"]
    places = padded(program, image, sliding.padding), call.outputs[0], result
    groups, pixels, inputs, outputs = _windows(places, sliding)
    _multiply(program, call, places, (IMAGE, RESULT, FILTERS), (groups, inputs, outputs, pixels))


class _Phase(NamedTuple):
    """Along one dimension, every `stride`-th pixel from `pixel` on, all of which the same taps reach.

    Pixel `i` of those meets tap `j` of `taps` in element `first + i - j * back` of the result.
    """

    pixel: int
    pixels: int
    taps: range
    first: int
    back: int


def _phases(size: int, taps: int, stride: int, before: int, dilation: int) -> list[_Phase]:
    phases, step = [], stride // math.gcd(stride, dilation)
    for pixel in range(min(stride, size)):
        tap = next((tap for tap in range(min(step, taps)) if (pixel + before - tap * dilation) % stride == 0), taps)
        first = (pixel + before - tap * dilation) // stride if tap < taps else 0
        phases.append(
            _Phase(pixel, ceil_div(size - pixel, stride), range(tap, taps, step), first, step * dilation // stride)
        )
    return phases


def lower_convolution_to_image(program: GpuProgram, call: Call) -> None:
    """A product for each phase of the strides, so that none multiplies the zeros between the result's elements."""
    (result, filters), (image,), sliding = call.inputs, call.outputs, call.params["sliding"]
    befores = [before for before, _ in sliding.padding]
    phases = list(map(_phases, image.spec.shape[2:], filters.spec.shape[2:], sliding.stride, befores, sliding.dilation))
    margins = [
        (
            max([0, *[(len(x.taps) - 1) * x.back - x.first for x in each if x.taps]]),
            max([0, *[x.first + x.pixels - size for x in each if x.taps]]),
        )
        for each, size in zip(phases, result.spec.shape[2:])
    ]
    result = padded(program, result, margins)
    groups, (batch, *_), (inputs, *_), outputs = _windows((image, filters, result), sliding)
    for chosen in product(*phases):
        pixels, depth, skips = [batch], list(outputs), [0, 0, 0]
        for d, (phase, stride, (margin, _)) in enumerate(zip(chosen, sliding.stride, margins), 2):
            x, w, y = (place.spec.strides[d] for place in (image, filters, result))
            pixels.append(Dim(phase.pixels, (x * stride, 0, y)))
            depth.append(Dim(len(phase.taps), (0, w * phase.taps.step, -y * phase.back)))
            skips = [a + b for a, b in zip(skips, (x * phase.pixel, w * phase.taps.start, y * (phase.first + margin)))]
        dims = [*groups, *pixels, inputs, *depth]
        places = [
            place.restrided([size if strides[n] else 1 for size, strides in dims], [x.strides[n] for x in dims], skip)
            for n, (place, skip) in enumerate(zip((image, filters, result), skips))
        ]
        _multiply(program, call, places, (RESULT, FILTERS, IMAGE), (groups, pixels, [inputs], depth))


@dataclass(frozen=True)
class _Transform:
    matrix: Matrix


def _winograd_transform(
    k: Builder, size: Value, transform: _Transform, x: Operand, y: Operand, space: Space, down: Space, across: Space
) -> None:
    matrix, (source, target) = transform.matrix, offsets(space, item(k, size))
    sides = range(len(matrix[0]))
    columns = [times_matrix(matrix, [x.load(source + i * down[0] + j * across[0]) for i in sides]) for j in sides]
    for i, row in enumerate(zip(*columns)):
        for j, value in enumerate(times_matrix(matrix, row)):
            y.store(target + i * down[1] + j * across[1], value)


def lower_winograd_transform(program: GpuProgram, call: Call) -> None:
    """The transforms of Winograd's convolution. A thread takes one square."""
    (source,), (result,), pair = call.inputs, call.outputs, call.params["dims"]
    dims = [Dim(*dim) for dim in zip(result.spec.shape, zip(source.spec.strides, result.spec.strides))]
    others = [dim for number, dim in enumerate(dims) if number not in pair]
    space = walk(sorted(others, key=lambda dim: -abs(dim.strides[1])), 2)
    transform = _Transform(call.params["matrix"])
    program.for_each(
        _winograd_transform, count(space), transform, source, result, space, *[dims[dim].strides for dim in pair]
    )
