"""Replacing a file all at once."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from lamina.kernel import system


class MissingFolderError(FileNotFoundError, RuntimeError):
    """PyTorch raises the second."""


def write_atomically(path: str | os.PathLike[str], write: Callable[[IO[bytes]], None]) -> None:
    """Have `write` fill a draft, which then takes the place of the file at `path`, or of the one that it links to.

    Whatever goes wrong, the old file stays whole. On Linux the draft has no name until it is complete, so that not
    even a killed process leaves it behind.
    """
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device, which must stay what it is
        with open(path, "wb") as stream:
            return write(stream)
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise MissingFolderError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {path}: the file is read-only")
    draft = target.with_name(f".lamina-{os.urandom(8).hex()}.draft")
    try:
        _write_draft(draft, target, write)
        os.replace(draft, target)
    except OSError as error:
        if error.errno is not None:
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def _write_draft(draft: Path, target: Path, write: Callable[[IO[bytes]], None]) -> None:
    descriptor = system.open_unnamed(draft.parent)
    if descriptor is None:
        return _write_named(draft, target, write)
    with open(descriptor, "w+b") as unnamed:
        _fill(unnamed, descriptor, target, write)
        try:
            system.give_name(descriptor, draft)
        except OSError:
            unnamed.seek(0)
            _write_named(draft, target, lambda file: shutil.copyfileobj(unnamed, file))


def _write_named(draft: Path, target: Path, write: Callable[[IO[bytes]], None]) -> None:
    with open(draft, "xb") as file:
        _fill(file, draft, target, write)


def _fill(file: IO[bytes], handle: int | Path, target: Path, write: Callable[[IO[bytes]], None]) -> None:
    """Write a draft through to the disk, with the owner and permissions of the file that it will replace."""
    if target.exists():
        old = target.stat()
        # Only root can give a file away, and some systems and file systems have neither owners nor modes.
        with suppress(OSError, AttributeError):
            os.chown(handle, -1, old.st_gid)
            os.chown(handle, old.st_uid, -1)
        with suppress(PermissionError):
            os.chmod(handle, stat.S_IMODE(old.st_mode))
    write(file)
    file.flush()
    os.fsync(file.fileno())
