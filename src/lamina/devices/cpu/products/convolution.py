"""Convolution and its two transposes, each as a product over overlapping views of a padded image."""

from __future__ import annotations

from itertools import product
from math import gcd
from typing import NamedTuple

from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.products import Sliding
from lamina.devices.common.copies import padded
from lamina.devices.common.spaces import Dim, ceil_div
from lamina.devices.cpu.products.contraction import run_product
from lamina.devices.cpu.runtime.program import CpuProgram


class _Dims(NamedTuple):
    """The dimensions of a convolution, with strides for its image, its filters and its result."""

    batch: Dim
    groups: Dim
    inputs: Dim
    outputs: Dim
    pixels: list[Dim]
    taps: list[Dim]


def _dims(image: Place, filters: Place, result: Place, sliding: Sliding) -> _Dims:
    x, w, y = image.spec.strides, filters.spec.strides, result.spec.strides
    inputs, outputs = filters.spec.shape[1], filters.spec.shape[0] // sliding.groups
    spatial = range(2, len(x))
    return _Dims(
        batch=Dim(image.spec.shape[0], (x[0], 0, y[0])),
        groups=Dim(sliding.groups, (x[1] * inputs, w[0] * outputs, y[1] * outputs)),
        inputs=Dim(inputs, (x[1], w[1], 0)),
        outputs=Dim(outputs, (0, w[0], y[1])),
        pixels=[Dim(result.spec.shape[d], (x[d] * stride, 0, y[d])) for d, stride in zip(spatial, sliding.stride)],
        taps=[Dim(filters.spec.shape[d], (x[d] * gap, w[d], 0)) for d, gap in zip(spatial, sliding.dilation)],
    )


def _reordered(dims: list[Dim], order: tuple[int, int, int]) -> list[Dim]:
    return [Dim(dim.size, tuple([dim.strides[n] for n in order])) for dim in dims]


def lower_convolution(program: CpuProgram, call: Call) -> None:
    (image, filters), (result,), sliding = call.inputs, call.outputs, call.params["sliding"]
    image = padded(program, image, sliding.padding)
    d = _dims(image, filters, result, sliding)
    run_product(
        program,
        [image, filters, result],
        [d.batch, d.groups, d.outputs, *d.pixels],
        [d.inputs, *d.taps],
        call.hints.tiling,
    )


def lower_convolution_to_filters(program: CpuProgram, call: Call) -> None:
    (image, result), (filters,), sliding = call.inputs, call.outputs, call.params["sliding"]
    image = padded(program, image, sliding.padding)
    d = _dims(image, filters, result, sliding)
    kept, summed = [d.groups, d.outputs, d.inputs, *d.taps], [d.batch, *d.pixels]
    run_product(
        program, [image, result, filters], _reordered(kept, (0, 2, 1)), _reordered(summed, (0, 2, 1)), call.hints.tiling
    )


class _Phase(NamedTuple):
    """Along one dimension, the image's pixels `first, first + stride, ...`, which the same taps reach.

    The q-th of them gets the u-th of those taps times the result's pixel `source + q - u * source_step`.
    """

    first: int
    pixels: int
    first_tap: int
    taps: int
    tap_step: int
    source: int
    source_step: int


def _phases(size: int, taps: int, stride: int, before: int, dilation: int) -> list[_Phase]:
    phases, common = [], gcd(stride, dilation)
    for first in range(min(stride, size)):
        reaching = [tap for tap in range(taps) if (first + before - tap * dilation) % stride == 0]
        tap = reaching[0] if reaching else 0
        source = (first + before - tap * dilation) // stride if reaching else 0
        pixels = ceil_div(size - first, stride)
        phases.append(_Phase(first, pixels, tap, len(reaching), stride // common, source, dilation // common))
    return phases


def lower_convolution_to_image(program: CpuProgram, call: Call) -> None:
    """One product for each phase of the stride, so that no multiplication is spent on the gaps."""
    (result, filters), (image,), sliding = call.inputs, call.outputs, call.params["sliding"]
    befores = [before for before, _ in sliding.padding]
    phases = list(map(_phases, image.spec.shape[2:], filters.spec.shape[2:], sliding.stride, befores, sliding.dilation))
    margins = [
        (
            max([0, *[(x.taps - 1) * x.source_step - x.source for x in along if x.taps]]),
            max([0, *[x.source + x.pixels - size for x in along if x.taps]]),
        )
        for along, size in zip(phases, result.spec.shape[2:])
    ]
    result = padded(program, result, margins)
    d = _dims(image, filters, result, sliding)
    for combination in product(*phases):
        kept, summed, skips = [d.batch, d.groups, d.inputs], [d.outputs], [0, 0, 0]
        for axis, (phase, stride, (margin, _)) in enumerate(zip(combination, sliding.stride, margins), 2):
            x, w, y = image.spec.strides[axis], filters.spec.strides[axis], result.spec.strides[axis]
            kept.append(Dim(phase.pixels, (x * stride, 0, y)))
            summed.append(Dim(phase.taps, (0, w * phase.tap_step, -y * phase.source_step)))
            skips = [a + b for a, b in zip(skips, ((phase.source + margin) * y, phase.first_tap * w, phase.first * x))]
        places = [place.restrided((), (), skip) for place, skip in zip((result, filters, image), skips)]
        run_product(program, places, _reordered(kept, (2, 1, 0)), _reordered(summed, (2, 1, 0)), call.hints.tiling)
