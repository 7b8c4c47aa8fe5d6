"""SciPy's incomplete gamma functions, and orthogonal polynomials by their recurrences. All compute in float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from lamina.core.graphs.schedule import Call
from lamina.core.memory.numpy_views import Array
from lamina.core.primitives import special as p
from lamina.core.primitives.host import Routine
from lamina.devices.cpu.runtime.threads import pool

# A function works on this many elements at a time, so that its intermediates stay in the cache.
_PIECE = 1 << 15


def _incomplete_gamma(a: Array, x: Array, *, is_upper: bool, least_difference: float) -> Array:
    """The upper function's own series is thirty times slower, so it is kept for where a difference loses digits."""
    result = special.gammainc(a, x)
    if is_upper:
        result = 1 - result
        is_small = result < least_difference
        result[is_small] = special.gammaincc(a[is_small], x[is_small])
    return result


def _orthogonal_polynomial(x: Array, degree: Array, *, family: str, derivative: int) -> Array:
    """Differentiating the recurrence k times adds k a times the derivative before, so all of them advance together."""
    degree = degree if degree.strides[0] else degree[:1]
    degree = np.where(np.isfinite(degree), np.trunc(degree), -1)
    wanted = set(np.unique(degree).tolist())
    result = np.zeros(np.broadcast_shapes(x.shape, degree.shape))
    previous, current = np.zeros((2, derivative + 1, *x.shape))
    current[0] = 1
    for n in range(int(max(wanted, default=-1)) + 1):
        if n in wanted:
            np.copyto(result, current[-1], where=degree == n)
        a, b, c = p.RECURRENCES[family](n)
        previous, current = current, (a * x + b) * current - c * previous
        for k in range(1, derivative + 1):
            current[k] += k * a * previous[k - 1]
    return result


_FUNCTIONS: dict[object, Callable[..., Array]] = {
    p.incomplete_gamma: _incomplete_gamma,
    p.orthogonal_polynomial: _orthogonal_polynomial,
}


def routine_for(call: Call, threads: int) -> Routine:
    function, result = _FUNCTIONS[call.primitive], call.outputs[0].spec
    if call.primitive is p.incomplete_gamma:
        function = partial(function, least_difference=0.02 if result.dtype.itemsize == 8 else 1e-6)
    pieces = [(start, min(start + _PIECE, result.numel)) for start in range(0, result.numel, _PIECE)]

    def routine(results: Sequence[Array], *operands: Array, **params: Any) -> None:
        roles: Any = [["writeonly"], *[["readonly"]] * len(operands)]

        def fill(piece: tuple[int, int]) -> None:
            flags: Any = ["buffered", "delay_bufalloc", "external_loop", "ranged"]
            arrays, dtypes = [results[0], *operands], [np.float64] * len(roles)
            runs = np.nditer(arrays, flags, roles, dtypes, casting="unsafe", buffersize=piece[1] - piece[0])
            runs.iterrange = piece  # type: ignore[misc]
            with np.errstate(all="ignore"), runs:
                for values, *parts in runs:
                    values[...] = function(*parts, **params)

        pool.for_each(fill, pieces, threads)

    return routine
