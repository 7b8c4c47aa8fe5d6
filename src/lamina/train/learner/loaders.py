"""Looking into a loader, and at samples of what it loads, without changing what it will give."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.train.checkpoints.settings import count_of
from lamina.train.checkpoints.summaries import differ, size_of, summarize, table_of
from lamina.train.learner.batches import seeded, set_epoch
from lamina.utils.data import (
    DataLoader,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    default_collate,
)
from lamina.utils.data.sampler import one_pass

# Tables of summaries, each under a name that says how it was read. Only those of one name can be compared.
Profile: TypeAlias = dict[str, Any]

# Reading a dataset ends at whichever of these comes first.
_MOST_SAMPLES, _MOST_NUMBERS, _MOST_SECONDS = 1024, 1 << 23, 5
# Below `_FEW` values, it takes more readings of each to tell chance from change.
_READINGS, _MORE_READINGS, _FEW = 3, 8, 16
_BLOCKS, _STREAM_BATCHES = 256, 8


def is_indexed(loader: Any) -> bool:
    """Whether it is a `DataLoader` that loads just what its samplers ask for."""
    is_ordinary = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    return is_ordinary and not isinstance(loader.dataset, IterableDataset)


def is_stream(loader: Any) -> bool:
    """Whether a look at its batches may use them up."""
    return not (is_indexed(loader) or isinstance(loader, list | tuple))


def altered(loader: DataLoader[Any], **attributes: Any) -> DataLoader[Any]:
    """A copy, which may have other samplers."""
    vars(other := copy.copy(loader)).update(attributes, _iterator=None)
    return other


def _spread(items: Sequence[Any]) -> list[Any]:
    """The first, the last, and then others in an order of which every beginning covers the whole range."""
    count = len(items)
    places = (np.arange(4 * _MOST_SAMPLES) * 0.6180339887 % 1 * count).astype(int).tolist()
    return [items[place] for place in dict.fromkeys([0, count - 1, *places])][:_MOST_SAMPLES]


def _is_in_memory(dataset: Any) -> bool:
    return _is_in_memory(dataset.dataset) if type(dataset) is Subset else type(dataset) is TensorDataset


def read_samples(loader: DataLoader[Any], groups: Sequence[Sequence[Any]], collates: bool = False) -> Profile:
    """Read groups of samples several times, as far as the limits allow, and in a worker if the loader has any."""
    times, readings = _READINGS if len(groups) >= _FEW else _MORE_READINGS, list[list[Array]]()
    reader = altered(
        loader,
        batch_sampler=[group for group in groups for _ in range(times)],
        collate_fn=loader.collate_fn if collates else list,
        persistent_workers=False,
        num_workers=min(loader.num_workers, 1),
    )
    # A dataset need not have every index. If it fails on one that training asks for, the error comes there.
    with seeded(loader, 0), suppress(Exception):
        batches, numbers, deadline = iter(reader), 0, perf_counter() + _MOST_SECONDS
        for _ in groups:
            readings.append([summarize(next(batches)) for _ in range(times)])
            numbers += size_of(readings[-1][0])
            if len(readings) >= _FEW and (numbers > _MOST_NUMBERS or perf_counter() > deadline):
                break
    return {"collated" if collates else "samples": table_of(readings)} if readings else {}


def _read_once(values: Iterable[Any]) -> Array:
    return table_of([[summarize(value)] for value in values])


def _indices(sampler: Any, dataset: Any) -> Sequence[int]:
    """The samples that a sampler chooses among. One of the program's own is not run, since it may count its passes."""
    chosen = sampler.indices if isinstance(sampler, SubsetRandomSampler) else sampler
    chosen = chosen.tolist() if isinstance(chosen, Tensor | np.ndarray) else chosen
    if isinstance(chosen, Sequence) and all(isinstance(index, int | np.integer) for index in chosen):
        return sorted(map(int, chosen))
    return range(count_of(dataset) or 0)


def _of_dataset(loader: DataLoader[Any]) -> Profile:
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    indices = _indices(sampler, loader.dataset)
    weights = sampler.weights if isinstance(sampler, WeightedRandomSampler) else None
    profile = {"choice": _read_once([(len(indices), _spread(indices or [0]), weights)])}
    if not indices:
        return profile
    chosen = _spread(indices)
    if _is_in_memory(loader.dataset):
        size = -(-len(indices) // _BLOCKS)
        blocks = [indices[start : start + size] for start in range(0, len(indices), size)]
        with seeded(loader, 0):
            profile["blocks"] = _read_once(DataLoader(loader.dataset, batch_sampler=blocks))
    else:
        profile |= read_samples(loader, [[index] for index in chosen])
    if loader.batch_sampler is not None and loader.collate_fn is not default_collate:
        pairs = [list(pair) for pair in zip(chosen[::2], chosen[1::2])]
        profile |= read_samples(loader, pairs[:_FEW], collates=True)
    return profile


def _of_stream(loader: Iterable[Any]) -> Profile:
    passes = []
    for seed in range(_MORE_READINGS):
        with seeded(loader, seed):
            passes.append([summarize(batch) for batch in islice(one_pass(loader), _STREAM_BATCHES)])
        if len(passes) >= _READINGS and len(passes[0]) == _STREAM_BATCHES:
            break
    readings = list(zip(*passes))
    return {f"batches of {getattr(loader, 'batch_size', None)}": table_of(readings)} if readings else {}


def profile_of(loader: Any, is_training: bool) -> Profile:
    """What tells a loader's data from other data. It does not depend on the shuffling."""
    if is_training:
        with seeded(loader, 0):  # a dataset may draw its epoch's samples there
            set_epoch(loader, 0)
    if is_indexed(loader):
        return _of_dataset(loader)
    if not is_stream(loader):
        return {"count": _read_once([len(loader)]), "batches": _read_once(_spread(loader or [None]))}
    return {} if hasattr(loader, "__next__") else _of_stream(loader)


def profiles_differ(old: Profile, new: Profile) -> bool:
    return any(differ(old[name], new[name]) for name in old.keys() & new.keys())
