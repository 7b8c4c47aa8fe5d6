import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from kernel.running import build, call

from lamina.base.bounded_cache import BoundedCache
from lamina.kernel import jit, loader
from lamina.kernel.ir import i64
from lamina.kernel.target import TARGETS


@pytest.fixture(autouse=True)
def room_for_four_kernels(monkeypatch):
    monkeypatch.setattr(BoundedCache, "named", {})
    monkeypatch.setattr(jit, "kernels", BoundedCache("kernels", 4))


@jit.kernel
def add(k, amount):
    k.finish(k.argument() + amount)


def evict_everything():
    for amount in range(10, 15):
        assert call(add(amount), 1) == 1 + amount


def test_a_kernel_is_shared_and_compiled_when_first_called():
    before = jit.counts.total()
    assert add(1) is add(1) is not add(2)
    assert jit.counts.total() == before
    assert call(add(1), 2) == call(add(1), 2) == 3
    assert jit.counts.total() == before + 1


def test_an_evicted_kernel_is_unloaded():
    assert call(add(1), 2) == 3
    kernel, tracker = weakref.ref(add(1)), add(1)._library._tracker
    assert not tracker.closed
    evict_everything()
    assert kernel() is None
    assert tracker.closed
    assert call(add(1), 2) == 3


def test_a_kernel_in_use_outlives_eviction_and_its_engine(monkeypatch):
    monkeypatch.setattr(loader, "_LOADS_PER_ENGINE", 2)
    held = add(1)
    assert call(held, 2) == 3
    evict_everything()
    gc.collect()
    assert call(held, 2) == 3


def test_a_caller_keeps_its_callees_loaded():
    def twice(k):
        k.finish(k.call(add(1), k.call(add(2), k.argument(), result=i64), result=i64))

    caller = build(twice)
    assert call(caller, 0) == 3
    evict_everything()
    assert call(caller, 0) == 3


def test_keep_forever():
    address, kernel = add(1).keep_forever(), weakref.ref(add(1))
    evict_everything()
    assert kernel().address == address
    assert call(kernel(), 2) == 3


def test_threads_compile_and_evict_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: call(add(n % 8), n), range(100))) == [n + n % 8 for n in range(100)]


def test_assembly_for_another_processor():
    assert "x0, x0, #7" in add(7).assembly(TARGETS["neon"])
