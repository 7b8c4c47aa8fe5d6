"""The parts of `torch._C` and `torch._utils` that packages reach for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.accelerator import current_accelerator
from lamina.core.autocast import is_under_transform
from lamina.core.device import device
from lamina.core.dtypes import dtype
from lamina.core.spec import Size
from lamina.core.tensor import Tensor, Tracer
from lamina.ops.array.joining import cat
from lamina.ops.random.generators import Generator
from lamina.ops.tensor.subclasses import DisableTorchFunctionSubclass, disabled_torch_function
from lamina.transforms.func.vmap import vmap

TensorBase = _TensorBase = Tensor
_vmap = vmap
DisableTorchFunction, _disabled_torch_function_impl = DisableTorchFunctionSubclass, disabled_torch_function


def _ignore(*args: Any, **kwargs: Any) -> None:
    """For usage logs, for the state of a TorchScript tracer, and for the switches of its fusers."""


_get_tracing_state = _log_api_usage_once = _ignore
_jit_override_can_fuse_on_cpu = _jit_override_can_fuse_on_gpu = _jit_set_texpr_fuser_enabled = _ignore
_jit_set_profiling_executor = _jit_set_profiling_mode = _jit_set_nvfuser_enabled = _ignore


def DispatchKeySet(key: Any) -> frozenset[Any]:
    """Extensions build these at import, for operators that never run."""
    return frozenset([key])


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"


def is_functorch_wrapped_tensor(tensor: Tensor) -> bool:
    return isinstance(tensor, Tracer)


def _are_functorch_transforms_active() -> bool:
    return is_under_transform()


def is_traceable_wrapper_subclass(t: object) -> bool:
    """No subclass wraps other tensors, since there is no `__torch_dispatch__`."""
    return False


def _len_torch_dispatch_stack() -> int:
    return 0


def _get_accelerator(check: bool = False) -> device:
    return current_accelerator() or device("cpu")


def _element_size(dtype: dtype) -> int:
    return dtype.itemsize


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x.reshape(-1) for x in tensors])


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(part.view(x.shape) for part, x in zip(flat.split([x.numel() for x in tensors]), tensors))


__all__ = [
    "DisableTorchFunction",
    "DisableTorchFunctionSubclass",
    "DispatchKeySet",
    "Generator",
    "Size",
    "TensorBase",
    "_TensorBase",
    "_are_functorch_transforms_active",
    "_disabled_torch_function_impl",
    "_element_size",
    "_flatten_dense_tensors",
    "_get_accelerator",
    "_get_privateuse1_backend_name",
    "_get_tracing_state",
    "_jit_override_can_fuse_on_cpu",
    "_jit_override_can_fuse_on_gpu",
    "_jit_set_nvfuser_enabled",
    "_jit_set_profiling_executor",
    "_jit_set_profiling_mode",
    "_jit_set_texpr_fuser_enabled",
    "_len_torch_dispatch_stack",
    "_log_api_usage_once",
    "_unflatten_dense_tensors",
    "_vmap",
    "device",
    "dtype",
    "is_functorch_wrapped_tensor",
    "is_traceable_wrapper_subclass",
]
