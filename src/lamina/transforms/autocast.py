"""`autocast`: running products in a 16-bit dtype, and what is sensitive to rounding in float32."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Mapping
from functools import partial, wraps
from types import MappingProxyType
from typing import Any, Self, TypeVar

from lamina.core import dtypes
from lamina.core.autocast import autocast_with, casting, converted, switch
from lamina.core.device import device as Device
from lamina.core.device import is_available
from lamina.core.dtypes import dtype as DType
from lamina.core.recording.declarations import declare_modes

F = TypeVar("F", bound=Callable[..., Any])


class _Choices(threading.local):
    # The dtypes that were chosen, by type of device. They hold while autocast is off too.
    dtypes: Mapping[str, DType] = MappingProxyType({})
    is_cache_enabled = True


_choices = _Choices()
declare_modes(_choices, "dtypes", "is_cache_enabled")


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast knows this type of device, present or not."""
    return Device(device_type).type != "meta"


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether autocast is on for a type of device."""
    return device_type in casting.precisions


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Switch autocast on or off for a type of device. With only a bool, that is `cuda`."""
    name, is_on = (device_type, enabled) if isinstance(device_type, str) else ("cuda", device_type)
    others = {other: dtype for other, dtype in casting.precisions.items() if other != name}
    switch(others | {name: get_autocast_dtype(name)} if is_on else others)


def get_autocast_dtype(device_type: str) -> DType:
    """The low precision of a type of device: by default bfloat16 on the host and float16 on a GPU."""
    default = dtypes.bfloat16 if device_type in ("cpu", "reference") else dtypes.float16
    return casting.precisions.get(device_type) or _choices.dtypes.get(device_type, default)


def set_autocast_dtype(device_type: str, dtype: DType) -> None:
    """Set the low precision of a type of device."""
    _choices.dtypes = {**_choices.dtypes, device_type: dtypes.checked("set_autocast_dtype", dtype)}
    if is_autocast_enabled(device_type):
        switch({**casting.precisions, device_type: dtype})


def is_autocast_cache_enabled() -> bool:
    """The hint `cache_enabled`. Weights are converted at each use all the same."""
    return _choices.is_cache_enabled


def set_autocast_cache_enabled(enabled: bool, /) -> None:
    """Set the hint `cache_enabled`."""
    _choices.is_cache_enabled = enabled


def clear_autocast_cache() -> None:
    """Nothing, since no converted weights are kept."""


def is_autocast_cpu_enabled() -> bool:
    """`is_autocast_enabled("cpu")`."""
    return is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> DType:
    """`get_autocast_dtype("cpu")`."""
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> DType:
    """`get_autocast_dtype("cuda")`."""
    return get_autocast_dtype("cuda")


class autocast:
    """In this block or decorated function, products and convolutions on a type of device run in `dtype`.

    Losses, factorizations and the like run in float32, and other ops in the dtypes of their operands. Float64 and ops
    that write in place are left alone. Backward runs in the dtypes that forward did. It holds for this thread.
    """

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type must be a string such as 'cpu', not {device_type!r}")
        if not is_autocast_available(device_type):
            raise RuntimeError(f"autocast: unsupported device_type {device_type!r}")
        self.device = Device(device_type).type
        self.fast_dtype = get_autocast_dtype(self.device) if dtype is None else dtypes.checked("autocast", dtype)
        if enabled and not is_available(self.device):
            warnings.warn(f"autocast: {self.device} is not available. Disabling autocast", stacklevel=2)
            enabled = False
        elif enabled and self.fast_dtype not in (dtypes.bfloat16, dtypes.float16):
            warnings.warn(f"autocast: {self.fast_dtype} is not a 16-bit float. Disabling autocast", stacklevel=2)
            enabled = False
        self._is_enabled, self._is_cache_enabled = enabled, cache_enabled
        self._outer: dict[int, list[Any]] = {}  # by thread

    def __enter__(self) -> Self:
        outer = casting.precisions, _choices.dtypes, _choices.is_cache_enabled
        self._outer.setdefault(threading.get_ident(), []).append(outer)
        set_autocast_dtype(self.device, self.fast_dtype)
        set_autocast_enabled(self.device, self._is_enabled)
        if self._is_cache_enabled is not None:
            _choices.is_cache_enabled = self._is_cache_enabled
        return self

    def __exit__(self, *exception: object) -> None:
        precisions, _choices.dtypes, _choices.is_cache_enabled = self._outer[threading.get_ident()].pop()
        switch(precisions)

    def __call__(self, func: F) -> F:
        @wraps(func)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return func(*args, **kwargs)

        return call  # type: ignore[return-value]


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """Decorate a `Function`'s forward, so that `custom_bwd` can run its backward with the same autocast.

    With `cast_inputs`, under autocast its floating-point arguments take that dtype, and it runs with autocast off.
    """
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        precisions = dict(casting.precisions)
        if cast_inputs is not None and device_type in precisions:
            own = {device_type: precisions.pop(device_type)}
            args = converted(args, own, cast_inputs)
            kwargs = {name: converted(value, own, cast_inputs) for name, value in kwargs.items()}
        ctx._autocast_precisions = precisions
        with autocast_with(precisions):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    """Decorate a `Function`'s backward, so that it runs with the autocast that its `custom_fwd` forward had."""
    if bwd is None:
        return partial(custom_bwd, device_type=device_type)

    @wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with autocast_with(ctx._autocast_precisions):
            return bwd(ctx, *args, **kwargs)

    return backward
