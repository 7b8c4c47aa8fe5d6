"""Metrics: numbers that sum up a model's outputs over a whole pass, however it was cut into batches."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.nn import functional as F
from lamina.ops.nn.losses.classification import IGNORE_INDEX


class Metric:
    """`measure` gives an array for each batch, and `value` turns their sum into a number.

    If `adds_up` is False, the arrays are joined along their first dimension instead.
    """

    name = "metric"
    higher_is_better = True
    adds_up = True

    def measure(self, output: Any, target: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define measure")

    def value(self, total: Array) -> float:
        """The first number divided by the second."""
        return float(total[0] / total[1]) if total[1] else math.nan


def _rows(name: str, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Logits as (rows, classes), and each row's class. The classes lie in dimension 1 or in the last.

    One logit for each label is a choice between classes 0 and 1.
    """
    if output.numel() == target.numel():
        return F.pad(output.reshape(-1, 1), (1, 0)), target.flatten().float().round().long()
    for dim in (1, output.ndim - 1) if output.ndim > 1 else ():
        if (*output.shape[:dim], *output.shape[dim + 1 :]) == target.shape:
            return output.movedim(dim, -1).reshape(-1, output.shape[dim]), target.flatten().long()
    raise ValueError(f"{name}: logits of shape {tuple(output.shape)} do not fit labels of shape {tuple(target.shape)}")


def _counted(values: Tensor, classes: Tensor) -> tuple[Array, Array]:
    """The rows that are not to be ignored."""
    labels = classes.numpy(force=True)
    return values.numpy(force=True)[labels != IGNORE_INDEX], labels[labels != IGNORE_INDEX]


class Accuracy(Metric):
    """The share of rows whose class is among the `k` with the highest logits."""

    def __init__(self, k: int = 1) -> None:
        if k < 1:
            raise ValueError(f"Accuracy: k must be at least 1, not {k}")
        self.k, self.name = k, "accuracy" if k == 1 else f"top{k}"

    def measure(self, output: Tensor, target: Tensor) -> Any:
        logits, classes = _rows(self.name, output, target)
        best = logits.argmax(1, keepdim=True) if self.k == 1 else logits.topk(min(self.k, logits.shape[1])).indices
        guesses, labels = _counted(best, classes)
        return (guesses == labels[:, None]).sum(), len(labels)


class _PerClass(Metric):
    """With two classes, the figure of class 1. With more, the mean over those that occur or are predicted."""

    def measure(self, output: Tensor, target: Tensor) -> Any:
        logits, classes = _rows(self.name, output, target)
        guesses, labels = _counted(logits.argmax(1), classes)
        return [np.bincount(x, minlength=logits.shape[1]) for x in (labels[guesses == labels], guesses, labels)]

    def divisor(self, predicted: Array, actual: Array) -> Array:
        raise NotImplementedError

    def value(self, total: Array) -> float:
        hits, predicted, actual = total[:, 1:] if total.shape[1] == 2 else total[:, total[1] + total[2] > 0]
        return float(np.mean(hits / np.maximum(self.divisor(predicted, actual), 0.5))) if len(hits) else math.nan


class Precision(_PerClass):
    """Of the rows predicted to be in a class, the share that are."""

    name = "precision"

    def divisor(self, predicted: Array, actual: Array) -> Array:
        return predicted


class Recall(_PerClass):
    """Of the rows in a class, the share predicted to be."""

    name = "recall"

    def divisor(self, predicted: Array, actual: Array) -> Array:
        return actual


class F1(_PerClass):
    """The harmonic mean of a class's precision and recall."""

    name = "f1"

    def divisor(self, predicted: Array, actual: Array) -> Array:
        return (predicted + actual) / 2


class AUROC(Metric):
    """The chance that a row in a class gets a higher probability for it than a row outside it. Ties count half.

    With more than two classes, it is the mean over those that occur. It keeps every row's scores until the pass ends.
    """

    name = "auroc"
    adds_up = False

    def measure(self, output: Tensor, target: Tensor) -> Any:
        logits, classes = _rows(self.name, output, target)
        return np.column_stack(_counted(logits.cpu().double().log_softmax(1), classes))

    def value(self, total: Array) -> float:
        scores, labels, areas = total[:, :-1], total[:, -1], []
        for chosen in [1] if scores.shape[1] == 2 else range(scores.shape[1]):
            inside, outside = scores[labels == chosen, chosen], np.sort(scores[labels != chosen, chosen])
            if len(inside) and len(outside):
                beaten = np.searchsorted(outside, inside, "left") + np.searchsorted(outside, inside, "right")
                areas.append(beaten.mean() / (2 * len(outside)))
        return float(np.mean(areas)) if areas else math.nan


