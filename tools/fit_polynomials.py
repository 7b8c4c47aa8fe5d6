"""Fit the polynomials of `lamina.kernel.math`, and print the module that holds them.

python tools/fit_polynomials.py > src/lamina/kernel/math/tables.py
"""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from mpmath import mp

mp.dps = 80
Real: TypeAlias = Any
Sample: TypeAlias = Callable[[Real], tuple[Real, Real, Real]]

NODES = 200
LAWSON_STEPS = 40


class Format(NamedTuple):
    name: str
    precision: int
    largest_exponent: int


F32, F64 = Format("f32", 24, 128), Format("f64", 53, 1024)


class Fit(NamedTuple):
    """A polynomial P. At a point of `interval`, `sample` gives P's argument, its ideal value, and an error's weight.

    The weight turns an error in P into the relative error of the function that uses it. For one that oscillates, that
    is relative to its amplitude.
    """

    name: str
    meaning: str
    interval: tuple[float, float]
    sample: Sample
    terms: dict[Format, int]


def exp(r: Real) -> tuple[Real, Real, Real]:
    return r, (mp.expm1(r) - r) / r**2, r**2 / abs(mp.expm1(r))


def exp2(r: Real) -> tuple[Real, Real, Real]:
    return r, (2**r - 1) / r, abs(r) / 2**r


def log(f: Real) -> tuple[Real, Real, Real]:
    return f, (mp.log1p(f) - f) / f**2, f**2 / abs(mp.log1p(f))


