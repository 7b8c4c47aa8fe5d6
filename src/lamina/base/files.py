"""Mapping and locking files, which differ between Linux, macOS and Windows."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_MAP_FIXED = 0x10


def can_replace_mapped() -> bool:
    """Whether a file can be replaced or removed while it is mapped or open."""
    return sys.platform != "win32"


def can_replace_links() -> bool:
    """Whether any user may make a symbolic link, and put a file in its place while it is being read through."""
    return sys.platform != "win32"


@cache
def _c_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    function.restype = ctypes.c_void_p
    return function


def map_file(descriptor: int, nbytes: int, access: int) -> mmap.mmap:
    """A file's first bytes, as `mmap.mmap` gives them, but without the descriptor that it would keep open."""
    if sys.platform == "win32":  # where it keeps a handle, of which a process may have millions
        return mmap.mmap(descriptor, nbytes, access=access)
    if nbytes > (size := os.fstat(descriptor).st_size):
        raise ValueError(f"cannot map {nbytes:,} bytes of a file that has {size:,}")
    protection = mmap.PROT_READ | (0 if access == mmap.ACCESS_READ else mmap.PROT_WRITE)
    sharing = mmap.MAP_SHARED if access == mmap.ACCESS_WRITE else mmap.MAP_PRIVATE
    # The file is laid over an anonymous mapping, whose object then unmaps it.
    mapping = mmap.mmap(-1, nbytes, sharing, protection)
    address = np.frombuffer(mapping, np.uint8).ctypes.data
    if _c_mmap()(address, nbytes, protection, sharing | _MAP_FIXED, descriptor, 0) != address:
        mapping.close()
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return mapping


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock file until the block or the process ends. Raises `BlockingIOError` if it is held already.

    Unlike the lock on a folder, it is seen by other machines that share the file system.
    """
    if sys.platform == "win32":
        try:
            descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except (FileExistsError, PermissionError):  # the second while it is being removed
            raise BlockingIOError(path) from None
        with open(descriptor, "rb"):
            yield
        return
    import fcntl

    with open(path, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # a file system without locks
            pass
        if not os.path.samestat(os.fstat(file.fileno()), path.stat()):  # its last holder has removed it
            raise BlockingIOError(path)
        try:
            yield
        finally:
            with suppress(FileNotFoundError):
                path.unlink()
