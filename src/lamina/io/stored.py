"""A tensor in a file, which is not read until it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dtypes import dtype as DType
from lamina.core.memory import numpy_views
from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.io.errors import FormatError
from lamina.io.opened import OpenFile

# Safetensors and GGUF agree on these names, as far as each has them.
DTYPES: dict[str, DType] = {
    "BOOL": dtypes.bool,
    "U8": dtypes.uint8,
    "I8": dtypes.int8,
    "I16": dtypes.int16,
    "I32": dtypes.int32,
    "I64": dtypes.int64,
    "BF16": dtypes.bfloat16,
    "F16": dtypes.float16,
    "F32": dtypes.float32,
    "F64": dtypes.float64,
    "C64": dtypes.complex64,
    "C128": dtypes.complex128,
}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
MOST_DIMENSIONS = 32


@dataclass(frozen=True)
class Region:
    """Bytes that lie in a file just as a tensor needs them."""

    file: OpenFile
    offset: int
    nbytes: int

    def __call__(self) -> Array:
        return self.file.read(self.offset, self.nbytes)


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A handle on a tensor in a file. `shape` is row-major, and `type` is a name such as F32, BF16, I64 or Q4_K."""

    name: str
    shape: tuple[int, ...]
    type: str
    nbytes: int
    _fetch: Callable[[], Array] = field(repr=False)  # gives a fresh, flat array of bytes

    @property
    def is_quantized(self) -> bool:
        return self.type not in DTYPES

    def read(self) -> Array:
        """A copy of the stored bytes, as a uint8 array with a row for each of the tensor's rows."""
        rows = prod(self.shape[:-1])
        return self._fetch().reshape(rows, self.nbytes // rows if rows else 0)

    def tensor(self, device: str | Device | None = None) -> Tensor:
        """The values, mapped from the file if they are aligned. Writes reach neither the file nor another tensor."""
        if self.is_quantized:
            raise TypeError(
                f"{self.name} is quantized as {self.type}, which is not a dtype; "
                "give its read() to lamina.quant.QuantizedMatrix.from_blocks"
            )
        dtype, fetch = DTYPES[self.type], self._fetch
        if dtype is dtypes.bool:  # kernels count on 0 and 1
            values = fetch() != 0
        elif isinstance(fetch, Region) and not fetch.offset % dtype.itemsize:
            values = fetch.file.borrow(fetch.offset, fetch.nbytes).view(dtype.numpy)
        else:
            values = fetch().view(dtype.numpy)
        return numpy_views.wrap_array(values.reshape(self.shape), resolve(device or "cpu"), is_exposed=False)


def checked_shape(name: str, shape: Sequence[Any]) -> tuple[int, ...]:
    """A shape from a file. Even an empty tensor's other sizes must be small enough to give strides."""
    if len(shape) > MOST_DIMENSIONS:
        raise FormatError(f"the tensor {name!r} has {len(shape)} dimensions, and the limit is {MOST_DIMENSIONS}")
    if not all(type(size) is int and size >= 0 for size in shape) or prod(filter(None, shape)) >= 1 << 56:
        raise FormatError(f"it is damaged: the tensor {name!r} has the shape {tuple(shape)}")
    return tuple(shape)


def stored_at(file: OpenFile, offset: int, name: str, shape: tuple[int, ...], type: str, nbytes: int) -> StoredTensor:
    if nbytes:
        file.require(f"the tensor {name!r}", offset + nbytes)
    return StoredTensor(name, shape, type, nbytes, Region(file, offset, nbytes))


def stored_by(values: Callable[[], Array], name: str, shape: tuple[int, ...], dtype: DType) -> StoredTensor:
    """A tensor that has to be unpacked or reordered. `values` gives a fresh array."""
    return StoredTensor(name, shape, TYPE_NAMES[dtype], prod(shape) * dtype.itemsize, lambda: bytes_of(values()))


def check_apart(tensors: Iterable[StoredTensor]) -> None:
    spans = sorted((t._fetch.offset, t.nbytes, t.name) for t in tensors if t.nbytes and isinstance(t._fetch, Region))
    for (offset, nbytes, name), (next_offset, _, next_name) in pairwise(spans):
        if offset + nbytes > next_offset:
            raise FormatError(f"it is damaged: the tensors {name!r} and {next_name!r} overlap")


def bytes_of(values: Array) -> Array:
    """The elements in row-major order, as a flat array of bytes; a view if they lie so already."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def to_store(name: object, value: object) -> StoredTensor:
    """An entry of the mapping that a writer was given. Its bytes may be the tensor's own."""
    if not isinstance(name, str):
        raise TypeError(f"tensors are saved under strings, not under {name!r}")
    if isinstance(value, StoredTensor):
        return StoredTensor(name, value.shape, value.type, value.nbytes, value._fetch)
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} should be a tensor, but is {type(value).__name__}; lamina.save takes any object")
    return stored_by(lambda: numpy_views.as_array(value), name, tuple(value.shape), value.dtype)
