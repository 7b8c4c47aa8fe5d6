"""The shared GPU back end with cuBLAS for large products, and what `lamina.cuda` and DLPack ask of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from cuda.bindings import driver as cu

from lamina.core import dtypes
from lamina.core.errors import DeviceError, OutOfMemoryError
from lamina.core.graphs.schedule import Schedule
from lamina.core.memory.storage import Storage
from lamina.devices.cuda import products
from lamina.devices.cuda.context import STREAM, Event, Properties, is_done
from lamina.devices.cuda.cublas import DATA_TYPES
from lamina.devices.cuda.driver import CudaDriver
from lamina.devices.cuda.memory import Borrowed, CountedMemory
from lamina.devices.gpu import GpuBackend
from lamina.devices.gpu.lowering import lower
from lamina.devices.gpu.runtime.program import GpuProgram


class CudaBackend(GpuBackend):
    tilings = GpuBackend.tilings + 1
    driver: CudaDriver
    memory: CountedMemory

    def __init__(self, driver: CudaDriver) -> None:
        self._context = driver.context
        super().__init__(driver, CountedMemory(driver))
        lacked = set() if self._context.properties.major >= 8 else {dtypes.bfloat16}
        taken = DATA_TYPES.keys() - lacked if driver.cublas_version else set()
        self._multiply = partial(products.multiply, dtypes=taken)

    def lower(self, schedule: Schedule) -> GpuProgram:
        return lower(schedule, self.memory, self._multiply)

    def link(self, schedule: Schedule) -> Callable[..., Any]:
        """Kernels and cuBLAS need some of the memory that the pool may be holding."""
        program = self.lower(schedule)
        try:
            return program.link()
        except (OutOfMemoryError, DeviceError):  # cuBLAS does not say why it cannot start
            self.empty_cache()
            return program.link()

    # For `lamina.cuda`

    def get_device_properties(self) -> Properties:
        return self._context.properties

    def mem_get_info(self) -> tuple[int, int]:
        return self.driver.free_and_total()

    def memory_allocated(self) -> int:
        return self.memory.allocated

    def max_memory_allocated(self) -> int:
        return self.memory.most_allocated

    def memory_reserved(self) -> int:
        return self.driver.reserved

    def max_memory_reserved(self) -> int:
        return self.driver.most_reserved

    def reset_peak_memory_stats(self) -> None:
        self.memory.most_allocated, self.driver.most_reserved = self.memory.allocated, self.driver.reserved

    def is_idle(self) -> bool:
        with self._context:
            return is_done(cu.cuStreamQuery, STREAM)

    def event(self, is_timed: bool, blocks: bool) -> Event:
        return Event(self._context, is_timed, blocks)

    # For DLPack

    def borrow(self, address: int, nbytes: int, lender: object) -> Storage:
        """A storage on memory that another library has on this GPU."""
        return Storage(address, nbytes, Borrowed(self.memory, lender), is_exposed=True)

    def hand_over(self, stream: int | None) -> None:
        """Have another library's stream wait for what was queued. None means that it sees to that itself."""
        if self.memory.is_unchecked:  # its read is the next read
            self.synchronize()
        elif stream not in (None, int(STREAM)):
            event = Event(self._context, is_timed=False)
            event.record()
            event.hold_up(stream)
