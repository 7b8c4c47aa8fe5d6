"""Winograd's algorithm is for a network's layers only, and there it gives eager code's infinities and NaNs."""

import copy
import sys

import numpy as np
import pytest
from compiler.models import Compilation, Trainer
from support import array, assert_close, draw

import lamina
from lamina import nn
from lamina.compiler.passes import convolutions, layers
from lamina.compiler.runtime import programs
from lamina.core.primitive import PRIMITIVES
from lamina.nn import functional as F
from lamina.transforms.staging.fused import Fused


@pytest.fixture(autouse=True)
def prefers_winograd(monkeypatch):
    monkeypatch.setattr(convolutions._Shape, "cost", lambda self, choice: choice != 4)
    yield
    programs.clear()


def floats(*shape, device="cpu", seed=0):
    return draw(*shape, dtype=lamina.float32, device=device, seed=seed)


def transformed(function, *operands):
    """How many convolutions, and how many gradients of filters, take Winograd's algorithm."""
    ends = [x for x in Compilation(function, *operands).calls if x.params.get("must_be_finite")]
    return [sum([x.params["dims"] == dims for x in ends]) for dims in ((2, 4), (2, 3))]


@lamina.fused
def relu(y):
    """A user's op, which has only its name in common with Lamina's."""
    return y.sqrt()


LAYERS = [
    lambda y, x: y.relu(),
    lambda y, x: F.gelu(y + 1),
    lambda y, x: y.add_(x).relu_(),
    lambda y, x: F.batch_norm(y, None, None, training=True),
    lambda y, x: F.group_norm(lamina.cat([x, y], 1), 2),
    lambda y, x: F.layer_norm(y.movedim(1, -1), (8,)),
    lambda y, x: F.instance_norm((x + y) / 2),
    lambda y, x: F.silu(F.max_pool2d(y, 2)),
]
OTHERS = [
    lambda y, x: y,
    lambda y, x: y.sqrt(),
    lambda y, x: relu(y),
    lambda y, x: y == 0,
    lambda y, x: (y.relu(), y.bool()),
    lambda y, x: y + x,
    lambda y, x: (x / y).tanh(),
    lambda y, x: (y / x).relu(),
    lambda y, x: (x * y.bool()).relu(),
    lambda y, x: y.log().relu(),
    lambda y, x: (y.relu(), y),
    lambda y, x: (y.relu(), (y + x).sqrt()),
    lambda y, x: (y.sqrt(), y.relu_()),
    lambda y, x: y[0].relu_() is None or y.sqrt(),
    lambda y, x: x.detach().copy_(y).relu(),
]


@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize("use", [*LAYERS, *OTHERS])
def test_what_is_a_layer(use, is_tracked):
    x, w = lamina.empty(2, 8, 6, 6, device="meta"), lamina.empty(8, 8, 3, 3, device="meta", requires_grad=is_tracked)
    assert transformed(lambda: use(F.conv2d(x, w, padding=1), x)) == [use in LAYERS, 0]


def test_every_op_that_the_pass_names_exists():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("lamina.ops.")]
    names = {x.name for module in modules for x in vars(module).values() if isinstance(x, Fused)}
    assert {*layers._CONVOLUTIONS, *layers._ENDS, *layers._PASSAGES} <= {*names, *PRIMITIVES}


@pytest.mark.parametrize(("end", "expected"), [(lamina.tanh, [1, 2]), (lamina.sqrt, [0, 0]), (relu, [0, 0])])
def test_a_backward_program_knows_its_layers(end, expected):
    x, w = (lamina.empty(8, 8, n, n, device="meta", requires_grad=True) for n in (6, 3))
    y = end(F.conv2d(end(F.conv2d(x, w, padding=1)), w, padding=1))
    assert transformed(lambda: lamina.autograd.grad(y, (x, w), lamina.ones_like(y))) == expected


def test_exact_zeros_stay():
    x, w = floats(2, 8, 9, 9).abs(), floats(8, 8, 3, 3).abs()
    x[:, :, 3:] = 0
    roots, zeros = lamina.compile(lambda: (F.conv2d(x, w).sqrt(), F.conv2d(x, w) == 0))()
    assert zeros[:, :, 3:].all() and not roots[:, :, 3:].any()


def assert_same_where_not_finite(got, wanted):
    is_finite = np.isfinite(array(wanted))
    np.testing.assert_array_equal(array(got)[~is_finite], array(wanted)[~is_finite])
    assert_close(np.where(is_finite, array(got), 0), np.where(is_finite, array(wanted), 0), 1e-4)


def check_non_finite(device, where, value):
    """A layer and its gradients, with one bad element in the image, the filters or the cotangent."""
    shapes = (2, 8, 7, 6), (8, 8, 3, 3), (2, 8, 7, 6)
    x, w, seed = (floats(*shape, device=device, seed=n) for n, shape in enumerate(shapes))
    [x, w, seed][where][1, 2, -1, -1] = value

    def run():
        leaves = x.detach().requires_grad_(), w.detach().requires_grad_()
        y = F.leaky_relu(F.conv2d(F.leaky_relu(leaves[0]), leaves[1], padding=1))
        return y.detach(), *lamina.autograd.grad(y, leaves, seed)

    compilation = Compilation(run)
    assert compilation.names("choose_convolutions").count("winograd_transform") == 9
    for got, wanted in zip(compilation.result, run()):
        assert_same_where_not_finite(got, wanted)


@pytest.mark.parametrize(("where", "value"), [(0, np.inf), (0, np.nan), (1, -np.inf), (2, np.inf)])
def test_what_is_not_finite_goes_where_eager_code_takes_it(where, value):
    check_non_finite("cpu", where, value)


def test_a_step_that_meets_an_infinity_updates_once():
    layers = nn.Conv2d(8, 8, 3), nn.Hardtanh(), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(72, 3)
    x, labels = floats(2, 8, 5, 5), lamina.tensor([0, 2])
    compiled = Trainer(nn.Sequential(*layers), momentum=0.9)
    eager = Trainer(copy.deepcopy(compiled.model), momentum=0.9)
    x[0, 0, 0, 0] = np.inf
    assert_close(lamina.compile(compiled.step)(x, labels), eager.step(x, labels))
    for got, wanted in zip(compiled.model.state_dict().values(), eager.model.state_dict().values()):
        assert_same_where_not_finite(got, wanted)
