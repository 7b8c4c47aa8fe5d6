"""What Lamina keeps so as not to make it twice: how much there is, and letting it go."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from lamina.base.bounded_cache import BoundedCache, CacheStatistics
from lamina.core.memory.pool import PoolStatistics, host_pool
from lamina.kernel import jit, object_cache

__all__ = ["clear", "statistics"]


class DiskStatistics(NamedTuple):
    directory: Path
    kernels: int
    bytes: int


class Statistics(NamedTuple):
    caches: dict[str, CacheStatistics]
    pool: PoolStatistics
    kernels_compiled: int
    kernels_read_from_disk: int
    disk: DiskStatistics


def statistics() -> Statistics:
    """The state of each cache in memory by name, of the buffer pool, and of the kernels on disk.

    Misses, evictions, and kernels compiled or read are counted from the start of the process.
    """
    return Statistics(
        caches={name: cache.statistics() for name, cache in sorted(BoundedCache.named.items())},
        pool=host_pool.statistics(),
        kernels_compiled=jit.counts["compiled"],
        kernels_read_from_disk=jit.counts["read from disk"],
        disk=DiskStatistics(object_cache.directory(), *object_cache.usage()),
    )


def clear(disk: bool = False) -> None:
    """Empty the caches that `statistics` lists, and free the idle buffers. With `disk`, delete the stored kernels too.

    No result changes: whatever is needed again is made again.
    """
    BoundedCache.clear_all()
    host_pool.trim(0)
    if disk:
        object_cache.clear()
