"""Going through a dataset in batches."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from lamina.core.tensor import Tensor
from lamina.functions.creation import tensor
from lamina.functions.random import Generator
from lamina.utils.data.collation import default_collate, default_convert
from lamina.utils.data.dataset import IterableDataset, Subset, TensorDataset, samples_at
from lamina.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler

T_co = TypeVar("T_co", covariant=True)


def get_worker_info() -> None:
    """None, which tells a dataset that it is being loaded in the main process."""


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


def _refuse_together(name: str, **given: bool) -> None:
    if clashing := [option for option, is_given in given.items() if is_given]:
        raise ValueError(f"DataLoader: {name} cannot be combined with {' or '.join(clashing)}")


class DataLoader(Generic[T_co]):
    """Batches of `batch_size` samples, each joined by `collate_fn`; with `batch_size=None`, single samples.

    The order is the dataset's, or random from `generator` if `shuffle`, or that of `sampler`. A `batch_sampler` gives
    whole lists of indices instead. An `IterableDataset` has only its own order.

    Loading happens in the calling process, so the options for workers and for pinned memory have no effect.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if num_workers < 0 or timeout < 0:
            raise ValueError(f"DataLoader: num_workers and timeout cannot be negative, got {num_workers} and {timeout}")
        if num_workers:
            warnings.warn(
                f"DataLoader: Lamina has no worker processes, so with num_workers={num_workers} it still loads in "
                "this process, and does not call worker_init_fn",
                stacklevel=2,
            )
        ordering = {"shuffle": bool(shuffle), "sampler": sampler is not None}
        if isinstance(dataset, IterableDataset):
            _refuse_together("an IterableDataset", **ordering, batch_sampler=batch_sampler is not None)
        elif sampler is not None:
            _refuse_together("sampler", shuffle=bool(shuffle))
        else:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            _refuse_together("batch_sampler", **ordering, batch_size=batch_size != 1, drop_last=drop_last)
            batch_size = None
        elif batch_size is None:
            _refuse_together("batch_size=None", drop_last=drop_last)
        else:
            batch_sampler = BatchSampler(dataset if sampler is None else sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last, self.generator = dataset, batch_size, drop_last, generator
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.num_workers, self.pin_memory = num_workers, pin_memory
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler") and name in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed, since the samplers were made from it")
        super().__setattr__(name, value)

    def _source(self) -> Any:
        """What has an item for each batch: indices, or for an `IterableDataset` the samples themselves."""
        return next(x for x in (self.batch_sampler, self.sampler, self.dataset) if x is not None)

    def _load(self, item: Any) -> Any:
        if isinstance(self.dataset, IterableDataset):
            return self.collate_fn(item)
        if self.batch_sampler is None:
            return self.collate_fn(self.dataset[item])
        indices = list(item)
        if self.collate_fn is default_collate and (batch := _gathered(self.dataset, indices)) is not None:
            return batch
        return self.collate_fn(samples_at(self.dataset, indices))

    def __iter__(self) -> Iterator[Any]:
        return map(self._load, self._source())

    def __len__(self) -> int:
        return len(self._source())
