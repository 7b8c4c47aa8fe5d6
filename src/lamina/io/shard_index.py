"""The JSON index of a sharded checkpoint, which says in which file each tensor is."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from lamina.io.errors import FormatError
from lamina.io.opened import OpenFile
from lamina.io.stored import StoredTensor

MOST_INDEX_BYTES = 100_000_000


def read(file: OpenFile) -> dict[str, Path]:
    """The file of each tensor. All are there, and in or below the index's folder."""
    if file.size > MOST_INDEX_BYTES:
        raise FormatError(f"it is JSON of {file.size:,} bytes, and the limit for an index is {MOST_INDEX_BYTES:,}")
    try:
        index = json.loads(file.start(file.size), object_pairs_hook=_without_conflicts)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is truncated or damaged JSON: {error}") from None
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(places, dict):
        raise FormatError('it is JSON, but not an index of shards: it has no "weight_map" object')
    for name, shard in places.items():
        if not isinstance(shard, str):
            raise FormatError(f"it is damaged: the file of {name!r} is given as {shard!r}")
    paths = {shard: _shard_path(file.path.parent, shard) for shard in dict.fromkeys(places.values())}
    return {name: paths[shard] for name, shard in places.items()}


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found


def _shard_path(folder: Path, shard: str) -> Path:
    # Checked by name, since the Hugging Face cache makes each file a link out of its folder. Windows's rules for paths
    # take in those of POSIX.
    name = PureWindowsPath(shard)
    if name.anchor or ".." in name.parts:
        raise FormatError(f"it names the file {shard!r}, which is outside its folder")
    path = folder.joinpath(*name.parts)
    if len(shard.encode(errors="replace")) > 255 or not path.is_file():
        raise FormatError(f"its shard {shard[:255]!r} is missing")
    return path


def write(file: IO[bytes], shards: Mapping[Path, Sequence[StoredTensor]]) -> None:
    index = {
        "metadata": {"total_size": sum(tensor.nbytes for tensors in shards.values() for tensor in tensors)},
        "weight_map": {tensor.name: path.name for path, tensors in shards.items() for tensor in tensors},
    }
    file.write(json.dumps(index, indent=2).encode() + b"\n")
