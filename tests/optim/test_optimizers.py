import copy

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import optim
from lamina.kernel.jit import kernels
from lamina.optim import SGD, Adam, AdamW, Optimizer

MAKERS = [lambda params: SGD(params, 0.1, momentum=0.9, weight_decay=0.1), lambda params: AdamW(params, 0.1)]


def leaf(*shape, **options):
    return draw(*shape, **options).requires_grad_()


def descend(optimizer, steps):
    for _ in range(steps):
        for group in optimizer.param_groups:
            for x in group["params"]:
                x.grad = x.detach().clone()
        optimizer.step()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0.81),
        ({"maximize": True}, 1.21),
        ({"weight_decay": 1}, 0.64),
        ({"momentum": 0.5}, 0.76),
        ({"momentum": 0.5, "dampening": 0.5}, 0.805),
        ({"momentum": 0.5, "nesterov": True}, 0.6975),
    ],
)
def test_two_steps_of_sgd(options, expected):
    x = lamina.ones((), device="reference", requires_grad=True)
    descend(SGD([x], lr=0.1, **options), 2)
    assert x.item() == pytest.approx(expected)


@pytest.mark.parametrize(("kind", "amsgrad"), [(Adam, True), (AdamW, False)])
def test_adam_follows_its_formula(kind, amsgrad, device):
    x = draw(3, 7, device=device).t().requires_grad_()
    values, mean, square, peak, address = array(x).copy(), 0, 0, 0, x.data_ptr()
    for step in range(1, 6):
        grad = values * (1.1 if kind is Adam else 1)
        mean, square = 0.8 * mean + 0.2 * grad, 0.5 * square + 0.5 * grad**2
        peak = np.maximum(peak, square) if amsgrad else square
        values = values * (0.97 if kind is AdamW else 1)
        values -= 0.3 * mean / (1 - 0.8**step) / (np.sqrt(peak / (1 - 0.5**step)) + 0.01)
    descend(kind([x], 0.3, (0.8, 0.5), 0.01, 0.1, amsgrad), 5)
    assert_close(x, values)
    assert x.data_ptr() == address and x.is_leaf


@pytest.mark.parametrize("make", MAKERS)
def test_an_update_is_one_kernel_for_every_rate_and_shape(make):
    optimizer = make([leaf(4, 40, device="cpu", dtype=lamina.float32)])
    descend(optimizer, 1)
    compiled = kernels.statistics().misses
    optimizer.add_param_group({"params": leaf(7, 33, device="cpu", dtype=lamina.float32), "lr": 1})
    optimizer.param_groups[0]["lr"] = 0.03
    descend(optimizer, 2)
    assert kernels.statistics().misses == compiled


@pytest.mark.parametrize("make", MAKERS)
def test_resuming_from_a_state_dict_or_a_copy(make):
    x = leaf(3)
    optimizer = make([x])
    descend(optimizer, 2)
    y, twin = x.detach().clone(), copy.deepcopy(optimizer)
    resumed = type(optimizer)([y])
    resumed.load_state_dict(optimizer.state_dict())
    for each in (optimizer, resumed, twin):
        descend(each, 2)
    assert x.tolist() == y.tolist() == twin.param_groups[0]["params"][0].tolist()


def test_the_layout_of_a_state_dict():
    idle, x = leaf(2), leaf(3)
    optimizer = Adam([{"params": [("idle", idle)], "lr": 0.5}, {"params": [("x", x)]}])
    x.grad = draw(3)
    optimizer.step()
    saved = optimizer.state_dict()
    groups = [(group["params"], group["param_names"], group["lr"]) for group in saved["param_groups"]]
    assert groups == [([0], ["idle"], 0.5), ([1], ["x"], 1e-3)]
    assert list(saved["state"]) == [1] and list(saved["state"][1]) == ["step", "exp_avg", "exp_avg_sq"]
    step = saved["state"][1]["step"]
    assert (step.dtype, step.shape, step.item()) == (lamina.float32, (), 1)

    narrow = leaf(3, dtype=lamina.bfloat16)
    other = Adam([{"params": [idle]}, {"params": [narrow]}])
    other.load_state_dict(saved)
    assert other.state[narrow]["exp_avg"].dtype is lamina.bfloat16
    with pytest.raises(ValueError, match=r"sizes \[1, 1\], and the optimizer has \[2\]"):
        Adam([idle, x]).load_state_dict(saved)


