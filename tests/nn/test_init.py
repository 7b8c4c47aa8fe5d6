import math
from statistics import NormalDist

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import nn
from lamina.nn import init


def blank(*shape, dtype=lamina.float64):
    return nn.Parameter(lamina.empty(shape, dtype=dtype, device="reference"))


def test_fills():
    x = blank(2, 3)
    assert init.constant_(x, 2.5) is x and x.is_leaf
    assert_close(x, np.full((2, 3), 2.5))
    assert_close(init.zeros_(x), np.zeros((2, 3)))
    assert_close(init.ones_(x), np.ones((2, 3)))
    assert_close(init.eye_(x), np.eye(2, 3))


# The weight has a fan-in of 200 and a fan-out of 400.
@pytest.mark.parametrize(
    ("fill", "options", "std", "is_uniform"),
    [
        (init.uniform_, {"a": -3, "b": 3}, math.sqrt(3), True),
        (init.normal_, {"std": 2}, 2, False),
        (init.xavier_uniform_, {"gain": 2}, 2 * math.sqrt(2 / 600), True),
        (init.xavier_normal_, {}, math.sqrt(2 / 600), False),
        (init.kaiming_uniform_, {"a": 2}, math.sqrt(2 / 5 / 200), True),
        (init.kaiming_normal_, {"mode": "fan_out", "nonlinearity": "tanh"}, 5 / 3 / 20, False),
    ],
)
def test_spreads(fill, options, std, is_uniform):
    first, second = (array(fill(blank(100, 50, 4), **options, generator=lamina.Generator())) for _ in range(2))
    assert (first == second).all() and abs(first.mean()) < 0.03 * std
    assert first.std() == pytest.approx(std, rel=0.02)
    assert (abs(first).max() <= math.sqrt(3) * std) == is_uniform


@pytest.mark.parametrize(("a", "b"), [(-2, 2), (1, math.inf), (0.9, 1.2), (-math.inf, -9), (3, 4)])
def test_truncated_normal_follows_its_distribution(a, b):
    values, cdf = np.sort(array(init.trunc_normal_(blank(4000), 1, 2, a, b))), NormalDist(1, 2).cdf
    quantiles = (np.array([cdf(x) for x in values]) - cdf(a)) / (cdf(b) - cdf(a))
    assert a < values[0] and values[-1] < b
    assert abs(quantiles - np.linspace(0, 1, 4000)).max() < 0.03


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 2, 2), (0, 3)])
def test_orthogonal(shape):
    matrix = array(init.orthogonal_(blank(*shape), gain=2)).reshape(shape[0], math.prod(shape[1:]))
    gram = matrix @ matrix.T if matrix.shape[0] < matrix.shape[1] else matrix.T @ matrix
    np.testing.assert_allclose(gram, 4 * np.eye(min(matrix.shape)), atol=1e-12)


def test_initialisers_run_on_each_device_in_half_precision(device):
    x = lamina.empty(4, 4, dtype=lamina.bfloat16, device=device)
    assert 0 < abs(array(init.trunc_normal_(x, a=-1, b=1))).max() <= 1
    matrix = array(init.orthogonal_(x))
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(4), atol=0.02)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: init.calculate_gain("swish"), "'swish'"),
        (lambda: init.calculate_gain("leaky_relu", "1"), "slope"),
        (lambda: init.eye_(draw(3)), "matrix"),
        (lambda: init.xavier_normal_(draw(3)), "two dimensions"),
        (lambda: init.kaiming_normal_(draw(3, 3), mode="fan"), "'fan'"),
        (lambda: init.trunc_normal_(draw(3), a=1, b=0), "a <= b"),
        (lambda: init.trunc_normal_(draw(3), mean=1e6), "standard deviations"),
    ],
)
def test_mistakes_are_named(act, message):
    with pytest.raises(ValueError, match=message):
        act()
