import math
from functools import cache

import numpy as np
import pytest
from kernel.running import assert_identical, elementwise
from mpmath import mp
from scipy import special

from lamina.kernel import math as vector_math
from lamina.kernel.math import ULP_BOUNDS

BINARY = ("atan2", "hypot", "pow", "zeta")
every_function = pytest.mark.parametrize("name", ULP_BOUNDS)
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def run(name, *arrays, lanes=8):
    return elementwise(getattr(vector_math, name), *arrays, lanes=lanes)


def airy(x):
    """SciPy gives up far to the right, where both have long been zero."""
    return np.where(np.isfinite(x) & (x > 200), 0, special.airy(x)[:2])


def far_or(function, x, order, part):
    """Far out SciPy rounds the phase, and two terms of Hankel's expansion are enough."""
    turn = (np.cos(x) + 1j * np.sin(x)) * np.exp(-0.25j * np.pi * (2 * order + 1))
    return np.where(x > 1e6, part(turn * (1 + 0.125j * (4 * order - 1) / x)) * (2 / np.pi) ** 0.5 / x**0.5, function(x))


def in_double(name, *arrays):
    """The platform's own function, which has C99's special cases."""
    function = {
        "erf": np.vectorize(math.erf),
        "erfc": np.vectorize(math.erfc),
        "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
        "pow": np.float_power,
        "erfinv": lambda x: np.copysign(special.erfinv(x), x),
        "i1e": lambda x: np.copysign(special.i1e(x), x),
        "airy_ai": lambda x: airy(x)[0],
        "airy_ai_slope": lambda x: np.where(x > 0, -abs(airy(x)[1]), airy(x)[1]),
        "j0": lambda x: far_or(special.j0, abs(x), 0, np.real),
        "j1": lambda x: np.copysign(1, x) * far_or(special.j1, abs(x), 1, np.real),
        "y0": lambda x: far_or(special.y0, x, 0, np.imag),
        "y1": lambda x: far_or(special.y1, x, 1, np.imag),
        "k0e": lambda x: np.where(abs(x) < 1e-300, np.log(2) - np.log(x) - np.euler_gamma, special.k0e(x)),
        "k1e": lambda x: np.where((x > 0) & (x < 1e-300), 1 / x, special.k1e(x)),
        "lgamma": lambda x: np.select([abs(x) < 1e-300, np.isinf(x)], [-np.log(abs(x)), np.inf], special.gammaln(x)),
        "zeta": lambda s, q: np.where((s == np.inf) & (q > 1), np.nan, special.zeta(s, q)),
    }.get(name) or getattr(np if hasattr(np, name) else special, name)
    return function(*[x.astype(np.float64) for x in arrays])


def precise_erfcx(x):
    with mp.extraprec(2 * max(mp.mag(x), 0)):
        return mp.exp(x * x) * mp.erfc(x) if x < 1e20 else 1 / (x * mp.sqrt(mp.pi))


def precise_erfinv(x):
    """One of Newton's steps doubles the digits of SciPy's answer."""
    y = mp.mpf(special.erfinv(float(x)))
    return y - (mp.erf(y) - x) * mp.exp(y * y) * mp.sqrt(mp.pi) / 2


def precise_ndtri(x):
    y = mp.mpf(special.ndtri(float(x)))
    return y - (mp.ncdf(y) - x) / mp.npdf(y)


def precise_zeta(s, q):
    """mpmath's own error is absolute."""
    with mp.extraprec(int(s * max(mp.mag(q), 0))):
        return mp.zeta(s, q)


