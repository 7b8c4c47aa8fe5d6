"""Tensors in host memory and NumPy arrays, as views of each other."""

from __future__ import annotations

import weakref
from typing import Any, TypeAlias

import numpy as np

from lamina.base.system import fork_lock
from lamina.core import dtypes, layout
from lamina.core.device import device as Device
from lamina.core.dispatch import flush_recorded, overwrite, unobserved
from lamina.core.memory.sharing import Lender, lend
from lamina.core.memory.storage import PendingStorage, Storage, VersionCounter, pending_storage
from lamina.core.recording.declarations import studying
from lamina.core.recording.tracing import active_traces, note_used, tracing
from lamina.core.spec import Spec, intern
from lamina.core.tensor import Tensor, allocate, make_tensor

Array: TypeAlias = np.ndarray[Any, Any]


def view_bytes(memory: Array, offset: int, spec: Spec) -> Array:
    """The elements that `spec` describes, starting `offset` bytes into `memory`."""
    if 0 in spec.shape:
        return np.empty(spec.shape, spec.dtype.numpy)
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, spec.dtype.numpy, memory, offset, strides)


def as_array(tensor: Tensor) -> Array:
    """A tensor's memory, for Lamina's own use. Memory for a user comes from `shared_array`.

    From an accelerator it is a copy, so writing to it changes no tensor.
    """
    spec = tensor._spec
    if not spec.device.is_accelerator:  # type: ignore[union-attr]
        return view_bytes(tensor._storage.bytes(), tensor._offset, spec)
    low, high = (bound * spec.dtype.itemsize for bound in layout.span(spec.shape, spec.strides))
    return view_bytes(tensor._storage.copied(tensor._offset + low, high - low), -low, spec)


def shared_array(tensor: Tensor) -> Array:
    """A tensor's memory for another library, which may write it for as long as it keeps the array or a view of it."""
    storage = tensor._storage
    storage.check_readable()
    if not storage.is_exposed:
        flush_recorded()  # what was recorded may read it
    return view_bytes(lend(storage), tensor._offset, tensor._spec)


def assign(tensor: Tensor, values: Any) -> None:
    """Write an array or a number into a tensor on any device, unseen by autodiff."""
    if active_traces:
        note_used(tensor)
    if tensor.device.is_accelerator:
        with unobserved():
            source = wrap_array(np.array(values, tensor.dtype.numpy), tensor.device, is_exposed=False)
            overwrite(make_tensor(tensor._storage, tensor._offset, tensor._spec, VersionCounter()), source)
    else:
        as_array(tensor)[...] = values
        tensor._storage.writes += 1


def wrap_array(array: Array, device: Device, *, is_exposed: bool) -> Tensor:
    """A tensor on an array's memory, with any strides. On an accelerator it is a copy.

    `is_exposed` says that others may hold the array, or its base.
    """
    dtype = dtypes.from_numpy(array.dtype)
    if not array.dtype.isnative:
        raise ValueError(f"cannot share an array in another byte order ({array.dtype.str}); convert it with astype")
    if any(stride % dtype.itemsize for size, stride in zip(array.shape, array.strides) if size > 1):
        raise ValueError(f"cannot share an array whose strides {array.strides} are not whole elements; copy it first")
    if device.type == "meta":
        return allocate(intern(dtype, device, array.shape))
    strides = tuple([stride // dtype.itemsize for stride in array.strides])
    low, high = (bound * dtype.itemsize for bound in layout.span(array.shape, strides))
    storage = Storage(array.__array_interface__["data"][0] + low, high - low, array)
    if is_exposed:
        storage.owner = lender = Lender(array)
        storage.outsiders = [lender.can_write]
    if device.is_accelerator:
        device.require("tensor", dtype)
        storage = device.backend.allocator(high - low)().fill(np.asarray(storage))
    tensor = make_tensor(storage, -low, intern(dtype, device, array.shape, strides if array.size else None))
    if studying.listener is not None and not is_exposed:
        studying.listener.made(tensor, has_values=True)
    return tensor if storage.outsiders or tracing.listener is None else tracing.listener.adopt(tensor)


def fetched_when_read(source: Tensor, device: Device) -> Tensor:
    """A copy on the host of a new, dense tensor on an accelerator. Nothing waits for it until its value is needed."""
    spec = source._spec

    def fetch() -> None:
        with fork_lock:
            if type(storage := waiting()) is PendingStorage:
                copy = source._storage.copied(source._offset, spec.nbytes)
                storage.settle(Storage(copy.__array_interface__["data"][0], spec.nbytes, copy))
                storage.flush = lambda: None  # which lets go of the source

    pending = pending_storage(spec.nbytes, fetch)
    waiting = weakref.ref(pending)
    return make_tensor(pending, 0, intern(spec.dtype, device, spec.shape, spec.strides))