class Perplexity(Metric):
    """The exponential of the mean cross-entropy of all rows."""

    name = "perplexity"
    higher_is_better = False

    def measure(self, output: Tensor, target: Tensor) -> Any:
        logits, classes = _rows(self.name, output, target)
        losses, _ = _counted(F.cross_entropy(logits.float(), classes, reduction="none"), classes)
        return losses.sum(dtype=np.float64), len(losses)

    def value(self, total: Array) -> float:
        return math.exp(min(super().value(total), 700))


class Mean(Metric):
    """The mean of `function(output, target)` over the batches, each weighted by its length."""

    def __init__(
        self, function: Callable[[Any, Any], Any], name: str | None = None, higher_is_better: bool = True
    ) -> None:
        self.function, self.higher_is_better = function, higher_is_better
        self.name = name or getattr(function, "__name__", type(function).__name__)

    def measure(self, output: Any, target: Any) -> Any:
        return float(self.function(output, target)) * len(target), len(target)


_BY_NAME: dict[str, Callable[[], Metric]] = {"accuracy": Accuracy}
_BY_NAME |= {kind.name: kind for kind in (Precision, Recall, F1, AUROC, Perplexity)}


def _metric(given: Any) -> Metric:
    if isinstance(given, Metric):
        return given
    if not isinstance(given, str):
        return given() if isinstance(given, type) else Mean(given)
    if top := re.fullmatch(r"top[-_]?(\d+)", given):
        return Accuracy(int(top[1]))
    if given not in _BY_NAME:
        raise ValueError(f"unknown metric {given!r}; the metrics are loss, {', '.join(_BY_NAME)}, and top5 and its kin")
    return _BY_NAME[given]()


def by_name(metrics: Iterable[Any] | Mapping[str, Any] | str) -> dict[str, Metric]:
    """Metrics from names, `Metric`s and functions. The loss is always measured, so its name is passed over."""
    if isinstance(metrics, Mapping):
        return {name: _metric(given) for name, given in metrics.items()}
    found = [_metric(given) for given in ([metrics] if isinstance(metrics, str) else metrics) if given != "loss"]
    if len(named := {metric.name: metric for metric in found}) < len(found):
        raise ValueError(f"two metrics have one name, among {[x.name for x in found]}; pass a dict that names them")
    return named


class Totals:
    """The loss and the metrics of a pass so far."""

    def __init__(self, metrics: dict[str, Metric]) -> None:
        self.metrics = metrics
        self.loss = self.weight = 0.0
        self.parts: dict[str, list[Array]] = {name: [] for name in metrics}

    def add(self, loss: float, weight: float, output: Any, target: Any, ignored: int = IGNORE_INDEX) -> None:
        """`ignored` is the label that the loss passed over, as the named metrics then do."""
        if weight:
            self.loss += loss * weight
            self.weight += weight
        for name, metric in self.metrics.items():
            is_renamed = ignored != IGNORE_INDEX and isinstance(metric, Accuracy | _PerClass | AUROC | Perplexity)
            labels = target.long().masked_fill(target == ignored, IGNORE_INDEX) if is_renamed else target
            self._keep(name, metric.measure(output, labels))

    def _keep(self, name: str, measured: Any) -> None:
        parts, part = self.parts[name], np.array(measured, np.float64)
        parts.append(parts.pop() + part if parts and self.metrics[name].adds_up else part)

    def values(self) -> dict[str, float]:
        values = {"loss": self.loss / self.weight if self.weight else math.nan}
        for name, parts in self.parts.items():
            if parts:
                values[name] = float(self.metrics[name].value(np.concatenate(parts) if parts[1:] else parts[0]))
        return values

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.loss, "weight": self.weight, "parts": {name: [*x] for name, x in self.parts.items()}}

    def merge(self, state: dict[str, Any]) -> None:
        """Count what other totals had as well."""
        self.loss += state["loss"]
        self.weight += state["weight"]
        for name in self.metrics:
            for part in state["parts"].get(name, ()):
                self._keep(name, part.numpy() if isinstance(part, Tensor) else part)
