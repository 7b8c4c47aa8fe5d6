"""Compiled objects on disk. Whatever goes wrong here costs a recompilation and nothing else."""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path

_SUFFIX = ".kernel"
_DIGEST_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    """`LAMINA_CACHE_DIR`, or the user's cache folder."""
    if chosen := os.environ.get("LAMINA_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("lamina", appauthor=False)


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _checksum(key: str, code: bytes) -> bytes:
    # Loading a damaged object can crash or compute wrongly. The key is summed too, so a misplaced file is refused.
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The object stored under `key`, if it is there and whole."""
    try:
        stored = (directory() / (key + _SUFFIX)).read_bytes()
    except OSError:
        return None
    code = stored[_DIGEST_BYTES:]
    return code if stored[:_DIGEST_BYTES] == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    """Store an object. Other processes see all of it or none."""
    folder = directory()
    draft = folder / f"{key}.{os.getpid()}.{threading.get_ident()}.draft"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(_checksum(key, code) + code)
        draft.replace(folder / (key + _SUFFIX))
    except OSError:
        with suppress(OSError):
            draft.unlink()


def usage() -> tuple[int, int]:
    """How many objects are stored, and their bytes."""
    sizes = []
    for path in directory().glob("*" + _SUFFIX):
        with suppress(OSError):
            sizes.append(path.stat().st_size)
    return len(sizes), sum(sizes)


def clear() -> None:
    """Delete the stored objects, and nothing else in their folder."""
    for path in [*directory().glob("*" + _SUFFIX), *directory().glob("?" * 64 + ".*.draft")]:
        path.unlink(missing_ok=True)
