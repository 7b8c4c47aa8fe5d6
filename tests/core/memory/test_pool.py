import pytest

import lamina
from lamina.core.dispatch import plans
from lamina.core.memory.pool import ALIGNMENT, Pool, size_class
from lamina.kernel import jit


@pytest.mark.parametrize("nbytes", [0, 1, 64, 65, 1000, 4097, 10**6, 2**33 + 1])
def test_a_size_class_wastes_little(nbytes):
    assert nbytes <= size_class(nbytes) <= max(nbytes * 1.25, nbytes + ALIGNMENT)


def test_a_buffer_is_aligned_and_reused_only_once_it_is_free():
    pool = Pool(limit_bytes=1 << 20)
    allocate = pool.allocator(1000)
    first = allocate()
    address, view = first.address, first.bytes()
    del first
    second = allocate()
    assert address % ALIGNMENT == 0
    assert second.address != address
    del view
    assert pool.allocator(990)().address == address
    assert pool.statistics().misses == 2


def test_idle_memory_is_bounded_and_can_be_released():
    pool = Pool(limit_bytes=1 << 20)
    for nbytes in range(100_000, 2_000_000, 100_000):
        [pool.allocator(nbytes)() for _ in range(5)]
        assert pool.statistics().idle_bytes <= 2 * pool.limit_bytes
    pool.trim(0)
    assert pool.statistics()[:2] == (0, 0)


def test_new_shapes_compile_nothing_and_their_plans_are_bounded(monkeypatch):
    monkeypatch.setattr(plans, "limit", 20)
    plans.clear()
    x = lamina.ones(300)
    assert (x[:7] * 2).sum().item() == 14
    kernels = jit.kernels.statistics().misses
    for n in range(8, 100):
        assert (x[:n] * 2).sum().item() == 2 * n
    assert plans.statistics().entries <= 20
    assert jit.kernels.statistics().misses == kernels
