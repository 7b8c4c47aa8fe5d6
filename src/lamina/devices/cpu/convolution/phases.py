"""The geometry of a convolution: its dimensions, and the phases into which a stride cuts its transpose."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from lamina.core.graphs.schedule import Place
from lamina.core.primitives.products import Sliding
from lamina.devices.common.spaces import Dim, ceil_div


class ConvolutionDims(NamedTuple):
    """The dimensions of a convolution, with strides for its image, its filters and its result."""

    batch: Dim
    groups: Dim
    inputs: Dim
    outputs: Dim
    pixels: list[Dim]
    taps: list[Dim]


def convolution_dims(image: Place, filters: Place, result: Place, sliding: Sliding) -> ConvolutionDims:
    x, w, y = image.spec.strides, filters.spec.strides, result.spec.strides
    inputs, outputs = filters.spec.shape[1], filters.spec.shape[0] // sliding.groups
    spatial = range(2, len(x))
    return ConvolutionDims(
        batch=Dim(image.spec.shape[0], (x[0], 0, y[0])),
        groups=Dim(sliding.groups, (x[1] * inputs, w[0] * outputs, y[1] * outputs)),
        inputs=Dim(inputs, (x[1], w[1], 0)),
        outputs=Dim(outputs, (0, w[0], y[1])),
        pixels=[Dim(result.spec.shape[d], (x[d] * stride, 0, y[d])) for d, stride in zip(spatial, sliding.stride)],
        taps=[Dim(filters.spec.shape[d], (x[d] * gap, w[d], 0)) for d, gap in zip(spatial, sliding.dilation)],
    )


class Phase(NamedTuple):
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


def _phases(size: int, taps: int, stride: int, before: int, dilation: int) -> list[Phase]:
    phases, common = [], gcd(stride, dilation)
    for first in range(min(stride, size)):
        reaching = [tap for tap in range(taps) if (first + before - tap * dilation) % stride == 0]
        tap = reaching[0] if reaching else 0
        source = (first + before - tap * dilation) // stride if reaching else 0
        pixels = ceil_div(size - first, stride)
        phases.append(Phase(first, pixels, tap, len(reaching), stride // common, source, dilation // common))
    return phases


def phases_of(image: Place, filters: Place, sliding: Sliding) -> list[list[Phase]]:
    """Along each spatial dimension."""
    befores = [before for before, _ in sliding.padding]
    return list(map(_phases, image.spec.shape[2:], filters.spec.shape[2:], sliding.stride, befores, sliding.dilation))
