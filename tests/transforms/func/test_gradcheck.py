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


class Doubled(Function):
    """Its backward is right, and its forward mode wrong."""

    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: grad * 2)
    jvp = staticmethod(lambda ctx, dot: dot * 3)


def test_forward_mode_is_checked_on_request():
    x = draw(2).requires_grad_()
    assert gradcheck(Doubled.apply, x)
    with pytest.raises(GradcheckError, match="forward mode"):
        gradcheck(Doubled.apply, x, check_forward_ad=True)


@pytest.mark.parametrize("fast_mode", [False, True])
def test_every_mode(fast_mode):
    def function(x, scale, z):
        return x.sin() * scale * z, x.sum()

    inputs = draw(2).requires_grad_(), 3, draw(2, dtype=lamina.complex128).requires_grad_()
    common = {"fast_mode": fast_mode, "check_batched_grad": True}
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **common)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, gen_non_contig_grad_outputs=True, **common)


def test_backward_must_repeat_itself():
    x, noise = draw(2).requires_grad_(), iter(range(99))

    def function(x):
        y = x * 2
        y.register_hook(lambda grad: grad + 1e-9 * next(noise))
        return y

    assert not gradcheck(function, x, raise_exception=False)
    assert gradcheck(function, x, nondet_tol=1e-7)
