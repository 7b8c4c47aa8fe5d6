import math
import operator

import numpy as np
import pytest
from support import array, assert_close, check, draw

import lamina

_SAME_NAME = "add floor_divide true_divide remainder fmod maximum minimum atan2 hypot copysign"
BINARY = {name: getattr(np, name) for name in _SAME_NAME.split()}
BINARY |= {"sub": np.subtract, "mul": np.multiply, "div": np.divide}
EXACT = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
EXACT |= {f"{kind}_{x}": getattr(np, f"{kind}_{x}") for kind in ("bitwise", "logical") for x in ("and", "or", "xor")}
EXACT |= {name: getattr(np, name) for name in ("bitwise_left_shift", "bitwise_right_shift", "floor_divide", "fmod")}

COMPOSITES = {
    "add": (lambda a, b, c: a.add(b, alpha=3), lambda a, b, c: a + 3 * b),
    "sub": (lambda a, b, c: a.sub(b, alpha=0.5), lambda a, b, c: a - b / 2),
    "div trunc": (lambda a, b, c: a.div(b, rounding_mode="trunc"), lambda a, b, c: np.trunc(a / b)),
    "div floor": (lambda a, b, c: a.div(b, rounding_mode="floor"), lambda a, b, c: a // b),
    "pow": (lambda a, b, c: a.abs() ** b + 2**c, lambda a, b, c: abs(a) ** b + 2**c),
    "addcmul": (lambda a, b, c: a.addcmul(b, c, value=2), lambda a, b, c: a + 2 * b * c),
    "addcdiv": (lambda a, b, c: a.addcdiv(b, c, value=2), lambda a, b, c: a + 2 * b / c),
    "lerp": (lambda a, b, c: a.lerp(b, c).lerp(b, 0.75), lambda a, b, c: (a + c * (b - a)) / 4 + 0.75 * b),
    "clamp": (lambda a, b, c: a.clamp(b, c), lambda a, b, c: np.minimum(np.maximum(a, b), c)),
    "one bound": (lambda a, b, c: a.clamp_min(0.1) + b.clamp_max(0), lambda a, b, c: a.clip(0.1) + b.clip(None, 0)),
    "where": (lambda a, b, c: lamina.where(c > 0, a, b), lambda a, b, c: np.where(c > 0, a, b)),
    "masked_fill": (lambda a, b, c: a.masked_fill(b > 0, c[0, 0]), lambda a, b, c: np.where(b > 0, c[0, 0], a)),
    "complex": (lambda a, b, c: lamina.complex(a, b) / c, lambda a, b, c: (a + 1j * b) / c),
}


@pytest.mark.parametrize("name", BINARY)
def test_binary_functions_broadcast(name):
    check(getattr(lamina, name), BINARY[name], draw(2, 1), draw(3))


@pytest.mark.parametrize("name", EXACT)
def test_integers(name):
    a, b = (lamina.tensor(x, device="reference") for x in ([[-7], [0], [2], [9]], [1, 2, 4]))
    check(getattr(lamina, name), EXACT[name], a, b)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"])
def test_operators_take_a_number_on_either_side_and_work_in_place(name):
    apply, x = getattr(operator, name), draw(4).abs()
    for function in (lambda x: apply(x, 1.7), lambda x: apply(1.7, x)):
        check(function, function, x)
    expected = apply(array(x), 1.7)
    assert getattr(operator, "i" + name)(x, 1.7) is x
    assert_close(x, expected)


@pytest.mark.parametrize("name", COMPOSITES)
def test_composites(name):
    check(*COMPOSITES[name], draw(2, 3), draw(3), draw(2, 1))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, -2, 0.5, -0.5, 2.5])
def test_special_exponents(exponent):
    check(lambda x: x**exponent, lambda x: x**exponent, draw(4).exp())


@pytest.mark.parametrize("name", ["add", "sub", "addcmul", "addcdiv", "clamp"])
def test_composites_promote_16_bit_floats_as_operators_do(name):
    def function(a, b):
        return getattr(lamina, name)(a, b, alpha=2) if name in ("add", "sub") else getattr(lamina, name)(a, b, b)

    half = draw(3, dtype=lamina.float16)
    assert function(half, half).dtype is function(half, draw(dtype=lamina.float32)).dtype is lamina.float16
    assert function(half, half.float()).dtype is lamina.float32


def test_nan_passes_through_extremes_and_is_close_only_on_request():
    x, one = (lamina.tensor(values, device="reference") for values in ([math.nan, 1.0], [1.0, 1.0 + 1e-6]))
    for result in (x.maximum(one), one.minimum(x), x.clamp(0, 2), one.clamp(x)):
        assert result.isnan().tolist() == [True, False]
    assert x.isclose(one).tolist() == [False, True]
    assert (x.allclose(x), x.allclose(x, equal_nan=True), x.equal(x), one.equal(one)) == (False, True, False, True)


@pytest.mark.parametrize("place", [(0, 0), (0, 300), (399, 399)])
def test_long_tensors_that_differ_in_one_place(place):
    x = lamina.arange(160_000).view(400, 400)
    y = x.clone()
    assert lamina.equal(x, y) is True
    y[place] = -1
    assert lamina.equal(x, y) is False
