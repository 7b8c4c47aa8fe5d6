"""The logarithm of the gamma function, its derivative, and Hurwitz's zeta function, which gives the later ones.

Each steps its argument up to where an asymptotic series holds, and reflects a negative one.
"""

from __future__ import annotations

import math

from lamina.kernel.math import tables
from lamina.kernel.math.floats import constant_like, format_of, horner, in_double, polynomial
from lamina.kernel.math.logarithm import log
from lamina.kernel.math.power import pow
from lamina.kernel.math.trigonometric import sin, tan
from lamina.kernel.values import Value

# Bernoulli's numbers by their even index.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_FAR = 10


def _stirling(x: Value, logarithm: Value) -> Value:
    series = horner(1 / (x * x), [number / (n * (n - 1)) for n, number in _BERNOULLI.items()]) / x
    return x.k.fma(x - 0.5, logarithm - 1, series + (math.log(2 * math.pi) - 1) / 2)


def _positive_lgamma(x: Value) -> Value:
    """Below `_FAR`, from log Γ(2 + t) for |t| up to a half, which keeps the zeros at 1 and 2 sharp."""
    k, whole = x.k, x.k.round(x)
    t, factors = x - whole, k.select(whole == 0, x * (x + 1), k.select(whole == 1, x, 1))
    for n in range(2, _FAR):
        factors = k.select(whole > n, factors * (t + n), factors)
    logarithm = log(k.select(x < _FAR, factors, x))
    near = k.fma(t, polynomial(t, tables.LGAMMA), k.select(whole < 2, -logarithm, logarithm))
    return k.select(x < _FAR, near, _stirling(x, logarithm))


@in_double
def lgamma(x: Value) -> Value:
    """log|Γ(x)|"""
    k = x.k
    result = k.var(_positive_lgamma(abs(x)))
    with k.when(k.any(x < 0)):
        sine = abs(sin(math.pi * (x - k.round(x))))
        reflected = k.select(sine == 0, math.inf, -log(sine / math.pi) - (log(-x) + result))
        result.set(k.select(x < 0, reflected, result))
    return k.select(abs(x) == math.inf, math.inf, result)


@in_double
def digamma(x: Value) -> Value:
    """The derivative of `lgamma`."""
    k = x.k
    start = k.select(x < 0, 1 - x, x)
    # The reciprocals that the steps leave behind, summed over one denominator.
    above, below, far = constant_like(x, 0), constant_like(x, 1), start
    for _ in range(_FAR):
        steps = far < _FAR
        above, below = k.select(steps, k.fma(above, far, below), above), k.select(steps, below * far, below)
        far = k.select(steps, far + 1, far)
    square = 1 / (far * far)
    series = k.fma(square, horner(square, [number / n for n, number in _BERNOULLI.items()]), 0.5 / far)
    result = k.var(log(far) - series - above / below)
    with k.when(k.any(x < 0)):
        rest = x - k.round(x)
        result.set(k.select(x < 0, k.select(rest == 0, math.nan, result - math.pi / tan(math.pi * rest)), result))
    return result.get()


def _inverse_power(x: Value, s: Value) -> Value:
    """x to the power of -s. The small whole powers, which give the gamma function's derivatives, are products."""
    k, is_product = x.k, (s >= 1) & (s <= 4) & (s == x.k.floor(s))
    square = x * x
    result = k.var(1 / (k.select(s >= 3, square, 1) * k.select((s == 2) | (s == 4), square, x)))
    is_product &= (abs(result) < math.inf) & (abs(result) > format_of(x).epsilon ** 4)
    with k.when(k.any(~is_product)):
        result.set(k.select(is_product, result, pow(x, -s)))
    return result.get()


def _positive_zeta(s: Value, q: Value) -> Value:
    """Some terms one by one, and the rest by Euler and Maclaurin's formula."""
    k, count = s.k, 14
    total = k.var(constant_like(q, 0))
    for term in k.loop(count):
        total += _inverse_power(q + (count - 1 - term).to(q.type), s)
    far = q + count
    last, series, rising = _inverse_power(far, s), constant_like(q, 0.5), s / far
    for n, number in _BERNOULLI.items():
        series = k.fma(rising, number / math.factorial(n), series)
        rising = rising * ((s + (n - 1)) / far) * ((s + n) / far)
    return total + k.select(last == 0, 0, last * series) + _inverse_power(far, s - 1) / (s - 1)


@in_double
def zeta(s: Value, q: Value) -> Value:
    """The sum of (q + n)^-s over n from 0. A negative `q` needs a whole `s`. An infinite `s` is as in PyTorch."""
    k, rest = s.k, q - s.k.floor(q)
    result = k.var(_positive_zeta(s, k.select(q < 0, rest, q)))
    with k.when(k.any(q < 0)):  # the negative terms are a difference of two tails, however many there are
        negative = pow(constant_like(s, -1), s) * (_positive_zeta(s, k.ceil(q) - q) - _positive_zeta(s, 1 - q))
        result.set(k.select(q < 0, result + negative, result))
    at_pole = (s == 1) | (~(s < 1) & (q <= 0) & (k.floor(q) == q))
    return k.select(at_pole, math.inf, k.select((s < 1) | ((s == math.inf) & (q > 1)), math.nan, result))
