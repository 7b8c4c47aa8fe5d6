import math

import numpy as np
import pytest
from support import check, draw

import lamina

OVER_MANY = {name: getattr(np, name) for name in ("sum", "mean", "amax", "amin")} | {
    "var": lambda x, **options: x.var(ddof=1, **options),
    "std": lambda x, **options: x.std(ddof=1, **options),
    "logsumexp": lambda x, **options: np.log(np.exp(x).sum(**options)),
    "norm": np.linalg.vector_norm,
}


def check_along(name, expected, x, dim, keepdim):
    check(lambda x: getattr(x, name)(dim=dim, keepdim=keepdim), lambda x: expected(x, axis=dim, keepdims=keepdim), x)


@pytest.mark.parametrize(("dim", "keepdim"), [(None, False), (1, True), ((-1, 0), False)])
@pytest.mark.parametrize("name", OVER_MANY)
def test_over_any_dimensions(name, dim, keepdim):
    check_along(name, OVER_MANY[name], draw(2, 3, 2), dim, keepdim)


@pytest.mark.parametrize(("dim", "keepdim"), [(None, False), (0, True), (-1, False)])
@pytest.mark.parametrize("name", ["prod", "argmax", "argmin", "any", "all"])
def test_over_one_dimension_with_zeros(name, dim, keepdim):
    x = lamina.tensor([[0.0, 2, 3], [0, 0, -1], [4, 5, 0.5]], dtype=lamina.float64, device="reference")
    check_along(name, getattr(np, name), x, dim, keepdim)


@pytest.mark.parametrize("order", [0, 1, 3, -1.5, math.inf, -math.inf])
def test_norms(order):
    check(lambda x: x.norm(order, 1), lambda x: np.linalg.vector_norm(x, ord=order, axis=1), draw(2, 4))


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes_with_indices(name):
    function, x = getattr(lamina, name), draw(3, 4)
    check(function, getattr(np, name), x)
    check(lambda x: function(x, 1).values, lambda x: getattr(np, name)(x, 1), x)
    check(lambda x: function(x, 0, True).indices, lambda x: getattr(np, "arg" + name)(x, 0, keepdims=True), x)
    check(function, getattr(np, name + "imum"), x, draw(4))


def test_corrections_and_counts():
    check(lambda x: x.var(0, unbiased=False), lambda x: x.var(0), draw(4, 2))
    check(lambda x: x.std(correction=2), lambda x: x.std(ddof=2), draw(5))
    check(lambda x: (x > 0).count_nonzero(1), lambda x: np.count_nonzero(x > 0, 1), draw(3, 4))


def test_small_integers_sum_in_int64():
    x = lamina.full((3,), 200, dtype=lamina.uint8, device="reference")
    assert (x.sum().item(), x.prod().item(), x.sum(dtype=lamina.uint8).item()) == (600, 8_000_000, 88)


def test_ties_share_the_gradient_of_amax_and_not_that_of_max():
    x = lamina.tensor([1.0, 3, 3], device="reference", requires_grad=True)
    assert lamina.autograd.grad(x.amax(), x)[0].tolist() == [0, 0.5, 0.5]
    assert lamina.autograd.grad(x.max(0).values, x)[0].tolist() == [0, 1, 0]


def test_stability_at_the_edges():
    x = lamina.tensor([[1000.0, 1000], [-math.inf, -math.inf]], device="reference")
    assert x.logsumexp(1).tolist() == [pytest.approx(1000 + math.log(2)), -math.inf]
    zeros = lamina.zeros(2, device="reference", requires_grad=True)
    assert lamina.autograd.grad(zeros.norm() + zeros.std(), zeros)[0].tolist() == [0, 0]
