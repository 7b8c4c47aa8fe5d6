"""A user's `Function` under transforms. The rules here differ from the true derivatives, so a bypass would show."""

import itertools

import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina.autograd import Function, once_differentiable
from lamina.func import grad, hessian, jacfwd, jacrev, jvp, linearize, vmap


class Exp(Function):
    """`exp(x * w)`, whose derivatives are `gain` times too large."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x, w, gain):
        return (x * w).exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2], output)
        ctx.save_for_forward(*inputs[:2], output)
        ctx.gain = inputs[2]

    @staticmethod
    def backward(ctx, gradient):
        x, w, y = ctx.saved_tensors
        scaled = gradient * y
        scaled *= ctx.gain
        return scaled * w, scaled * x, None

    @staticmethod
    def jvp(ctx, of_x, of_w, _):
        x, w, y = ctx.saved_tensors
        return ctx.gain * y * (of_x * w + of_w * x)


class OldExp(Function):
    backward, jvp = Exp.backward, Exp.jvp

    @staticmethod
    def forward(ctx, *inputs):
        Exp.setup_context(ctx, inputs, output := Exp.forward(*inputs))
        return output


class NumpyExp(Exp):
    generate_vmap_rule = False

    @staticmethod
    def forward(x, w, gain):
        return lamina.tensor(np.exp(x.numpy() * w.numpy()), device=x.device)

    @staticmethod
    def vmap(info, in_dims, x, w, gain):
        x, w = (y.expand(info.batch_size, *y.shape) if dim is None else y for y, dim in zip((x, w), in_dims))
        return NumpyExp.apply(x, w, gain).movedim(0, -1), -1


KINDS = pytest.mark.parametrize("kind", [Exp, OldExp, NumpyExp])


@KINDS
@pytest.mark.parametrize(("outer", "inner"), list(itertools.product([jacrev, jacfwd], repeat=2)))
def test_second_derivatives_use_the_rules_twice(kind, outer, inner):
    xs, w = draw(2, 3), draw(3)
    second = outer(inner(lambda x: kind.apply(x, w, 2).sum()))
    expected = lamina.diag_embed(4 * w * w * (xs * w).exp())
    assert_close(second(xs[0]), expected[0])
    assert_close(vmap(second)(xs), expected)


@KINDS
def test_derivatives_of_a_mapped_function(kind):
    xs, w = draw(2, 2, 3), draw(3)

    def total(w):
        return vmap(vmap(lambda x: kind.apply(x, w, 2)))(xs).sum()

    expected = (2 * xs * (xs * w).exp()).sum((0, 1))
    for transform in (grad, jacfwd, lambda f: lamina.compile(grad(f))):
        assert_close(transform(total)(w), expected)
    for second in (hessian(total), jacrev(grad(total))):
        assert_close(second(w), (4 * xs * xs * (xs * w).exp()).sum((0, 1)).diag())
    assert_close(linearize(total, w)[1](w), expected @ w)
    total(w.requires_grad_()).backward()
    assert_close(w.grad, expected)


class Clip(Function):
    """Writes to its argument, keeps a mask of its own, and has results without a derivative."""

    @staticmethod
    def forward(ctx, x):
        ctx.is_clipped, size = x < 0, x.abs()
        ctx.mark_dirty(x.clamp_(min=0))
        ctx.mark_non_differentiable(size)
        return x, "note", size

    @staticmethod
    def backward(ctx, gradient, note, of_size):
        assert note is None and ctx.needs_input_grad == (True,)
        gradient = gradient + of_size
        gradient[ctx.is_clipped] = 0.5
        return gradient


def clipped(x):
    y = x * 1
    _, note, size = Clip.apply(y)
    assert note == "note"
    return (y * size).sum()


def test_dirty_arguments_masks_and_constants():
    xs = draw(4, 3)
    expected = lamina.where(xs < 0, 0.5, xs.abs())
    assert_close(vmap(grad(clipped))(xs), expected)
    assert_close(grad(lambda xs: vmap(clipped)(xs).sum())(xs), expected)


class Once(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]


class ForwardOnly(Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def jvp(ctx, tangent):
        return tangent[None]


def test_a_missing_derivative_raises():
    x = draw(3)
    assert_close(vmap(grad(Once.apply))(x), 2 * x)
    for call in (lambda: grad(grad(Once.apply))(x[0]), lambda: vmap(grad(grad(Once.apply)))(x)):
        with pytest.raises(RuntimeError, match="cannot differentiate twice"):
            call()
    with pytest.raises(NotImplementedError, match="must define jvp"):
        jvp(Once.apply, (x,), (x,))
    with pytest.raises(NotImplementedError, match="must define backward"):
        vmap(grad(ForwardOnly.apply))(x)
    with pytest.raises(RuntimeError, match=r"ForwardOnly.jvp returned float64\[1, 3\] as the tangent of float64\[3\]"):
        jvp(ForwardOnly.apply, (x,), (x,))
