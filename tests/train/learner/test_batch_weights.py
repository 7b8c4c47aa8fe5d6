"""Batches that are accumulated, or validated one by one, give what they would give joined."""

import copy
import math

import pytest
from support import assert_close

import lamina
from lamina import nn
from lamina.nn import functional as F
from lamina.train import Learner

LABELS = [[0, 1, 2], [2, 2, 1], [-100] * 3, [-100] * 3, [1, -100, -100], [-100, -100, 0], [0, 2, -100]]
CLASS_WEIGHTS = [0.1, 1.0, 5.0]


def weights(like):
    return like.new_tensor(CLASS_WEIGHTS)


def flat(function, **options):
    return lambda output, target: function(output.flatten(0, 1), target.flatten(), **options)


def padded_with_zero(output, target):
    return F.cross_entropy(output.mT, target.clamp(min=0), ignore_index=0)


def first_labelled(target):
    return lamina.cat([target[:, :1].clamp(min=0), target[:, 1:]], 1)


LOSSES = {
    "module": lambda output, target: nn.CrossEntropyLoss()(output.mT, target),
    "class weights": lambda output, target: F.cross_entropy(output.mT, target, weights(output), label_smoothing=0.1),
    "nll": lambda output, target: F.nll_loss(output.log_softmax(2).mT, target, weights(output)),
    "another index": padded_with_zero,
    "shifted and scaled": lambda output, target: 2 * flat(F.cross_entropy)(output[:, :-1], target[:, 1:]),
    "by hand over labels": lambda o, t: flat(F.cross_entropy, reduction="sum")(o, t) / (t >= 0).sum(),
    "by hand over rows": lambda o, t: flat(F.cross_entropy, reduction="sum")(o, first_labelled(t)) / len(t),
    "by hand over positions": lambda o, t: flat(F.cross_entropy, reduction="none")(o, first_labelled(t)).mean(),
    "chosen elements": lambda output, target: F.mse_loss(output[target >= 0], 0 * output[target >= 0].detach()),
    "no loss function": lambda output, target: output.square().mean(),
}


class OwnLoss(nn.Module):
    def __init__(self, body, loss):
        super().__init__()
        self.body, self.loss = body, loss

    def forward(self, x, labels):
        return {"loss": self.loss(self.body(x), labels)}


def trained(loss, size, is_own=False, device="reference", **options):
    lamina.manual_seed(0)
    body, x, y = nn.Linear(4, 3, device=device), lamina.randn(7, 3, 4), lamina.tensor(LABELS)
    model = OwnLoss(body, loss) if is_own else body
    options = {"compile": device == "cpu", "progress": False} | options
    run = Learner(model, lamina.optim.SGD(model.parameters(), 0.5), None if is_own else loss, **options)
    batches = list(zip(x.split(size), y.split(size)))
    return body.weight.detach().cpu(), run.fit(batches, 2, batches)[-1]


def assert_as_joined(loss, *arguments, **options):
    whole, expected = trained(loss, 7, *arguments, **options)
    parts, record = trained(loss, 2, *arguments, accumulate=4, **options)
    assert_close(parts, whole)
    for name in ("loss", "validation_loss"):
        assert record[name] == pytest.approx(expected[name], rel=1e-5)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("is_own", [False, True])
def test_batches_count_by_what_the_loss_divides_by(name, is_own):
    assert_as_joined(LOSSES[name], is_own)


def test_the_same_holds_compiled():
    assert_as_joined(LOSSES["class weights"], True, "cpu")


def test_a_summed_loss_adds_up():
    loss = flat(F.cross_entropy, reduction="sum")
    assert_close(trained(loss, 2, accumulate=4)[0], trained(loss, 7)[0])


def test_batch_weight_overrides_the_loss():
    def masked(output, target):
        return (output.square().sum(2) * (target >= 0)).sum() / (target >= 0).sum().clamp(min=1)

    assert_as_joined(masked, batch_weight=lambda batch: (batch[1] >= 0).sum())


def test_a_step_without_labels_changes_nothing():
    model = nn.Linear(4, 3, device="reference")
    x, y, other = lamina.randn(2, 4), lamina.tensor([0, 1]), copy.deepcopy(model)
    losses = [
        Learner(each, lamina.optim.SGD(each.parameters(), 0.5), F.cross_entropy, compile=False).fit(batches)[0]["loss"]
        for each, batches in ((model, [(x, y)]), (other, [(x, y * 0 - 100), (x, y)]))
    ]
    assert losses[0] == losses[1] and lamina.equal(model.weight, other.weight)


def test_metrics_pass_over_the_label_that_the_loss_does():
    model = nn.Linear(2, 2, device="reference")
    nn.init.eye_(model.weight), nn.init.zeros_(model.bias)
    loss, metrics = nn.CrossEntropyLoss(ignore_index=255), ["accuracy", "perplexity"]
    run = Learner(model, lamina.optim.SGD(model.parameters()), loss, metrics=metrics, compile=False)
    found = run.evaluate([(lamina.eye(2), lamina.tensor([0, 255]))])
    assert found["accuracy"] == 1 and math.log(found["perplexity"]) == pytest.approx(found["loss"])
