"""Which results are on the tape, and which of them backward needs unchanged."""

import pytest
from support import array, assert_close, draw

import lamina


@pytest.mark.parametrize("dtype", [lamina.int64, lamina.bool])
def test_integers_are_never_tracked(dtype):
    assert not draw(3).requires_grad_().to(dtype).requires_grad


@pytest.mark.parametrize("step", [lamina.floor, lamina.round, lamina.sign, lambda x: x.div(2, rounding_mode="trunc")])
def test_steps_have_a_gradient_of_zero(step):
    x = draw(3).requires_grad_()
    step(x).sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize(("function", "power"), [(lambda x: x.new_ones(3) / x, -1), (lambda x: x**-0.5, -0.5)])
def test_a_result_may_be_overwritten(function, power):
    x = draw(3).exp().requires_grad_()
    function(x).add_(1).sum().backward()
    assert_close(x.grad, power * array(x) ** (power - 1))
