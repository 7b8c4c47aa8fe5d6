"""Results that a program leaves with their channels last must act as if they were row-major."""

import copy
import pickle

import numpy as np
import pytest

import lamina
from lamina import nn
from lamina.core.memory.storage import ReorderedStorage


@pytest.fixture
def pair():
    """A convolution's result, compiled and eager."""
    lamina.manual_seed(0)
    layer, x = nn.Conv2d(8, 8, 1), lamina.randn(2, 8, 3, 3)
    result = lamina.compile(layer)(x)
    assert type(result._storage) is ReorderedStorage
    return result.detach(), layer(x).detach()


def write_to_a_part(x):
    before = x * 1
    x[:, 2:4].mul_(x[:, :2])
    return before + x


USES = {
    "read": lambda x: x,
    "flat view": lambda x: x.view(-1)[5:100:3] * 2,
    "copy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "write": write_to_a_part,
    "compiled view": lamina.compile(lambda x: x.view(-1)[5:100:3] * 2),
    "compiled write": lamina.compile(write_to_a_part),
    "traced": lambda x: lamina.trace(write_to_a_part, x)(x),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_it_acts_as_the_eager_result_does(pair, use):
    ours, eager = pair
    assert ours.stride() == eager.stride()
    np.testing.assert_allclose(use(ours).numpy(), use(eager).numpy(), atol=1e-5)
    np.testing.assert_allclose(ours.numpy(), eager.numpy(), atol=1e-5)


def test_a_compiled_backward_reads_what_was_saved_where_it_lies():
    lamina.manual_seed(0)
    model, x = nn.Sequential(nn.Conv2d(8, 8, 1), nn.Tanh()), lamina.randn(2, 8, 3, 3)
    result, weight = lamina.compile(model)(x), model[0].weight
    (gradient,) = lamina.autograd.grad(result, weight, x)
    assert type(result._storage) is ReorderedStorage
    np.testing.assert_allclose(gradient.numpy(), lamina.autograd.grad(model(x), weight, x)[0].numpy(), atol=1e-5)
