import gc
import weakref

import pytest
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.nn import functional as F
from lamina.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


class Cube(lamina.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


def block(x, weight, seen=None):
    hidden = F.dropout((x @ weight).tanh(), 0.3)
    if seen is not None:
        seen.append(weakref.ref(hidden._storage))
    heads = Cube.apply(hidden).sin_()[None, None]
    return F.scaled_dot_product_attention(heads, heads, heads)[0, 0] * hidden


def gradients(run, *leaves, **options):
    lamina.manual_seed(3)
    leaves = [x.detach().requires_grad_() for x in leaves]
    found = lamina.autograd.grad(run(*leaves).square().sum(), leaves, **options)
    return leaves, found, lamina.rand(1, device="reference").item()


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_gradients_and_later_draws_are_unchanged(use_reentrant):
    def nested(x, weight):
        inner = checkpoint(lambda x: block(x, weight), x.exp(), use_reentrant=use_reentrant)
        return block(inner, weight)

    operands = draw(4, 3), draw(3, 3)
    _, expected, draw_after = gradients(lambda x, w: block(block(x.exp(), w), w), *operands)
    _, found, found_after = gradients(lambda x, w: checkpoint(nested, x, w, use_reentrant=use_reentrant), *operands)
    for pair in zip(found, expected):
        assert_close(*pair)
    assert found_after == draw_after


def test_second_derivatives():
    def second(run):
        leaves, first, _ = gradients(run, draw(4, 3), draw(3, 3), create_graph=True)
        return lamina.autograd.grad(first[0].square().sum(), leaves)

    for pair in zip(second(lambda *xs: checkpoint(block, *xs, use_reentrant=False)), second(block)):
        assert_close(*pair)


def test_activations_are_freed_without_the_collector():
    x, weight, seen = draw(4, 3).requires_grad_(), draw(3, 3).requires_grad_(), []
    gc.disable()
    try:
        y = checkpoint(lambda x, *, scale: {"a": [block(x, weight, seen) * scale]}, x, scale=2, use_reentrant=False)
        assert [storage() for storage in seen] == [None]
        y["a"][0].sum().backward()
        assert [storage() for storage in seen] == [None, None] and weight.grad is not None
    finally:
        gc.enable()


def test_a_function_that_changes_raises():
    x, sizes = draw(4).requires_grad_(), iter([2, 3])
    with pytest.raises(CheckpointError, match="differs on recomputation"):
        checkpoint(lambda x: x[: next(sizes)].sin(), x, use_reentrant=False).sum().backward()
    y = checkpoint(lamina.sin, argument := x * 2, use_reentrant=False)
    argument.add_(1)
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.sum().backward()


def test_the_reentrant_form_needs_an_argument_that_requires_grad():
    weight = draw(3).requires_grad_()
    with pytest.warns(UserWarning, match="None of the inputs"):
        assert not checkpoint(weight.mul, draw(3), use_reentrant=True).requires_grad
    assert checkpoint(weight.mul, draw(3), use_reentrant=False).requires_grad


def test_autocast_is_restored():
    def run(function, x, weight):
        with lamina.autocast("reference"):
            return function(x, weight).float()

    operands = draw(4, 3, dtype=lamina.float32), draw(3, 3, dtype=lamina.float32)
    _, expected, _ = gradients(lambda *xs: run(F.linear, *xs), *operands)
    _, found, _ = gradients(lambda *xs: run(lambda *xs: checkpoint(F.linear, *xs, use_reentrant=False), *xs), *operands)
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]


def test_segments_under_compile():
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Tanh(), nn.Linear(3, 3), nn.Tanh()).to("reference").double()
    _, (expected,), _ = gradients(model, draw(4, 3))

    def segmented(x):
        return checkpoint_sequential(model, 2, x, use_reentrant=False)

    assert_close(gradients(lamina.compile(segmented), draw(4, 3))[1][0], expected)
    assert_close(lamina.compile(gradients)(segmented, draw(4, 3))[1][0], expected)
    splits = lamina.explain(lambda x: segmented(x * 2).sum().backward(), draw(4, 3)).splits
    assert [split.reason for split in splits] == ["a checkpoint begins", "a checkpoint is computed again"]
