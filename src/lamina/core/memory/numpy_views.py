"""Tensors in host memory and NumPy arrays, as views of each other."""

from __future__ import annotations

import weakref
from ctypes import c_size_t
from typing import Any, TypeAlias

import numpy as np

from lamina.base.bounded_cache import memoized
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


def address_of(array: Array) -> int:
    """It is the first field of NumPy's object. `__array_interface__` takes ten times as long."""
    return c_size_t.from_address(id(array) + object.__basicsize__).value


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


@memoized
def _layout_of(kind: np.dtype[Any], shape: layout.Shape, steps: layout.Shape, device: Device) -> tuple[Spec, int, int]:
    """An array's spec, and the bytes that it spans from its first element."""
    dtype = dtypes.from_numpy(kind)
    if not kind.isnative:
        raise ValueError(f"cannot share an array in another byte order ({kind.str}); convert it with astype")
    if any(step % dtype.itemsize for size, step in zip(shape, steps) if size > 1):
        raise ValueError(f"cannot share an array whose strides {steps} are not whole elements; copy it first")
    strides = tuple([step // dtype.itemsize for step in steps])
    low, high = (bound * dtype.itemsize for bound in layout.span(shape, strides))
    return intern(dtype, device, shape, None if 0 in shape else strides), low, high


def wrap_array(array: Array, device: Device, *, is_exposed: bool) -> Tensor:
    """A tensor on an array's memory, with any strides. On an accelerator it is a copy.

    `is_exposed` says that others may hold the array, or its base.
    """
    spec, low, high = _layout_of(array.dtype, array.shape, array.strides, device)
    if device.type == "meta":
        return allocate(intern(spec.dtype, device, array.shape))
    storage = Storage(address_of(array) + low, high - low, array)
    if is_exposed:
        storage.owner = lender = Lender(array)
        storage.outsiders = [lender.can_write]
    if device.is_accelerator:
        device.require("tensor", spec.dtype)
        storage = device.backend.allocator(high - low)().fill(np.asarray(storage))
    tensor = make_tensor(storage, -low, spec)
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
