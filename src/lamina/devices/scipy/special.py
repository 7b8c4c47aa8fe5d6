"""The rarer special functions: SciPy's, and orthogonal polynomials by their recurrences. All compute in float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from lamina.core.graphs.schedule import Call
from lamina.core.memory.numpy_views import Array
from lamina.core.primitives import special as p
from lamina.core.primitives.host import Routine

# A function works on this many elements at a time, so that its intermediates stay in the cache.
_PIECE = 1 << 15


def _airy(x: Array, *, is_slope: bool) -> Array:
    # SciPy gives up far to the right, where both have long been zero.
    return np.where(np.isfinite(x) & (x > 200), 0, special.airy(x)[is_slope])


# Orders 0 and 1 have routines of their own, which are several times quicker than the one for any order.
_BESSEL = {
    "j": (special.j0, special.j1, special.jv),
    "y": (special.y0, special.y1, special.yn),
    "k": (special.k0, special.k1, special.kn),
    "scaled_k": (special.k0e, special.k1e, special.kve),
}


def _bessel(x: Array, *, kind: str, order: int) -> Array:
    return _BESSEL[kind][order](x) if order < 2 else _BESSEL[kind][2](order, x)


def _incomplete_gamma(a: Array, x: Array, *, is_upper: bool) -> Array:
    return (special.gammaincc if is_upper else special.gammainc)(a, x)


# The a, b and c of P[n + 1] = (a x + b) P[n] - c P[n - 1], where P[0] is 1 and P[-1] is 0.
_RECURRENCES: dict[str, Callable[[int], tuple[float, float, float]]] = {
    "chebyshev_t": lambda n: (2 if n else 1, 0, 1),
    "chebyshev_u": lambda n: (2, 0, 1),
    "chebyshev_v": lambda n: (2, 0 if n else -1, 1),
    "chebyshev_w": lambda n: (2, 0 if n else 1, 1),
    "hermite_h": lambda n: (2, 0, 2 * n),
    "hermite_he": lambda n: (1, 0, n),
    "laguerre_l": lambda n: (-1 / (n + 1), (2 * n + 1) / (n + 1), n / (n + 1)),
    "legendre_p": lambda n: ((2 * n + 1) / (n + 1), 0, n / (n + 1)),
}


def _orthogonal_polynomial(x: Array, degree: Array, *, family: str, derivative: int) -> Array:
    """Differentiating the recurrence k times adds k a times the derivative before, so all of them advance together."""
    degree = np.where(np.isfinite(degree), np.trunc(degree), -1)
    wanted = set(np.unique(degree).tolist())
    result = np.zeros(np.broadcast_shapes(x.shape, degree.shape))
    previous, current = np.zeros((2, derivative + 1, *x.shape))
    current[0] = 1
    for n in range(int(max(wanted, default=-1)) + 1):
        if n in wanted:
            np.copyto(result, current[-1], where=degree == n)
        a, b, c = _RECURRENCES[family](n)
        previous, current = current, (a * x + b) * current - c * previous
        for k in range(1, derivative + 1):
            current[k] += k * a * previous[k - 1]
    return result


_FUNCTIONS: dict[object, Callable[..., Array]] = {
    p.airy: _airy,
    p.bessel: _bessel,
    p.incomplete_gamma: _incomplete_gamma,
    p.orthogonal_polynomial: _orthogonal_polynomial,
}


def routine_for(call: Call, threads: int) -> Routine:
    function = _FUNCTIONS[call.primitive]

    def routine(results: Sequence[Array], *operands: Array, **params: Any) -> None:
        roles: Any = [["writeonly"], *[["readonly"]] * len(operands)]
        pieces = np.nditer(
            [results[0], *operands],
            ["buffered", "external_loop", "zerosize_ok"],
            roles,
            [np.float64] * (1 + len(operands)),
            casting="unsafe",
            buffersize=_PIECE,
        )
        with np.errstate(all="ignore"), pieces:
            for result, *parts in pieces:
                result[...] = function(*parts, **params)

    return routine
