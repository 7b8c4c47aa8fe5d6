"""NumPy's files: `.npy` holds one array, and `.npz` is a zip archive of them. Pickled arrays are refused."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from lamina.core import dtypes
from lamina.core.memory.numpy_views import Array
from lamina.io.errors import FormatError, naming
from lamina.io.opened import OpenFile
from lamina.io.pytorch.archive import Archive
from lamina.io.stored import DTYPES, TYPE_NAMES, StoredTensor, checked_shape, stored_at, stored_by

MOST_HEADER_BYTES = 10_000  # NumPy's own limit
_START_BYTES = 12 + MOST_HEADER_BYTES


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_column_major: bool
    dtype: np.dtype[Any]
    length: int

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def stored(self, name: str, contents: Callable[[], Array]) -> StoredTensor:
        """The tensor in a file whose bytes `contents` gives."""

        def values() -> Array:
            flat = contents()[self.length :].view(self.dtype)
            array = flat.reshape(self.shape, order="F" if self.is_column_major else "C")
            return np.require(array, self.dtype.newbyteorder("="), ["C", "A"])

        return stored_by(values, name, self.shape, dtypes.from_numpy(self.dtype))


def _header(name: str, start: bytes) -> _Header:
    stream = io.BytesIO(start)
    try:
        with warnings.catch_warnings(action="ignore"):  # about headers that Python 2 wrote, or damaged literals
            major, _ = npy_format.read_magic(stream)
            if major not in (1, 2, 3):
                raise ValueError(f"it is of version {major}")
            parse = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
            shape, is_column_major, dtype = parse(stream)
    except Exception as error:  # the header is a Python literal, and its parser has many ways to fail
        raise FormatError(f"it is truncated or damaged: the header of {name!r} cannot be read ({error})") from None
    if dtype.hasobject:
        raise FormatError(f"the array {name!r} holds pickled objects, which could run any code")
    if dtype.name not in dtypes.DTYPES:
        raise FormatError(f"the array {name!r} is of type {dtype}, which Lamina does not have")
    return _Header(checked_shape(name, shape), is_column_major, dtype, stream.tell())


def read_array(file: OpenFile) -> dict[str, StoredTensor]:
    """The one tensor of a `.npy` file, under the file's stem."""
    name = file.path.stem
    header = _header(name, file.start(_START_BYTES))
    end = header.length + header.nbytes
    file.require(f"the array {name!r}", end)
    if header.is_column_major or not header.dtype.isnative:
        return {name: header.stored(name, partial(file.read, 0, end))}
    type = TYPE_NAMES[dtypes.from_numpy(header.dtype)]
    return {name: stored_at(file, header.length, name, header.shape, type, header.nbytes)}


def read_archive(file: OpenFile) -> dict[str, StoredTensor]:
    archive = Archive(file.stream(), has_folder=False)

    def contents(record: str) -> Array:
        with file.lock, naming(file.path):
            return archive.read_array(record)

    tensors = {}
    for record in archive:
        name = record.removesuffix(".npy")
        header = _header(name, archive.start(record, _START_BYTES))
        if header.length + header.nbytes != (size := archive.size_of(record)):
            raise FormatError(f"it is damaged: {record!r} has {size:,} bytes, for {header.shape} of {header.dtype}")
        tensors[name] = header.stored(name, partial(contents, record))
    return tensors


def check(tensors: Sequence[StoredTensor]) -> None:
    """Refuse what the format cannot hold."""
    for tensor in tensors:
        if tensor.is_quantized or tensor.type == "BF16":
            raise TypeError(f"NumPy's files cannot hold {tensor.name}, which is of type {tensor.type}")


def write_array(file: IO[bytes], tensor: StoredTensor) -> None:
    header = {"descr": DTYPES[tensor.type].numpy.str, "fortran_order": False, "shape": tensor.shape}
    npy_format.write_array_header_1_0(file, header)
    file.write(tensor.read().reshape(-1).data)


def write_archive(file: IO[bytes], tensors: Sequence[StoredTensor]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for tensor in tensors:
            with archive.open(f"{tensor.name}.npy", "w", force_zip64=True) as record:
                write_array(record, tensor)
