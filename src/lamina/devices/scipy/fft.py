"""The Fourier transforms, on SciPy's FFT.

SciPy returns new arrays, and touching a large one's pages for the first time costs as much as the transform. So a
batch goes through in slabs, whose temporary arrays stay in cache and are recycled by the allocator. The
pool's threads share the slabs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.fft

from lamina.core.errors import DivisionByZero
from lamina.core.graphs.schedule import Call
from lamina.core.layout import Shape
from lamina.core.memory.numpy_views import Array
from lamina.core.primitives import fft as p
from lamina.core.primitives.host import Routine
from lamina.core.spec import Spec
from lamina.devices.cpu.runtime.threads import pool

_SLAB_BYTES, _ELEMENTS_PER_THREAD = 1 << 19, 1 << 16
# SciPy puts neighbouring signals in the lanes of a vector, so a slab of single ones would be slower.
_SIGNALS_PER_SLAB = 8
# SciPy's `norm` for each power of the size that a transform divides by.
_FORWARD, _INVERSE = {0: "backward", 0.5: "ortho", 1: "forward"}, {0: "forward", 0.5: "ortho", 1: "backward"}

Dims = tuple[int, ...]


def _scipy(name: str, x: Array, sizes: Shape, dims: Dims, **options: Any) -> Array:
    """A transform of a signal that has these `sizes`. SciPy's one-dimensional forms spend less time on arguments."""
    if len(dims) == 1:
        return getattr(scipy.fft, name)(x, sizes[dims[0]], dims[0], **options)
    return getattr(scipy.fft, name + "n")(x, [sizes[dim] for dim in dims], dims, **options)


def _fft(result: Array, x: Array, *, dims: Dims, is_inverse: bool, power: float, workers: int) -> None:
    name, norms = ("ifft", _INVERSE) if is_inverse else ("fft", _FORWARD)
    result[...] = x
    spectrum = _scipy(name, result, x.shape, dims, norm=norms[power], overwrite_x=True, workers=workers)
    if not np.may_share_memory(spectrum, result):  # SciPy may overwrite, but does not promise to
        result[...] = spectrum


def _rfft(result: Array, x: Array, *, dims: Dims, power: float, workers: int) -> None:
    result[...] = _scipy("rfft", x, x.shape, dims, norm=_FORWARD[power], workers=workers)


def _irfft(result: Array, x: Array, *, dims: Dims, length: int, power: float, workers: int) -> None:
    result[...] = _scipy("irfft", x, result.shape, dims, norm=_INVERSE[power], workers=workers)


def _checked_cover(results: Sequence[Array], x: Array, *, name: str) -> None:
    if (is_bare := np.abs(x) < p.LEAST_COVER).any():
        raise DivisionByZero(p.uncovered(name).format(np.nonzero(is_bare)[-1][0]))
    results[0][...] = x


def _slabs(x: Spec, dims: Dims) -> list[tuple[slice, ...]]:
    """Indices that cut the longest dimension that is not transformed."""
    others = [dim for dim in range(len(x.shape)) if dim not in dims]
    if not others or not x.numel:
        return [()]
    dim = max(others, key=lambda each: (x.shape[each], -each))
    elements = x.numel // x.shape[dim]
    signals = elements // max([x.shape[each] for each in dims])
    step = max(_SLAB_BYTES // (elements * x.dtype.itemsize), -(-_SIGNALS_PER_SLAB // signals))
    return [(*[slice(None)] * dim, slice(start, start + step)) for start in range(0, x.shape[dim], step)]


def _by_slabs(
    transform: Callable[..., None], slabs: list[Any], threads: int, results: Sequence[Array], x: Array, **params: Any
) -> None:
    if len(slabs) == 1:
        return transform(results[0], x, workers=threads, **params)
    pool.for_each(lambda slab: transform(results[0][slab], x[slab], workers=1, **params), slabs, threads)


_TRANSFORMS: dict[object, Callable[..., None]] = {p.fft: _fft, p.rfft: _rfft, p.irfft: _irfft}


def routine_for(call: Call, threads: int) -> Routine:
    if call.primitive is p.checked_cover:
        return _checked_cover
    x = call.inputs[0].spec
    threads = max(min(threads, x.numel // _ELEMENTS_PER_THREAD), 1)
    return partial(_by_slabs, _TRANSFORMS[call.primitive], _slabs(x, call.params["dims"]), threads)
