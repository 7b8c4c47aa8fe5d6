"""The older spellings of `lamina.amp`, with the device `cuda` built in."""

from __future__ import annotations

from typing import Any

from lamina.core import dtypes
from lamina.core.dtypes import dtype as DType
from lamina.optim import grad_scaler
from lamina.transforms import autocast as general

__all__ = [
    "GradScaler",
    "autocast",
    "custom_bwd",
    "custom_fwd",
]


class autocast(general.autocast):
    """`lamina.autocast("cuda", ...)`."""

    def __init__(self, enabled: bool = True, dtype: DType = dtypes.float16, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(grad_scaler.GradScaler):
    """`lamina.amp.GradScaler("cuda", ...)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


def custom_fwd(fwd: Any = None, *, cast_inputs: DType | None = None) -> Any:
    """`lamina.amp.custom_fwd(device_type="cuda")`."""
    return general.custom_fwd(fwd, device_type="cuda", cast_inputs=cast_inputs)


def custom_bwd(bwd: Any) -> Any:
    """`lamina.amp.custom_bwd(device_type="cuda")`."""
    return general.custom_bwd(bwd, device_type="cuda")
