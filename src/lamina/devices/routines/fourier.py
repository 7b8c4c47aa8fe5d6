"""The Fourier transforms, on SciPy's pocketfft."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import scipy.fft

from lamina.core.host import Array
from lamina.core.primitives import fourier as p
from lamina.core.schedule import Call
from lamina.devices.routines import Routine

_ELEMENTS_PER_THREAD = 1 << 16
# SciPy's `norm` for each power of the size that a transform divides by.
_FORWARD, _INVERSE = {0: "backward", 0.5: "ortho", 1: "forward"}, {0: "forward", 0.5: "ortho", 1: "backward"}

Dims = tuple[int, ...]


def _in_place(x: Array, dims: Dims, is_inverse: bool, power: float, workers: int) -> None:
    transform, norms = (scipy.fft.ifftn, _INVERSE) if is_inverse else (scipy.fft.fftn, _FORWARD)
    result = transform(x, axes=dims, norm=norms[power], overwrite_x=True, workers=workers)
    if result.ctypes.data != x.ctypes.data:  # SciPy may overwrite, but does not promise to
        x[...] = result


def _fft(results: Sequence[Array], x: Array, *, dims: Dims, is_inverse: bool, power: float, workers: int) -> None:
    results[0][...] = x
    _in_place(results[0], dims, is_inverse, power, workers)


def _rfft(results: Sequence[Array], x: Array, *, dims: Dims, power: float, workers: int) -> None:
    results[0][...] = scipy.fft.rfftn(x, axes=dims, norm=_FORWARD[power], workers=workers)


def _irfft(results: Sequence[Array], x: Array, *, dims: Dims, length: int, power: float, workers: int) -> None:
    sizes = [results[0].shape[dim] for dim in dims]
    results[0][...] = scipy.fft.irfftn(x, sizes, dims, norm=_INVERSE[power], workers=workers)


_ROUTINES: dict[object, Routine] = {p.fft: _fft, p.rfft: _rfft, p.irfft: _irfft}


def routine_for(call: Call, threads: int) -> Routine:
    workers = max(min(threads, call.inputs[0].spec.numel // _ELEMENTS_PER_THREAD), 1)
    return partial(_ROUTINES[call.primitive], workers=workers)
