from concurrent.futures import ThreadPoolExecutor

import pytest

from lamina.base.bounded_cache import BoundedCache, CacheStatistics


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    monkeypatch.setattr(BoundedCache, "named", {})


def test_put_get_and_clear():
    cache = BoundedCache("letters", 4)
    assert BoundedCache.named == {"letters": cache}
    assert cache.get("a") is None
    assert cache.put("a", 1) == cache.get("a") == 1
    assert cache.statistics() == CacheStatistics(entries=1, limit=4, misses=1, evictions=0)
    cache.clear()
    assert cache.get("a") is None
    assert cache.put("a", 2) == cache.get("a") == 2


@pytest.mark.parametrize("limit", [1, 2, 16])
def test_the_oldest_entries_go_first(limit):
    cache = BoundedCache("numbers", limit)
    for n in range(1, 100):
        cache.put(n, n)
        entries, _, misses, evictions = cache.statistics()
        assert 1 <= entries <= limit
        assert misses == entries + evictions == n
        assert cache.values() == list(range(n + 1 - entries, n + 1))


def test_threads_may_fill_it_together():
    cache = BoundedCache("numbers", 16)

    def fill(thread):
        for n in range(20_000):
            cache.put((thread, n), n)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
    assert cache.statistics().entries < 16 + 4
