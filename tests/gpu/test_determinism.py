"""Terms of very different sizes give another float32 sum in any other order, so these compare bits with a loop's."""

import numpy as np
import pytest
from support import array, assert_close

import lamina
from lamina import nn
from lamina.devices.gpu import deterministic_sums

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def deterministic():
    lamina.use_deterministic_algorithms(True)
    yield
    lamina.use_deterministic_algorithms(False)


def terms(*shape):
    return (rng.standard_normal(shape) * 10.0 ** rng.integers(-4, 5, shape)).astype(np.float32)


def added_in_order(base, where, values):
    total = base.copy()
    np.add.at(total, where, values)
    return total


@pytest.mark.parametrize("wrap", [lambda f: f, lamina.compile], ids=["eager", "compiled"])
def test_repeated_indices_add_in_their_order(device, wrap):
    base, values = terms(4, 5, 3), terms(4, 700, 3)
    index, other, each = rng.integers(0, 5, 700), rng.integers(-4, 4, 700), rng.integers(0, 5, values.shape)
    x, v, i, j, e = (lamina.tensor(each, device=device) for each in (base, values, index, other, each))
    grid = np.indices(values.shape)
    for compute, expected in (
        (lambda: x.index_add(1, i, v), added_in_order(base, (slice(None), index), values)),
        (lambda: x.index_put((j, i), v[0], accumulate=True), added_in_order(base, (other, index), values[0])),
        (lambda: x.clone().scatter_add_(1, e, v), added_in_order(base, (grid[0], each, grid[2]), values)),
    ):
        np.testing.assert_array_equal(array(wrap(compute)()), expected)


def test_the_setting_reaches_a_backward_that_was_planned_without_it(device):
    index, grad = rng.integers(0, 3, 900), terms(900, 4)
    table = nn.Embedding(3, 4, device=device)
    for is_required in (False, True):
        lamina.use_deterministic_algorithms(False)
        table.weight.grad, rows = None, table(lamina.tensor(index, device=device))
        lamina.use_deterministic_algorithms(is_required)
        rows.backward(lamina.tensor(grad, device=device))
    np.testing.assert_array_equal(array(table.weight.grad), added_in_order(np.zeros((3, 4), "f"), index, grad))


def test_a_run_goes_on_from_one_launch_to_the_next(device, monkeypatch):
    monkeypatch.setattr(deterministic_sums, "_MOST_TERMS", 100)
    base, index, values = terms(3), rng.integers(0, 3, 1003), terms(1003)
    x, i, v = (lamina.tensor(each, device=device) for each in (base, index, values))
    np.testing.assert_array_equal(array(x.index_add_(0, i, v)), added_in_order(base, index, values))


@pytest.mark.parametrize("dtype", [lamina.complex64, lamina.bfloat16])
def test_other_dtypes(device, dtype):
    index, values = lamina.arange(600) % 2, (lamina.arange(600) % 3).to(dtype)
    total = lamina.zeros(2, dtype=dtype, device=device).index_add(0, index.to(device), values.to(device))
    assert_close(total, lamina.full((2,), 300, dtype=dtype))


def test_a_bad_index_still_raises_and_writes_nothing(device):
    x, index = lamina.zeros(3, device=device), lamina.tensor([1, 1, 3], device=device)
    for add in (x.index_add, x.index_add_):
        add(0, index, lamina.arange(3.0, device=device))
        with pytest.raises(IndexError, match="index 3 is out of range"):
            x.tolist()
    assert x.tolist() == [0, 0, 0]


def test_nothing_is_chosen_by_a_clock(device, monkeypatch):
    monkeypatch.setattr("lamina.compiler.tuning._winner", lambda *_: pytest.fail("it measured"))
    a = lamina.ones(41, 35, device=device)
    assert lamina.compile(lambda a: a @ a.T, mode="max-autotune")(a).unique().tolist() == [35]
