"""The caches that `lamina.caches` reports on: bounded, counted and clearable."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from itertools import islice
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar
from weakref import WeakValueDictionary

V = TypeVar("V")

_memoized: list[Any] = []


def memoized(function: Callable[..., V]) -> Callable[..., V]:
    """`lru_cache`, for a function whose arguments may hold a user's op. It is cleared with the other caches."""
    _memoized.append(lru_cache(4096)(function))
    return _memoized[-1]


class CacheStatistics(NamedTuple):
    entries: int
    limit: int
    misses: int
    evictions: int


class BoundedCache(Generic[V]):
    """A dictionary that forgets its oldest entries.

    A hit is a bare `dict.get`, neither counted nor reordered, because the eager path makes one for every op.
    """

    named: ClassVar[dict[str, BoundedCache]] = {}

    def __init__(self, name: str, limit: int) -> None:
        self.entries: dict[Hashable, V] = {}
        self.get, self.pop = self.entries.get, self.entries.pop
        self.limit, self._misses, self._evictions = limit, 0, 0
        BoundedCache.named[name] = self

    def put(self, key: Hashable, value: V) -> V:
        """Keep a value that was just made, and return it."""
        self._misses += 1
        if len(self.entries) >= self.limit:
            for old in islice(self.entries.copy(), self.limit // 4 + 1):  # a copy, since other threads may be adding
                self._evict(old)
                self._evictions += 1
        self.entries[key] = value
        return value

    def _evict(self, key: Hashable) -> None:
        self.entries.pop(key, None)

    def values(self) -> list[V]:
        return list(self.entries.values())

    def clear(self) -> None:
        self.entries.clear()

    @classmethod
    def clear_all(cls) -> None:
        for cache in list(cls.named.values()):
            cache.clear()
        for function in _memoized:
            function.cache_clear()

    def statistics(self) -> CacheStatistics:
        return CacheStatistics(len(self.entries), self.limit, self._misses, self._evictions)


class IdentityCache(BoundedCache[V]):
    """For values that are compared by identity, as the plans of a segment are.

    A value that is evicted while something else refers to it stays the value of its key: `put` gives it back in place
    of the new one. Only a weak reference is kept meanwhile.
    """

    def __init__(self, name: str, limit: int) -> None:
        super().__init__(name, limit)
        self._evicted: WeakValueDictionary[Hashable, V] = WeakValueDictionary()
        self._has_evicted = False

    def put(self, key: Hashable, value: V) -> V:
        return BoundedCache.put(self, key, self._evicted.pop(key, value) if self._has_evicted else value)

    def _evict(self, key: Hashable) -> None:
        if (value := self.entries.get(key)) is not None:
            self._evicted[key], self._has_evicted = value, True
        self.entries.pop(key, None)

    def clear(self) -> None:
        self._evicted.clear()
        super().clear()


class InternTable(IdentityCache[V]):
    """For values that no setting can make stale, which keep their identity even when it is cleared."""

    def clear(self) -> None:
        for key in self.entries.copy():
            self._evict(key)
