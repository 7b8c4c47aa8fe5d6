"""Optimizers as other packages write them."""

import copy
import math
import pickle

import pytest
from support import assert_close, draw

import lamina
from lamina import optim
from lamina.optim.optimizer import register_optimizer_step_post_hook, required


class PlainAdam(optim.Optimizer):
    def __init__(self, params, lr=required):
        super().__init__(params, {"lr": lr})

    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                grad, state = p.grad.data, self.state[p]
                if len(state) == 0:
                    state.update(step=0, mean=lamina.zeros_like(p.data), square=lamina.zeros_like(p.data))
                state["step"] += 1
                p.data.add_(p.data, alpha=-group["lr"] * 0.01)
                state["mean"].mul_(0.9).add_(grad, alpha=0.1)
                state["square"].mul_(0.999).addcmul_(grad, grad, value=0.001)
                denominator = (state["square"].sqrt() / math.sqrt(1 - 0.999 ** state["step"])).add_(1e-8)
                p.data.addcdiv_(state["mean"], denominator, value=-group["lr"] / (1 - 0.9 ** state["step"]))


class Lookahead(optim.Optimizer):
    def __init__(self, inner):
        self.inner, self.param_groups, self.state = inner, inner.param_groups, {}

    def step(self):
        for x in self.param_groups[0]["params"]:
            self.state.setdefault(x, {"slow": x.detach().clone()})
        self.inner.step()
        for x, state in self.state.items():
            x.data.copy_(state["slow"].lerp_(x.data, 0.5))


def one(grad=1.0):
    x = lamina.ones((), device="reference", requires_grad=True)
    x.grad = lamina.full_like(x, grad)
    return x


@pytest.mark.parametrize("kind", [PlainAdam, optim.RAdam])
def test_a_step_is_one_program_for_every_count_and_rate(kind):
    x, y = (draw(3, 4, device="cpu", dtype=lamina.float32).requires_grad_() for _ in range(2))
    compiled, eager = kind([x], 0.1), (optim.AdamW if kind is PlainAdam else kind)([y], 0.1)

    def step(optimizer, x):
        optimizer.zero_grad()
        (x * x).sum().backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9

    def misses():
        return {name: x.misses for name, x in lamina.caches.statistics().caches.items()}

    for number in range(8):
        before = misses()
        lamina.compile(step)(compiled, x)
        assert number < 2 or misses() == before
    report = lamina.explain(step, compiled, x)
    assert (len(report.programs), report.splits) == (1, [])
    for _ in range(9):
        step(eager, y)
    assert_close(x, y)


def test_a_required_option():
    with pytest.raises(ValueError, match="required option lr"):
        PlainAdam([one()])
    assert copy.deepcopy(PlainAdam([{"params": [one()], "lr": 1}])).defaults["lr"] is required


def test_a_wrapper_that_skips_init():
    wrapper = Lookahead(optim.SGD([x := one()], 0.5))
    schedule = optim.lr_scheduler.ExponentialLR(wrapper, 0.5)
    for _ in range(2):
        wrapper.step()
        schedule.step()
        wrapper.load_state_dict(wrapper.state_dict())
    wrapper.zero_grad()
    assert x.item() == wrapper.state[x]["slow"].item() < 0.75 and x.grad is None


def test_lists_are_grouped_by_their_first():
    a, b, c = one(), one().double(), one()
    groups = optim.Optimizer._group_tensors_by_device_and_dtype([[a, b, c], [1, None, 3], []], with_indices=True)
    assert groups == {
        (a.device, a.dtype): ([[a, c], [1, 3], []], [0, 2]),
        (b.device, b.dtype): ([[b], [None], []], [1]),
    }


def test_step_hooks_run_once_and_may_change_the_arguments():
    class Twice(optim.SGD):
        def step(self, closure=None):
            super().step()
            return super().step(closure)

    optim.SGD([one()])
    optimizer, seen = Twice([x := one()], 0.25), []
    optimizer.register_step_pre_hook(lambda o, args, kwargs: (args, {"closure": lambda: "result"}))
    handle = optimizer.register_step_post_hook(lambda *_: seen.append(x.item()))
    with register_optimizer_step_post_hook(lambda *_: seen.append("global")):
        assert optimizer.step() == "result"
    handle.remove()
    optimizer.step()
    assert seen == [0.5, "global"]
    optimizer.register_step_pre_hook(lambda *_: 1)
    with pytest.raises(RuntimeError, match="must return None or"):
        optimizer.step()


def test_state_dict_hooks():
    optimizer, seen = optim.SGD([one()]), []
    optimizer.register_state_dict_pre_hook(lambda o: seen.append("second"))
    optimizer.register_state_dict_pre_hook(lambda o: seen.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda o, saved: saved | {"extra": 3})
    optimizer.register_load_state_dict_pre_hook(lambda o, saved: seen.append(saved.pop("extra")))
    optimizer.register_load_state_dict_post_hook(lambda o: seen.append("loaded"))
    optimizer.load_state_dict(saved := optimizer.state_dict())
    assert seen == ["first", "second", 3, "loaded"] and "extra" in saved


def test_pickling_keeps_the_state_and_drops_the_hooks():
    optimizer = optim.NAdam([x := one()], 0.1)
    optimizer.register_step_pre_hook(lambda *_: None)
    optimizer.step()
    twin = pickle.loads(pickle.dumps(optimizer))
    (y,) = twin.param_groups[0]["params"]
    y.grad = x.grad
    twin.step()
    optimizer.step()
    assert y.item() == x.item() and twin.state[y]["step"] == 2
