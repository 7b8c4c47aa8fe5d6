"""Loaders, their random state, and an epoch's batches in a way that can be resumed at any point.

A DataLoader does not expose its position. But its order follows from the random state, so a resumed run goes back to
the state in which the epoch began, and reads past the batches that it has had.
"""

from __future__ import annotations

import copy
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lamina.ops.random.generators import Generator, default_generator
from lamina.utils.data import DataLoader, IterableDataset

_END = object()


class Wrapper:
    """Gives some of the items of `source`, which is a loader or a sampler."""

    source: Any


def _holders(loader: Any) -> list[Any]:
    """A loader, and its parts that may have a generator or an epoch of their own."""
    batch_sampler = getattr(loader, "batch_sampler", None)
    parts = getattr(loader, "sampler", None), batch_sampler, getattr(batch_sampler, "sampler", None)
    found = [loader, *parts, getattr(loader, "dataset", None)]
    found += [inner for x in found if isinstance(x, Wrapper) for inner in _holders(x.source)]
    return list({id(x): x for x in found}.values())


def _generators(loader: Any) -> list[Generator]:
    own = [getattr(holder, "generator", None) for holder in _holders(loader)]
    return [default_generator, *(generator for generator in own if isinstance(generator, Generator))]


def random_state(loader: Any) -> dict[str, Any]:
    """The state of Lamina's, Python's and NumPy's global generators, and of a loader's own."""
    kind, keys, *rest = np.random.get_state()
    return {
        "lamina": [generator._position() for generator in _generators(loader)],
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
    }


def set_random_state(loader: Any, state: dict[str, Any]) -> None:
    for generator, position in zip(_generators(loader), state["lamina"]):
        generator._move_to(position)
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])


@contextmanager
def seeded(loader: Any, seed: int) -> Iterator[None]:
    """Seed the global generators for a block, after which they and the loader's own are as they were."""
    state = random_state(loader)
    default_generator.manual_seed(seed % 2**63)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        set_random_state(loader, state)


def set_epoch(loader: Any, epoch: int) -> None:
    for holder in _holders(loader):
        if hasattr(holder, "set_epoch"):
            holder.set_epoch(epoch)
        if isinstance(holder, DataLoader):  # persistent workers would carry random state from epoch to epoch
            holder._iterator = None


class Batches:
    """One pass over a loader. With `saved`, from `state_dict`, it goes on where that one stood."""

    def __init__(self, loader: Iterable[Any], epoch: int, saved: dict[str, Any] | None = None) -> None:
        self.loader, self.fetches = loader, 0
        self._batches: Iterator[Any] | None = None
        # Where the default generator stood at each fetch that drew from it, since dropout moves it in between.
        self._draws: dict[int, tuple[int, int]] = {}
        set_epoch(loader, epoch)
        self._start = random_state(loader)
        if saved is not None:
            self._replay(saved)

    def _replay(self, saved: dict[str, Any]) -> None:
        present, self._start = self._start, saved["start"]
        set_random_state(self.loader, self._start)
        try:
            for fetch in range(saved["fetches"]):
                if fetch in saved["draws"]:
                    default_generator._move_to(saved["draws"][fetch])
                if self._fetch(fetch) is _END:
                    break
        finally:
            set_random_state(self.loader, present)
        self.fetches = saved["fetches"]

    def _fetch(self, number: int) -> Any:
        before = default_generator._position()
        if self._batches is None:
            self._batches = iter(self.loader)
        batch = next(self._batches, _END)
        if before != default_generator._position():
            self._draws[number] = before
        return batch

    def take(self, count: int) -> list[Any]:
        """The next batches: fewer near the end, and then none. If the loader raises, none counts as taken."""
        batches: list[Any] = []
        while len(batches) < count and (batch := self._fetch(self.fetches + len(batches))) is not _END:
            batches.append(batch)
        self.fetches += min(len(batches) + 1, count)
        return batches

    def state_dict(self) -> dict[str, Any]:
        return {"start": self._start, "fetches": self.fetches, "draws": dict(self._draws)}


def is_indexed(loader: Any) -> bool:
    """Whether it is a `DataLoader` that loads just what its samplers ask for."""
    is_ordinary = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    return is_ordinary and not isinstance(loader.dataset, IterableDataset)


def is_stream(loader: Any) -> bool:
    """Whether a look at its batches may use them up."""
    return not (is_indexed(loader) or isinstance(loader, list | tuple))


def copy_loader(loader: DataLoader[Any], **attributes: Any) -> DataLoader[Any]:
    """A copy, which may have other samplers."""
    vars(other := copy.copy(loader)).update(attributes, _iterator=None)
    return other


def count_of(items: Any) -> int | None:
    try:
        return len(items)
    except TypeError:
        return None
