"""Compiled objects and other findings on disk. Whatever goes wrong here costs a recompilation and nothing else."""

from __future__ import annotations

import hashlib
import os
import re
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path

from lamina.base import permissions

_SUFFIX = ".kernel"
_OWN_NAME = re.compile(r"[0-9a-f]{64}\.(kernel|\d+\.\d+\.draft)")
_DIGEST_BYTES = hashlib.sha256().digest_size
_DEFAULT_MEGABYTES = 256
# A file takes whole blocks, and most records are far smaller than one.
_BLOCK_BYTES = 4096
# A file's time is that of its last use, to within this. A draft that is older was left by a process that died.
_STALE_SECONDS = 3600

# For each folder, how many bytes this process may still add before it looks at the folder's size again.
_allowances: dict[Path, int] = {}
_reported: set[str] = set()


def directory() -> Path:
    """`LAMINA_CACHE_DIR`, or the user's cache folder."""
    if chosen := os.environ.get("LAMINA_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("lamina", appauthor=False)


def limit_bytes() -> int:
    """`LAMINA_CACHE_MB`, or the default."""
    chosen = os.environ.get("LAMINA_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not chosen.isdecimal():
        raise RuntimeError(f"LAMINA_CACHE_MB={chosen} is not a whole number of megabytes")
    return int(chosen) * 1_000_000


def _resolved() -> Path:
    return Path(os.path.realpath(directory()))


def exposure() -> str | None:
    """How other users could change the folder, if they can."""
    return permissions.folder_exposure(_resolved())


def _trusted_folder() -> Path | None:
    """What is read from the folder is run, so one that others can write is left alone."""
    folder = _resolved()
    if (reason := permissions.folder_exposure(folder)) is None:
        return folder
    if reason not in _reported:
        _reported.add(reason)
        warnings.warn(
            f"the kernel cache in {folder} is not used, since {reason}, so each run compiles its kernels again. "
            "Set LAMINA_CACHE_DIR to a folder that only you can write, or take that right away (chmod go-w)",
            RuntimeWarning,
            stacklevel=1,
        )
    return None


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _checksum(key: str, code: bytes) -> bytes:
    # Loading a damaged object can crash or compute wrongly. The key is summed too, so a misplaced file is refused.
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The object stored under `key`, if it is there and whole, and no other user could have written it."""
    if (folder := _trusted_folder()) is None:
        return None
    path = folder / (key + _SUFFIX)
    try:
        with path.open("rb") as file:
            status, stored = os.fstat(file.fileno()), file.read()
    except OSError:
        return None
    code = stored[_DIGEST_BYTES:]
    if permissions.exposure(path, status) or stored[:_DIGEST_BYTES] != _checksum(key, code):
        return None
    if status.st_mtime < time.time() - _STALE_SECONDS:
        with suppress(OSError):
            os.utime(path)
    return code


def write(key: str, code: bytes) -> None:
    """Store an object. Other processes see all of it or none."""
    if (folder := _trusted_folder()) is None:
        return
    stored, draft = _checksum(key, code) + code, folder / f"{key}.{os.getpid()}.{threading.get_ident()}.draft"
    try:
        if _make_room(folder, _on_disk(len(stored))):
            permissions.make_private_folder(folder)
            draft.touch(mode=0o644)
            draft.write_bytes(stored)
            draft.replace(folder / (key + _SUFFIX))
    except OSError:
        with suppress(OSError):
            draft.unlink()


def _on_disk(nbytes: int) -> int:
    return nbytes + -nbytes % _BLOCK_BYTES


def _files(folder: Path) -> list[tuple[str, os.stat_result]]:
    """The objects and drafts in a folder, which may hold other files too."""
    found = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if _OWN_NAME.fullmatch(entry.name) and entry.is_file():
                    found.append((entry.path, entry.stat()))
    return found


def _make_room(folder: Path, nbytes: int) -> bool:
    """Whether a file fits the limit, once those that were used longest ago are gone.

    Listing the folder is slow, so each listing leaves room for an eighth of the limit.
    """
    limit = limit_bytes()
    if nbytes > limit:
        return False
    if nbytes > _allowances.get(folder, 0):
        _allowances[folder] = max(limit // 8, nbytes)
        _trim(folder, limit - _allowances[folder])
    _allowances[folder] -= nbytes
    return True


def _trim(folder: Path, keep_bytes: int) -> None:
    total, stale = 0, time.time() - _STALE_SECONDS
    for path, status in sorted(_files(folder), key=lambda file: -file[1].st_mtime_ns):
        total += _on_disk(status.st_size)
        if total > keep_bytes if path.endswith(_SUFFIX) else status.st_mtime < stale:
            Path(path).unlink(missing_ok=True)


def usage() -> tuple[int, int]:
    """How many objects are stored, and their bytes."""
    sizes = [status.st_size for path, status in _files(directory()) if path.endswith(_SUFFIX)]
    return len(sizes), sum(sizes)


def clear() -> None:
    """Delete the stored objects, and nothing else in their folder."""
    for path, _ in _files(directory()):
        Path(path).unlink(missing_ok=True)
