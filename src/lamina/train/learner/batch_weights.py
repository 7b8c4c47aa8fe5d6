"""How much a batch counts beside others: as much as its loss was divided by.

A mean of the batches' losses with these weights is the loss that they would give joined.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.core.memory.numpy_views import as_array
from lamina.core.tensor import Tensor
from lamina.ops.nn.losses.classification import IGNORE_INDEX
from lamina.ops.nn.losses.elementwise import reduction_of
from lamina.ops.nn.losses.loss_calls import LossCall
from lamina.transforms.pytree import tensors_in


def length_of(batch: Any) -> int:
    """How many samples a batch has: the length of its first tensor."""
    first = batch[0] if type(batch) in (list, tuple) and batch else batch
    if not isinstance(first, Tensor):
        first = next(tensors_in(batch), None)
    return first._spec.shape[0] if first is not None and first._spec.shape else 1


class _Term(NamedTuple):
    """What is needed of a call of a loss function. It does not keep the scores alive."""

    reduction: str
    result: Tensor
    size: int
    labels: Tensor | None
    ignored: int
    # Of the classes if there are labels, and otherwise of the elements. None if the mean does not divide by them.
    weights: Tensor | None

    def divisor(self) -> float:
        """That of a mean, up to a factor that all batches share."""
        if self.labels is None:
            return self.size if self.weights is None else float(as_array(self.weights).sum(dtype=np.float64))
        if self.weights is None:  # not by NumPy, since a replay can check an integer that ops compute
            return int((self.labels.long() != self.ignored).sum())
        is_counted = (labels := as_array(self.labels)) != self.ignored
        return float(as_array(self.weights).take(labels[is_counted], mode="clip").sum(dtype=np.float64))


def _term(call: LossCall) -> _Term:
    given, target, result = call.arguments, call.arguments["target"], call.result
    reduction = reduction_of(call.name, given.get("size_average"), given.get("reduce"), given["reduction"])
    if "ignore_index" in given and not target.is_floating_point():
        return _Term(reduction, result, target.numel(), target, given["ignore_index"], given["weight"])
    weights = given["weight"] if call.name in ("mse_loss", "l1_loss") else None
    return _Term(reduction, result, max(given["input"].numel(), target.numel()), None, IGNORE_INDEX, weights)


class BatchWeight:
    """A batch's weight, from the loss functions that were called for it. Among several, those over labels decide."""

    def __init__(self, loss: Tensor, calls: Sequence[LossCall], batch: Any) -> None:
        terms = list(map(_term, calls))
        self.loss, self.rows = loss, length_of(batch)
        self.terms = [term for term in terms if term.labels is not None] or terms
        # Whether the loss was not divided at all, so that the losses of batches add up.
        self.is_sum = any(call.result is loss and term.reduction == "sum" for call, term in zip(calls, terms))
        self.ignored = self.terms[0].ignored if terms else IGNORE_INDEX

    def weight(self) -> float:
        """Reading labels that a compiled step computes splits it, so this is asked for as late as can be."""
        if means := [term for term in self.terms if term.reduction == "mean"]:
            return sum(term.divisor() for term in means)
        if self.is_sum or not self.terms or self.terms[0].labels is None:
            return self.rows
        # The program divided by itself: by the labels, the positions or the rows, whichever comes nearest to its loss.
        labels, positions = sum(term.divisor() for term in self.terms), sum(term.size for term in self.terms)
        total, loss = sum(float(as_array(term.result).sum(dtype=np.float64)) for term in self.terms), self.loss.item()
        if not (labels and loss and 0 < (divisor := abs(total / loss)) < math.inf):
            return labels
        return min(labels, positions, self.rows, key=lambda count: abs(math.log(abs(count) / divisor)))
