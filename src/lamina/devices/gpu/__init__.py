"""One set of schedules for every GPU. A device adds a `Driver`, which prints the kernels and launches them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from lamina.base.system import fork_lock
from lamina.core import dtypes
from lamina.core.determinism import determinism
from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.launches import Itemized
from lamina.core.graphs.schedule import Schedule
from lamina.core.memory.storage import Storage
from lamina.devices.gpu.deterministic_sums import depends_on_order
from lamina.devices.gpu.lowering import lower
from lamina.devices.gpu.products.contraction import TILES
from lamina.devices.gpu.runtime.driver import Driver
from lamina.devices.gpu.runtime.memory import Memory
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.devices.gpu.runtime.self_check import require_agreement

# A fused kernel also binds the status and its partial results.
_OTHER_BUFFERS = 2


class GpuBackend:
    tilings, byte_dtype = len(TILES), None

    def __init__(self, driver: Driver, memory: Memory | None = None) -> None:
        self.driver, self.memory = driver, memory or Memory(driver)
        self.description, self.is_software = driver.description, driver.is_software
        self.lacked_dtypes = frozenset(() if driver.target.has_f64 else (dtypes.float64, dtypes.complex128))
        # The fuser lets each of an op's three operands read half of the limit.
        self.fusion_limit = min(32, (driver.limits.buffers - _OTHER_BUFFERS) // 3 * 2)

    def verify(self, name: str) -> None:
        require_agreement(Device(name), self.driver)

    def weight_layout(self, dtype: DType) -> None:
        return None

    def allocator(self, nbytes: int) -> Callable[[], Storage]:
        return self.memory.allocator(nbytes)

    def lower(self, schedule: Schedule) -> GpuProgram:
        """A device that has a library for some products overrides this, and gives `lower` its own `multiply`."""
        return lower(schedule, self.memory)

    def link(self, schedule: Schedule) -> Callable[..., Any]:
        return self.lower(schedule).link()

    def compile(self, schedule: Schedule) -> Callable[..., Any]:
        if not any(map(depends_on_order, schedule.calls)):
            return self.link(schedule)

        @cache
        def linked(is_deterministic: bool) -> Callable[..., Any]:
            """Lowering reads the setting, and what it gives is kept through any change of that."""
            with fork_lock:
                return self.link(schedule)

        return lambda *arguments: linked(determinism.is_required)(*arguments)

    def describe(self, schedule: Schedule) -> None:
        return None

    def itemize(self, schedule: Schedule) -> Itemized:
        return self.lower(schedule).itemize()

    def synchronize(self) -> None:
        self.memory.synchronize()

    def raise_late_errors(self) -> None:
        if self.memory.is_unchecked:
            self.synchronize()

    def empty_cache(self) -> None:
        self.memory.release_idle()
