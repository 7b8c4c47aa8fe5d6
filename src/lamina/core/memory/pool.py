"""Host memory, pooled by size: writing to a fresh mapping is several times slower than to a used one."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from lamina.core.errors import OutOfMemoryError
from lamina.core.memory.storage import Storage
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.python_api import Objects, builtin, items, length, unpacked

ALIGNMENT = 64


class PoolStatistics(NamedTuple):
    idle_buffers: int
    idle_bytes: int
    limit_bytes: int
    misses: int


def size_class(nbytes: int) -> int:
    """The next of four sizes per doubling, so that near sizes share buffers and at most a fifth is wasted."""
    step = max(1 << max((nbytes - 1).bit_length() - 3, 0), ALIGNMENT)
    return max(-(-nbytes // step), 1) * step


@builtin
@kernel
def _allocate(k: Builder) -> None:
    """A storage on an idle block, or else a fresh one. Its finalizer gives the block back."""
    py = Objects(k)
    idle, take, give_back, fresh, nbytes = unpacked(py.closure, 5)
    block, zero = py.call(k.select(length(idle) != 0, take, fresh)), py.constant(0)
    finalizer = py.made_by("PyMethod_New", give_back, block)
    counts = {"version": zero, "writes": zero, "outsiders": py.constant(None)}
    py.give(py.new(Storage, address=items(block)[0], nbytes=nbytes, __del__=finalizer, **counts))


class Pool:
    """Idle buffers of each size class, the last freed first.

    No class holds more than `limit_bytes`, and before new memory is taken, all together are trimmed to that.
    """

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self._idle: dict[int, deque[tuple[int, Any]]] = {}
        self._misses = 0
        self.allocator = lru_cache(4096)(self._allocator)  # plans for many shapes share a few

    def _allocator(self, nbytes: int) -> Callable[[], Storage]:
        capacity = size_class(nbytes)
        if (idle := self._idle.get(capacity)) is None:
            idle = self._idle.setdefault(capacity, self._new_class(capacity))
        return _allocate(idle, idle.pop, idle.append, partial(self._fresh, capacity), nbytes)

    def _new_class(self, capacity: int) -> deque[tuple[int, Any]]:
        return deque(maxlen=min(self.limit_bytes // capacity, 4096))

    def _free(self, address: int) -> None:
        """Dropping a block is enough."""

    def _fresh(self, capacity: int) -> tuple[int, Any]:
        self._misses += 1
        if capacity > 4096:
            self.trim(self.limit_bytes - capacity)
        try:
            memory = np.empty(capacity + ALIGNMENT, np.uint8)
        except MemoryError:
            if not self.trim(0):
                raise OutOfMemoryError(f"not enough memory to allocate {capacity:,} bytes") from None
            return self._fresh(capacity)
        start = memory.__array_interface__["data"][0]
        return start + -start % ALIGNMENT, memory

    def trim(self, keep_bytes: int) -> int:
        """Free idle buffers, the largest first, until at most `keep_bytes` are left. Returns how many it freed."""
        excess, freed = self.statistics().idle_bytes - keep_bytes, 0
        for capacity, idle in sorted(self._idle.copy().items(), reverse=True) if excess > 0 else ():
            while excess > 0 and idle:
                try:
                    address = idle.popleft()[0]
                except IndexError:  # another thread took it
                    break
                self._free(address)
                excess, freed = excess - capacity, freed + 1
        return freed

    def statistics(self) -> PoolStatistics:
        counts = [(capacity, len(idle)) for capacity, idle in self._idle.copy().items()]
        idle_bytes = sum([capacity * count for capacity, count in counts])
        return PoolStatistics(sum([count for _, count in counts]), idle_bytes, self.limit_bytes, self._misses)


host_pool = Pool(limit_bytes=1 << 30)
