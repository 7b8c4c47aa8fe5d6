"""A signal's handler may read, save and compute with tensors at any moment of a compiled step."""

import io
import itertools
import signal
import sys

import pytest
from compiler.models import assert_same_state, batch, twins

import lamina
from lamina import nn

# Any system has it, and pytest sets no handler for it.
NUMBER = signal.SIGTERM


@pytest.fixture
def handle():
    former = signal.getsignal(NUMBER)
    yield lambda handler: signal.signal(NUMBER, lambda *_: handler())
    sys.setprofile(None)
    signal.signal(NUMBER, former)


def signalled(function, moments):
    """Python looks for signals as a function begins, and after a built-in one."""
    count = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(count) in moments:
            signal.raise_signal(NUMBER)

    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
    return next(count)


def test_a_handler_saves_at_any_moment(handle):
    eager, fast = twins(nn.Linear(4, 3).double().to("reference"), optimizer=lamina.optim.Adam)
    step, data, saved = lamina.compile(fast.step), batch(), []

    def save():
        lamina.save([fast.model.state_dict(), fast.optimizer.state_dict()], io.BytesIO())
        saved.append((fast.model.weight.detach() * 2).sum().item())

    handle(save)
    for _ in range(3):
        eager.step(*data)
        length = signalled(lambda: step(*data), ())
    for moment in (moments := range(0, length - 20, length // 60)):
        eager.step(*data)
        signalled(lambda: step(*data), [moment])
    assert len(saved) == len(moments) > 50
    assert_same_state(fast.model, eager.model)


@pytest.mark.parametrize("stage", [lamina.fused, lambda f: lamina.trace(f, lamina.ones(2, device="reference"))])
def test_a_handler_is_no_part_of_a_function_that_is_being_traced(stage, handle):
    other, seen = lamina.ones(3, device="reference"), []
    handle(lambda: seen.append((other * 2).tolist()))

    def double(x: lamina.Tensor) -> lamina.Tensor:
        signal.raise_signal(NUMBER)
        return x + x

    assert stage(double)(lamina.ones(2, device="reference")).tolist() == [2, 2]
    assert seen and all(each == [2, 2, 2] for each in seen)


def test_a_handler_is_no_part_of_making_a_traced_program(handle):
    weight, seen = lamina.ones(2, device="reference", requires_grad=True), []
    weight.grad = x = lamina.ones(2, device="reference")
    handle(lambda: seen.append((weight.grad * 2).tolist()))

    def function():
        lamina.autograd.grad(lamina.trace(lambda x: (x * weight).sum(), x)(x), weight)

    function()
    signalled(function, range(0, 10**5, 7))
    assert len(seen) > 20 and all(each == [2, 2] for each in seen)


def test_a_handler_that_raises_leaves_every_tensor_its_value(handle):
    x, kept = lamina.ones(2, device="reference"), []
    function = lamina.compile(lambda: kept.append(x * 2 + 1))
    handle(sys.exit)
    function()
    for moment in range(0, signalled(function, ()), 3):
        with pytest.raises(SystemExit):
            signalled(function, [moment])
    assert len(kept) > 20 and all(each.tolist() == [3, 3] for each in kept)


def test_handlers_are_put_back_unless_the_function_chose_another(handle):
    handle(print)
    before = signal.getsignal(NUMBER)
    lamina.compile(lambda: lamina.ones(2, device="reference") * 2)()
    assert signal.getsignal(NUMBER) is before
    lamina.compile(lambda: signal.signal(NUMBER, signal.SIG_IGN))()
    assert signal.getsignal(NUMBER) is signal.SIG_IGN
