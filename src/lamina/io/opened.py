"""A file that stays open for as long as anything may want its bytes."""

from __future__ import annotations

import mmap
import os
import stat
import threading
import weakref
from pathlib import Path

import numpy as np

from lamina.core.host import Array
from lamina.io.errors import FormatError, naming, truncated

_MOST_BYTES_A_CALL = 1 << 30  # some systems refuse a read of 2 GiB


class OpenFile:
    """The file that was at `path` when this was made, even after a save has put another in its place."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not stat.S_ISREG(mode := os.stat(path).st_mode):
            raise FormatError("it is a folder" if stat.S_ISDIR(mode) else "it is a pipe or a device, not a file")
        self.stream = open(path, "rb")  # noqa: SIM115
        weakref.finalize(self, self.stream.close)
        self.size = os.fstat(self.stream.fileno()).st_size
        self.lock = threading.RLock()  # of the stream's position, and of the mapping
        self._mapping: weakref.ref[mmap.mmap] | None = None
        self._lent: set[int] = set()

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
            count = self._read_into(contents[done : done + _MOST_BYTES_A_CALL].data, offset + done)
            if not count:
                with naming(self.path):
                    raise FormatError("it was truncated after it had been opened")
            done += count
        return contents

    def _read_into(self, buffer: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):  # needs no position, which a forked process would share
            return os.preadv(self.stream.fileno(), [buffer], offset)
        with self.lock:
            self.stream.seek(offset)
            return self.stream.readinto(buffer)

    def borrow(self, offset: int, nbytes: int) -> Array:
        """Bytes that the caller may write to, unseen by the file and by other callers. Ranges never half overlap.

        Each mapping costs a file descriptor, so all ranges share one, which ends with the last of them. A range that
        it has lent already may have been written to, and is read instead.
        """
        with self.lock:
            if not nbytes or os.fstat(self.stream.fileno()).st_size < self.size:
                return self.read(offset, nbytes)  # touching a mapped page past the end would kill the process
            mapping = self._mapping() if self._mapping else None
            if mapping is None:
                try:
                    mapping = mmap.mmap(self.stream.fileno(), self.size, access=mmap.ACCESS_COPY)
                except OSError:  # a file system without mappings, or a file larger than the memory
                    return self.read(offset, nbytes)
                self._mapping, self._lent = weakref.ref(mapping), set()
            if offset in self._lent:
                return self.read(offset, nbytes)
            self._lent.add(offset)
            return np.frombuffer(mapping, np.uint8, nbytes, offset)
