"""Spreading tensors over several files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from glob import escape
from pathlib import Path
from typing import TypeVar

from lamina.io.atomic import Writer, write_atomically, write_together
from lamina.io.errors import FormatError
from lamina.io.staging import files_matching, recover, stages_of
from lamina.io.stored import StoredTensor

T = TypeVar("T")
MOST_SHARDS = 0xFFFF  # GGUF counts them in 16 bits
_MOST_ATTEMPTS = 100


def divide(tensors: Iterable[StoredTensor], max_bytes: int | None) -> list[list[StoredTensor]]:
    """Runs of tensors with at most `max_bytes` in each. A larger tensor is alone in its run."""
    if max_bytes is None:
        return [list(tensors)]
    if not isinstance(max_bytes, int) or max_bytes < 1:
        raise ValueError(f"the size of a shard must be a positive number of bytes, not {max_bytes!r}")
    runs: list[list[StoredTensor]] = [[]]
    filled = 0
    for tensor in tensors:
        if runs[-1] and filled + tensor.nbytes > max_bytes:
            runs.append([])
            filled = 0
        runs[-1].append(tensor)
        filled += tensor.nbytes
    if len(runs) > MOST_SHARDS:
        raise ValueError(f"shards of {max_bytes:,} bytes would make {len(runs):,} files; the limit is {MOST_SHARDS:,}")
    return runs


def shard_paths(path: Path, count: int) -> list[Path]:
    """The names that Hugging Face and llama.cpp both give to the parts of `path`."""
    return [path.with_stem(f"{path.stem}-{number:05}-of-{count:05}") for number in range(1, count + 1)]


def shard_pattern(path: Path) -> str:
    digits = "[0-9]" * 5
    return f"{escape(path.stem)}-{digits}-of-{digits}{escape(path.suffix)}"


def index_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.index.json")


def earlier_forms(path: Path) -> list[str]:
    """Patterns for the files that an earlier save of `path` may have had, in one piece or in several."""
    return [escape(path.name), escape(index_path(path).name), shard_pattern(path)]


def earlier_files(path: Path) -> list[Path]:
    """The files that a save of `path` would replace."""
    return sorted(files_matching(path.parent, earlier_forms(path)))


def write_save(path: Path, writers: Mapping[str, Writer], *, had_shards: bool) -> None:
    """Replace the save of `path`, whatever form it has."""
    if list(writers) == [path.name] and not had_shards and not stages_of(path).exists():
        write_atomically(path, writers[path.name])
    else:
        write_together(path, writers, earlier_forms(path))


def read_one_save(path: Path, read: Callable[[], T]) -> T:
    """What `read` opens from several files. It starts again if a save replaces `path` and the others meanwhile."""

    def version() -> tuple[int, int] | None:
        recover(path)
        with suppress(OSError):
            return (status := path.stat()).st_ino, status.st_mtime_ns
        return None

    for _ in range(_MOST_ATTEMPTS):
        before = version()
        try:
            opened = read()
        except (FormatError, FileNotFoundError):
            if version() == before:
                raise
        else:
            if version() == before:
                return opened
    raise FormatError(f"cannot load {path}: it was replaced {_MOST_ATTEMPTS} times while it was being opened")
