"""A file whose bytes stay within reach for as long as anything may want them."""

from __future__ import annotations

import io
import mmap
import os
import stat
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from lamina.base import files
from lamina.core.memory.numpy_views import Array
from lamina.io.errors import FormatError, naming, truncated

_MOST_BYTES_A_CALL = 1 << 30  # some systems refuse a read of 2 GiB
MOST_DESCRIPTORS = 16

_kept_open: weakref.WeakSet[OpenFile] = weakref.WeakSet()


class OpenFile:
    """The file that was at `path` when this was made, even after a save has put another in its place.

    A process has few descriptors, so only `MOST_DESCRIPTORS` files keep one. The others are opened again for each read,
    and are held by a mapping that is not touched unless they are replaced. On Windows either would forbid replacing
    the file, so there nothing holds it, and reading a replaced file is an error.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._absolute = Path(path), Path(path).absolute()
        if not stat.S_ISREG(mode := os.stat(path).st_mode):
            raise FormatError("it is a folder" if stat.S_ISDIR(mode) else "it is a pipe or a device, not a file")
        self.lock = threading.RLock()  # of a stream's position, and of the mapping
        self._descriptor: int | None = None
        self._held: mmap.mmap | None = None
        self._mapping: weakref.ref[mmap.mmap] | None = None
        self._lent: set[int] = set()
        with open(path, "rb", buffering=0) as file:
            self._status = os.fstat(file.fileno())
            self.size = self._status.st_size
            if files.can_replace_mapped():
                self._hold(file.fileno())

    def _hold(self, descriptor: int) -> None:
        if len(_kept_open) >= MOST_DESCRIPTORS:
            with suppress(OSError):  # an empty file, or a file system without mappings
                self._held = files.map_file(descriptor, self.size, mmap.ACCESS_READ)
        if self._held is None:
            self._descriptor = os.dup(descriptor)
            weakref.finalize(self, os.close, self._descriptor).atexit = False
            _kept_open.add(self)

    @contextmanager
    def _reached(self) -> Iterator[io.FileIO | None]:
        """The file, opened. None if it has lost its name and has no descriptor."""
        if self._descriptor is not None:
            yield io.FileIO(self._descriptor, closefd=False)
            return
        try:
            file = io.FileIO(self._absolute)
        except FileNotFoundError:
            yield None
            return
        with file:
            now, then = os.fstat(file.fileno()), self._status
            # The number of a file that nothing holds can be given to a new one.
            is_same = os.path.samestat(now, then) and (self._held is not None or now.st_mtime_ns == then.st_mtime_ns)
            yield file if is_same else None

    def start(self, nbytes: int) -> bytes:
        """The first bytes, or all if there are fewer."""
        return self.read(0, min(nbytes, self.size)).tobytes()

    def require(self, what: str, end: int) -> None:
        if end > self.size:
            raise truncated(what, end, self.size)

    def read(self, offset: int, nbytes: int) -> Array:
        """A copy of some bytes. Unlike a mapping, it does not make the file's pages count as resident."""
        contents, done = np.empty(nbytes, np.uint8), 0
        while done < nbytes:
            with naming(self.path):
                if not (count := self.read_into(contents[done:].data, offset + done)):
                    raise FormatError("it was truncated after it had been opened")
            done += count
        return contents

    def read_into(self, buffer: memoryview, offset: int) -> int:
        """Fill the start of a buffer, and return how many bytes that took."""
        buffer = buffer[:_MOST_BYTES_A_CALL]
        with self._reached() as file:
            if file is None:
                part = memoryview(self._holding())[offset : offset + len(buffer)]
                buffer[: len(part)] = part
                return len(part)
            if self._descriptor is not None:  # needs no position, which threads and forked processes would share
                return os.preadv(self._descriptor, [buffer], offset)
            file.seek(offset)
            return file.readinto(buffer)

    def _holding(self) -> mmap.mmap:
        if self._held is None:
            raise FormatError("it was replaced or removed after it had been opened")
        return self._held

    def stream(self) -> IO[bytes]:
        """The contents as a binary file, which needs no closing."""
        return io.BufferedReader(_Stream(self))

    @contextmanager
    def mapped(self) -> Iterator[mmap.mmap]:
        """The contents, to read within the block."""
        with self._reached() as file:
            if file is None:
                yield self._holding()
                return
            with files.map_file(file.fileno(), self.size, mmap.ACCESS_READ) as contents:
                yield contents

    def borrow(self, offset: int, nbytes: int) -> Array:
        """Bytes that the caller may write to, unseen by the file and by other callers. Ranges never half overlap.

        All ranges share one mapping, which ends with the last of them. A range that it has lent already may have been
        written to, and is read instead.
        """
        with self.lock:
            if not nbytes or (mapping := self._to_lend()) is None or offset in self._lent:
                return self.read(offset, nbytes)
            self._lent.add(offset)
            return np.frombuffer(mapping, np.uint8, nbytes, offset)

    def _to_lend(self) -> mmap.mmap | None:
        if not files.can_replace_mapped():
            return None
        with self._reached() as file:
            if file is None or os.fstat(file.fileno()).st_size < self.size:
                return None  # touching a mapped page past the end would kill the process
            if (mapping := self._mapping() if self._mapping else None) is None:
                with suppress(OSError):  # a file system without mappings, or a file larger than the memory
                    mapping = files.map_file(file.fileno(), self.size, mmap.ACCESS_COPY)
                    self._mapping, self._lent = weakref.ref(mapping), set()
            return mapping


class _Stream(io.RawIOBase):
    def __init__(self, file: OpenFile) -> None:
        self.file, self.position = file, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self.position, self.file.size)[whence]) < 0:
            raise OSError(f"cannot go to byte {position}")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = self.file.read_into(memoryview(buffer), self.position)
        self.position += count
        return count
