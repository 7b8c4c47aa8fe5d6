import math

import numpy as np
import pytest
from support import array, assert_close, check, draw

import lamina
import lamina.nn.functional as F


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


FORMULAS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "celu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: x / (1 + abs(x)),
    "hardtanh": lambda x: np.clip(x, -1, 1),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "logsigmoid": lambda x: -np.logaddexp(0, -x),
    "glu": lambda x: x[:, :2] * sigmoid(x[:, 2:]),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formula(name):
    check(getattr(F, name), FORMULAS[name], draw(3, 4) * 4)


def test_functions_with_arguments():
    x = draw(2, 3, 2)
    check(lambda x: F.gelu(x, "tanh"), lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2, x)
    check(F.prelu, lambda x, w: np.where(x > 0, x, x * w[:, None]), x, draw(3))
    check(lambda x: x.softmax(1), softmax, x)
    check(lambda x: lamina.log_softmax(x, -2), lambda x: np.log(softmax(x)), x)


@pytest.mark.parametrize("function", [F.silu, F.softplus, F.mish, F.elu, F.gelu, lambda x: F.gelu(x, "tanh")])
def test_saturated_gradients(function, device):
    x = lamina.tensor([-700.0, -120.0, 120.0, 700.0], device=device, requires_grad=True)
    function(x).sum().backward()
    assert_close(x.grad, [0, 0, 1, 1.0])


def test_relu_keeps_nan(device):
    assert_close(lamina.tensor([math.nan, -1, 2], device=device).relu(), [math.nan, 0, 2])


def test_softmax_of_large_and_hidden_scores(device):
    scores = lamina.tensor([[1e4, -math.inf, 1e4]], device=device)
    assert_close(scores.softmax(1), [[0.5, 0, 0.5]])
    assert_close(scores.log_softmax(1), [[-math.log(2), -math.inf, -math.log(2)]])


def test_in_place():
    leaf = draw(5).requires_grad_()
    x = leaf * 2
    assert F.relu(x, inplace=True) is x
    x.sum().backward()
    assert_close(leaf.grad, 2.0 * (array(leaf) > 0))


def test_softmax_warns_without_a_dimension():
    with pytest.warns(UserWarning, match="dim=1"):
        assert_close(F.softmax(draw(2, 3)), softmax(array(draw(2, 3))))
