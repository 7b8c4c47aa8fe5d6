"""Spreading tensors over several files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeAlias

from lamina.io.atomic import write_atomically
from lamina.io.stored import StoredTensor

Writer: TypeAlias = Callable[[IO[bytes]], None]
MOST_SHARDS = 0xFFFF  # GGUF counts them in 16 bits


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


def write_together(writers: Mapping[Path, Writer]) -> None:
    """Replace no file until all are written, so that a failure cannot leave old shards mixed with new ones."""
    drafts = {path: path.with_name(f".lamina-{os.urandom(8).hex()}.draft") for path in writers}
    try:
        for path, write in writers.items():
            if path.exists() and not os.access(path, os.W_OK):
                raise PermissionError(f"cannot write {path}: the file is read-only")
            write_atomically(drafts[path], write)
        for path, draft in drafts.items():
            os.replace(draft, path)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