def precisely(name, *numbers):
    function = {
        "exp2": lambda x: 2**x,
        "log2": lambda x: mp.log(x, 2),
        "pow": mp.power,
        "erfcx": precise_erfcx,
        "erfinv": precise_erfinv,
        "ndtri": precise_ndtri,
        "zeta": precise_zeta,
        "i0e": lambda x: mp.besseli(0, x) * mp.exp(-abs(x)),
        "i1e": lambda x: mp.besseli(1, x) * mp.exp(-abs(x)),
        "j0": mp.j0,
        "j1": mp.j1,
        "y0": lambda x: mp.bessely(0, x),
        "y1": lambda x: mp.bessely(1, x),
        "k0e": lambda x: mp.besselk(0, x) * mp.exp(x),
        "k1e": lambda x: mp.besselk(1, x) * mp.exp(x),
        "airy_ai": mp.airyai,
        "airy_ai_slope": lambda x: mp.airyai(x, 1),
        "lgamma": lambda x: mp.loggamma(x).real,
    }.get(name) or getattr(mp, name)
    return function(*map(mp.mpf, numbers))


def scale_of_errors(name, x):
    """For a function that reaches zero by cancellation, as the comments in `ULP_BOUNDS` say."""
    if name in ("lgamma", "digamma"):
        return np.fmax(1, abs(in_double(name, 1 + abs(x))))
    if name in ("j0", "j1", "y0", "y1"):
        return np.fmin(1, abs(x) ** -0.5)
    if name.startswith("airy"):
        value, slope = abs(airy(x))
        return abs(x) * slope + value if name == "airy_ai" else x * x * value + slope
    return 0


def errors_in_ulps(name, *arrays):
    """An infinity or NaN, and a zero's sign, have to match exactly."""
    actual, reference, info = run(name, *arrays), in_double(name, *arrays), np.finfo(arrays[0].dtype)
    rounded = reference.astype(actual.dtype)
    finite = np.isfinite(rounded)
    assert_identical(actual[~finite], rounded[~finite])
    zero = (actual == 0) & (rounded == 0)
    assert_identical(actual[zero], rounded[zero])

    smallest = np.fmax(scale_of_errors(name, arrays[0].astype(np.float64)), float(info.tiny))
    exponents = np.frexp(np.maximum(abs(reference), smallest))[1] - 1
    ulps = np.ldexp(1.0, exponents - info.nmant)
    errors = np.where(finite, abs(actual - reference) / ulps, 0)
    if actual.dtype == np.float64:
        # Double precision is no judge of itself. mpmath is, apart from limits, and the signs of zeros.
        ordinary = finite & (reference != 0) & np.all([np.isfinite(x) & (x != 0) for x in arrays], axis=0)
        if name in ("erf", "erfc"):
            ordinary &= abs(arrays[0]) < 30
        with mp.workprec(100):
            for i in np.flatnonzero(ordinary):
                errors[i] = abs(precisely(name, *[x[i] for x in arrays]) - mp.mpf(actual[i])) / mp.mpf(ulps[i])
    return errors


def assert_within_bound(name, *arrays):
    if name.startswith("airy"):  # SciPy gives up far to the left too, where a float32 no longer resolves a wave
        arrays = [x[~(x < -1e5) | np.isinf(x)] for x in arrays]
    errors = errors_in_ulps(name, *arrays)
    worst = errors.argmax()
    assert errors[worst] <= ULP_BOUNDS[name], f"{name}{tuple(x[worst] for x in arrays)}"


