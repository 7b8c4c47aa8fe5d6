import math

import numpy as np
import pytest
from support import check, draw

import lamina

FUNCTIONS = {
    "sort": (lambda x: x.sort().values, np.sort),
    "sort down": (lambda x: x.sort(0, descending=True).values, lambda x: -np.sort(-x, 0)),
    "argsort": (lambda x: x.argsort(0), lambda x: x.argsort(0)),
    "topk": (lambda x: x.topk(2).values, lambda x: -np.sort(-x)[:, :2]),
    "topk smallest": (lambda x: x.topk(1, 0, largest=False).indices, lambda x: x.argmin(0, keepdims=True)),
    "cumsum": (lambda x: x.cumsum(0), lambda x: x.cumsum(0)),
    "cumprod": (lambda x: x.cumprod(-1), lambda x: x.cumprod(-1)),
    "cumsum of booleans": (lambda x: (x > 0).cumsum(1), lambda x: (x > 0).cumsum(1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient(name):
    check(*FUNCTIONS[name], draw(3, 4))


def test_cumprod_through_zeros():
    x = lamina.tensor([[2.0, 0, 3, 0, 5], [0, 2, 3, 4, 5]], dtype=lamina.float64, device="reference")
    check(*FUNCTIONS["cumprod"], x)


def test_sorting_is_stable_and_nan_is_the_largest():
    x = lamina.tensor([0.0, math.nan, -0.0, math.inf, 0.0], device="reference")
    assert x.argsort().tolist() == [0, 2, 4, 3, 1]
    assert x.argsort(descending=True).tolist() == [1, 3, 0, 2, 4]


@pytest.mark.parametrize("clusters", [1 << 40, 3000, 7])
def test_a_long_row_of_even_or_clustered_keys(clusters):
    rng = np.random.default_rng(0)
    keys = rng.integers(clusters, size=70_000) * ((1 << 45) // clusters) + rng.integers(1 << 18, size=70_000)
    assert np.array_equal(lamina.tensor(keys, device="cpu").argsort().numpy(), keys.argsort(kind="stable"))
