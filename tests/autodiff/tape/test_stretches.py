"""Under `compile`, backward is recorded by the tape's structure, and gives what it gives node by node."""

import sys
from functools import partial

import pytest
from compiler.models import Trainer, assert_blocks_change_nothing, assert_same_gradients, batch, twins
from support import draw

import lamina
from lamina import nn
from lamina.core.dispatch import forget_plans
from lamina.nn import functional as F
from lamina.utils.checkpoint import checkpoint


@pytest.fixture(scope="module", autouse=True)
def room_for_plans():
    """Segments are equal only while their plans are the same objects."""
    forget_plans()


def leaves(count=3, shape=(4, 4)):
    return [draw(*shape, seed=seed).requires_grad_() for seed in range(count)]


def chain(x, a, b):
    return ((x @ a).tanh() @ b).sin()


class Doubled(lamina.autograd.Function):
    @staticmethod
    def forward(ctx, x, passes):
        ctx.passes = passes
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2 if ctx.passes else None, None


def hooked(x, hook):
    if x.requires_grad:
        x.register_hook(hook)
    return x


def written(x, row, values):
    x = x.clone()
    x[row] = values
    return x


def by_rows(x, a, b):
    """Long enough for rows to be updated in place, with a hook that cuts the walk in the middle."""
    source, result = lamina.cat([x, a, b, x, a]), lamina.zeros(20, 4, dtype=x.dtype, device=x.device)
    for row in range(8):
        value = source[row].cos() + result[row - 1]
        result[row] = hooked(value, lambda gradient: None) if row == 4 else value
    return result


# Those of one group differ in one respect, so that a key which missed it would give one's gradients to another.
TAPES = {
    "weights": [
        chain,
        lambda x, a, b: chain(x, a, a),
        lambda x, a, b: chain(x, b, a),
        lambda x, a, b: chain(x, a.detach(), b),
        lambda x, a, b: chain(x, a, b.detach()),
        lambda x, a, b: chain(x, a.T, b),
    ],
    "numbers": [lambda x, a, b, n=n: chain(x * n, a, b) ** n for n in (1, 2, 2.0, 3.0, True)],
    "unused results": [lambda x, a, b, n=n: chain(x, a, b).split(2)[n].exp() for n in (0, 1)],
    "offsets": [lambda x, a, b, n=n: chain(x, a, b)[:, n] * 2 for n in (0, 1, 2)],
    "permutations": [lambda x, a, b, n=n: lamina.stack([x, a, b, x]).transpose(0, n).exp()[1] for n in (1, 2)],
    "indices": [lambda x, a, b, n=n: chain(x[lamina.tensor([n, 1], device=x.device)], a, b) for n in (0, 1)],
    "writes": [lambda x, a, b, n=n: chain(written(x, n, a[0]), a, b) for n in (0, 1, slice(None))] + [by_rows],
    "shared gradients": [lambda x, a, b: (x + a + b).exp(), lambda x, a, b: (x + a - b).exp()],
    "hooks": [lambda x, a, b, n=n: chain(hooked(chain(x, a, b), lambda g: g * n), a, b) for n in (1, 2)],
    "user code": [lambda x, a, b, n=n: chain(Doubled.apply(chain(x, a, b), n) + x.cos(), a, b) for n in (True, False)],
    "checkpoints": [lambda x, a, b: chain(checkpoint(chain, x, a, b, use_reentrant=False), a, b)],
    "attention": [
        lambda *xs, n=n: F.scaled_dot_product_attention(*[x[None, None] for x in xs], **n)
        for n in ({}, {"is_causal": True}, {"scale": 2.0}, {"dropout_p": 0.5}, {"dropout_p": 0.25})
    ],
}


@pytest.mark.parametrize("name", TAPES)
def test_tapes_that_differ_in_one_respect(name):
    def gradients(tape):
        lamina.manual_seed(0)
        tape(*(inputs := leaves())).square().sum().backward()
        found = [x.grad for x in inputs if x.grad is not None]
        return [*[x.grad for x in inputs], len({x._storage for x in found})]

    for tape in TAPES[name]:
        assert_blocks_change_nothing(partial(gradients, tape))


