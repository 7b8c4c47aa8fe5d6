"""`torch.autograd.profiler`, which `torch.profiler` succeeded."""

from __future__ import annotations

from typing import Any

from lamina.compat.paths import profiler
from lamina.compat.paths.profiler import EventList, ProfilerAction


class profile(profiler.profile):
    """Time a `with` block, if `enabled`."""

    def __init__(self, enabled: bool = True, **what_else_to_record: Any) -> None:
        super().__init__(schedule=lambda step: ProfilerAction.RECORD if enabled else ProfilerAction.NONE)

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self.key_averages().table(*args, **kwargs)

    __str__ = table


__all__ = ["EventList", "profile"]
