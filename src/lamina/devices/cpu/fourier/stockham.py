"""The kernels: Stockham's method, with a signal in each lane. A real one is a complex one of half the length."""

from __future__ import annotations

import math
from functools import reduce
from typing import Literal as Choice

from lamina.devices.cpu.lines import Lie, Lines, widths
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.math.complex import Complex
from lamina.kernel.math.trigonometric import sin_and_cos
from lamina.kernel.values import Pointer, Value

# What a line holds: real numbers, complex ones, or real ones that are taken two at a time.
Holds = Choice["real", "complex", "pairs"]


class _Signals:
    """Each position has a vector of real parts and one of imaginary ones. Swapping those inverts a transform."""

    def __init__(self, start: Pointer, is_swapped: Value | int = 0) -> None:
        self.lanes = start.k.target.lanes(start.type)
        self.parts = start + is_swapped * self.lanes, start + (1 - is_swapped) * self.lanes

    def __getitem__(self, position: Value | int) -> Complex:
        return Complex(*[(part + position * (2 * self.lanes)).load(self.lanes) for part in self.parts])

    def __setitem__(self, position: Value | int, z: Complex) -> None:
        for part, value in zip(self.parts, z):
            (part + position * (2 * self.lanes)).store(value)


def _plus(a: Complex, b: Complex) -> Complex:
    return Complex(a.real + b.real, a.imag + b.imag)


def _minus(a: Complex, b: Complex) -> Complex:
    return Complex(a.real - b.real, a.imag - b.imag)


def _times(z: Complex, w: Complex) -> Complex:
    k = z.real.k
    return Complex(k.fma(z.real, w.real, -z.imag * w.imag), k.fma(z.real, w.imag, z.imag * w.real))


def _turned(z: Complex) -> Complex:
    """Times -i."""
    return Complex(z.imag, -z.real)


def _weighed(weights: list[float], terms: list[Complex], first: Complex | None = None) -> Complex:
    k = terms[0].real.k
    for weight, z in zip(weights, terms):
        first = Complex(*[x * weight if first is None else k.fma(x, weight, first[n]) for n, x in enumerate(z)])
    assert first is not None
    return first


