"""`torch._C._nn`: the functions that take there what they take in `nn.functional`."""

from __future__ import annotations

from typing import Any

from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.tensor import Tensor
from lamina.nn import functional

# Losses are left out, since they take their reduction as a number.
_SHARED = """adaptive_avg_pool2d adaptive_avg_pool3d avg_pool2d avg_pool3d elu_ gelu glu hardsigmoid hardswish hardtanh
    hardtanh_ leaky_relu leaky_relu_ linear mish one_hot pad relu6 scaled_dot_product_attention
    silu softplus softshrink"""
globals().update({name: getattr(functional, name) for name in _SHARED.split()})
log_sigmoid = functional.logsigmoid


def _parse_to(
    *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False, memory_format: Any = None
) -> tuple[Any, ...]:
    """The device, dtype, `non_blocking` and memory format that the arguments of a `to` ask for."""
    for argument in args:
        if isinstance(argument, Tensor):
            device, dtype = argument.device, argument.dtype
        elif isinstance(argument, bool):
            non_blocking = argument
        elif isinstance(argument, str | int | Device):
            device = argument
        elif argument is not None:
            dtype = dtypes.checked("to", argument)
    return None if device is None else Device(device), dtype, non_blocking, memory_format


__all__ = ["_parse_to", "log_sigmoid"]
__all__ += _SHARED.split()
