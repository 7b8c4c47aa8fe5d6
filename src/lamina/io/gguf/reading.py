"""Opening a GGUF file: its header is parsed and checked, and its tensors are left where they are."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lamina.io.errors import FormatError, naming
from lamina.io.formats import START_BYTES, require_kind
from lamina.io.gguf.tensor_types import MOST_DIMENSIONS, NAMES, size_of
from lamina.io.gguf.values import Cursor
from lamina.io.opened import OpenFile
from lamina.io.shards import MOST_SHARDS, read_one_save, shard_paths
from lamina.io.stored import StoredTensor, check_apart, checked_shape, stored_at

MOST_ENTRIES = 1 << 16  # of tensors, and of keys, in one file
MOST_ALIGNMENT = 1 << 24
ALIGNMENT_KEY = "general.alignment"
SPLIT_KEYS = PART_KEY, PARTS_KEY, TENSORS_KEY = "split.no", "split.count", "split.tensors.count"

_VERSIONS = (2, 3)
_LEAST_KEY_BYTES, _LEAST_TENSOR_BYTES = 13, 24


@dataclass(frozen=True)
class GGUFFile:
    """The contents of a GGUF file, or of all parts of a split one, whose `split.*` keys are left out."""

    metadata: dict[str, Any] = field(repr=False)
    tensors: dict[str, StoredTensor] = field(repr=False)
    paths: tuple[Path, ...]
    version: int


def read(path: str | os.PathLike[str]) -> GGUFFile:
    """Open a GGUF file, or a split one by any of its parts."""
    return read_one_save(Path(path), lambda: _read_parts(Path(path)))


def _read_parts(path: Path) -> GGUFFile:
    given = _read_part(path)
    with naming(path):
        paths = _parts_of(given)
    parts = [given if part == given.paths[0] else _read_part(part) for part in paths]
    with naming(path):
        tensors = _joined(parts) if len(parts) > 1 else given.tensors
    metadata = {key: value for key, value in parts[0].metadata.items() if key not in SPLIT_KEYS}
    return GGUFFile(metadata, tensors, tuple(paths), given.version)


def _parts_of(given: GGUFFile) -> list[Path]:
    [path], count = given.paths, given.metadata.get(PARTS_KEY, 1)
    if not isinstance(count, int) or not 0 <= count <= MOST_SHARDS:
        raise FormatError(f"it is damaged: {PARTS_KEY} is {count!r:.40}")
    if count <= 1:  # llama.cpp leaves 0 in a file that it has merged
        return [path]
    paths = shard_paths(path.with_name(re.sub(r"-\d{5}-of-\d{5}$", "", path.stem) + path.suffix), count)
    if path not in paths:
        raise FormatError(f"it is one of {count} parts, which must have names like {paths[0].name} to be found")
    if missing := [part for part in paths if not part.is_file()]:
        raise FormatError(f"it is one of {count} parts, and {missing[0].name} is missing")
    return paths


def _joined(parts: list[GGUFFile]) -> dict[str, StoredTensor]:
    tensors: dict[str, StoredTensor] = {}
    for number, part in enumerate(parts):
        if (part.metadata.get(PART_KEY), part.metadata.get(PARTS_KEY)) != (number, len(parts)):
            raise FormatError(f"{part.paths[0].name} is not part {number + 1} of {len(parts)}, as its name says")
        if repeated := part.tensors.keys() & tensors.keys():
            raise FormatError(f"the tensor {min(repeated)!r} is in two of its parts")
        tensors |= part.tensors
    if (expected := parts[0].metadata.get(TENSORS_KEY, len(tensors))) != len(tensors):
        raise FormatError(f"its parts do not belong together: they hold {len(tensors)} tensors, not {expected!r:.40}")
    return tensors


def _read_part(path: Path) -> GGUFFile:
    with naming(path):
        file = OpenFile(path)
        require_kind(file.start(START_BYTES), "gguf")
        with file.mapped() as contents:
            return _parse(file, Cursor(contents))


def _parse(file: OpenFile, cursor: Cursor) -> GGUFFile:
    version = _checked_version(cursor.take(8)[4:])
    tensor_count, key_count = cursor.unsigned(8), cursor.unsigned(8)
    cursor.subject = f"its header of {key_count:,} keys and {tensor_count:,} tensors"
    cursor.require(key_count * _LEAST_KEY_BYTES + tensor_count * _LEAST_TENSOR_BYTES)
    if max(key_count, tensor_count) > MOST_ENTRIES:
        raise FormatError(f"{cursor.subject} is past the limit of {MOST_ENTRIES:,} of each")
    metadata = _metadata(cursor, key_count)
    alignment = alignment_in(metadata, FormatError)

    cursor.subject = "its list of tensors"
    entries = [_tensor_entry(cursor) for _ in range(tensor_count)]
    start = cursor.position + -cursor.position % alignment
    tensors = {}
    for name, shape, type, offset in entries:
        if name in tensors:
            raise FormatError(f"it is damaged: it has two tensors named {name!r}")
        if offset % alignment:
            raise FormatError(f"it is damaged: the tensor {name!r} is not aligned to {alignment} bytes")
        tensors[name] = stored_at(file, start + offset, name, shape, type, size_of(name, shape, type, FormatError))
    check_apart(tensors.values())
    return GGUFFile(metadata, tensors, (file.path,), version)


def _checked_version(spelled: bytes) -> int:
    if (version := int.from_bytes(spelled, "little")) in _VERSIONS:
        return version
    if int.from_bytes(spelled, "big") in (1, *_VERSIONS):
        raise FormatError("it is a big-endian GGUF file, and Lamina reads only little-endian ones")
    raise FormatError(f"it is of GGUF version {version}, and Lamina reads versions 2 and 3")


def _metadata(cursor: Cursor, count: int) -> dict[str, Any]:
    metadata = {}
    for _ in range(count):
        cursor.subject = "a key of its metadata"
        if (key := cursor.name()) in metadata:
            raise FormatError(f"it is damaged: it has the key {key[:100]!r} twice")
        cursor.subject = f"the value of {key[:100]!r}"
        metadata[key] = cursor.value()
    return metadata


def alignment_in(metadata: Any, error: type[Exception]) -> int:
    alignment = metadata.get(ALIGNMENT_KEY, 32)
    if not hasattr(alignment, "__index__") or not 0 < alignment <= MOST_ALIGNMENT or alignment & (alignment - 1):
        raise error(f"{ALIGNMENT_KEY} must be a power of two up to {MOST_ALIGNMENT:,}, not {alignment!r:.40}")
    return int(alignment)


def _tensor_entry(cursor: Cursor) -> tuple[str, tuple[int, ...], str, int]:
    name, rank = cursor.name(), cursor.unsigned(4)
    if rank > MOST_DIMENSIONS:
        raise FormatError(f"the tensor {name[:100]!r} has {rank} dimensions, and GGUF allows {MOST_DIMENSIONS}")
    innermost_first = [cursor.unsigned(8) for _ in range(rank)]
    type_id, offset = cursor.unsigned(4), cursor.unsigned(8)
    if type_id not in NAMES:
        raise FormatError(f"the tensor {name[:100]!r} is of ggml type {type_id}, which is retired or unknown")
    return name, checked_shape(name, innermost_first[::-1]), NAMES[type_id], offset
