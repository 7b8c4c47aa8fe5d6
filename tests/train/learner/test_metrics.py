import math

import pytest

import lamina
from lamina.train.learner.metrics import Totals, by_name

LOGITS = lamina.tensor([[3, 2, 1], [3, 2, 1], [1, 3, 2], [1, 2, 3], [2, 1, 3], [9, 0, 0]], device="reference").float()
LABELS = lamina.tensor([0, 1, 1, 2, 1, -100], device="reference")


def measured(metrics, output, target, sizes):
    totals = Totals(by_name(metrics))
    for batch in zip(output.split(sizes), target.split(sizes)):
        totals.add(1.0, len(batch[0]), *batch)
    return {name: value for name, value in totals.values().items() if name != "loss"}


@pytest.mark.parametrize("sizes", [6, [1, 4, 1]])
def test_many_classes(sizes):
    found = measured(["loss", "accuracy", "top2", "precision", "recall", "f1", "perplexity"], LOGITS, LABELS, sizes)
    expected = {"accuracy": 3 / 5, "top2": 4 / 5, "precision": 2 / 3, "recall": 7 / 9, "f1": (4 / 3 + 1 / 2) / 3}
    expected["perplexity"] = math.exp(3 / 5) * (1 + math.exp(-1) + math.exp(-2))
    assert found == pytest.approx(expected)


def test_one_logit_for_each_label():
    logits = lamina.tensor([[2.0], [0.5], [0.5], [-1.0], [-3.0]], device="reference")
    labels = lamina.tensor([1.0, 0, 1, 1, 0], device="reference")
    found = measured(["accuracy", "precision", "recall", "auroc"], logits, labels, 2)
    assert found == pytest.approx({"accuracy": 3 / 5, "precision": 2 / 3, "recall": 2 / 3, "auroc": 4.5 / 6})


def test_classes_lie_in_the_second_dimension_or_the_last():
    for logits in (LOGITS[None], LOGITS.T[None]):
        assert measured("accuracy", logits, LABELS[None], 1) == {"accuracy": 3 / 5}
    with pytest.raises(ValueError, match=r"logits of shape \(6, 3\) do not fit labels of shape \(6, 2\)"):
        measured("accuracy", LOGITS, LABELS[:, None].expand(6, 2), 6)


def test_a_function_is_averaged_over_the_samples():
    assert measured({"first": lambda x, y: x[:, 0].mean()}, LOGITS, LABELS, [5, 1]) == pytest.approx({"first": 19 / 6})
