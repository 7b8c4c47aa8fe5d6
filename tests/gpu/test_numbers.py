"""The types that a GPU may have to emulate, at their edges."""

import numpy as np
import pytest
from devices.comparing import compare

import lamina
from lamina.core import primitives as p


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def integers(rng, count=3000):
    """Of every length, with runs of ones that carry from word to word."""
    x = rng.integers(-(1 << 63), (1 << 63) - 1, count) >> rng.integers(64, size=count)
    return np.where(rng.random(count) < 0.2, (1 << rng.integers(64, size=count)) - 1, x) | 1


@pytest.mark.parametrize("name", ["add", "sub", "mul", "floor_divide", "fmod", "lt", "shift_left", "shift_right"])
def test_64_bit_integers(rng, name):
    other = rng.integers(-2, 67, 3000) if name.startswith("shift") else integers(rng)
    compare(rng, getattr(p, name), integers(rng), other)


@pytest.mark.parametrize("size", [1e-25, 1e19, 5e37])
def test_std_of_values_whose_squares_are_out_of_range(device, size):
    values = np.array([1, -2, 3.0])
    x = lamina.tensor(values * size, dtype=lamina.float32, device=device, requires_grad=True)
    x.std().backward()
    np.testing.assert_allclose(x.std().item(), values.std(ddof=1) * size, rtol=1e-6)
    np.testing.assert_allclose(x.grad.tolist(), (values - values.mean()) / 2 / values.std(ddof=1), rtol=1e-5)


def test_64_bit_integers_round_to_floats_and_back(device, rng):
    x = integers(rng) >> 1
    rounded = lamina.tensor(x, device=device).float()
    assert rounded.tolist() == x.astype(np.float32).tolist()
    assert (rounded * 0.75).long().tolist() == (x.astype(np.float32) * np.float32(0.75)).astype(np.int64).tolist()


def test_every_float16_and_every_tie_between_two(device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = np.concatenate([wide, (wide[1:] + wide[:-1]) / 2, np.float32([65519.99, 65520, 1e30])])
        np.testing.assert_array_equal(lamina.tensor(halves, device=device).float().cpu(), wide)
        np.testing.assert_array_equal(lamina.tensor(ties, device=device).half().cpu(), ties.astype(np.float16))


def test_float_remainders_are_exact(device, rng):
    a, b = (rng.standard_normal((2, 999)) * 10.0 ** rng.integers(-15, 15, (2, 999))).astype(np.float32)
    assert lamina.fmod(*[lamina.tensor(x, device=device) for x in (a, b)]).tolist() == np.fmod(a, b).tolist()


@pytest.mark.parametrize(("name", "low", "high"), [("exp", -80, 80), ("log", 1e-3, 1e4), ("sin", -99, 99)])
def test_functions_over_wide_ranges(device, name, low, high):
    x = np.linspace(low, high, 9999, dtype=np.float32)
    result = getattr(lamina, name)(lamina.tensor(x, device=device)).cpu()
    np.testing.assert_allclose(result, getattr(np, name)(x.astype(float)), 1e-5, 1e-5 * (name == "sin"))


@pytest.mark.parametrize("dtype", [lamina.uint8, lamina.int64, lamina.float16, lamina.float32], ids=str)
def test_many_threads_add_to_a_few_elements(device, dtype):
    index, step = lamina.arange(3000, device=device) % 3, (1 << 31) + 1 if dtype is lamina.int64 else 1
    total = lamina.zeros(5, dtype=dtype, device=device)
    total.index_add_(0, index + 1, lamina.full((3000,), step, dtype=dtype, device=device))
    assert total.tolist() == [0, *[1000 % 256 if dtype is lamina.uint8 else 1000 * step] * 3, 0]


def test_a_literal_zero_is_not_optimized_away(device):
    x = lamina.tensor([1.0, 0.0, np.inf], device=device)
    times, over = lamina.fused(lambda x: (x * 0, x / 0))(x)
    np.testing.assert_array_equal([times.tolist(), over.tolist()], [[0, 0, np.nan], [np.inf, np.nan, np.inf]])
