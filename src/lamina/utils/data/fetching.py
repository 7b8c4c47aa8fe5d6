"""From indices or a stream of samples to batches, in whichever process loads them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor
from lamina.utils.data.collation import default_collate
from lamina.utils.data.dataset import Subset, TensorDataset, samples_at


@dataclass
class Fetcher:
    """Makes a batch of an item: an index or a list of them, or from a `stream`, a sample or a list of them."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    stream: Iterable[Any] | None

    def __call__(self, item: Any) -> Any:
        if self.stream is not None:
            return self.collate_fn(item)
        if not self.is_batched:
            return self.collate_fn(self.dataset[item])
        indices = list(item)
        if self.collate_fn is default_collate and (batch := _gathered(self.dataset, indices)) is not None:
            return batch
        return self.collate_fn(samples_at(self.dataset, indices))


def _fetches_as(dataset: Any, kind: type) -> bool:
    """Whether `dataset` is of this kind, and has not changed how samples are fetched."""
    methods = ("__getitem__", "__getitems__")
    return all(getattr(type(dataset), name, None) is getattr(kind, name, None) for name in methods)


def _gathered(dataset: Any, indices: Sequence[Any]) -> list[Tensor] | None:
    """What collating gives for rows of a `TensorDataset`, in one op for each tensor. None for any other samples."""
    while _fetches_as(dataset, Subset):
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    if not _fetches_as(dataset, TensorDataset) or not all(isinstance(x, Tensor) for x in dataset.tensors):
        return None
    if not len(indices) or not all(type(index) is int or isinstance(index, np.integer) for index in indices):
        return None
    rows = np.array(indices, np.int64)
    return [x[tensor(rows, device=x.device)] for x in dataset.tensors]
