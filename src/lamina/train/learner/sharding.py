"""Giving each process its share of a loader, whatever decides the loader's order.

A sampler or a stream may know about the ranks already. So in each epoch, every rank starts it from one random state and
they compare what comes. If that is the same, they take turns. If not, each keeps its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from lamina.train.checkpoints import settings
from lamina.train.checkpoints.data_changes import read_samples
from lamina.train.checkpoints.fingerprints import any_differ, differ, fingerprint_of, summarize
from lamina.train.learner.batches import (
    Wrapper,
    copy_loader,
    count_of,
    is_indexed,
    random_state,
    seeded,
    set_random_state,
)
from lamina.train.learner.process_group import TrainingGroup
from lamina.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler, SequentialSampler
from lamina.utils.data.sampler import one_pass

_END = object()
# How many batches of a stream, and how many samples of a dataset, are compared among the ranks.
_COMPARED = 4


def shard(loader: Any, group: TrainingGroup, is_training: bool) -> Any:
    """This process's share of the batches."""
    if group.size == 1:
        return loader
    if not is_indexed(loader):
        return _ShardedBatches(loader, group)
    if loader.batch_sampler is not None and type(loader.batch_sampler) is not BatchSampler:
        return copy_loader(loader, batch_sampler=_ShardedIndices(loader.batch_sampler, group, loader))
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    is_shuffled = type(sampler) is RandomSampler and not sampler.replacement and sampler._num_samples is None
    # Validation has no step at which the ranks meet, so it needs no samples repeated to make their shares equal.
    own: Any
    if isinstance(sampler, DistributedSampler) and sampler.num_replicas > 1:
        if is_training or type(sampler) is not DistributedSampler:
            return loader
        own = list(islice(sampler, len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))))
    elif not (is_shuffled or type(sampler) is SequentialSampler):
        own = _ShardedIndices(sampler, group, loader)
    elif is_training:
        own = DistributedSampler(sampler.data_source, group.size, group.rank, is_shuffled, group.seed % 2**62)
    else:
        own = range(group.rank, len(sampler), group.size)
    batches: Any = loader.batch_sampler
    in_batches = None if batches is None else BatchSampler(own, batches.batch_size, batches.drop_last)
    return copy_loader(loader, sampler=own, batch_sampler=in_batches)


class _Sharded(Wrapper):
    """This rank's turns among the items of `source`, or all of them if the ranks' sources differ."""

    def __init__(self, source: Iterable[Any], group: TrainingGroup) -> None:
        self.source, self.group, self.epoch = source, group, 0
        self.is_common = True  # as it was in the last pass

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _head(self, items: Iterator[Any]) -> list[Any]:
        """The first items, by which the ranks' sources are compared."""
        raise NotImplementedError

    def _agreed(self, head: list[Any]) -> list[Any] | None:
        """The head that all ranks go on from, or None if each has its own."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        with seeded(None, self.group.seed + self.epoch):
            head = self._head(items := one_pass(self.source))
            common = random_state(None)
        agreed = self._agreed(head)
        self.is_common = agreed is not None
        if agreed is None:
            yield from chain(head, items)
        else:
            yield from islice(chain(agreed, _drawn_from(common, items)), self.group.rank, None, self.group.size)

    def __len__(self) -> int:
        count = len(self.source)
        return len(range(self.group.rank, count, self.group.size)) if self.is_common else count


def _drawn_from(state: dict[str, Any], items: Iterator[Any]) -> Iterator[Any]:
    """Items that draw from a random state of their own, while each rank's model draws from another."""
    while True:
        outer = random_state(None)
        set_random_state(None, state)
        try:
            item, state = next(items, _END), random_state(None)
        finally:
            set_random_state(None, outer)
        if item is _END:
            return
        yield item


class _ShardedBatches(_Sharded):
    """Every rank has to load every batch, since a stream cannot skip."""

    def _head(self, items: Iterator[Any]) -> list[Any]:
        return list(islice(items, _COMPARED))

    def _agreed(self, head: list[Any]) -> list[Any] | None:
        first, *others = self.group.all_gather(fingerprint_of([[summarize(x)] for x in [len(head), *head]]))
        return None if any(differ(first, other) for other in others) else head


class _ShardedIndices(_Sharded):
    """Samplers are the same if they ask for the same samples of the same dataset, in whatever order."""

    def __init__(self, source: Iterable[Any], group: TrainingGroup, loader: DataLoader[Any]) -> None:
        super().__init__(source, group)
        self.loader, self.gives_batches = loader, source is loader.batch_sampler

    def _head(self, items: Iterator[Any]) -> list[Any]:
        head, left = [], count_of(self.loader.dataset) or 0
        for item in items:  # a sampler may never end
            head.append(list(item) if self.gives_batches else item)
            if (left := left - (len(head[-1]) if self.gives_batches else 1)) < -1024:
                break
        return head

    def _agreed(self, head: list[Any]) -> list[Any] | None:
        indices = sorted(chain.from_iterable(head) if self.gives_batches else head, key=_as_text)
        samples = read_samples(self.loader, [[index] for index in indices[:: len(indices) // _COMPARED + 1]])
        text = np.frombuffer(" ".join(map(_as_text, indices)).encode(), np.uint8)
        first, *others = self.group.all_gather(samples | {"indices": fingerprint_of([[summarize(text)]])})
        return None if any(any_differ(first, other) for other in others) else self.group.on_rank_zero(lambda: head)


def _as_text(index: Any) -> str:
    return str(index if type(index) is int else settings.plain(index))