def atanh(s: Real) -> tuple[Real, Real, Real]:
    return s**2, (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5, s**5 / (2 * mp.atanh(s))


def cos(r: Real) -> tuple[Real, Real, Real]:
    return r**2, (mp.cos(r) - 1 + r**2 / 2) / r**4, r**4 / mp.cos(r)


def odd(f: Callable[[Real], Real]) -> Sample:
    return lambda x: (x**2, (f(x) - x) / x**3, x**3 / f(x))


def erf(x: Real) -> tuple[Real, Real, Real]:
    return x**2, mp.erf(x) / x - 1, x / mp.erf(x)


def erf_root(x: Real) -> tuple[Real, Real, Real]:
    # The weight is linearized, so it is kept from vanishing where erfc does.
    root = mp.root(mp.erfc(x), 8)
    return x, 8 * (1 - root) / x - 1, x * (mp.erfc(x) + 1e-8) / (root * mp.erf(x))


def erfc(t: Real) -> tuple[Real, Real, Real]:
    x = 3 * (1 + t) / (1 - t)
    scaled = (1 + 2 * x) * mp.exp(x**2) * mp.erfc(x)
    return t, scaled - 1, 1 / scaled


def erfinv(depth: Callable[[Real], Real]) -> Sample:
    def sample(t: Real) -> tuple[Real, Real, Real]:
        x = mp.sqrt(-mp.expm1(-depth(t)))
        quotient = mp.erfinv(x) / x
        return t, quotient, 1 / quotient

    return sample


def lgamma(t: Real) -> tuple[Real, Real, Real]:
    quotient = mp.loggamma(2 + t) / t
    return t, quotient, 1 / quotient


def near_zero(f: Callable[[Real], Real], end: int) -> Sample:
    """An even function, from zero to `end`. Centring the variable keeps its terms from cancelling."""
    return lambda t: (t, f(end * mp.sqrt((1 + t) / 2)), 1)


def hankel(order: Real, is_odd: bool) -> Sample:
    """Hankel's P, or x times his Q, from 4 on."""

    def sample(t: Real) -> tuple[Real, Real, Real]:
        x = mp.sqrt(32 / (1 + t))
        both = mp.hankel1(order, x) * mp.sqrt(mp.pi * x / 2) * mp.expj((2 * order + 1) * mp.pi / 4 - x)
        return (t, x * both.imag, 1 / x) if is_odd else (t, both.real, 1)

    return sample


def macdonald(order: Real) -> Sample:
    def sample(t: Real) -> tuple[Real, Real, Real]:
        x = 4 / (1 + t)
        return t, mp.besselk(order, x) * mp.exp(x) * mp.sqrt(2 * x / mp.pi), 1

    return sample


def airy(derivative: int) -> Sample:
    return lambda t: (t, mp.airyai(2.75 * t - 0.625, derivative), mp.exp(t + 1))


def near_fits() -> list[Fit]:
    j, y, i, k = mp.besselj, mp.bessely, mp.besseli, mp.besselk
    rows = [
        ("J0", "J₀(x)", 4, lambda x: j(0, x), 12),
        ("J1", "J₁(x) / x", 4, lambda x: j(1, x) / x, 12),
        ("Y0", "Y₀(x) - 2/π log(x) J₀(x)", 4, lambda x: y(0, x) - 2 / mp.pi * mp.log(x) * j(0, x), 13),
        ("Y1", "(Y₁(x) - 2/π (log(x) J₁(x) - 1/x)) / x", 4,
         lambda x: (y(1, x) - 2 / mp.pi * (mp.log(x) * j(1, x) - 1 / x)) / x, 12),
        ("K0", "K₀(x) + log(x/2) I₀(x)", 2, lambda x: k(0, x) + mp.log(x / 2) * i(0, x), 11),
        ("K1", "x (K₁(x) - log(x/2) I₁(x))", 2, lambda x: x * (k(1, x) - mp.log(x / 2) * i(1, x)), 11),
    ]  # fmt: skip
    return [
        Fit(name, f"{meaning} = P(t), x² = {end**2 // 2} (1 + t)", (-1, 1), near_zero(f, end), {F64: terms})
        for name, meaning, end, f, terms in rows
    ]


def far_fits(name: str, order: str) -> list[Fit]:
    number, where = mp.mpf(order), f"of order {order} = P(t),"
    return [
        Fit(f"EVEN_{name}", f"Hankel's P {where} t = 32/x² - 1", (-1, 1), hankel(number, False), {F64: 20}),
        Fit(f"ODD_{name}", f"x times his Q {where} t = 32/x² - 1", (-1, 1), hankel(number, True), {F64: 21}),
        Fit(f"TAIL_{name}", f"√(2x/π) exp(x) K {where} t = 4/x - 1", (-1, 1), macdonald(number), {F64: 24}),
    ]


FITS = [
    Fit("EXP", "exp(r) = 1 + r + r² P(r)", (-0.3467, 0.3467), exp, {F32: 5, F64: 11}),
    Fit("EXP2", "2^r = 1 + r P(r)", (-0.5, 0.5), exp2, {F32: 6, F64: 11}),
    Fit("LOG", "log(1 + f) = f + f² P(f)", (-0.2929, 0.4143), log, {F32: 8}),
    Fit("ATANH", "2 atanh(s) = 2s + 2s³/3 + s⁵ P(s²)", (0, 0.1716), atanh, {F32: 3, F64: 8}),
    Fit("SIN", "sin(r) = r + r³ P(r²)", (0, 0.8), odd(mp.sin), {F32: 3, F64: 6}),
    Fit("COS", "cos(r) = 1 - r²/2 + r⁴ P(r²)", (0, 0.8), cos, {F32: 3, F64: 6}),
    Fit("ASIN", "asin(x) = x + x³ P(x²)", (0, 0.5), odd(mp.asin), {F32: 5, F64: 12}),
    Fit("ATAN", "atan(x) = x + x³ P(x²)", (0, 1), odd(mp.atan), {F32: 8, F64: 20}),
    Fit("SINH", "sinh(x) = x + x³ P(x²)", (0, 1), odd(mp.sinh), {F32: 4, F64: 7}),
    Fit("ERF", "erf(x) = x + x P(x²)", (0, 1), erf, {F64: 12}),
    Fit("ERF_ROOT", "erf(x) = 1 - (1 - v/8)⁸, v = x + x P(x)", (0, 4), erf_root, {F32: 8}),
    Fit("ERFC", "(1 + 2x) exp(x²) erfc(x) = 1 + P(t), t = (x - 3) / (x + 3)", (-1, 0.81), erfc, {F32: 11, F64: 24}),
    Fit(
        "ERFINV", "erfinv(x) = x P(t), -log(1 - x²) = 3 + 3t", (-1, 1), erfinv(lambda t: 3 + 3 * t), {F32: 11, F64: 25}
    ),
    Fit(
        "ERFINV_TAIL",
        "erfinv(x) = x P(t), -log(1 - x²) = (3.25 + t)²",
        (-0.81, 0.85),
        erfinv(lambda t: (3.25 + t) ** 2),
        {F32: 10, F64: 23},
    ),
    Fit("LGAMMA", "log Γ(2 + t) = t P(t)", (-0.5, 0.5), lgamma, {F64: 19}),
    *near_fits(),
    Fit("AIRY", "Ai(x) = P(t), x = 2.75 t - 0.625", (-1, 1), airy(0), {F64: 31}),
    Fit("AIRY_SLOPE", "Ai'(x) = P(t), x = 2.75 t - 0.625", (-1, 1), airy(1), {F64: 31}),
    *[fit for each in [("0", "0"), ("1", "1"), ("THIRD", "1/3"), ("TWO_THIRDS", "2/3")] for fit in far_fits(*each)],
]


def rounded(value: Real, format: Format) -> Real:
    with mp.workprec(format.precision):
        return +value


def chebyshev_nodes(low: float, high: float) -> list[Real]:
    return [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * NODES)) ** 2 for i in range(NODES)]


