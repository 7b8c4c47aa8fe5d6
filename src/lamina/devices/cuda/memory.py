"""The GPU's pool, with the counts that `lamina.cuda` reports; and memory that belongs to another library."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from lamina.core.memory.pool import size_class
from lamina.core.memory.storage import Bytes, DeviceMemory, Storage
from lamina.devices.gpu.runtime.memory import Memory

if TYPE_CHECKING:
    from lamina.devices.cuda.driver import CudaDriver


class CountedMemory(Memory):
    driver: CudaDriver

    def __init__(self, driver: CudaDriver) -> None:
        super().__init__(driver)
        self._allocated = self.most_allocated = 0
        # A storage's finalizer must be a C function, so it only leaves its size and its way back to the pool here.
        self._returned: deque[tuple[int, Callable[[], None]]] = deque()

    def _allocator(self, nbytes: int) -> Callable[[], Storage]:
        pooled, capacity = super()._allocator(nbytes), size_class(nbytes)

        def allocate() -> Storage:
            self._take_back()
            storage: Any = pooled()
            storage.__del__ = MethodType(self._returned.append, (capacity, storage.__del__))
            self._allocated += capacity
            self.most_allocated = max(self.most_allocated, self._allocated)
            return storage

        return allocate

    def _take_back(self) -> None:
        while self._returned:
            try:
                capacity, give_back = self._returned.popleft()
            except IndexError:  # another thread took it
                break
            self._allocated -= capacity
            give_back()

    @property
    def allocated(self) -> int:
        self._take_back()
        return self._allocated

    def copy(self, source: int, destination: int, nbytes: int) -> None:
        if nbytes:
            self.driver.copy(source, destination, nbytes)

    def release_idle(self) -> None:
        self._take_back()
        super().release_idle()


class Borrowed(DeviceMemory):
    """The owner of a storage that came through DLPack. `lender` keeps the memory alive."""

    def __init__(self, memory: CountedMemory, lender: object) -> None:
        self._memory, self._lender = memory, lender

    def read(self, address: int, nbytes: int) -> Bytes:
        return self._memory.read(address, nbytes)
