"""Replacing a file, or several, all at once."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

from lamina.base import system
from lamina.io.staging import files_matching, staged

Writer: TypeAlias = Callable[[IO[bytes]], None]


class MissingFolderError(FileNotFoundError, RuntimeError):
    """PyTorch raises the second."""


def write_atomically(path: str | os.PathLike[str], write: Writer) -> None:
    """Have `write` fill a temporary file, which then replaces the file at `path`, or the one that it links to.

    Whatever goes wrong, the old file stays whole. On Linux the temporary file has no name until it is complete.
    Elsewhere that of a killed process stays until the file is next saved.
    """
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device, which must stay what it is
        with open(path, "wb") as stream:
            return write(stream)
    target = Path(os.path.realpath(path))
    _check_folder(path, target.parent)
    old = _replaceable(target)
    with _naming(path), _temporary_file(target.parent, old, write) as put, staged(target) as stage:
        put(stage.new / target.name)
        os.replace(stage.new / target.name, target)


def write_together(path: Path, writers: Mapping[str, Writer], replaced: Sequence[str] = ()) -> None:
    """Write files in the folder of `path`, and remove the others that match the patterns `replaced`, as one change.

    `path` names the save, and the last of `writers` is the file that readers begin with. A link is replaced, and what
    it leads to is left alone: in Hugging Face's cache, other snapshots share that.
    """
    _check_folder(path, path.parent)
    with _naming(path), staged(path) as stage:
        olds = {name: _replaceable(stage.folder / name) for name in writers}
        known = [x for x in (*olds.values(), *map(_replaceable, files_matching(stage.folder, replaced))) if x]
        most_private = min(known, key=lambda old: (old.st_mode & 0o077).bit_count(), default=None)
        for name, write in writers.items():
            (temporary := stage.new / name).parent.mkdir(parents=True, exist_ok=True)
            with _temporary_file(temporary.parent, olds[name] or most_private, write) as put:
                put(temporary)
        stage.commit(list(writers), replaced)


def _check_folder(path: str | os.PathLike[str], folder: Path) -> None:
    if not folder.is_dir():
        raise MissingFolderError(f"cannot write {path}: the folder {folder} does not exist")


def _replaceable(path: Path) -> os.stat_result | None:
    """The status of the file that is there, if one is."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(old.st_mode):
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if not os.access(path, os.W_OK) and path.exists():
        raise PermissionError(f"cannot write {path}: the file is read-only")
    return old


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is not None:
            error.filename = os.fspath(path)
        raise


@contextmanager
def _temporary_file(folder: Path, old: os.stat_result | None, write: Writer) -> Iterator[Callable[[Path], None]]:
    """Gives a function that puts the file at a path. If a file can be without a name, it is written beforehand."""

    def write_named(temporary: Path, write: Writer = write) -> None:
        with open(temporary, "xb") as file:
            _fill(file, temporary, old, write)

    if (descriptor := system.open_unnamed(folder)) is None:
        yield write_named
        return

    def name(temporary: Path) -> None:
        try:
            system.give_name(descriptor, temporary)
        except OSError:
            unnamed.seek(0)
            write_named(temporary, lambda file: shutil.copyfileobj(unnamed, file))

    with open(descriptor, "w+b") as unnamed:
        _fill(unnamed, descriptor, old, write)
        yield name


def _fill(file: IO[bytes], handle: int | Path, old: os.stat_result | None, write: Writer) -> None:
    """Write a temporary file through to the disk, with the owner and permissions of the file that it will replace."""
    if old is not None:
        # Only root can give a file away, and some systems and file systems have neither owners nor modes.
        with suppress(OSError, AttributeError):
            os.chown(handle, -1, old.st_gid)
            os.chown(handle, old.st_uid, -1)
        with suppress(PermissionError):
            os.chmod(handle, stat.S_IMODE(old.st_mode))
    write(file)
    file.flush()
    os.fsync(file.fileno())