def test_a_closure_runs_with_grad_and_a_rate_may_be_a_tensor():
    x = lamina.ones(2, device="reference", requires_grad=True)
    optimizer = SGD([x], lr=lamina.tensor(0.25, device="reference"))

    def closure():
        (loss := (x * x).sum()).backward()
        return loss

    with lamina.no_grad():
        assert optimizer.step(closure).item() == 2
    assert x.tolist() == [0.5, 0.5]
    optimizer.zero_grad(set_to_none=False)
    assert x.grad.tolist() == [0, 0]
    optimizer.zero_grad()
    assert x.grad is None


@pytest.mark.parametrize("name", [x for x in optim.__all__ if x[0].isupper() and x != "Optimizer"])
def test_each_optimizer_nears_a_minimum(name):
    x, goal = lamina.ones(2, 2, device="reference", requires_grad=True), lamina.eye(2, device="reference") * 2
    rates = {"Adadelta": 30, "Adagrad": 0.5, "LBFGS": 1, "Muon": 0.3, "RAdam": 0.3}
    optimizer = getattr(optim, name)([x], lr=rates.get(name, 0.1))

    def closure():
        optimizer.zero_grad()
        (loss := ((x - goal) ** 2).sum()).backward()
        return loss

    assert min(optimizer.step(closure).item() for _ in range(15)) < 0.4


def test_the_step_count_is_a_tensor_that_a_program_may_change():
    x = leaf(2)
    descend(optimizer := Adam([x]), 2)
    state = optimizer.state[x]
    assert lamina.is_tensor(state["step"]) and state["step"].item() == int(state["step"]) == 2
    state["step"].zero_()
    descend(optimizer, 1)
    assert state["step"] == 1
    state["step"] = 7
    descend(optimizer, 1)
    assert state["step"].item() == 8


def test_a_step_invalidates_what_was_saved():
    x = leaf(2)
    loss = (x * x).sum()
    descend(Adam([x]), 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_subclass():
    class SignDescent(Optimizer):
        @lamina.no_grad()
        def step(self):
            for group in self.param_groups:
                for x in group["params"]:
                    self.state[x].setdefault("seen", []).append(x.grad)
                    x.sub_(x.grad.sign(), alpha=group["size"])

    x = lamina.ones(1, device="reference", requires_grad=True)
    optimizer = SignDescent(iter([x]), {"size": 0.25})
    descend(optimizer, 2)
    optimizer.load_state_dict(optimizer.state_dict())
    assert [x.item(), *map(float, optimizer.state[x]["seen"])] == [0.5, 1, 0.75]
    assert repr(optimizer) == "SignDescent (\nParameter Group 0\n    size: 0.25\n)"


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: SGD(x), TypeError, "not one tensor"),
        (lambda x: SGD([]), ValueError, "empty parameter list"),
        (lambda x: SGD([1.0]), TypeError, "not float"),
        (lambda x: SGD([x * 2]), ValueError, "non-leaf"),
        (lambda x: SGD([{"params": {x}}]), TypeError, "a set"),
        (lambda x: SGD([{"params": [x]}, {"params": [x]}]), ValueError, "more than one parameter group"),
        (lambda x: SGD([x], lr=-1), ValueError, "SGD: invalid lr -1"),
        (lambda x: SGD([x], nesterov=True), ValueError, "nesterov needs momentum"),
        (lambda x: AdamW([x], betas=(0.9, 1)), ValueError, "AdamW: invalid betas"),
        (lambda x: SGD([x], lr=lamina.ones(2)), ValueError, "one element"),
        (lambda x: SGD([{"params": [("x", x)]}, {"params": [leaf(1)]}]), ValueError, "groups have names"),
        (lambda x: optim.Adadelta([x], rho=2), ValueError, "Adadelta: invalid rho 2"),
        (lambda x: optim.Rprop([x], etas=(1.2, 0.5)), ValueError, "invalid etas"),
        (lambda x: optim.Muon([x]), ValueError, r"shape \(2,\)"),
        (lambda x: optim.LBFGS([{"params": [x]}, {"params": [leaf(1)]}]), ValueError, "one parameter group"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(leaf(2))
