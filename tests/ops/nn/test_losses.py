import math

import numpy as np
import pytest
from support import array, assert_close, check, draw

import lamina
import lamina.nn.functional as F


def huber(x, y):
    return np.where(abs(x - y) < 0.5, (x - y) ** 2 / 2, (abs(x - y) - 0.25) / 2)


def surprise(x, y):
    return -y * np.log(x) - (1 - y) * np.log(1 - x)


def log_softmax(x):
    return x - np.log(np.exp(x).sum(1, keepdims=True))


FORMULAS = [
    (F.mse_loss, {}, lambda x, y: (x - y) ** 2),
    (F.l1_loss, {}, lambda x, y: abs(x - y)),
    (F.huber_loss, {"delta": 0.5}, huber),
    (F.smooth_l1_loss, {"beta": 0.5}, lambda x, y: 2 * huber(x, y)),
    (F.binary_cross_entropy, {}, surprise),
    (F.binary_cross_entropy_with_logits, {}, lambda x, y: surprise(1 / (1 + np.exp(-x)), y)),
    (F.kl_div, {}, lambda x, y: y * (np.log(y) - x)),
    (F.cross_entropy, {}, lambda x, y: -(log_softmax(x) * y).sum(1)),
]


@pytest.mark.parametrize(("reduction", "combine"), [("none", np.asarray), ("mean", np.mean), ("sum", np.sum)])
@pytest.mark.parametrize(("loss", "options", "formula"), FORMULAS)
def test_formula(loss, options, formula, reduction, combine):
    operands = [(2 * draw(2, 3, seed=seed)).sigmoid() for seed in (0, 1)]
    check(lambda x, y: loss(x, y, reduction=reduction, **options), lambda x, y: combine(formula(x, y)), *operands)


def test_class_indices():
    x, weight, target = draw(3, 4), draw(4).exp(), lamina.tensor([3, -100, 1], device="reference")
    w, kept = array(weight), ([0, 2], [3, 1])

    def smoothed(x):
        scores = log_softmax(x) * w
        return -(0.8 * scores[kept].sum() + 0.2 * scores[[0, 2]].sum() / 4) / (w[3] + w[1])

    check(lambda x: F.nll_loss(x, target), lambda x: -x[kept].mean(), x)
    check(lambda x: F.cross_entropy(x, target, weight, label_smoothing=0.2), smoothed, x)


def test_a_hidden_class_gives_no_nan(device):
    x = lamina.tensor([[0.0, -math.inf, 0.0]] * 2, device=device, requires_grad=True)
    loss = F.cross_entropy(x, lamina.tensor([0, 2], device=device))
    loss.backward()
    assert_close(loss, math.log(2))
    assert_close(x.grad, [[-0.25, 0, 0.25], [0.25, 0, -0.25]])


def test_scores_may_be_overwritten_before_backward():
    leaf = lamina.zeros(1, 2, device="reference", requires_grad=True)
    loss = F.cross_entropy(scores := leaf + 1, lamina.tensor([0], device="reference"))
    scores[0, 0] = 9
    loss.backward()
    assert_close(leaf.grad, [[-0.5, 0.5]])


@pytest.mark.parametrize("target", [3, -1])
def test_a_target_out_of_range(target, device):
    with pytest.raises(IndexError, match=f"cross_entropy: target {target} "):
        F.cross_entropy(draw(2, 3, device=device), lamina.tensor([0, target], device=device))


def test_logits_at_zero_and_far_out():
    x = lamina.tensor([0.0, -800, 800], device="reference", requires_grad=True)
    loss = F.binary_cross_entropy_with_logits(x, lamina.ones_like(x), reduction="sum")
    loss.backward()
    assert_close(loss, 800 + math.log(2))
    assert_close(x.grad, [-0.5, -1, 0])


def test_broadcasting_a_target_warns():
    with pytest.warns(UserWarning, match=r"mse_loss.*\(3,\).*\(3, 1\)"):
        F.mse_loss(draw(3, 1), draw(3))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_nll_loss_of_many_classes_is_the_compiled_one(reduction):
    scores, weight, target = draw(4, 40).requires_grad_(), draw(40, seed=1).abs(), lamina.tensor([39, -100, 0, 7])

    def loss(x):
        return F.nll_loss(x, target.to(x.device), weight, reduction=reduction)

    results = [
        (y := function(scores), *lamina.autograd.grad(y.sum(), scores)) for function in (loss, lamina.compile(loss))
    ]
    for eager, compiled in zip(*results):
        assert_close(eager, compiled)


def test_multilabel_margins_among_many_classes_as_the_number_of_labels_changes():
    scores = draw(3, 40, device="cpu")
    x = scores.numpy()
    for longest in [*[1] * 12, 5, 40, 0]:  # the first calls make a shortcut
        rows = [list(range(longest)), [7, 7][:longest], []]
        targets = lamina.tensor([[*row, -1, *[3] * 40][:40] for row in rows])
        others = [np.delete(x[n], row) for n, row in enumerate(rows)]
        expected = [np.maximum(1 - x[n, row, None] + others[n], 0).sum() / 40 for n, row in enumerate(rows)]
        assert_close(F.multilabel_margin_loss(scores, targets, reduction="none"), np.array(expected))
