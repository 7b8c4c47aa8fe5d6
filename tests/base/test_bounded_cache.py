import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from lamina.base.bounded_cache import BoundedCache, CacheStatistics, IdentityCache, InternTable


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


class Value:
    pass


@pytest.mark.parametrize("kind", [IdentityCache, InternTable])
def test_an_evicted_value_that_is_alive_stays_the_value_of_its_key(kind):
    cache = kind("values", 4)
    held, dropped = cache.put("held", Value()), weakref.ref(cache.put("dropped", Value()))
    for n in range(20):
        cache.put(n, Value())
    assert cache.get("held") is dropped() is None
    assert cache.put("held", Value()) is cache.get("held") is held
    cache.clear()
    assert cache.statistics().entries == 0
    assert (cache.put("held", Value()) is held) == (kind is InternTable)
