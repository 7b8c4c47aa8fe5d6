"""Fourier transforms by Stockham's method: a launch for each factor of the length, and a thread for each result."""

from __future__ import annotations

import math
from typing import Literal

from lamina.core import dtypes, layout
from lamina.core.errors import DivisionByZero
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives import fft as p
from lamina.devices.common import elements
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.lowered import number
from lamina.devices.gpu.elementwise.loops import Lines, lines_of
from lamina.devices.gpu.runtime.arguments import Check, Operand, divided, item, offsets
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel.builder import Builder
from lamina.kernel.ir import boolean
from lamina.kernel.math.complex import Complex
from lamina.kernel.math.trigonometric import sin_and_cos
from lamina.kernel.values import Value

# A factor takes as many steps for each result, so a large prime would hold the GPU for minutes.
_LARGEST_FACTOR = 1 << 14


def _butterflies(
    k: Builder,
    size: Value,
    source: Operand,
    held: Literal["all", "half"],
    target: Operand,
    lines: Lines,
    length: Value,
    done: Value,
    factor: Value,
    turn: Operand,
    scale: Operand,
) -> None:
    """Join `factor` transforms of `done` elements. Of a real signal's spectrum, the source may hold only `half`."""
    line, position = divided(item(k, size), lines.length)
    starts, type, joined = offsets(lines.space, line), source.type, done * factor
    block, frequency = divided(position, joined)
    first, step = block * done + divided(frequency, done)[1], length // factor
    real, imag, phase = k.var(k.constant(0, type)), k.var(k.constant(0, type)), k.var(0)
    for term in k.loop(factor):
        index = first + term * step
        is_mirrored = 2 * index > length if held == "half" else k.constant(False, boolean)
        x = source.load(starts[0] + k.select(is_mirrored, length - index, index) * lines.steps[0])
        a, b = (x.real, k.select(is_mirrored, -x.imag, x.imag)) if isinstance(x, Complex) else (x, 0)
        # The phase is reduced exactly, in integers, to at most half a turn.
        fraction = k.select(2 * phase > joined, phase - joined, phase).to(type) / joined.to(type)
        sine, cosine = sin_and_cos(fraction * turn.load().to(type))
        real += a * cosine - b * sine
        imag += a * sine + b * cosine
        phase += frequency
        phase.set(k.select(phase >= joined, phase - joined, phase))
    parts = [part * scale.load().to(type) for part in (real, imag)]
    target.store(starts[1] + position * lines.steps[1], elements.whole(parts) if target.dtype.is_complex else parts[0])


def _factors(length: int) -> list[int]:
    factors = []
    for factor in (4, *range(2, math.isqrt(length) + 1)):
        while length % factor == 0:
            factors.append(factor)
            length //= factor
    return [*factors, length] if length > 1 or not factors else factors


def _transform(program: GpuProgram, call: Call, source: Place, result: Place, dim: int, length: int) -> None:
    """Along one dimension. The source, or the result, may have only the frequencies that are not negative."""
    is_inverse, factors, done = call.params.get("is_inverse", call.primitive is p.irfft), _factors(length), 1
    if max(factors) > _LARGEST_FACTOR:
        raise NotImplementedError(
            f"{call.primitive.name}: Lamina lacks a transform on {program.schedule.device} of length {length}, "
            f"which has a prime factor above {_LARGEST_FACTOR}"
        )
    dtype, shape = dtypes.complex_of(result.spec.dtype), layout.replace_at(result.spec.shape, dim, length)
    for factor in factors:
        is_last = done * factor == length
        target = result if is_last else program.temporary(dtype, shape)
        held = "half" if source.spec.shape[dim] < length else "all"
        numbers = (
            number(math.tau if is_inverse else -math.tau),
            number(length ** -float(call.params["power"] * is_last)),
        )
        lines = lines_of([source, target], dim, target.spec.shape)
        arguments = source, held, target, lines, length, done, factor, *numbers
        program.for_each(_butterflies, target.spec.numel, *arguments, iterations=3 * factor)
        source, done = target, done * factor


def lower_transform(program: GpuProgram, call: Call) -> None:
    """The dimension whose signal is real comes first going forward, and last going back."""
    (source,), (result,), dims = call.inputs, call.outputs, call.params["dims"]
    is_real = call.primitive is p.irfft
    signal, spectrum = (x.spec for x in ((result, source) if is_real else (source, result)))
    for count, dim in enumerate(dims if is_real else reversed(dims), 1):
        target = result if count == len(dims) else program.temporary(spectrum.dtype, spectrum.shape)
        _transform(program, call, source, target, dim, signal.shape[dim])
        source = target


def _check_cover(k: Builder, size: Value, cover: Operand, result: Operand, length: Value, check: Check) -> None:
    position = item(k, size)
    value = cover.load(position)
    check.fail(abs(value) < p.LEAST_COVER, divided(position, length)[1])
    result.store(position, value)


def lower_checked_cover(program: GpuProgram, call: Call) -> None:
    cover, check = dense(program, call.inputs[0]), program.check([(DivisionByZero, p.uncovered(call.params["name"]))])
    for result in writing_densely(program, call.outputs[0]):
        program.for_each(_check_cover, cover.spec.numel, cover, result, cover.spec.shape[-1], check)