def least_squares(powers: list[list[Real]], ideal: list[Real], weights: list[Real], degrees: range) -> list[Real]:
    """The coefficients of the given degrees, from the normal equations: there are digits to spare."""
    moments = [mp.fdot(weights, row) for row in powers]
    weighted = [w * y for w, y in zip(weights, ideal)]
    gram = mp.matrix([[moments[i + j] for j in degrees] for i in degrees])
    return list(mp.lu_solve(gram, [mp.fdot(weighted, powers[i]) for i in degrees]))


def solve(fit: Fit, format: Format) -> tuple[list[Real], Real]:
    """Nearly minimax coefficients that the format holds exactly, lowest degree first, and their largest error."""
    terms = fit.terms[format]
    points, ideal, scales = map(list, zip(*map(fit.sample, chebyshev_nodes(*fit.interval))))
    powers = [[x**degree for x in points] for degree in range(2 * terms - 1)]

    def errors(coefficients: Sequence[Real]) -> list[Real]:
        return [scale * abs(mp.fdot(coefficients, row) - y) for row, y, scale in zip(zip(*powers), ideal, scales)]

    # Lawson's iteration: weighting each point by its error, again and again, turns least squares into minimax.
    weights = [scale**2 for scale in scales]
    for _ in range(LAWSON_STEPS):
        weights = [w * e for w, e in zip(weights, errors(least_squares(powers, ideal, weights, range(terms))))]

    # Rounding one coefficient at a time lets the later ones make up for it.
    coefficients, rest = [], ideal
    for degree in range(terms):
        coefficients.append(rounded(least_squares(powers, rest, weights, range(degree, terms))[0], format))
        rest = [y - coefficients[-1] * power for y, power in zip(rest, powers[degree])]
    return coefficients, max(errors(coefficients))


def expansion(value: Real, format: Format, terms: int) -> list[Real]:
    parts: list[Real] = []
    for _ in range(terms):
        parts.append(rounded(value - sum(parts), format))
    return parts


def digits_of_two_over_pi(format: Format) -> list[int]:
    """Enough to leave a full significand after the largest float's whole turns, and its worst cancellation."""
    count = -(-(format.largest_exponent + 2 * format.precision + 16) // format.precision)
    with mp.workprec(2 * count * format.precision):
        return [int(mp.ldexp(2 / mp.pi, (i + 1) * format.precision)) % 2**format.precision for i in range(count)]


def print_table(name: str, comment: str, rows: dict[Format, list[Real]]) -> None:
    print(f"\n# {comment}\n{name} = {{")
    for format, row in rows.items():
        text = ", ".join(str(np.float32(float(x)) if format is F32 else float(x)) for x in row)
        if len(text) > 100:
            text = "\n" + textwrap.indent(textwrap.fill(text + ",", 112), " " * 8) + "\n    "
        print(f"    {format.name}: ({text}),")
    print("}")


def main() -> None:
    print('"""Written by tools/fit_polynomials.py. Polynomials start at degree zero; errors are relative."""\n')
    print("from lamina.kernel.ir import f32, f64\n\n# fmt: off")
    for fit in FITS:
        solved = {format: solve(fit, format) for format in fit.terms}
        errors = ", ".join(f"{float(error):.1e}" for _, error in solved.values())
        comment = f"{fit.meaning} on {list(fit.interval)}; error {errors}"
        print_table(fit.name, comment, {format: row for format, (row, _) in solved.items()})
    for name, meaning, value, terms in [
        ("LN_2", "log(2)", mp.log(2), 2),
        ("LOG2_E", "log2(e)", 1 / mp.log(2), 2),
        ("LOG10_E", "log10(e)", 1 / mp.log(10), 2),
        ("LOG10_2", "log10(2)", mp.log10(2), 2),
        ("TWO_THIRDS", "2/3", mp.mpf(2) / 3, 2),
        ("HALF_PI", "π/2", mp.pi / 2, 3),
    ]:
        print_table(name, f"{meaning} as a sum", {format: expansion(value, format, terms) for format in (F32, F64)})
    digits = {format: digits_of_two_over_pi(format) for format in (F32, F64)}
    print_table("TWO_OVER_PI", "The digits of 2/π, each as wide as a significand", digits)


if __name__ == "__main__":
    main()
