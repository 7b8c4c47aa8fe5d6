"""`autograd.functional` and `autograd.forward_ad`."""

import pytest
from support import assert_close, draw

import lamina
from lamina.autograd import forward_ad, functional, gradcheck

X, Y, V = (draw(3, seed=n) for n in range(3))


def cubic(x, y):
    return (x**3 * y).sum()


def test_products():
    assert_close(functional.vjp(lambda x: x * x * Y, X, V)[1], 2 * X * Y * V)
    assert_close(functional.jvp(lambda x, y: (x * y, y), (X, Y), (V, X))[1][0], V * Y + X * X)
    assert_close(functional.vjp(cubic, (X, Y))[1][1], X**3)
    for product in (functional.hvp, functional.vhp):
        value, (of_x, of_y) = product(cubic, (X, Y), (V, X))
        assert_close(value, cubic(X, Y))
        assert_close(of_x, 6 * X * Y * V + 3 * X**3)
        assert_close(of_y, 3 * X * X * V)


@pytest.mark.parametrize("options", [(False, "reverse-mode"), (True, "reverse-mode"), (True, "forward-mode")])
def test_matrices(options):
    assert_close(functional.jacobian(lambda x: x.sin() * Y, X, False, False, *options), (X.cos() * Y).diag())
    blocks = functional.hessian(cubic, (X, Y), False, False, *options)
    for block, diagonal in zip([*blocks[0], *blocks[1]], [6 * X * Y, 3 * X * X, 3 * X * X, 0 * X], strict=True):
        assert_close(block, diagonal.diag())


@pytest.mark.parametrize("name", functional.__all__)
def test_results_have_a_history_only_with_create_graph(name):
    def derivative(x, create_graph=True):
        if name in ("jacobian", "hessian"):
            return getattr(functional, name)(lambda x: cubic(x, x), x, create_graph)
        return getattr(functional, name)(lambda x: cubic(x, x), x, x[0] if name == "vjp" else x, create_graph)[1]

    x = X.clone().requires_grad_()
    assert not derivative(x, create_graph=False).requires_grad
    assert gradcheck(derivative, [x], fast_mode=True)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (RuntimeError, r"independent of inputs\[1\]", lambda: functional.jacobian(lambda x, y: x, (X, Y), strict=True)),
        (RuntimeError, "independent of inputs", lambda: functional.hessian(lamina.sum, X, strict=True)),
        (RuntimeError, r"independent of output\[1\]", lambda: functional.jvp(lambda x: (x, Y), X, V, strict=True)),
        (RuntimeError, "v can be left out only", lambda: functional.vjp(lamina.sin, X)),
        (RuntimeError, r"its v has \(2,\)", lambda: functional.hvp(lamina.sum, X, V[:2])),
        (RuntimeError, "must return one element", lambda: functional.hessian(lamina.sin, X)),
        (TypeError, "inputs must be a tensor or a tuple", lambda: functional.jacobian(cubic, [X, Y])),
        (ValueError, "strategy", lambda: functional.jacobian(lamina.sin, X, strategy="both")),
        (RuntimeError, "dual_level", lambda: forward_ad.make_dual(X, V)),
    ],
)
def test_bad_input(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_dual_tensors():
    w = Y.clone().requires_grad_()
    with forward_ad.dual_level():
        y = forward_ad.make_dual(X, V).sin() * w
        y[0] = 0
        primal, tangent = forward_ad.unpack_dual(y)
        assert forward_ad.unpack_dual(X * 2).tangent is None
        with pytest.raises(RuntimeError, match="do not nest"), forward_ad.dual_level():
            pass
        with pytest.raises(RuntimeError, match="already a dual"):
            forward_ad.make_dual(y, V)
        with pytest.raises(ValueError, match="floating-point"):
            forward_ad.make_dual(X.long(), V)
    kept = lamina.tensor([0, 1, 1], device="reference")
    assert_close(primal, X.sin() * Y * kept)
    assert_close(tangent, X.cos() * V * Y * kept)
    assert forward_ad.unpack_dual(y).tangent is None
    (y + tangent).sum().backward()
    assert_close(w.grad, (X.sin() + X.cos() * V) * kept)
