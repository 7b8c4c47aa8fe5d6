"""The older spellings of `lamina.amp`, with the device `cpu` built in."""

from __future__ import annotations

from typing import Any

from lamina.core import dtypes
from lamina.core.dtypes import dtype as DType
from lamina.optim import grad_scaler
from lamina.transforms import autocast as general

__all__ = ["GradScaler", "autocast"]


class autocast(general.autocast):
    """`lamina.autocast("cpu", ...)`."""

    def __init__(self, enabled: bool = True, dtype: DType = dtypes.bfloat16, cache_enabled: bool = True) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class GradScaler(grad_scaler.GradScaler):
    """`lamina.amp.GradScaler("cpu", ...)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cpu", *args, **kwargs)
