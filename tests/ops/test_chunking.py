"""An op that works in blocks gives what it gives in one piece, in every mode."""

import weakref
from functools import partial

import pytest
from support import assert_close, draw

import lamina
from lamina.autodiff.jvp import as_tuple
from lamina.nn import functional as F
from lamina.ops import chunking
from lamina.utils.checkpoint import checkpoint


def indices(like, size, *shape):
    return (lamina.arange(lamina.Size(shape).numel(), device=like.device) ** 2 % size).reshape(shape)


def bags(weight, factors=None, **options):
    offsets = lamina.tensor([0, 0, 3, 9, 14], device=weight.device)
    return F.embedding_bag(indices(weight, 7, 14), weight, offsets, per_sample_weights=factors, **options)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


CASES = {
    "antialias": (partial(F.interpolate, size=(3, 4), mode="bicubic", antialias=True), (2, 1, 7, 9)),
    "trilinear": (lambda x: F.interpolate(channels_last(x), (3, 2, 2), mode="trilinear"), (1, 16, 2, 2, 3)),
    "grid_sample": (partial(F.grid_sample, align_corners=False), (2, 17, 2, 3), (2, 3, 2, 2)),
    "area": (partial(F.interpolate, size=(3, 4), mode="area"), (2, 3, 7, 9)),
    "adaptive maxima": (partial(F.adaptive_max_pool2d, output_size=3), (2, 3, 7, 5)),
    "wide area": (partial(F.interpolate, size=(3, 5), mode="area"), (1, 2, 4, 33)),
    "running sums": (partial(lamina.logcumsumexp, dim=1), (3, 11, 2)),
    "products": (lambda x, y: x.scatter_reduce(0, indices(y, 4, 11, 3), y, "prod"), (4, 3), (11, 3)),
    "bilinear": (F.bilinear, (70, 2), (70, 3), (2, 2, 3)),
    "pdist": (F.pdist, (9, 3)),
    "cdist": (partial(lamina.cdist, p=3), (2, 7, 3), (5, 3)),
    "mean bags": (partial(bags, padding_idx=1, scale_grad_by_freq=True), (7, 8)),
    "weighted bags": (partial(bags, mode="sum"), (7, 40), (14,)),
    "max bags": (partial(bags, mode="max", padding_idx=2), (7, 3)),
    "ranks": (lambda x: lamina.cat([x.cummax(1)[0], x.topk(2, 1)[0], x.median(1, True)[0]], 1), (3, 9, 2)),
}


def gradients(function, *inputs, create_graph=False):
    result = function(*inputs)
    return result, *lamina.autograd.grad(result.sin().sum(), inputs, create_graph=create_graph)


def second_gradients(function, *inputs):
    firsts = gradients(function, *inputs, create_graph=True)[1:]
    return lamina.autograd.grad(sum(x.square().sum() for x in firsts), inputs)


def twice(function, *inputs):
    loss = function(*inputs).sum()
    return *lamina.autograd.grad(loss, inputs, retain_graph=True), *lamina.autograd.grad(loss, inputs[-1])


def with_hooks(function, *arguments):
    with lamina.autograd.graph.save_on_cpu():
        return function(*arguments)


MODES = {
    "untracked": lambda f, *xs: f(*[x.detach() for x in xs]),
    "backward": gradients,
    "twice": twice,
    "second order": second_gradients,
    "compiled": lambda f, *xs: lamina.compile(gradients)(f, *xs),
    "checkpoint": lambda f, *xs: gradients(partial(checkpoint, f, use_reentrant=False), *xs),
    "hooks": lambda f, *xs: with_hooks(gradients, f, *xs),
    "jvp": lambda f, *xs: lamina.func.jvp(f, xs, xs),
    "vmap": lambda f, *xs: lamina.vmap(lamina.func.grad(lambda *x: f(*x).sum()))(*[lamina.stack([x, -x]) for x in xs]),
}
# Operands that are linear, shared or cut, and the loop of bags, each meet every mode.
PAIRS = [
    (name, mode)
    for name in CASES
    for mode in MODES
    if mode == "backward" or name in ("antialias", "cdist", "weighted bags")
]


@pytest.fixture
def use_small_blocks(monkeypatch):
    return partial(monkeypatch.setattr, chunking, "BLOCK_BYTES", 600)


@pytest.mark.parametrize(("name", "mode"), PAIRS)
def test_blocks_change_nothing(name, mode, use_small_blocks):
    function, *shapes = CASES[name]
    inputs = [draw(*shape, seed=seed).requires_grad_() for seed, shape in enumerate(shapes)]
    whole = MODES[mode](function, *inputs)
    use_small_blocks()
    for found, expected in zip(as_tuple(MODES[mode](function, *inputs)), as_tuple(whole), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("name", ["antialias", "mean bags"])
def test_a_linear_op_lets_its_operand_change_and_go(name, use_small_blocks):
    function, shape = CASES[name]
    x = draw(*shape).requires_grad_()
    expected = lamina.autograd.grad(function(x).sum(), x)[0]
    use_small_blocks()
    result = function(copy := x * 1)
    memory = weakref.ref(copy.zero_()._storage)
    del copy
    assert memory() is None
    assert_close(lamina.autograd.grad(result.sum(), x)[0], expected)


def test_an_operand_that_backward_reads_may_not_change(use_small_blocks):
    use_small_blocks()
    x = draw(9, 3).requires_grad_() * 1
    result = F.pdist(x)
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_counting_searching_and_drawing_in_blocks(use_small_blocks):
    x = draw(4, 30)

    def results():
        found = lamina.searchsorted(x.sort()[0], x), lamina.bucketize(x, x[0].sort()[0]), (x > 0).unique(dim=0)
        counts = x.histc(5), lamina.histogramdd(x.T, 2).hist, indices(x, 7, 120).bincount(x.flatten())
        lamina.manual_seed(0)
        draws = lamina.randperm(100), x.abs().multinomial(9, True), indices(x, 97, 4, 30).lcm(indices(x, 13, 30))
        return *found, *counts, *draws, lamina.binomial(indices(x, 50, 2, 3).double(), x[0, :3].sigmoid())

    whole = results()
    use_small_blocks()
    for found, expected in zip(results(), whole):
        assert_close(found, expected)
