"""A GPU's memory, pooled as the host's is; and its status, where kernels leave the first error that they meet."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.core.errors import OutOfMemoryError
from lamina.core.memory.pool import Pool
from lamina.core.memory.storage import Bytes, DeviceMemory, Storage
from lamina.devices.gpu.runtime.driver import Driver

# Whether something failed, its code, and the value to blame.
_STATUS = np.dtype([("has_failed", "i4"), ("code", "i4"), ("culprit", "i8")])


class Memory(Pool, DeviceMemory):
    def __init__(self, driver: Driver) -> None:
        super().__init__(driver.limits.idle_bytes)
        self.driver = driver
        self._codes: dict[tuple[type[Exception], str], int] = {}
        # Whether a kernel that can fail was queued since the status was last read.
        self.is_unchecked = False
        # The second is never set. It is for the programs that no error should stop.
        self.status, self.clear_status = (self._cleared(driver.allocate(_STATUS.itemsize)) for _ in range(2))
        # The addresses of the storages that nothing has written yet.
        self.blank: set[int] = set()

    def _allocator(self, nbytes: int) -> Callable[[], Storage]:
        pooled = super()._allocator(nbytes)

        def allocate() -> Storage:
            storage = pooled()
            storage.owner = self
            self.blank.add(storage.address)
            return storage

        return allocate

    def _new_class(self, capacity: int) -> deque[tuple[int, Any]]:
        """Without a bound, since only `trim` may free: the collector gives buffers back on any thread, at any time."""
        return deque()

    def _free(self, address: int) -> None:
        self.blank.discard(address)
        self.driver.free(address)

    def _fresh(self, capacity: int) -> tuple[int, Any]:
        self._misses += 1
        # Some drivers page to the host's memory rather than fail, so the pool must not wait for a failure.
        room = self.statistics().idle_bytes + self.driver.spare_bytes()
        self.trim(min(self.limit_bytes, room) - capacity)
        has_released = False
        while True:
            try:
                return self.driver.allocate(capacity), None
            except OutOfMemoryError:
                if has_released and not self.statistics().idle_bytes:  # the collector may have given more back
                    raise
                self.release_idle()
                has_released = True

    def release_idle(self) -> None:
        self.trim(0)
        self.driver.synchronize()

    def write(self, address: int, contents: Bytes) -> None:
        self.blank.discard(address)
        if contents.size:
            self.driver.write(address, contents)

    def read(self, address: int, nbytes: int) -> Bytes:
        self._check()
        return self.driver.read(address, nbytes) if nbytes else np.empty(0, np.uint8)

    def synchronize(self) -> None:
        self.driver.synchronize()
        self._check()

    def code_for(self, error: type[Exception], message: str) -> int:
        """The number by which a kernel asks for an error, whose message has a place for the value to blame."""
        return self._codes.setdefault((error, message), len(self._codes))

    def _cleared(self, status: int) -> int:
        self.driver.write(status, np.zeros(_STATUS.itemsize, np.uint8))
        return status

    def _check(self) -> None:
        if not self.is_unchecked:
            return
        self.is_unchecked = False
        has_failed, code, culprit = self.driver.read(self.status, _STATUS.itemsize).view(_STATUS)[0]
        if has_failed:
            self._cleared(self.status)
            error, message = list(self._codes)[code]
            failure = error(message.format(culprit))
            failure.add_note(
                "An earlier op raised this on the GPU. No tensor has been changed in place since, so weights are as "
                "they were. Tensors that were made since, gradients among them, may be wrong."
            )
            raise failure
