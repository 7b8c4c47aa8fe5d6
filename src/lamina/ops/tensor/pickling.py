"""`copy` and `pickle`. Both keep a tensor's class, attributes and strides, and the sharing of memory among tensors."""

from __future__ import annotations

import copy
import copyreg
from typing import Any, SupportsIndex

import numpy as np

from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import AutogradError
from lamina.core.layout import Shape
from lamina.core.memory.pool import host_pool
from lamina.core.memory.storage import PendingStorage, ReorderedStorage, Storage, without_memory
from lamina.core.recording.tracing import active_traces, note_used
from lamina.core.spec import Spec, intern
from lamina.core.tensor import T, Tensor
from lamina.ops.registry import method


def make_leaf(cls: type[T], storage: Storage, offset: int, spec: Spec, requires_grad: bool) -> T:
    """A tensor of any subclass, made without calling its constructor."""
    leaf = object.__new__(cls)
    leaf._storage, leaf._offset, leaf._spec, leaf._counter, leaf._history = storage, offset, spec, storage, None
    leaf.requires_grad = requires_grad
    return leaf


# Pickles name the next two functions as members of `lamina`, so their names and parameters must stay.
def restore_storage(contents: Any) -> Storage:
    """A new storage with the bytes of a buffer, or for the meta device, of a size."""
    if isinstance(contents, int):
        return without_memory(contents)
    source = np.frombuffer(contents, np.uint8)
    return host_pool.allocator(source.size)().fill(source)


def restore_tensor(
    cls: Any, storage: Storage, offset: int, dtype: DType, device: Device, shape: Shape, strides: Shape, grad: bool
) -> Tensor:
    """`cls` is None for a plain tensor."""
    if device.is_accelerator:  # tensors that shared the storage share its copy
        if not hasattr(storage, "derived"):
            storage.derived = {device: _copied(storage, device)}
        storage = storage.derived[device]
    return make_leaf(cls or Tensor, storage, offset, intern(dtype, device, shape, strides), grad)


def _copied(storage: Storage, device: Device) -> Storage:
    return device.backend.allocator(storage.nbytes)().fill(storage.bytes())


def reduce_storage(storage: Storage) -> tuple[Any, ...]:
    return restore_storage, (storage.bytes().tobytes() if storage.has_memory else storage.nbytes,)


copyreg.pickle(Storage, reduce_storage)
copyreg.pickle(PendingStorage, reduce_storage)
copyreg.pickle(ReorderedStorage, reduce_storage)


@method
def __reduce_ex__(input: Tensor, protocol: SupportsIndex) -> tuple[Any, ...]:
    spec = input._spec
    layout = input._offset, spec.dtype, spec.device, spec.shape, spec.strides
    cls = None if type(input) is Tensor else type(input)
    return restore_tensor, (cls, input._storage, *layout, input.requires_grad), vars(input) or None


@method
def __copy__(input: T) -> T:
    """A new leaf on the same memory."""
    if active_traces:
        note_used(input)
    result = make_leaf(type(input), input._storage, input._offset, input._spec, input.requires_grad)
    result._counter = input._counter
    vars(result).update(vars(input))
    return result


@method
def __deepcopy__(input: T, memo: dict[Any, Any]) -> T:
    """A leaf on a copy of the memory, with a copy of `.grad`."""
    if not input.is_leaf:
        raise AutogradError(f"deepcopy: only a leaf can be copied, and this tensor is from {input.grad_fn}; detach it")
    key = Storage, input._storage  # the storage itself, whose id could be reused once it is gone
    if key not in memo:
        memo[key] = without_memory(input._storage.nbytes) if input.is_meta else _copied(input._storage, input.device)
    result = memo[id(input)] = make_leaf(type(input), memo[key], input._offset, input._spec, input.requires_grad)
    result.grad = copy.deepcopy(input.grad, memo)
    vars(result).update(copy.deepcopy(vars(input), memo))
    return result
