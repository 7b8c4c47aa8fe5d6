"""Noticing that a run's data has changed, from samples that are read without changing what its loaders will give."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.train.checkpoints.fingerprints import Fingerprints, any_differ, fingerprint_of, size_of, summarize
from lamina.train.checkpoints.settings import FINGERPRINTED
from lamina.train.learner.batches import copy_loader, count_of, is_indexed, is_stream, seeded, set_epoch
from lamina.utils.data import (
    DataLoader,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    default_collate,
)
from lamina.utils.data.sampler import one_pass

# Reading a dataset ends at whichever of these comes first.
_MOST_SAMPLES, _MOST_NUMBERS, _MOST_SECONDS = 1024, 1 << 23, 5
# Below `_FEW` values, it takes more repeats of each to tell chance from change.
_REPEATS, _MORE_REPEATS, _FEW = 3, 8, 16
_BLOCKS, _STREAM_BATCHES = 256, 8


def _spread(items: Sequence[Any]) -> list[Any]:
    """The first, the last, and then others in an order of which every beginning covers the whole range."""
    count = len(items)
    places = (np.arange(4 * _MOST_SAMPLES) * 0.6180339887 % 1 * count).astype(int).tolist()
    return [items[place] for place in dict.fromkeys([0, count - 1, *places])][:_MOST_SAMPLES]


def _is_in_memory(dataset: Any) -> bool:
    return _is_in_memory(dataset.dataset) if type(dataset) is Subset else type(dataset) is TensorDataset


def read_samples(loader: DataLoader[Any], groups: Sequence[Sequence[Any]], collates: bool = False) -> Fingerprints:
    """Read groups of samples several times, as far as the limits allow, and in a worker if the loader has any."""
    times, repeats = _REPEATS if len(groups) >= _FEW else _MORE_REPEATS, list[list[Array]]()
    reader = copy_loader(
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
            repeats.append([summarize(next(batches)) for _ in range(times)])
            numbers += size_of(repeats[-1][0])
            if len(repeats) >= _FEW and (numbers > _MOST_NUMBERS or perf_counter() > deadline):
                break
    return {"collated" if collates else "samples": fingerprint_of(repeats)} if repeats else {}


def _read_once(values: Iterable[Any]) -> Array:
    return fingerprint_of([[summarize(value)] for value in values])


def _indices(sampler: Any, dataset: Any) -> Sequence[int]:
    """The samples that a sampler chooses among. One of the program's own is not run, since it may count its passes."""
    chosen = sampler.indices if isinstance(sampler, SubsetRandomSampler) else sampler
    chosen = chosen.tolist() if isinstance(chosen, Tensor | np.ndarray) else chosen
    if isinstance(chosen, Sequence) and all(isinstance(index, int | np.integer) for index in chosen):
        return sorted(map(int, chosen))
    return range(count_of(dataset) or 0)


def _of_dataset(loader: DataLoader[Any]) -> Fingerprints:
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    indices = _indices(sampler, loader.dataset)
    weights = sampler.weights if isinstance(sampler, WeightedRandomSampler) else None
    found = {"choice": _read_once([(len(indices), _spread(indices or [0]), weights)])}
    if not indices:
        return found
    chosen = _spread(indices)
    if _is_in_memory(loader.dataset):
        size = -(-len(indices) // _BLOCKS)
        blocks = [indices[start : start + size] for start in range(0, len(indices), size)]
        with seeded(loader, 0):
            found["blocks"] = _read_once(DataLoader(loader.dataset, batch_sampler=blocks))
    else:
        found |= read_samples(loader, [[index] for index in chosen])
    if loader.batch_sampler is not None and loader.collate_fn is not default_collate:
        pairs = [list(pair) for pair in zip(chosen[::2], chosen[1::2])]
        found |= read_samples(loader, pairs[:_FEW], collates=True)
    return found


def _of_stream(loader: Iterable[Any]) -> Fingerprints:
    passes = []
    for seed in range(_MORE_REPEATS):
        with seeded(loader, seed):
            passes.append([summarize(batch) for batch in islice(one_pass(loader), _STREAM_BATCHES)])
        if len(passes) >= _REPEATS and len(passes[0]) == _STREAM_BATCHES:
            break
    repeats = list(zip(*passes))
    return {f"batches of {getattr(loader, 'batch_size', None)}": fingerprint_of(repeats)} if repeats else {}


def fingerprint_loader(loader: Any, is_training: bool) -> Fingerprints:
    """What tells a loader's data from other data. It does not depend on the shuffling."""
    if is_training:
        with seeded(loader, 0):  # a dataset may draw its epoch's samples there
            set_epoch(loader, 0)
    if is_indexed(loader):
        return _of_dataset(loader)
    if not is_stream(loader):
        return {"count": _read_once([len(loader)]), "batches": _read_once(_spread(loader or [None]))}
    return {} if hasattr(loader, "__next__") else _of_stream(loader)


class DataChangeDetector:
    """Keeps one process's fingerprints of a run's loaders, each taken once."""

    def __init__(self, loader: Any, validation: Any) -> None:
        self.loaders = {"loader.data": loader} | ({} if validation is None else {"validation": validation})
        self.taken: dict[str, Fingerprints] = {}

    def take(self, streams: bool) -> None:
        """A stream may be good for one pass only, so it is left alone until it has made one."""
        for name, loader in self.loaders.items():
            if streams or not is_stream(loader):
                self._of(name)

    def _of(self, name: str) -> Fingerprints:
        if name not in self.taken:
            self.taken[name] = fingerprint_loader(self.loaders[name], is_training=name != "validation")
        return self.taken[name]

    def state_dict(self) -> dict[str, Fingerprints]:
        return {name: self.taken.get(name, {}) for name in self.loaders}

    def changes(self, saved: Mapping[str, Fingerprints]) -> dict[str, str]:
        changed = [name for name in self.loaders if saved.get(name) and any_differ(saved[name], self._of(name))]
        return {name: FINGERPRINTED[name] for name in [*changed, *saved.keys() ^ self.loaders.keys()]}
