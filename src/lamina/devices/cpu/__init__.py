"""The `cpu` device: each primitive is lowered to launches of generated kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from lamina.core.device import WeightLayout
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.launches import Itemized
from lamina.core.graphs.schedule import Schedule
from lamina.core.memory.pool import host_pool
from lamina.core.memory.storage import Storage
from lamina.core.primitives.host import HostPrimitive


class CpuBackend:
    fusion_limit, tilings = 32, 4

    @property
    def byte_dtype(self) -> DType:
        from lamina.devices.cpu.products.micro_kernels import byte_dtype

        return byte_dtype()

    def weight_layout(self, dtype: DType) -> WeightLayout | None:
        from lamina.devices.cpu.products.micro_kernels import weight_layout

        return weight_layout(dtype)

    def allocator(self, nbytes: int) -> Callable[[], Storage]:
        return host_pool.allocator(nbytes)

    def compile(self, schedule: Schedule) -> Callable[..., Any]:
        return self._lower(schedule).link()

    def describe(self, schedule: Schedule) -> tuple[list[Any], Callable[..., Any]] | None:
        """A host step, and the error of a small matrix's kernel, keep the sizes that they were made for."""
        if any(isinstance(call.primitive, HostPrimitive) or not call.primitive.is_built_in for call in schedule.calls):
            return None
        return self._lower(schedule).describe()

    def itemize(self, schedule: Schedule) -> Itemized:
        return self._lower(schedule).itemize()

    @cached_property
    def _lower(self) -> Callable[[Schedule], Any]:
        # Imported here, so that `import lamina` does not pay for the kernels.
        from lamina.devices.cpu.lowering import lower

        return lower