def scattered(rng, dtype, n):
    """Every magnitude, and more densely where functions bend, overflow and underflow."""
    info = np.finfo(dtype)
    parts = [
        np.frombuffer(rng.bytes(n * info.bits // 8), dtype),
        rng.uniform(-1, 1, 2 * n),
        rng.uniform(-4, 4, n),
        rng.uniform(-30, 30, n),
        rng.uniform(-1.2, 1.2, n) * info.maxexp,
        1 + rng.normal(size=n) * 2 ** rng.uniform(-info.nmant, 0, n),
        rng.normal(size=n) * 2 ** rng.uniform(-info.nmant, info.nmant, n),
    ]
    return rng.permutation(np.concatenate([part.astype(dtype) for part in parts]))


@cache
def samples(name, dtype):
    rng, n = np.random.default_rng(0), 10_000 if dtype is np.float32 else 100
    arrays = [scattered(rng, dtype, n) for _ in range(1 + (name in BINARY))]
    if name == "pow":  # exponents that spread the results over the whole range, where the logarithm's error tells
        x, y = arrays
        y[::2] = (rng.uniform(-1.2, 1.1, len(x)) * np.finfo(dtype).maxexp / np.log2(abs(x)))[::2]
        y[::4] = np.round(y[::4])
    if name == "zeta":
        arrays = [(1 + 2 ** rng.uniform(-10, 4.95, n)).astype(dtype), (2 ** rng.uniform(-10, 10, n)).astype(dtype)]
    return arrays


def special_values(dtype):
    info = np.finfo(dtype)
    limits = np.array([info.max, info.tiny, info.smallest_subnormal], dtype)
    edges = np.concatenate([np.log(limits), np.log2(limits), np.log(limits) + np.log(dtype(2)), [dtype(1)]])
    odd_and_even = [2.0 ** (info.nmant + 1) - 1, 2.0 ** (info.nmant + 1)]
    plain = np.array([0, 0.5, 2, 2.5, 3, 1000, info.eps, *odd_and_even, *limits, np.inf, np.nan], dtype)
    values = np.concatenate([plain, edges, np.nextafter(edges, dtype(0)), np.nextafter(edges, 2 * edges)])
    return np.concatenate([values, -values])


def test_every_function_has_a_bound():
    assert {*ULP_BOUNDS, "ULP_BOUNDS"} == set(vector_math.__all__)


@every_function
@both_types
def test_accuracy(name, dtype):
    assert_within_bound(name, *samples(name, dtype))


@every_function
@both_types
def test_special_values(name, dtype):
    values = special_values(dtype)
    if name == "zeta":
        values = np.array([-np.inf, -3, 0, 0.5, 1, 2, 2.5, np.inf, np.nan], dtype)
    assert_within_bound(name, *[grid.ravel() for grid in np.meshgrid(*[values] * (1 + (name in BINARY)))])


@every_function
@both_types
def test_a_lane_does_not_depend_on_the_others(name, dtype):
    arrays = [x[:2000] for x in samples(name, dtype)]
    for lanes in (1, 32) if name in ("exp", "log", "erf", "sin") else (1,):
        assert_identical(run(name, *arrays, lanes=lanes), run(name, *arrays))


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
@both_types
def test_angles_that_cancel_most(name, dtype):
    """In each binade, the float closest to a multiple of π/2, which a continued fraction finds."""
    info, angles = np.finfo(dtype), []
    with mp.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, previous, denominator = mp.frac(mp.ldexp(2 / mp.pi, exponent)), 0, 1
            while denominator < 2 ** (info.nmant + 1):
                rest = 1 / mp.frac(rest)
                previous, denominator = denominator, int(rest) * denominator + previous
            angles.append(math.ldexp(previous, exponent))
    assert_within_bound(name, np.array(angles, dtype))


@both_types
def test_results_that_the_type_holds_are_exact(dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype(1), exponents)
    assert_identical(run("exp2", exponents.astype(dtype)), powers)
    assert_identical(run("log2", powers), exponents.astype(dtype))

    decades = range(11 if dtype is np.float32 else 23)
    assert_identical(run("log10", np.array([float(10**n) for n in decades], dtype)), np.array(decades, dtype))

    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(54) if abs(x**y) <= 2 ** (info.nmant + 1)]
    cases += [(x * x, 0.5, x) for x in range(4000)]
    x, y, expected = np.array(cases, dtype).T
    assert_identical(run("pow", x, y), expected)


@pytest.mark.parametrize(("name", "lowest"), [("tanh", -1), ("erf", -1), ("sigmoid", 0)])
@both_types
def test_squashing_functions_reach_their_limits_and_never_pass_them(name, lowest, dtype):
    y = run(name, np.array([-np.inf, -1e4, 1e4, np.inf], dtype))
    assert y.tolist() == [lowest, lowest, 1, 1]
    y = run(name, np.linspace(-45, 45, 1_000_000, dtype=dtype))
    assert lowest <= y.min() and y.max() <= 1


def test_other_types_are_refused():
    with pytest.raises(TypeError, match="takes f32 or f64, got i32"):
        run("exp", np.ones(8, np.int32))
