"""Going through a dataset in batches."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from multiprocessing.context import BaseContext
from typing import Any, Generic, TypeVar

from lamina.ops.random.generators import Generator, default_generator
from lamina.utils.data.collation import default_collate, default_convert
from lamina.utils.data.dataset import IterableDataset
from lamina.utils.data.fetching import Fetcher
from lamina.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from lamina.utils.data.workers import Settings, Workers

T_co = TypeVar("T_co", covariant=True)

_PREFETCH_FACTOR = 2


class _DatasetKind:
    Map, Iterable = 0, 1


class _Batches:
    """An iterator over batches that are loaded in this process."""

    def __init__(self, fetcher: Fetcher, source: Any) -> None:
        self._source, self._batches = source, map(fetcher, source)

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._source)


def _checked_context(context: Any) -> Any:
    if isinstance(context, str):
        if context not in (methods := multiprocessing.get_all_start_methods()):
            raise ValueError(f"DataLoader: multiprocessing_context must be one of {methods}, not {context!r}")
        return multiprocessing.get_context(context)
    if context is not None and not isinstance(context, BaseContext):
        raise TypeError(f"DataLoader: multiprocessing_context must be a context or its name, not {context!r}")
    return context


def _refuse_together(name: str, **given: bool) -> None:
    if clashing := [option for option, is_given in given.items() if is_given]:
        raise ValueError(f"DataLoader: {name} cannot be combined with {' or '.join(clashing)}")


class DataLoader(Generic[T_co]):
    """Batches of `batch_size` samples, each joined by `collate_fn`; with `batch_size=None`, single samples.

    The order is the dataset's, or random from `generator` if `shuffle`, or that of `sampler`. A `batch_sampler` gives
    whole lists of indices instead. An `IterableDataset` has only its own order.

    With `num_workers`, that many processes load, each `prefetch_factor` batches ahead and on one thread. Each seeds
    Lamina, `random` and NumPy with a seed of its own, and then calls `worker_init_fn(id)`. They end with the epoch,
    unless they are `persistent_workers`. Waiting `timeout` seconds for a batch is an error. Without `in_order`, batches
    come as they are ready. `pin_memory` has no effect.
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
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if num_workers < 0 or timeout < 0:
            raise ValueError(f"DataLoader: num_workers and timeout cannot be negative, got {num_workers} and {timeout}")
        if prefetch_factor is not None and prefetch_factor < 1:
            raise ValueError(f"DataLoader: prefetch_factor must be positive, not {prefetch_factor}")
        if not num_workers:
            _refuse_together(
                "num_workers=0",
                prefetch_factor=prefetch_factor is not None,
                persistent_workers=persistent_workers,
                multiprocessing_context=multiprocessing_context is not None,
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
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = prefetch_factor or _PREFETCH_FACTOR if num_workers else None
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self.multiprocessing_context = _checked_context(multiprocessing_context)
        self._iterator: Workers | None = None
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler") and name in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be changed, since the samplers were made from it")
        super().__setattr__(name, value)

    @property
    def _dataset_kind(self) -> int:
        return _DatasetKind.Iterable if isinstance(self.dataset, IterableDataset) else _DatasetKind.Map

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    def _source(self) -> Any:
        """What has an item for each batch: indices, or for an `IterableDataset` the samples themselves."""
        return next(x for x in (self.batch_sampler, self.sampler, self.dataset) if x is not None)

    def _base_seed(self) -> int:
        """Drawn with or without workers, so that their number does not change what is drawn later."""
        seed, counter = (self.generator or default_generator)._advance(1)
        return int.from_bytes(blake2b(f"{seed} {counter}".encode(), digest_size=8).digest()) >> 2

    def __iter__(self) -> Iterator[Any]:
        source, base_seed = self._source(), self._base_seed()
        stream = source if isinstance(self.dataset, IterableDataset) else None
        fetcher = Fetcher(self.dataset, self.collate_fn, self._auto_collation, stream)
        if not self.num_workers:
            return _Batches(fetcher, source)
        if self._iterator is not None and self._iterator.are_running:
            return self._iterator.begin(source)
        settings = Settings(
            self.multiprocessing_context or multiprocessing.get_context(),
            self.num_workers,
            self.prefetch_factor or _PREFETCH_FACTOR,
            self.timeout,
            self.worker_init_fn,
            self.in_order,
            self.persistent_workers,
        )
        workers = Workers(fetcher, settings, base_seed)
        self._iterator = workers if self.persistent_workers else None
        return workers.begin(source)

    def __len__(self) -> int:
        return len(self._source())
