"""The memory behind a tensor, as programs see it."""

from __future__ import annotations

import os
from typing import Any

from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.dispatch import share
from lamina.core.dtypes import dtype as DType
from lamina.core.spec import intern
from lamina.core.storage import Storage
from lamina.core.tensor import Tensor, make_tensor
from lamina.functions.buffers import from_file
from lamina.functions.creation import DeviceLike, empty, tensor
from lamina.functions.registry import method
from lamina.functions.sharing import is_shared, share_memory_


class _Elements:
    """All of a storage, as a sequence of numbers."""

    def __init__(self, flat: Tensor) -> None:
        self._flat = flat

    @classmethod
    def behind(cls, input: Tensor, dtype: DType) -> Any:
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

    def __dlpack__(self, **options: Any) -> Any:
        """This is how `asarray` takes a storage."""
        return self._flat.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._flat.__dlpack_device__()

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
        # A part is a storage of its own, which keeps the whole alive.
        share(part := self._flat[index])
        memory = Storage(part.data_ptr(), part.nbytes, part._storage, is_shared=True)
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
