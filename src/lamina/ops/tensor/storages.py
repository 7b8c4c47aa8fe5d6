"""The memory behind a tensor, as programs see it."""

from __future__ import annotations

import mmap
import os
from typing import Any

import numpy as np

from lamina.base.files import map_file
from lamina.base.public_names import PickledByPublicName
from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dispatch import flush_recorded
from lamina.core.dtypes import dtype as DType
from lamina.core.memory import numpy_views
from lamina.core.memory.sharing import Parts
from lamina.core.recording.tracing import active_traces, note_used, tracing
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, make_tensor
from lamina.ops.array.creation import DeviceLike, dtype_or, empty, tensor, tracked
from lamina.ops.placement import placed
from lamina.ops.registry import method
from lamina.ops.tensor.shared_memory import is_shared, share_memory_


def _mapped(path: str | os.PathLike[str], nbytes: int, is_shared: bool) -> mmap.mmap:
    with open(path, "a+b" if is_shared else "rb") as file:
        if is_shared and os.fstat(file.fileno()).st_size < nbytes:
            file.truncate(nbytes)
        return map_file(file.fileno(), nbytes, mmap.ACCESS_WRITE if is_shared else mmap.ACCESS_COPY)


@placed
def from_file(
    filename: str | os.PathLike[str],
    shared: bool | None = None,
    size: int | None = 0,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A vector of `size` elements mapped from a file. If `shared`, writes reach the file, which is made or grown."""
    dtype = dtype_or("from_file", dtype)
    if device is not None and resolve(device).type != "cpu":
        raise RuntimeError(f"from_file: a file can be mapped only on the cpu device, not on {device}")
    if not size:
        return empty(0, dtype=dtype, device="cpu", requires_grad=requires_grad)
    try:
        mapped = np.frombuffer(_mapped(filename, size * dtype.itemsize, bool(shared)), dtype.numpy)
    except (OSError, ValueError) as error:
        raise RuntimeError(f"from_file: cannot map {size} elements of {dtype} from {filename}: {error}") from None
    return tracked(numpy_views.wrap_array(mapped, resolve("cpu"), is_exposed=bool(shared)), requires_grad)


class _Elements(PickledByPublicName):
    """All of a storage, as a sequence of numbers."""

    def __init__(self, flat: Tensor) -> None:
        self._flat = flat

    @classmethod
    def behind(cls, input: Tensor, dtype: DType) -> Any:
        if active_traces:
            note_used(input)
        storage = input._storage
        return cls._of(make_tensor(storage, 0, intern(dtype, input.device, (storage.nbytes // dtype.itemsize,))))

    @classmethod
    def _of(cls, flat: Tensor) -> Any:
        found = object.__new__(cls)
        found._flat = flat
        return found

    @property
    def device(self) -> Device:
        return self._flat.device

    @property
    def is_cuda(self) -> bool:
        return self._flat.is_cuda

    def data_ptr(self) -> int:
        return self._flat.data_ptr()

    def element_size(self) -> int:
        return self._flat.element_size()

    def nbytes(self) -> int:
        return self._flat.nbytes

    def size(self) -> int:
        return len(self._flat)

    __len__ = size

    def tolist(self) -> list[Any]:
        return self._flat.tolist()

    def untyped(self) -> UntypedStorage:
        return UntypedStorage.behind(self._flat, dtypes.uint8)

    def clone(self) -> Any:
        return self.behind(self._flat.clone(), self._flat.dtype)

    def copy_(self, source: _Elements, non_blocking: bool = False) -> Any:
        if len(source) != len(self):
            raise RuntimeError(f"copy_: expected a storage of size {len(self)}, got one of {len(source)}")
        self._flat.copy_(source._flat)
        return self

    def fill_(self, value: Any) -> Any:
        self._flat.fill_(value)
        return self

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self._flat.numel() * self._flat.element_size()

    def is_shared(self) -> bool:
        return is_shared(self._flat)

    def share_memory_(self) -> Any:
        share_memory_(self._flat)
        return self

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._flat[index].item()
        if index.step not in (None, 1):
            raise RuntimeError(f"a storage can be sliced only with a step of 1, not {index.step}")
        if self.device.is_accelerator:
            raise NotImplementedError(f"Lamina lacks slices of a storage on {self.device}")
        part = self._flat[index]
        flush_recorded()
        memory = Parts.of(part._storage).cut(part._offset, part.nbytes)
        return self._of(make_tensor(memory, 0, part._spec))

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._flat[index] = value

    def __repr__(self) -> str:
        return f"[lamina.{type(self).__name__}(device={self.device}) of size {len(self)}]"


class UntypedStorage(_Elements):
    """The bytes behind tensors. A new one has a size or a sequence of bytes."""

    def __init__(self, contents: Any = 0, /, *, device: DeviceLike = None) -> None:
        make: Any = empty if isinstance(contents, int) else tensor
        super().__init__(make(contents, dtype=dtypes.uint8, device=device))

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """A file's first bytes, mapped. If `shared`, writes reach the file."""
        return cls._of(from_file(filename, shared, nbytes, dtype=dtypes.uint8, device="cpu"))


class TypedStorage(_Elements):
    """What `Tensor.storage()` gives: the same memory as elements of the tensor's dtype."""

    @property
    def dtype(self) -> DType:
        return self._flat.dtype


def is_storage(obj: object, /) -> bool:
    """Whether an object is a storage."""
    return isinstance(obj, _Elements)


@method
def untyped_storage(input: Tensor) -> Any:
    """The bytes that this tensor is a view of."""
    return UntypedStorage.behind(input, dtypes.uint8)


@method
def storage(input: Tensor) -> Any:
    """The elements that this tensor is a view of."""
    return TypedStorage.behind(input, input.dtype)


@method
def data_ptr(self: Tensor) -> int:
    """The address of the first element. Asking for it counts as a write, since one may follow."""
    if tracing.listener is None:
        flush_recorded()
    self._storage.writes += 1
    return self._storage.address + self._offset
