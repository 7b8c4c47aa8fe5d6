"""Primitives that are a few strided copies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call, Place, following
from lamina.core.primitives.region import Region, RegionStep
from lamina.core.primitives.views import sliced_layout
from lamina.devices.common.lowered import Lowered, number
from lamina.devices.common.regions import add_up, copy


def _fill_around(program: Lowered, result: Place, ranges: Sequence[tuple[int, int]], value: float) -> None:
    """Fill what lies outside a box, given as a start and a length for each dimension."""
    strides = result.spec.strides
    for dim, (start, length) in enumerate(ranges):
        shape = result.spec.shape
        for first, size in ((0, start), (start + length, shape[dim] - start - length)):
            copy(
                program,
                number(value),
                result.restrided(layout.replace_at(shape, dim, size), strides, first * strides[dim]),
            )
        result = result.restrided(layout.replace_at(shape, dim, length), strides, start * strides[dim])


def lower_pad(program: Lowered, call: Call) -> None:
    (source,), (result,), index = call.inputs, call.outputs, call.params["index"]
    value = 0 if call.primitive is p.pad else dtypes.lowest(result.spec.dtype)
    if call.hints.encloses:
        return _fill_around(program, result, [part[:2] for part in index], value)
    if source.spec.numel < result.spec.numel:
        copy(program, number(value), result)
    copy(program, source, result.restrided(source.spec.shape, *sliced_layout(result.spec, index)))


def margin_sources(mode: str, size: int, before: int) -> tuple[int, int, int]:
    """Where the margins before and after a dimension start reading it, and their step."""
    steps = {"reflect": (before, size - 2, -1), "replicate": (0, size - 1, 0), "circular": (size - before, 0, 1)}
    return steps[mode]


def slabs(inner: Place, outer: Place, mode: str, margins: Sequence[tuple[int, int]]) -> Iterator[list[Place]]:
    """Each part of a padded tensor, the middle first, after the part that it copies. That has a size of 1 to repeat.

    Dimensions after those with `margins` are taken whole.
    """
    choices = []
    for size, (before, after) in zip(inner.spec.shape, margins):
        *sources, step = margin_sources(mode, size, before)
        ends = [(source, step, start, n) for source, start, n in zip(sources, (0, before + size), (before, after)) if n]
        choices.append([(0, 1, before, size), *ends])
    for parts in product(*choices):
        own = [(source, length if step else 1, step) for source, step, _, length in parts]
        grown = [(start, length, 1) for _, _, start, length in parts]
        yield [
            x.restrided([n for _, n, _ in at], *sliced_layout(x.spec, at))
            for x, first in ((inner, own), (outer, grown))
            for at in [(*first, *[(0, size, 1) for size in x.spec.shape[len(margins) :]])]
        ]


def lower_pad_from_inside(program: Lowered, call: Call) -> None:
    for source, result in slabs(call.inputs[0], call.outputs[0], **call.params):
        copy(program, source, result)


def lower_fold_margins(program: Lowered, call: Call) -> None:
    (middle, whole), *margins = slabs(call.outputs[0], call.inputs[0], **call.params)
    copy(program, whole, middle)
    for target, terms in margins:
        shape, dtype = target.spec.shape, target.spec.dtype
        if axes := tuple([axis for axis, size in enumerate(terms.spec.shape) if size != shape[axis]]):
            add_up(program, terms, terms := program.temporary(dtypes.widened(dtype), shape), axes)
        program.run_region(_adding(dtype, terms.spec.dtype), [target, terms], [target], shape)


def _adding(total: DType, term: DType) -> Region:
    return Region((total, term), (RegionStep(p.add, (0, 1), (dtypes.widened(total),) * 2, total),), (2,))


def lower_overlay(program: Lowered, call: Call) -> None:
    (base, values), (result,) = call.inputs, call.outputs
    whole = result if result.spec.is_contiguous else program.temporary(result.spec.dtype, result.spec.shape)
    copy(program, base, whole)
    copy(program, values, whole.restrided(values.spec.shape, call.params["strides"], call.params["offset"]))
    copy(program, whole, result)


def lower_concatenate(program: Lowered, call: Call) -> None:
    (result,), dim, start = call.outputs, call.params["dim"], 0
    for part in call.inputs:
        copy(program, part, result.restrided(part.spec.shape, result.spec.strides, start * result.spec.strides[dim]))
        start += part.spec.shape[dim]


def lower_stack(program: Lowered, call: Call) -> None:
    (result,), dim = call.outputs, call.params["dim"]
    strides = layout.replace_at(result.spec.strides, dim)
    for index, part in enumerate(call.inputs):
        copy(program, part, result.restrided(part.spec.shape, strides, index * result.spec.strides[dim]))


def lower_overlap_add(program: Lowered, call: Call) -> None:
    """Add the windows in slices of at most `step` elements, within which none overlap."""
    (source,), (result,), dim, step = call.inputs, call.outputs, call.params["dim"], call.params["step"]
    dtype, size, wide = result.spec.dtype, source.spec.shape[-1], dtypes.widened(result.spec.dtype)
    # A sum of more than two 16-bit floats is kept in float32, and rounded once.
    sums = result if wide is dtype or size <= 2 * step else program.temporary(wide, result.spec.shape)
    along = sums.spec.strides[dim]
    strides = (*layout.replace_at(sums.spec.strides, dim, along * step), along)
    step = step if source.spec.shape[dim] > 1 else max(size, 1)
    copy(program, number(0), sums)
    for start in range(0, size, step):
        shape = (*source.spec.shape[:-1], min(step, size - start))
        piece = source.restrided(shape, source.spec.strides, start * source.spec.strides[-1])
        target = sums.restrided(shape, strides, start * along)
        program.run_region(_adding(sums.spec.dtype, dtype), [target, piece], [target], shape)
    if sums is not result:
        copy(program, sums, result)


def padded(program: Lowered, source: Place, padding: Sequence[tuple[int, int]]) -> Place:
    """`source` with zeros before and after each of its last dimensions; `source` itself if there are none."""
    if not any(before or after for before, after in padding):
        return source
    padding = [(0, 0)] * (len(source.spec.shape) - len(padding)) + list(padding)
    shape = tuple([size + sum(ends) for size, ends in zip(source.spec.shape, padding)])
    result = program.temporary(source.spec.dtype, shape, following(shape, [source.spec]))
    copy(program, number(0), result)
    skip = sum([before * stride for (before, _), stride in zip(padding, result.spec.strides)])
    copy(program, source, result.restrided(source.spec.shape, result.spec.strides, skip))
    return result


def dense(program: Lowered, place: Place) -> Place:
    """The place, or a row-major copy of it."""
    if place.spec.is_contiguous:
        return place
    copied = program.temporary(place.spec.dtype, place.spec.shape)
    copy(program, place, copied)
    return copied


def writing_densely(program: Lowered, place: Place) -> Iterator[Place]:
    """Row-major memory to compute a result in. The loop's body runs once."""
    written = place if place.spec.is_contiguous else program.temporary(place.spec.dtype, place.spec.shape)
    yield written
    copy(program, written, place)
