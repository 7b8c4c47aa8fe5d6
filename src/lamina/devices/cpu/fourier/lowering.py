"""Launches for a transform. SciPy takes the lengths with a large prime factor, and real signals of odd length."""

from __future__ import annotations

import math

from lamina.core import dtypes, layout, primitives
from lamina.core.graphs.extent import decided
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives import fft as p
from lamina.core.spec import Spec
from lamina.devices.common import elements
from lamina.devices.common.lowered import number
from lamina.devices.common.regions import copy, lower_single
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count
from lamina.devices.cpu.fourier import stockham
from lamina.devices.cpu.lines import lie_of, take_lanes
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import space
from lamina.kernel.target import host_target

_RADICES = (4, 2, 3, 5, 7, 11, 13)
# A longer signal is folded into a matrix: to stay in the cache, or if there are too few of them to fill the lanes.
_LONGEST, _LONGEST_OF_FEW = 1 << 14, 1 << 8


def _radices(n: int) -> tuple[int, ...] | None:
    found = []
    for radix in _RADICES:
        while n % radix == 0:
            found.append(radix)
            n //= radix
    return tuple(found) if n == 1 else None


def _transform(program: CpuProgram, call: Call, places: list[Place], dim: int, n: int, scale: float) -> None:
    """Along one dimension, of `n` elements. The places may be the same."""
    real, is_real = dtypes.real_of(places[0].spec.dtype), [not x.spec.dtype.is_complex for x in places]
    is_paired = any(is_real) and call.primitive is not p.fft
    is_inverse = call.params.get("is_inverse", call.primitive is p.irfft)
    holds: list[stockham.Holds] = ["complex" if not each else "pairs" if is_paired else "real" for each in is_real]
    type, points = elements.STORED[real], n // (1 + is_paired)
    lanes, radices = host_target().lanes(type), decided(_radices, points)
    dims = [Dim(size, strides) for size, strides in zip(places[0].spec.shape, zip(*[x.spec.strides for x in places]))]
    alongs = dims.pop(dim).strides
    outer = coalesce(sorted(dims, key=lambda each: -abs(each.strides[-1])))
    size, acrosses = take_lanes(outer, 2, range(len(outer)))
    lies = [lie_of(*steps, lanes) for steps in zip(acrosses, alongs)]

    def in_reals(strides: tuple[int, ...]) -> list[int]:
        return [step * (2 - each) for step, each in zip(strides, is_real)]

    tiles = [Dim(each.size, (*in_reals(each.strides), 0)) for each in outer]
    tiles.append(Dim(ceil_div(size, lanes), tuple([lanes * step for step in (*in_reals(acrosses), 1)])))
    work, roots = points * (8 + 4 * len(radices)), program.temporary(real, (2, n))
    per_chunk, passes = items_per_chunk(count(tiles), work), [stockham.fourier_pass(type, radix) for radix in radices]
    table = [word for radix, each in zip(radices, passes) for word in (radix, each.address)]
    steps = [1 if lie == "along" else step for lie, step in zip(lies, in_reals(alongs))]
    program.launch(stockham.roots_of_unity(type), [roots], [n], chunks=1, work=n)
    program.launch(
        stockham.fourier(type, tuple(holds), tuple(lies)),
        [*places, roots, number(scale / (1 + (holds[0] == "pairs")))],
        [space(tiles, 3), table, len(radices), points, size, per_chunk, is_inverse, *steps, *in_reals(acrosses)],
        chunks=ceil_div(count(tiles), per_chunk),
        work=count(tiles) * work,
        scratch_bytes=4 * (points + 1) * lanes * type.size,
        callees=passes,
    )


