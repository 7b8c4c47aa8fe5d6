"""PyTorch's format from before 1.6: five pickles, and then each storage as a count of elements and its bytes.

The pickles are a magic number, a version, facts about the machine, the object, and the order of the storages.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from typing import IO, Any, ClassVar

from lamina.io.errors import FormatError, truncated
from lamina.io.pytorch.bounded_pickles import BoundedUnpickler
from lamina.io.pytorch.dtype_names import STORAGE_NAMES

_VERSION = 1001
_ITEMSIZES = {name: dtype.itemsize for dtype, name in STORAGE_NAMES.items()} | {"UntypedStorage": 1}
_UNNEEDED = {code[0] for code in (pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.BYTEARRAY8)}


class _Inert:
    """Stands for every class and function that a pickle names, and for whatever they would make."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None: ...

    def __call__(self, *arguments: Any) -> _Inert:
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


class _Bounded:
    """A file that does not set memory aside for more bytes than it has."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file, self.size, self.readline = file, size, file.readline

    def read(self, nbytes: int) -> bytes:
        if nbytes > self.size or len(contents := self.file.read(nbytes)) < nbytes:
            raise EOFError("the file ends inside a pickle")
        return contents


class _Surveyor(BoundedUnpickler):
    """Runs nothing, and notes each storage's item size: where a storage lies depends on all those before it."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        code: load for code, load in BoundedUnpickler.dispatch.items() if code not in _UNNEEDED
    }

    def __init__(self, file: _Bounded, itemsizes: dict[str, int]) -> None:
        super().__init__(file, file.size, "latin1")
        self.itemsizes = itemsizes

    def load_plain(self) -> Any:
        """One of the pickles around the object's, which is safe to compare, hash and print."""
        self.weigh([value := self.load()])
        return value

    def find_class(self, module: str, name: str, /) -> Any:
        if module.partition(".")[0] != "torch" or not name.endswith("Storage"):
            return _Inert
        if name not in _ITEMSIZES:
            raise FormatError(f"it holds a {module}.{name}, which Lamina cannot read")
        return _ITEMSIZES[name]

    def persistent_load(self, identity: Any) -> Any:
        match identity:
            case ("storage", int(itemsize), str(key), _, _, view) if itemsize > 0:
                if view is not None:
                    raise FormatError("it holds a view of a storage, from before PyTorch 0.4, which Lamina cannot read")
                self.itemsizes.setdefault(key, itemsize)
        return _Inert()


class LegacyArchive:
    """The records that a zip `Archive` would have for the same object. They have no checksums."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, start = file, file.tell()
        size = file.seek(0, os.SEEK_END)
        file.seek(start)
        self._spans: dict[str, tuple[int, int]] = {}
        itemsizes = self._survey(_Bounded(file, size))
        self.end = file.tell()
        for key, itemsize in itemsizes.items():
            file.seek(self.end)
            nbytes = int.from_bytes(file.read(8), "little") * itemsize
            self._spans[f"data/{key}"] = self.end + 8, nbytes
            self.end += 8 + nbytes
            if self.end > size:
                raise truncated(f"the storage {key!r}", self.end, size)

    def _survey(self, pickles: _Bounded) -> dict[str, int]:
        """Read the pickles, and return each storage's item size, in the file's order."""
        itemsizes: dict[str, int] = {}
        try:
            _, version, machine = (_Surveyor(pickles, {}).load_plain() for _ in range(3))
            if version != _VERSION:
                raise FormatError(f"it is of version {version!r:.40} of PyTorch's format from before 1.6")
            if not machine["little_endian"]:
                raise FormatError("its numbers are not little-endian, and Lamina reads no others")
            start = self._file.tell()
            _Surveyor(pickles, itemsizes).load()
            self._spans["data.pkl"] = start, self._file.tell() - start
            return {key: itemsizes[key] for key in _Surveyor(pickles, {}).load_plain()}
        except FormatError:
            raise
        except Exception as error:  # a damaged pickle can raise almost anything
            raise FormatError(
                f"it is in PyTorch's format from before 1.6, and truncated or damaged ({error!r})"
            ) from error

    def __contains__(self, name: str) -> bool:
        return name in self._spans

    def size_of(self, name: str) -> int:
        if name not in self._spans:
            raise FormatError(f"it is damaged: it has no record {name!r}")
        return self._spans[name][1]

    def offset_of(self, name: str) -> int:
        return self._spans[name][0]

    def read(self, name: str) -> bytes:
        self._file.seek(self.offset_of(name))
        return self._file.read(self.size_of(name))

    def read_into(self, name: str, buffer: Any) -> None:
        view, chunk = memoryview(buffer), 1 << 20
        self._file.seek(self.offset_of(name))
        for start in range(0, len(view), chunk):
            view[start : start + chunk] = self._file.read(min(chunk, len(view) - start))
