import pytest
from support import draw

import lamina
from lamina.autograd import Function, GradcheckError, gradcheck, gradgradcheck


class Unconjugated(Function):
    """Right for real numbers, to first order."""

    @staticmethod
    def forward(ctx, x):
        ctx.slope = 2 * x
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.slope


@pytest.mark.parametrize("fast_mode", [False, True])
def test_wrong_derivatives_are_found(fast_mode):
    x, z = draw(3).requires_grad_(), draw(3, dtype=lamina.complex128).requires_grad_()
    options = {"fast_mode": fast_mode, "raise_exception": False}
    assert gradcheck(Unconjugated.apply, x, **options)
    assert not gradcheck(Unconjugated.apply, z, **options)
    assert not gradgradcheck(Unconjugated.apply, x, **options)
    assert not gradcheck(lambda x: x.detach() * 2, x, **options)
    with pytest.raises(GradcheckError, match="output 1 with respect to input 2"):
        gradcheck(
            lambda _, a, b: (a, a * b.detach()), (None, x, x.detach().clone().requires_grad_()), fast_mode=fast_mode
        )


def test_inputs_are_left_as_they_were_and_may_be_reached_by_closure():
    x = draw(3, 2).t().requires_grad_()
    before = x.tolist()
    assert gradcheck(lambda _: (x.sin(), x.argmax(), x[0]), x)
    assert x.tolist() == before and x.grad is None


def test_unsuitable_inputs():
    with pytest.raises(ValueError, match="at least one input"):
        gradcheck(lamina.sin, draw(2))
    with pytest.raises(RuntimeError, match="share memory"):
        gradcheck(lamina.sin, draw(1).expand(2).requires_grad_())
    with pytest.warns(UserWarning, match="float32"):
        assert gradcheck(lamina.sin, draw(2, dtype=lamina.float32).requires_grad_(), eps=1e-2, atol=1e-3)
