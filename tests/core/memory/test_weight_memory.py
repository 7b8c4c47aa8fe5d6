import weakref
from concurrent.futures import ThreadPoolExecutor

from lamina.core.memory.weight_memory import cut


def test_small_matrices_share_an_allocation_that_goes_with_the_last():
    def run():
        first, second, large = cut(100), cut(3000), cut(40 << 20)
        assert [len(x) for x in (first, second, large)] == [100, 3000, 40 << 20]
        assert [x.ctypes.data % (2 << 20) for x in (first, second, large)] == [0, 128, 0]
        assert first.base is second.base is not large.base
        return [weakref.ref(x.base) for x in (first, large)]

    with ThreadPoolExecutor(1) as thread:  # it starts without an allocation
        assert [each() for each in thread.submit(run).result()] == [None, None]