def test_grad_reaches_only_its_targets():
    def gradients(choose):
        x, a, b = leaves()
        middle = chain(x, a, b)
        found = lamina.autograd.grad(chain(middle, a, b).sum(), choose(x, a, middle))
        return [*found, x.grad, middle.grad_fn.saved is None]

    for choose in (lambda *xs: xs[0], lambda *xs: xs[1], lambda *xs: xs[2], lambda *xs: xs):
        assert_blocks_change_nothing(partial(gradients, choose))


def test_an_existing_gradient_and_a_retained_graph():
    def gradients():
        x, a, b = leaves()
        a.grad = before = draw(4, 4, seed=5)
        (middle := chain(x, a, b)).retain_grad()
        result, seed = chain(middle, a, b) + x, draw(4, 4, seed=6)
        result.backward(seed, retain_graph=True)
        result.backward(seed)
        with pytest.raises(RuntimeError, match="a second time"):
            result.backward(seed)
        return [x.grad, a.grad, b.grad, middle.grad, seed, a.grad is before]

    assert_blocks_change_nothing(gradients)


def test_a_saved_tensor_that_has_changed():
    def gradients(changes, passes):
        x, a, b = leaves()
        result = chain(Doubled.apply(early := x.exp(), passes) if not passes else (early := x.exp()), a, b).sum()
        early.detach().add_(1) if changes else None
        try:
            result.backward()
        except RuntimeError as error:
            return [str(error), b.grad]
        return [x.grad, b.grad]

    for changes, passes in [(False, True), (True, True), (True, False)]:
        assert_blocks_change_nothing(partial(gradients, changes, passes))
    assert "modified by an inplace" in gradients(True, True)[0]


def test_higher_orders_and_anomaly_mode_go_node_by_node():
    def first_order():
        x, a, b = leaves()
        return lamina.autograd.grad(chain(x, a, b).sum(), x, create_graph=True)

    def watched():
        x, a, b = leaves()
        with lamina.autograd.set_detect_anomaly(True):
            return lamina.autograd.grad(chain(x, a, b).sum(), x)

    assert_blocks_change_nothing(first_order, has_blocks=False)
    assert_blocks_change_nothing(watched, has_blocks=False)


@pytest.mark.parametrize("kind", [nn.RNN, partial(nn.RNN, nonlinearity="relu"), nn.GRU, partial(nn.LSTM, proj_size=2)])
def test_recurrent_layers(kind):
    layer, x = kind(2, 3, bidirectional=True).double().to("reference"), draw(3, 2, 2)
    assert_blocks_change_nothing(lambda: lamina.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters())))


def deep(layers):
    hidden = [layer for _ in range(layers) for layer in (nn.Linear(4, 4), nn.Tanh())]
    return nn.Sequential(*hidden, nn.Linear(4, 3)).double()


def frames_in(function, *arguments):
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return events.count("call")


def test_frames_of_a_recorded_step():
    """Eager code takes 92 for each layer."""
    counts, data = [], batch(device="cpu")
    for layers in (2, 12):
        trainer = Trainer(deep(layers), optimizer=lamina.optim.AdamW)

        def step(trainer=trainer):
            with lamina.fusion():
                trainer.step(*data)

        step(), step(), step()
        counts.append(frames_in(step))
    assert counts[0] < 470 and counts[1] - counts[0] < 10 * 90


def test_a_backward_from_a_compiled_module_is_recorded_by_stretches():
    counts, x = [], batch(device="cpu")[0]
    for layers in (2, 12):
        eager, fast = (each.model for each in twins(deep(layers)))
        for model in (eager, *[lamina.compile(fast)] * 4):
            model.zero_grad()
            count = frames_in(model(x).square().sum().backward)
        assert_same_gradients(fast, eager)
        counts.append(count)
    assert counts[1] - counts[0] < 10 * 45
