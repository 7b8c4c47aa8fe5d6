"""Tensors in host memory and NumPy arrays, as views of each other."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from lamina.core import dtypes, layout
from lamina.core.device import device as Device
from lamina.core.spec import Spec, intern
from lamina.core.storage import Storage
from lamina.core.tensor import Tensor, allocate, make_tensor
from lamina.core.tracing import tracing

Array: TypeAlias = np.ndarray[Any, Any]


def view_bytes(memory: Array, offset: int, spec: Spec) -> Array:
    """The elements that `spec` describes, starting `offset` bytes into `memory`."""
    if 0 in spec.shape:
        return np.empty(spec.shape, spec.dtype.numpy)
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, spec.dtype.numpy, memory, offset, strides)


def as_array(tensor: Tensor) -> Array:
    """A tensor's memory, for Lamina's own use. Memory handed to a user is marked shared as well."""
    return view_bytes(tensor._storage.bytes(), tensor._offset, tensor._spec)


def wrap_array(array: Array, device: Device, *, is_shared: bool) -> Tensor:
    """A tensor on an array's memory, with any strides."""
    dtype = dtypes.from_numpy(array.dtype)
    if not array.dtype.isnative:
        raise ValueError(f"cannot share an array in another byte order ({array.dtype.str}); convert it with astype")
    if any(stride % dtype.itemsize for size, stride in zip(array.shape, array.strides) if size > 1):
        raise ValueError(f"cannot share an array whose strides {array.strides} are not whole elements; copy it first")
    if device.type == "meta":
        return allocate(intern(dtype, device, array.shape))
    strides = tuple([stride // dtype.itemsize for stride in array.strides])
    low, high = (bound * dtype.itemsize for bound in layout.span(array.shape, strides))
    storage = Storage(array.__array_interface__["data"][0] + low, high - low, array, is_shared)
    tensor = make_tensor(storage, -low, intern(dtype, device, array.shape, strides if array.size else None))
    return tensor if is_shared or tracing.listener is None else tracing.listener.adopt(tensor)
