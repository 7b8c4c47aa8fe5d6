import gc
import weakref

import pytest
from support import assert_close, draw

import lamina
from lamina.autograd import Function, grad, gradcheck, gradgradcheck, once_differentiable


def leaf(*shape, **options):
    return draw(*shape, **options).requires_grad_()


def custom(forward, backward):
    return type("Custom", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}).apply


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


class ExpInPlace(Exp):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.exp_())
        ctx.save_for_backward(x)
        return x


class Several(Function):
    @staticmethod
    def forward(x, y, scale=2.0):
        return x * y * scale, "text", x.sin(), x.sign()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], None, inputs[1])
        ctx.scale = inputs[2]
        ctx.mark_non_differentiable(output[3])

    @staticmethod
    def backward(ctx, of_product, of_text, of_sine, of_sign):
        x, nothing, y = ctx.saved_tensors
        assert nothing is None and of_text is None and not of_sign.any()
        return of_product * y * ctx.scale + of_sine * x.cos(), of_product * x * ctx.scale, None


Reverse = custom(lambda ctx, x: x, lambda ctx, gradient: -gradient)


def _dirty_view(x, y):
    base = x * y
    ExpInPlace.apply(base[0])
    return base


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: Exp.apply(x * y),
        lambda x, y: ExpInPlace.apply(x * y),
        _dirty_view,
        lambda x, y: Several.apply(x, y)[:3],
        lambda x, y: Several.apply(x, scale=3.0, y=y)[0],
    ],
)
def test_first_and_second_derivatives(function):
    operands = leaf(2, 2), leaf(2)
    assert gradcheck(function, operands) and gradgradcheck(function, operands)


def test_results_and_node():
    x = leaf(2)
    product, text, sine, sign = Several.apply(x, draw(2))
    node = product.grad_fn
    assert (text, sign.requires_grad, sine.grad_fn, node.name()) == ("text", False, node, "SeveralBackward")
    assert node.needs_input_grad == (True, False, False) and node.saved_tensors[0] is x
    assert len(node.next_functions) == 2
    with lamina.no_grad():
        assert not Exp.apply(x).requires_grad and not Reverse(x).requires_grad


def test_an_argument_returned_as_it_is():
    x = leaf(2)
    y = Reverse(x)
    y.sum().backward()
    assert x.is_leaf and y.data_ptr() == x.data_ptr() and x.grad.tolist() == [-1, -1]


@pytest.mark.parametrize("written", [0, 1])
def test_writing_to_a_returned_argument_cannot_bypass_backward(written):
    x = leaf(2) * 1
    y = Reverse(x)
    with pytest.raises(RuntimeError, match="result 0 of Custom is a view of an argument"):
        (x, y)[written].mul_(2)
        y.sum().backward()


def test_gradients_need_not_be_materialized():
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x * 1, x * 2

    seen, x = [], leaf()
    custom(forward, lambda ctx, *gradients: seen.extend(gradients))(x)[1].backward()
    assert seen[0] is None and seen[1].item() == 1 and x.grad is None


def test_saved_tensors_are_checked_and_freed():
    y = Exp.apply(leaf(2))
    y.sum().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.sum().backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation: ExpBackward"):
        Exp.apply(leaf(2)).add_(1).sum().backward()


@pytest.mark.parametrize("function", [Exp, ExpInPlace])
def test_a_saved_result_makes_no_cycle(function):
    gc.disable()
    try:
        y = function.apply(leaf(2) * 1)
        memory = weakref.ref(y._storage)
        del y
        assert memory() is None
    finally:
        gc.enable()


def test_a_nested_backward():
    weight, x = leaf(3, seed=1), leaf(3)

    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x * weight).tanh()

    def backward(ctx, gradient):
        with lamina.enable_grad():
            x = ctx.saved_tensors[0].detach().requires_grad_()
            (x * weight).tanh().backward(gradient)
        return x.grad

    layer = custom(forward, backward)
    (layer(layer(x)) * weight).sum().backward()
    expected = grad((((x * weight).tanh() * weight).tanh() * weight).sum(), [x, weight])
    assert_close(x.grad, expected[0])
    assert_close(weight.grad, expected[1])


def test_grad_does_not_take_over_what_backward_returns():
    kept, x = draw(2), leaf(2)
    custom(lambda ctx, x: x * 1, lambda ctx, gradient: kept)(x).sum().backward()
    assert x.grad.data_ptr() != kept.data_ptr()


def test_once_differentiable():
    double, x = custom(lambda ctx, x: x * 2, once_differentiable(lambda ctx, gradient: gradient * 2)), leaf(2)
    (slope,) = grad((double(x) ** 2).sum(), x, create_graph=True)
    assert_close(slope, 8 * x)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.sum().backward()


@pytest.mark.parametrize(
    ("gradients", "error", "message"),
    [
        (lambda g: g, RuntimeError, r"CustomBackward .* \(expected 2, got 1\)"),
        (lambda g: (g, None, g), RuntimeError, "expected 2, got 3"),
        (lambda g: (g, g), RuntimeError, "at index 1 for what was not a tensor"),
        (lambda g: (g[:2], None), RuntimeError, "CustomBackward returned an invalid gradient at index 0"),
        (lambda g: (g.to("cpu"), None), RuntimeError, "on cpu"),
        (lambda g: (1.0, None), TypeError, "returned float at index 0"),
    ],
)
def test_wrong_gradients(gradients, error, message):
    y = custom(lambda ctx, x, scale: x * scale, lambda ctx, g: gradients(g))(leaf(3), 2)
    with pytest.raises(error, match=message):
        y.sum().backward()


def test_wrong_forwards():
    with pytest.raises(RuntimeError, match="leaf Variable"):
        ExpInPlace.apply(leaf(2))
    with pytest.raises(RuntimeError, match="both an argument and a result"):
        custom(lambda ctx, x: ctx.mark_dirty(x) or x * 1, None)(draw(2))
    with pytest.raises(TypeError, match="save_for_backward: argument 1"):
        custom(lambda ctx, x: ctx.save_for_backward(x, 2), None)(draw(2))
    with pytest.raises(RuntimeError, match=r"Exp\.apply"):
        Exp()(draw(2))


def test_a_fused_function_cannot_bypass_backward():
    with pytest.raises(RuntimeError, match="Custom cannot run inside a fused function"):
        lamina.fused(lambda x: Reverse(x))(leaf(2))
