"""Named tensors, from and to a file of any format."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lamina.core.device import device as Device
from lamina.core.tensor import Tensor
from lamina.io import gguf, npy, safetensors, shard_index
from lamina.io.atomic import Writer, write_atomically
from lamina.io.errors import FormatError, naming
from lamina.io.formats import START_BYTES, Kind, file_kind, kind_of
from lamina.io.opened import OpenFile
from lamina.io.pytorch.state_dicts import read_state_dict
from lamina.io.shards import divide, index_path, read_one_save, shard_paths, write_save
from lamina.io.staging import recover
from lamina.io.stored import StoredTensor, to_store

_READERS: dict[Kind, Callable[[OpenFile], dict[str, StoredTensor]]] = {
    "safetensors": lambda file: safetensors.read(file)[0],
    "pytorch": read_state_dict,
    "npy": npy.read_array,
    "npz": npy.read_archive,
}
# What to open in a folder, best first: Hugging Face's usual names, and then whatever is the only one of its kind.
_PATTERNS = (
    *("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"),
    *("*.safetensors.index.json", "*.safetensors", "*-00001-of-?????.gguf", "*.gguf"),
    *("*.bin.index.json", "*.bin", "*.pt", "*.pth", "*.npz"),
)


def open_tensors(path: str | os.PathLike[str]) -> dict[str, StoredTensor]:
    """Handles on the tensors of a file, an index of shards, or a folder. A file is known by its content."""
    path = Path(path)
    if path.is_dir():
        recover(path)
        with naming(path):
            path = _checkpoint_in(path)
    return read_one_save(path, partial(_open_file, path))


def _open_file(path: Path) -> dict[str, StoredTensor]:
    with naming(path):
        file = OpenFile(path)
        kind = kind_of(file.start(START_BYTES))
        if kind in _READERS:
            return _READERS[kind](file)
        places = shard_index.read(file) if kind == "json" else None
    return gguf.read(path).tensors if places is None else _open_shards(path, places)


def _checkpoint_in(folder: Path) -> Path:
    for pattern in _PATTERNS:
        found = sorted(path for path in folder.glob(pattern) if path.exists() and not path.name.startswith("."))
        if found and all(path.match("*-?????-of-?????.*") and path.suffix != ".gguf" for path in found):
            raise FormatError(f"it has shards such as {found[0].name}, but their index is missing")
        if len(found) > 1:
            raise FormatError(f"it holds several checkpoints; name one of {', '.join(path.name for path in found)}")
        if found:
            return found[0]
    raise FormatError("it holds no safetensors, GGUF, PyTorch or .npz file")


def _open_shards(path: Path, places: Mapping[str, Path]) -> dict[str, StoredTensor]:
    shards = {}
    for shard in dict.fromkeys(places.values()):
        if file_kind(shard) == "json":
            with naming(path):
                raise FormatError(f"its shard {shard.name!r} is JSON, not a file of tensors")
        shards[shard] = _open_file(shard)
    with naming(path):
        for name, shard in places.items():
            if name not in shards[shard]:
                raise FormatError(f"it says that {name!r} is in {shard.name}, which has no such tensor")
    # A tensor that the index forgot is still part of the checkpoint, as it is for `transformers`.
    listed = {name: shards[shard][name] for name, shard in places.items()}
    return listed | {name: t for tensors in shards.values() for name, t in tensors.items() if name not in listed}


def load_tensors(path: str | os.PathLike[str], device: str | Device | None = None) -> dict[str, Tensor]:
    """The tensors that `open_tensors` finds, mapped from their files where that is possible."""
    return {name: stored.tensor(device) for name, stored in open_tensors(path).items()}


def read_metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The metadata of a safetensors or GGUF file. The other formats have none."""
    recover(Path(path))
    kind = file_kind(path)
    if kind == "gguf":
        return gguf.read(path).metadata
    with naming(path):
        return safetensors.read(OpenFile(path))[1] if kind == "safetensors" else {}


def save_tensors(
    path: str | os.PathLike[str],
    tensors: Mapping[str, Tensor | StoredTensor],
    metadata: Mapping[str, Any] | None = None,
    max_shard_bytes: int | None = None,
) -> list[Path]:
    """Write a `.safetensors`, `.gguf`, `.npz` or `.npy` file atomically. The first path returned is the one to open.

    None of these formats shares memory between tensors: tied ones are written under each of their names, and a view
    brings only its own elements.
    """
    path, metadata = Path(path), metadata or {}
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save_tensors: expected a mapping from names to tensors, got {type(tensors).__name__}")
    suffix = path.suffix.lower()
    if suffix == ".gguf":
        return gguf.write(path, metadata, tensors, max_bytes=max_shard_bytes)
    if suffix == ".safetensors":
        writers = safetensors_writers(path, tensors, metadata, max_shard_bytes)
        write_save(path, writers, had_shards=os.path.exists(index_path(path)))
        *shards, first = map(path.with_name, writers)
        return [first, *shards]
    stored = [to_store(name, value) for name, value in tensors.items()]
    if suffix not in (".npy", ".npz"):
        raise ValueError(
            f"save_tensors: {path.name} should end in .safetensors, .gguf, .npz or .npy; "
            "lamina.save writes PyTorch's format"
        )
    if metadata or max_shard_bytes is not None:
        raise ValueError(f"save_tensors: a {suffix} file has neither metadata nor shards")
    npy.check(stored)
    if suffix == ".npz":
        write_atomically(path, partial(npy.write_archive, tensors=stored))
    elif len(stored) == 1:
        write_atomically(path, partial(npy.write_array, tensor=stored[0]))
    else:
        raise ValueError(f"save_tensors: a .npy file holds one tensor, not {len(stored)}; use .npz")
    return [path]


def safetensors_writers(
    path: Path, tensors: Mapping[str, Tensor | StoredTensor], metadata: Mapping[str, str], max_bytes: int | None
) -> dict[str, Writer]:
    """What writes each file, by its name: the one at `path`, or shards and then their index."""
    stored = [to_store(name, value) for name, value in tensors.items()]
    safetensors.check(stored, metadata)
    runs = divide(stored, max_bytes)
    shards = dict(zip([path] if len(runs) == 1 else shard_paths(path, len(runs)), runs))
    writers: dict[str, Writer] = {
        shard.name: partial(safetensors.write, tensors=run, metadata=metadata) for shard, run in shards.items()
    }
    return writers if len(runs) == 1 else writers | {index_path(path).name: partial(shard_index.write, shards=shards)}