def _butterfly(x: list[Complex]) -> list[Complex]:
    """The transform of 2, 4 or an odd number of values."""
    if (n := len(x)) == 2:
        return [_plus(*x), _minus(*x)]
    if n == 4:
        (a, b), (c, d) = _butterfly(x[::2]), _butterfly(x[1::2])
        return [_plus(a, c), _plus(b, _turned(d)), _minus(a, c), _minus(b, _turned(d))]
    half = range(1, n // 2 + 1)
    sums, differences = [_plus(x[q], x[-q]) for q in half], [_minus(x[q], x[-q]) for q in half]
    result = [reduce(_plus, sums, x[0])] * n
    for s in half:
        even = _weighed([math.cos(math.tau * q * s / n) for q in half], sums, x[0])
        odd = _turned(_weighed([math.sin(math.tau * q * s / n) for q in half], differences))
        result[s], result[-s] = _plus(even, odd), _minus(even, odd)
    return result


def _root(roots: Pointer, power: Value, period: Value) -> Complex:
    lanes = roots.k.target.lanes(roots.type)
    return Complex(roots[power].spread(lanes), roots[power + period].spread(lanes))


def _roots(first: Value, step: Value, n: Value, type: ir.Type, lanes: int) -> Complex:
    """`exp(-2πi j step / n)` for `j` from `first` on. Quarter turns are taken out exactly."""
    k = n.k
    quarters = (k.lane_numbers(lanes, ir.f64) + first.to(ir.f64)) * (4 * step).to(ir.f64)
    whole = k.round(quarters * (1 / n.to(ir.f64)))
    sine, cosine = sin_and_cos(((quarters - whole * n.to(ir.f64)) * (-math.pi / 2 / n.to(ir.f64))).to(type))
    z = Complex(cosine, sine)
    for turn in range(4):
        z = Complex(*[k.select(whole.to(type) > turn, new, old) for new, old in zip(_turned(z), z)])
    return z


@kernel
def roots_of_unity(k: Builder, type: ir.Type) -> None:
    """The real parts of `exp(-2πij / n)`, and then the imaginary ones."""
    task, lanes = Task(k), k.target.lanes(ir.f64)
    roots, n = task.pointer(type), task.param()
    for first, few in k.vectors(n, lanes):
        for start, part in zip((first, n + first), _roots(first, k.constant(1), n, ir.f64, lanes)):
            (roots + start).store(part.to(type), few)
    task.done()


def _separated(pairs: Value) -> Complex:
    return Complex(*[pairs.k.shuffle(*pairs.k.halves(pairs), range(part, pairs.lanes, 2)) for part in (0, 1)])


def _interleaved(z: Complex) -> Value:
    return z.real.k.shuffle(*z, [lane // 2 + lane % 2 * z.real.lanes for lane in range(2 * z.real.lanes)])


@kernel
def twiddle(k: Builder, type: ir.Type) -> None:
    """Multiply each entry of some matrices by `exp(sign 2πi row column / n)`."""
    task, lanes = Task(k), k.target.lanes(type)
    matrices, (count, per_chunk, rows, columns, n, sign) = task.pointer(type), task.params(6)
    for row in k.loop(*task.share(task.chunk, per_chunk, count)):
        for first, few in k.vectors(columns, lanes):
            at, numbers = matrices + 2 * (row * columns + first), None if few is None else 2 * few
            w = _roots(first, row % rows, n, type, lanes)
            z = _times(_separated(at.load(2 * lanes, numbers)), Complex(w.real, w.imag * (-sign).to(type)))
            at.store(_interleaved(z), numbers)
    task.done()


@kernel
def fourier_pass(k: Builder, type: ir.Type, radix: int) -> None:
    """Join transforms of `done` elements, `radix` at a time, into `left` longer ones."""
    source, target, roots = (k.pointer(type) for _ in range(3))
    done, left, period, is_inverse = (k.argument() for _ in range(4))
    x, y, step = _Signals(source, is_inverse), _Signals(target, is_inverse), period // (done * radix)
    for i in k.loop(left):
        for s, z in enumerate(_butterfly([x[q * left + i] for q in range(radix)])):
            y[s * done * left + i] = z
    for j in k.loop(1, done):
        turns = [_root(roots, q * j * step, period) for q in range(1, radix)]
        for i in k.loop(left):
            first, *others = [x[(j * radix + q) * left + i] for q in range(radix)]
            for s, z in enumerate(_butterfly([first, *map(_times, others, turns)])):
                y[(j + s * done) * left + i] = z
    k.finish()


def _mirror(buffer: Pointer, roots: Pointer, n: Value, *, is_inverse: bool) -> None:
    """From the transform of `n` pairs to twice the first `n + 1` frequencies of their real signal, or back."""
    k, z = buffer.k, _Signals(buffer)
    zero, first = k.constant(0, buffer.type, z.lanes), z[0]
    if is_inverse:
        z[0] = Complex(first.real + z[n].real, first.real - z[n].real)
    else:
        z[0], z[n] = Complex(2 * (first.real + first.imag), zero), Complex(2 * (first.real - first.imag), zero)
    for j in k.loop(1, n // 2 + 1):
        a, b, w = z[j], z[n - j], _root(roots, j, 2 * n)
        even, odd = Complex(a.real + b.real, a.imag - b.imag), Complex(a.real - b.real, a.imag + b.imag)
        odd = _turned(_times(odd, Complex(-w.real, w.imag) if is_inverse else w))
        z[j], z[n - j] = _plus(even, odd), Complex(even.real - odd.real, odd.imag - even.imag)


def _read(lines: Lines, holds: Holds, n: Value, buffer: Pointer) -> None:
    k, z = lines.k, _Signals(buffer)
    if holds == "pairs" or (holds == "complex" and lines.lie == "along"):
        return lines.read(k.constant(0), 2 * n, buffer)
    if holds == "real":
        lines.read(k.constant(0), n, reals := buffer + n * z.lanes)
    for j in k.loop(n):
        start = lines.start + j * lines.along
        if holds == "real":
            z[j] = Complex((reals + j * z.lanes).load(z.lanes), k.constant(0, buffer.type, z.lanes))
        elif lines.lie == "abreast" and lines.width is None:
            z[j] = _separated(start.load(2 * z.lanes))
        else:
            z[j] = Complex(*[(start + part).load(z.lanes, lines.width, lines.across) for part in (0, 1)])


def _write(lines: Lines, holds: Holds, n: Value, buffer: Pointer) -> None:
    k, z = lines.k, _Signals(buffer)
    if holds == "pairs" or lines.lie == "along":
        return lines.write(k.constant(0), 2 * n, buffer)
    for j in k.loop(n):
        start = lines.start + j * lines.along
        if lines.lie == "abreast" and lines.width is None:
            start.store(_interleaved(z[j]))
        else:
            for part, value in enumerate(z[j]):
                (start + part).store(value, lines.width, lines.across)


@kernel
def fourier(k: Builder, type: ir.Type, holds: tuple[Holds, ...], lies: tuple[Lie, ...]) -> None:
    """The table of passes has each one's radix and its kernel's address."""
    task, lanes = Task(k), k.target.lanes(type)
    pointers, roots, scale = [task.pointer(type) for _ in holds], task.pointer(type), task.operand().bits_as(ir.f64)
    tiles, passes, (pass_count, n, size, per_chunk, is_inverse) = task.space(3), task.table(), task.params(5)
    alongs, acrosses, room = task.params(2), task.params(2), (2 * n + 2) * lanes
    buffers, period = task.scratch(type, 2 * room), n * (1 + ("pairs" in holds))
    lengths = [n + int(other == "pairs") for other in reversed(holds)]
    for _, (*offsets, first_line) in tiles.walk(*task.share(task.chunk, per_chunk, tiles.count)):
        width, done, here = k.min(size - first_line, lanes), k.var(1), k.var(0)
        for few in widths(width, lanes):
            source = Lines(pointers[0] + offsets[0], acrosses[0], alongs[0], lies[0], lanes, few)
            _read(source, holds[0], lengths[0], buffers)
        if holds[1] == "pairs":
            _mirror(buffers, roots, n, is_inverse=True)
        for turn in k.loop(pass_count):
            radix = passes[2 * turn]
            operands = buffers + here, buffers + (room - here), roots
            k.call(passes[2 * turn + 1], *operands, done, n // (done * radix), period, is_inverse)
            done *= radix
            here.set(room - here)
        if holds[0] == "pairs":
            _mirror(buffers + here, roots, n, is_inverse=False)
        with k.when(scale != 1):
            for i in k.loop(here, here + 2 * lengths[1] * lanes, lanes):
                (buffers + i).store((buffers + i).load(lanes) * scale.to(type))
        for few in widths(width, lanes):
            target = Lines(pointers[1] + offsets[1], acrosses[1], alongs[1], lies[1], lanes, few)
            _write(target, holds[1], lengths[1], buffers + here)
    task.done()
