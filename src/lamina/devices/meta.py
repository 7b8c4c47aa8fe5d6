"""The `meta` device: shapes, dtypes and strides, with no memory behind them and nothing computed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.launches import Itemized, Launch
from lamina.core.graphs.schedule import Schedule
from lamina.core.memory.storage import Storage, without_memory
from lamina.devices.cpu import CpuBackend


class MetaBackend:
    # It fuses as `cpu` does, so that its graphs are worth looking at.
    fusion_limit, tilings = CpuBackend.fusion_limit, 0
    byte_dtype = None

    def weight_layout(self, dtype: DType) -> None:
        return None

    def allocator(self, nbytes: int) -> Callable[[], Storage]:
        return partial(without_memory, nbytes)

    def compile(self, schedule: Schedule) -> Callable[..., None]:
        return lambda *arguments: None

    def describe(self, schedule: Schedule) -> None:
        return None

    def itemize(self, schedule: Schedule) -> Itemized:
        def steps(*arguments: object) -> Iterator[Callable[[], None]]:
            return iter([lambda: None] * len(schedule.calls))

        return Itemized([Launch("meta", [call]) for call in schedule.calls], 0, steps)
