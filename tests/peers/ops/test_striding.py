"""The gradients of `as_strided`, beside PyTorch's."""

import numpy as np
import pytest
import torch

import lamina

SOURCES = ["x", "x[1:3]", "x[:, 1]", "x.T[::2]", "x[1].expand(3, 4)", "x.flatten().unfold(0, 4, 2)[:5]", "x[1, :0]"]
WINDOWS = [((2, 2), (1, 1)), ((2, 3), (4, 1)), ((3,), (2,), 0), ((2, 2), (0, 5), 3), ((0,), (1,))]


def leaf(t):
    return t.arange(16.0).reshape(4, 4).requires_grad_()


def loss_of(t, y):
    return (y.square() * t.arange(1, y.numel() + 1).reshape(y.shape)).sum()


@pytest.mark.parametrize("source", SOURCES)
def test_gradients_go_to_the_operands_own_elements(source):
    def gradients(t, window):
        operand = eval(source, {"x": (x := leaf(t))})
        first = t.autograd.grad(loss_of(t, operand.as_strided(*window)), [x, operand], create_graph=True)
        return [y.tolist() for y in (*first, *t.autograd.grad(loss_of(t, first[0]) + x.sum(), x))]

    for window in WINDOWS:
        for ours, theirs in zip(gradients(lamina, window), gradients(torch, window)):
            np.testing.assert_allclose(ours, theirs, 1e-6, err_msg=str(window))


@pytest.mark.parametrize("source", SOURCES[4:6])
def test_elements_at_one_place_share_its_gradient_under_a_transform(source):
    def loss(x, t=lamina):
        return loss_of(t, eval(source, {"x": x}).as_strided(*WINDOWS[0]))

    (expected,) = torch.autograd.grad(loss(x := leaf(torch), torch), x)
    x = leaf(lamina).detach()
    np.testing.assert_allclose(lamina.func.vmap(lamina.func.grad(loss))(x[None])[0], expected, 1e-6)
    np.testing.assert_allclose(lamina.func.jacfwd(loss)(x), expected, 1e-6)


def test_a_write_reaches_the_base_beyond_the_operand():
    def outcome(t):
        y = (x := leaf(t)) * 1
        y[1].as_strided((2, 2), (4, 1)).mul_(3)
        return y.tolist(), t.autograd.grad(loss_of(t, y), x)[0].tolist()

    assert outcome(lamina) == outcome(torch)


def test_a_view_of_a_tensor_with_gaps_is_no_copy():
    x = lamina.arange(8.0)[::2].detach().requires_grad_()
    view = x.as_strided((2,), (4,))
    with lamina.no_grad():
        view.fill_(9)
    assert x.tolist() == [9, 2, 9, 6]
