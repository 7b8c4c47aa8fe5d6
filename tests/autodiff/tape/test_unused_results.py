"""Hooks on results that get no gradient. What each case expects is what PyTorch does."""

import pytest

import lamina


class Pair(lamina.autograd.Function):
    forward = staticmethod(lambda ctx, x: (x * 2, x * 3))
    backward = staticmethod(lambda ctx, a, b: a * 2 + b * 3)


class Blocking(lamina.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, gradient: None)


@pytest.mark.parametrize(
    ("function", "calls"),
    [
        (lambda x: x.split(2), [None]),
        (lamina.unbind, [None]),
        (Pair.apply, [None]),
        (lambda x: lamina.linalg.eigh(x.reshape(2, 2)), [None]),
        (lambda x: x.tensor_split(2), []),
        (lambda x: lamina.nn.LSTM(4, 2)(x[None])[1], []),
    ],
)
def test_the_hook_of_an_unused_result_gets_none(function, calls):
    used, unused, *_ = function(lamina.arange(4.0, requires_grad=True))
    seen = []
    unused.register_hook(seen.append)
    unused.retain_grad()
    used.sum().backward()
    assert seen == calls and unused.grad is None


def test_a_hook_cannot_replace_none():
    used, unused = lamina.ones(4, requires_grad=True).split(2)
    unused.register_hook(lambda _: lamina.ones(2))
    with pytest.raises(RuntimeError, match="replace a None gradient"):
        used.sum().backward()


def test_none_from_a_function_reaches_the_hooks_behind_it():
    x, seen = lamina.ones(4, requires_grad=True), []
    y = x[1:].exp()
    y.register_hook(seen.append)
    y.grad_fn.register_prehook(seen.append)
    x.register_hook(seen.append)
    x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad))
    Blocking.apply(y).sum().backward()
    assert seen == [None, (None,), None, None]


def test_a_function_behind_none_gets_zeros():
    x = lamina.ones(2, requires_grad=True)
    Blocking.apply(Pair.apply(x)[0]).sum().backward()
    assert x.grad.tolist() == [0, 0]
