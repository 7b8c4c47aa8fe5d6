import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina import float32, float64, int64

FACTORIES = [
    ("zeros", (2, 3), np.zeros((2, 3)), float32),
    ("ones", ((),), 1, float32),
    ("full", ([2], 7), [7, 7], int64),
    ("full", ((1,), True), [True], lamina.bool),
    ("arange", (4,), [0, 1, 2, 3], int64),
    ("arange", (5, 0, -2), [5, 3, 1], int64),
    ("arange", (2**60, 2**60 + 2), [2**60, 2**60 + 1], int64),
    ("arange", (0, 1, 0.3), [0, 0.3, 0.6, 0.9], float32),
    ("arange", (0,), [], int64),
    ("linspace", (-1, 2, 5), np.linspace(-1, 2, 5), float32),
    ("linspace", (3, 4, 1), [3], float32),
    ("eye", (2, 3), np.eye(2, 3), float32),
    ("tensor", ([[1, 2.5], [True, 0]],), [[1, 2.5], [1, 0]], float32),
    ("tensor", (range(2),), [0, 1], int64),
    ("tensor", ([np.zeros(1), np.ones(1)],), [[0], [1]], float64),
    ("tensor", ([lamina.tensor(1), 2j],), [1, 2j], lamina.complex64),
    ("tensor", ([],), [], float32),
]


@pytest.mark.parametrize(("name", "arguments", "expected", "dtype"), FACTORIES)
def test_values_and_default_dtypes(device, name, arguments, expected, dtype):
    result = getattr(lamina, name)(*arguments, device=device)
    assert (result.dtype, result.device) == (dtype, lamina.device(device))
    assert_close(result, expected)


def test_like_another_tensor():
    x = draw(2, 3, dtype=lamina.int16).T
    for result in (lamina.full_like(x, 1), lamina.ones_like(x), x.new_ones(3, 2), x.new_full((3, 2), 1)):
        assert (result.dtype, result.device, result.tolist()) == (x.dtype, x.device, [[1, 1]] * 3)
    assert lamina.zeros_like(x).stride() == lamina.empty_like(x).stride() == (1, 3)
    assert lamina.zeros_like(x, dtype=float64, requires_grad=True).requires_grad


def test_tensor_copies_and_as_tensor_shares():
    source = np.zeros(2)
    copied, shared = lamina.tensor(source), lamina.as_tensor(source)
    source[0] = 1
    assert (copied.tolist(), shared.tolist()) == ([0, 0], [1, 0])
    assert lamina.as_tensor(shared) is shared


def test_the_default_dtype_reaches_ops_that_already_ran():
    x = draw(2, dtype=int64)
    assert (x / 2).dtype is x.reciprocal().dtype is float32
    lamina.set_default_dtype(float64)
    try:
        assert (x / 2).dtype is x.reciprocal().dtype is lamina.tensor(1.0).dtype is float64
    finally:
        lamina.set_default_dtype(float32)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: lamina.tensor([[1], [2, 3]]), ValueError, "not a rectangular array"),
        (lambda: lamina.tensor(["one"]), TypeError, "from str"),
        (lambda: lamina.tensor([2**63]), ValueError, "overflow"),
        (lambda: lamina.full((1,), 300, dtype=lamina.uint8), RuntimeError, "full: 300"),
        (lambda: lamina.arange(0, 1, -1), RuntimeError, "steps of -1"),
        (lambda: lamina.zeros(1, dtype="float32"), TypeError, "zeros: dtype"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
