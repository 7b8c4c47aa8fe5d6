"""`vmap` and `push_forward`, alone, inside each other, and with the tape."""

import pytest
from support import assert_close, draw

import lamina
from lamina.autodiff.jvp import push_forward
from lamina.autodiff.transposition import linearize
from lamina.autograd import grad, gradcheck
from lamina.transforms.vmap import vmap


def layer(x, w):
    return (w @ x).tanh() * x.logsumexp(0)


def jvp(function, x, dot):
    return push_forward(function, [x], [dot])[1][0]


def looped(function, marks, *operands):
    return lamina.stack([function(*[x[n] if mark else x for x, mark in zip(operands, marks)]) for n in range(4)])


def jacobian(function, x):
    return lamina.stack([grad(y, x, retain_graph=True)[0] for y in function(x)])


@pytest.mark.parametrize("marks", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize(
    "function",
    [layer, lambda x, w: (w * x).t()[1:].reshape(-1).amax(0), lambda x, w: x.lerp(w, 0.3), lambda x, w: x.sum()],
)
def test_vmap_is_a_loop(function, marks):
    operands = [draw(*[4] * mark, *shape).requires_grad_() for mark, shape in zip(marks, [(3,), (2, 3)])]
    assert_close(vmap(function, marks)(*operands), looped(function, marks, *operands))
    assert gradcheck(vmap(function, marks), operands, fast_mode=True)


def test_vmap_of_complex_numbers():
    def function(z, w):
        return ((w @ z.conj()).exp() / z.sum()).imag

    z, w = draw(4, 3, dtype=lamina.complex128), draw(2, 3, dtype=lamina.complex128)
    assert_close(vmap(function, [True, False])(z, w), looped(function, [True, False], z, w))


def test_vmap_in_vmap():
    a, b = draw(4, 3), draw(2, 3)
    assert_close(vmap(lambda row: vmap(lambda other: row @ other)(b))(a), a @ b.t())


def test_jacobians_three_ways():
    x, w = draw(3).requires_grad_(), draw(2, 3)
    rows, columns = (lamina.eye(n, dtype=x.dtype, device=x.device) for n in (2, 3))
    expected, y = jacobian(lambda x: layer(x, w), x), layer(x, w)
    assert_close(vmap(lambda dot: jvp(lambda x: layer(x, w), x, dot))(columns).t(), expected)
    assert_close(vmap(lambda cotangent: grad(y, x, cotangent)[0])(rows), expected)


def test_gradients_for_each_sample():
    xs, w = draw(4, 3), draw(2, 3).requires_grad_()

    def gradient(x):
        loss, _, pull_back = linearize(lambda w: layer(x, w).sum(), [w], [True])
        return pull_back([loss * 0 + 1])[0]

    assert_close(vmap(gradient)(xs), looped(lambda x: grad(layer(x, w).sum(), w)[0], [True], xs))


def test_jvp_of_vmap():
    xs, dots, w = draw(4, 3), draw(4, 3, seed=1), draw(2, 3)
    expected = looped(lambda x, dot: jvp(lambda x: layer(x, w), x, dot), [True, True], xs, dots)
    assert_close(jvp(vmap(lambda x: layer(x, w)), xs, dots), expected)


def test_second_derivatives_three_ways():
    x, u, v, w = draw(3).requires_grad_(), draw(3, seed=1), draw(3, seed=2), draw(2, 3)

    def loss(x):
        return layer(x, w).sum()

    expected = grad(grad(loss(x), x, create_graph=True)[0] @ u, x)[0] @ v
    assert_close(jvp(lambda x: jvp(loss, x, u), x, v), expected)
    assert_close(grad(jvp(loss, x, u), x)[0] @ v, expected)


def test_jvp_of_backward_in_its_cotangent():
    x, dot = draw(3).requires_grad_(), draw(3, seed=1)
    y = x.sin()
    assert_close(jvp(lambda cotangent: grad(y, x, cotangent)[0], draw(3), dot), dot * x.cos())


def test_nested_tangents_are_not_confused():
    x, one = draw(), draw() * 0 + 1
    assert jvp(lambda x: x * jvp(lambda y: x + y, one, one), x, one).item() == 1


def test_what_cannot_be_mapped_raises():
    with pytest.raises(RuntimeError, match="one batch size"):
        vmap(lamina.add)(draw(2), draw(3))
    for function in (lambda x: x.add_(1), lambda x: x.item(), lambda x: draw().add_(x)):
        with pytest.raises(RuntimeError, match="traced tensor"):
            vmap(function)(draw(2))