def _folding(n: int) -> int:
    """The rows of a matrix with `n` elements that is nearly square. If 4 divides `n`, both sides are even."""
    sides = [side for side in range(2, math.isqrt(n) + 1) if n % side == 0]
    return max(sides, key=lambda side: (side % 2 == n // side % 2 == 0, side))


def _folded(x: Place, dim: int, rows: int, columns: int, *, is_by_rows: bool) -> Place:
    """The lines of `x` as matrices in its last two dimensions, filled by rows or by columns."""
    shape, strides, step = (
        layout.replace_at(x.spec.shape, dim),
        layout.replace_at(x.spec.strides, dim),
        x.spec.strides[dim],
    )
    steps = (columns * step, step) if is_by_rows else (step, rows * step)
    return x.restrided((*shape, rows, columns), (*strides, *steps))


def _part(x: Place, rows: range, columns: range) -> Place:
    *strides, down, across = x.spec.strides
    shape, skip = (*x.spec.shape[:-2], len(rows), len(columns)), rows.start * down + columns.start * across
    return x.restrided(shape, (*strides, down * rows.step, across * columns.step), skip)


def _mirror(program: CpuProgram, half: Place, whole: Place, *, is_to_half: bool) -> None:
    """Copy between a real signal's frequencies, folded by columns, and all the columns of the upper rows of that."""
    rows, columns = half.spec.shape[-2], whole.spec.shape[-1]
    upper, left = range(rows // 2 + 1), range(columns // 2)
    pairs = [((upper, left),) * 2, ((range(1), range(columns // 2, columns // 2 + 1)),) * 2]
    # Frequency n - f is the conjugate of frequency f.
    lower = range(rows - 1, rows // 2 - (not is_to_half), -1)
    pairs.append(((lower, left), (range(1, 1 + len(lower)), range(columns - 1, columns // 2 - 1, -1))))
    if not is_to_half:
        pairs.append(((range(1), range(1, columns // 2)), (range(1), range(columns - 1, columns // 2, -1))))
    for turn, (own, other) in enumerate(pairs):
        source, target = (_part(half, *own), _part(whole, *other))[:: -1 if is_to_half else 1]
        if turn < 2:
            copy(program, source, target)
        else:
            lower_single(program, Call(primitives.conj, [source], {}, [target]))


def _make_real(program: CpuProgram, x: Place) -> None:
    """Drop what rounding has left in the imaginary parts."""
    real = dtypes.real_of(x.spec.dtype)
    parts = Spec(real, x.spec.device, x.spec.shape, tuple([2 * step for step in x.spec.strides]))
    copy(program, number(0), Place(x.buffer, x.offset + real.itemsize, parts))


def _transform_folded(program: CpuProgram, call: Call, places: list[Place], dim: int, n: int, scale: float) -> None:
    """Transform a matrix's columns and then its rows, which leaves the result by columns. To real signals, go back."""
    rows, is_real = decided(_folding, n), [not x.spec.dtype.is_complex for x in places]
    columns, is_halved = n // rows, any(is_real) and call.primitive is not p.fft
    signal, spectrum = places[::-1] if is_real[1] else places
    signal = _folded(signal, dim, rows, columns, is_by_rows=True)
    spectrum = _folded(spectrum, dim, rows, columns, is_by_rows=False)
    shape = (*signal.spec.shape[:-2], rows // 2 + 1 if is_halved else rows, columns)
    middle, last = program.temporary(spectrum.spec.dtype, shape), len(shape) - 1
    if is_real[1]:
        _mirror(program, spectrum, middle, is_to_half=False)
        _transform(program, call, [middle, middle], last, columns, 1.0)
    else:
        _transform(program, call, [signal, middle], last - 1, rows, 1.0)
    lines, sign = math.prod(shape[:-1]), 1 if call.params.get("is_inverse", call.primitive is p.irfft) else -1
    per_chunk, kernel = items_per_chunk(lines, 8 * columns), stockham.twiddle(elements.STORED[middle.spec.dtype])
    params = lines, per_chunk, shape[-2], columns, n, sign
    program.launch(kernel, [middle], params, chunks=ceil_div(lines, per_chunk), work=8 * middle.spec.numel)
    if is_real[1]:
        return _transform(program, call, [middle, signal], last - 1, rows, scale)
    _transform(program, call, [middle, middle if is_halved else spectrum], last, columns, scale)
    if is_halved:
        _mirror(program, spectrum, middle, is_to_half=True)
        _make_real(program, _part(spectrum, range(1), range(0, columns // 2 + 1, columns // 2)))


def _is_folded(signal: Place, dim: int) -> bool:
    n = signal.spec.shape[dim]
    return n > (_LONGEST if signal.spec.numel >= 4 * n else _LONGEST_OF_FEW)


def lower_transform(program: CpuProgram, call: Call) -> None:
    """The dimension whose signal is real comes first going forward, and last going back."""
    (source,), (result,), dims, is_to_real = call.inputs, call.outputs, call.params["dims"], call.primitive is p.irfft
    signal = result if is_to_real else source
    sizes = [signal.spec.shape[dim] for dim in dims]
    if source.buffer < 0 or not signal.spec.numel or not dims or None in [decided(_radices, n) for n in sizes]:
        return program.run_on_host(call)
    if call.primitive is not p.fft and sizes[-1] % (4 if _is_folded(signal, dims[-1]) else 2):
        return program.run_on_host(call)
    spectrum = program.temporary(source.spec.dtype, source.spec.shape) if is_to_real and len(dims) > 1 else result
    scale = float(math.prod(sizes)) ** -call.params["power"] if call.params["power"] else 1.0
    for done, dim in enumerate(dims if is_to_real else reversed(dims), 1):
        target, factor = (result, scale) if done == len(dims) else (spectrum, 1.0)
        transform = _transform_folded if _is_folded(signal, dim) else _transform
        transform(program, call, [source, target], dim, signal.spec.shape[dim], factor)
        source = target
