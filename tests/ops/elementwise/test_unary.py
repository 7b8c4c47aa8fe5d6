import math

import numpy as np
import pytest
from support import array, assert_close, check, draw

import lamina

_SAME_NAME = """abs sign floor ceil trunc round exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh square reciprocal
    sqrt log log2 log10 log1p asin acos acosh atanh"""
FUNCTIONS = {name: getattr(np, name) for name in _SAME_NAME.split()} | {
    "neg": np.negative,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "frac": lambda x: np.modf(x)[0],
}
INTO_DOMAIN = dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "log1p"], lamina.exp)
INTO_DOMAIN |= dict.fromkeys(["asin", "acos", "atanh"], lamina.tanh) | {"acosh": lambda x: x.exp() + 1}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient_and_every_form(name):
    x = INTO_DOMAIN.get(name, lamina.clone)(draw(2, 3))
    function, expected, out = getattr(lamina, name), FUNCTIONS[name](array(x)), lamina.empty_like(x)
    check(function, FUNCTIONS[name], x)
    assert function(x, out=out) is out
    assert getattr(x, name + "_")() is x
    assert_close(out, expected)
    assert_close(x, expected)


@pytest.mark.parametrize("name", ["abs", "neg", "exp", "square", "reciprocal", "conj", "real", "imag"])
def test_complex(name):
    check(getattr(lamina, name), FUNCTIONS.get(name) or getattr(np, name), draw(3, dtype=lamina.complex128))


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite", "logical_not"])
def test_predicates(name):
    x = lamina.tensor([0.0, -2.0, math.inf, -math.inf, math.nan], device="reference")
    check(getattr(lamina, name), getattr(np, name), x)


def test_rounding_takes_halves_to_even():
    assert lamina.tensor([0.5, 1.5, 2.5, -2.5], device="reference").round().tolist() == [0, 2, 2, -2]
    check(lambda x: x.round(decimals=2), lambda x: x.round(2), draw(5))


def test_integers_stay_integers_where_they_can():
    x = draw(5, dtype=lamina.int16)
    assert {f(x).dtype for f in (lamina.abs, lamina.sign, lamina.floor, lamina.square)} == {lamina.int16}
    assert {f(x).dtype for f in (lamina.exp, lamina.sqrt, lamina.reciprocal)} == {lamina.float32}
    check(lamina.bitwise_not, np.invert, x)
