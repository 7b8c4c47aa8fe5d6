"""Convolution and its two transposes, each as a product over overlapping views of a padded image.

Those with narrow groups go to `planes` or to `depthwise`, as their pixels or their channels lie side by side.
"""

from __future__ import annotations

from itertools import groupby, product

from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.products import Sliding
from lamina.devices.common.copies import dense, padded
from lamina.devices.common.spaces import Dim, dims_of
from lamina.devices.cpu.convolution import depthwise, planes
from lamina.devices.cpu.convolution.phases import Phase, convolution_dims, phases_of
from lamina.devices.cpu.products.contraction import run_product
from lamina.devices.cpu.products.epilogues import Fused
from lamina.devices.cpu.products.micro_kernels import FLOATS
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.kernel.ir import f32
from lamina.kernel.target import host_target


def _is_narrow(source: Place, result: Place, sliding: Sliding) -> bool:
    """Whether `depthwise` takes it, as it goes from one image to the other."""
    has_floats = source.spec.dtype.is_floating_point and source.spec.numel and result.spec.numel
    return bool(has_floats) and sliding.is_narrow(source.spec.shape[1], result.spec.shape[1])


def _reordered(dims: list[Dim], order: tuple[int, int, int]) -> list[Dim]:
    return [Dim(dim.size, tuple([dim.strides[n] for n in order])) for dim in dims]


def lower_convolution(program: CpuProgram, call: Call) -> None:
    (image, filters), (result,), sliding = call.inputs, call.outputs, call.params["sliding"]
    is_narrow = _is_narrow(image, result, sliding)
    if is_narrow and not planes.is_faster(image, filters, result, sliding.stride[-1]):
        return depthwise.convolve(program, [image, filters, result], sliding)
    image = padded(program, image, sliding.padding)
    d = convolution_dims(image, filters, result, sliding)
    operands = program, [image, filters, result], [d.batch, d.groups, d.outputs, *d.pixels], [d.inputs, *d.taps]
    return planes.run(*operands) if is_narrow else run_product(*operands, call.hints.tiling)


def _in_panels(program: CpuProgram, weights: Place) -> Place:
    if len(weights.spec.shape) == 5:
        return dense(program, weights)
    (outputs, inputs, _, _), (across, down, _, _) = weights.spec.shape, weights.spec.strides
    width = FLOATS[f32].width(host_target())
    rows = padded(program, weights.restrided((inputs, outputs), (down, across)), [(0, -outputs % width)])
    down, across = rows.spec.strides
    return dense(program, rows.restrided((rows.spec.shape[1] // width, inputs, width), (across * width, down, across)))


def lower_separable_convolution(program: CpuProgram, call: Call) -> None:
    (pixels, weights, filters, *others), (result,), position = call.inputs, call.outputs, call.params["position"]
    (batch, height, width, _, _, inputs), (*steps, _, _, step) = pixels.spec.shape, pixels.spec.strides
    image = pixels.restrided((batch, channels := filters.spec.shape[0], height, width), (steps[0], 0, *steps[1:]))
    sums = image.restrided((channels, 1, 1), (1, 0, 0))  # it stands for the scratch memory that they will be in
    operands = [*others[:position], sums, *others[position:], sums]
    rows, along = Dim(height * width, (0,) * len(operands)), dims_of(operands, sums.spec.shape)[0]
    middle = Fused(call.params["region"], operands, [rows], along, (position, len(operands) - 1), sums, [], True)
    expansion = depthwise.Expansion(_in_panels(program, weights), (inputs, step), middle)
    depthwise.convolve(program, [image, filters, result], call.params["sliding"], expansion)


def lower_convolution_to_filters(program: CpuProgram, call: Call) -> None:
    (image, result), (filters,), sliding = call.inputs, call.outputs, call.params["sliding"]
    if _is_narrow(image, result, sliding):
        return depthwise.to_filters(program, image, result, filters, sliding)
    image = padded(program, image, sliding.padding)
    d = convolution_dims(image, filters, result, sliding)
    kept, summed = [d.groups, d.outputs, d.inputs, *d.taps], [d.batch, *d.pixels]
    run_product(
        program, [image, result, filters], _reordered(kept, (0, 2, 1)), _reordered(summed, (0, 2, 1)), call.hints.tiling
    )


def lower_convolution_to_image(program: CpuProgram, call: Call) -> None:
    """One product for each run of phases of the stride, so that no multiplication is spent on the gaps."""
    (result, filters), (image,), sliding = call.inputs, call.outputs, call.params["sliding"]
    is_narrow = _is_narrow(result, image, sliding)
    if is_narrow and not planes.is_faster(result, filters, image, max(sliding.stride)):
        return depthwise.to_image(program, result, filters, image, sliding)
    phases = phases_of(image, filters, sliding)
    margins = [
        (
            max([0, *[(x.taps - 1) * x.source_step - x.source for x in along if x.taps]]),
            max([0, *[x.source + x.pixels - size for x in along if x.taps]]),
        )
        for along, size in zip(phases, result.spec.shape[2:])
    ]
    result = padded(program, result, margins)
    d = convolution_dims(image, filters, result, sliding)
    for combination in product(*map(_alike, phases)):
        kept, summed, skips = [d.batch, d.groups, d.inputs], [d.outputs], [0, 0, 0]
        for axis, ((phase, alike), stride, (margin, _)) in enumerate(zip(combination, sliding.stride, margins), 2):
            x, w, y = image.spec.strides[axis], filters.spec.strides[axis], result.spec.strides[axis]
            kept += [Dim(phase.pixels, (x * stride, 0, y)), Dim(alike, (x, w, 0))][: 1 + (alike > 1)]
            summed.append(Dim(phase.taps, (0, w * phase.tap_step, -y * phase.source_step)))
            skips = [a + b for a, b in zip(skips, ((phase.source + margin) * y, phase.first_tap * w, phase.first * x))]
        places = [place.restrided((), (), skip) for place, skip in zip((result, filters, image), skips)]
        operands = program, places, _reordered(kept, (2, 1, 0)), _reordered(summed, (2, 1, 0))
        if is_narrow:
            planes.run(*operands)
        else:
            run_product(*operands, call.hints.tiling)


def _alike(phases: list[Phase]) -> list[tuple[Phase, int]]:
    """Runs of phases that read the same pixels through neighbouring taps, as in patches: the first, and how many."""
    runs = groupby(phases, lambda x: x._replace(first=0, first_tap=x.first_tap - x.first))
    return [(run[0], len(run)) for run in (list(alike) for _, alike in runs)]
