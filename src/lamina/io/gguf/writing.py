"""Writing GGUF, one tensor at a time, so that a model never has to be in memory as a whole."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.io.atomic import Writer
from lamina.io.gguf.reading import (
    ALIGNMENT_KEY,
    MOST_ENTRIES,
    PART_KEY,
    PARTS_KEY,
    SPLIT_KEYS,
    TENSORS_KEY,
    alignment_in,
)
from lamina.io.gguf.tensor_types import MOST_DIMENSIONS, TYPES, size_of
from lamina.io.gguf.values import MOST_HEADER_BYTES, MOST_VALUES, count_values, encode_entry, encode_string
from lamina.io.shards import divide, shard_paths, shard_pattern, write_save
from lamina.io.stored import StoredTensor, bytes_of, to_store


class Blocks(NamedTuple):
    """A tensor of any GGUF type. `produce` gives its bytes, as a uint8 array, when its turn comes to be written."""

    type: str
    shape: Sequence[int]
    produce: Callable[[], Array]


def write(
    path: str | os.PathLike[str],
    metadata: Mapping[str, Any],
    tensors: Mapping[str, Tensor | StoredTensor | Blocks],
    *,
    max_bytes: int | None = None,
) -> list[Path]:
    """Write a GGUF file atomically, in parts if the tensors take more than `max_bytes`, and return the paths.

    A plain int is written as uint32 if it fits, a list of them as int32, and a float as float32. NumPy's scalars and
    arrays, and values that `read` gave, keep their own types.
    """
    stored = [_stored(name, value) for name, value in tensors.items()]
    metadata = {key: value for key, value in metadata.items() if key not in SPLIT_KEYS}
    alignment = alignment_in(metadata, ValueError)
    everywhere: dict[str, Any] = {ALIGNMENT_KEY: np.uint32(alignment)} if ALIGNMENT_KEY in metadata else {}
    runs = divide(stored, max_bytes)
    path = Path(path)
    if len(runs) == 1:
        writers = {path: _writer(metadata | everywhere, stored, alignment)}
    else:
        everywhere |= {PARTS_KEY: np.uint16(len(runs)), TENSORS_KEY: np.int32(len(stored))}
        writers = {
            part: _writer({**({} if number else metadata), **everywhere, PART_KEY: np.uint16(number)}, run, alignment)
            for number, (part, run) in enumerate(zip(shard_paths(path, len(runs)), runs))
        }
    first_last = {part.name: writers[part] for part in reversed(writers)}
    write_save(path, first_last, had_shards=any(path.parent.glob(shard_pattern(path))))
    return list(writers)


def _stored(name: str, value: Tensor | StoredTensor | Blocks) -> StoredTensor:
    tensor = value if isinstance(value, Blocks) else to_store(name, value)
    shape = tuple(map(int, tensor.shape))
    if tensor.type not in TYPES:
        raise TypeError(f"GGUF cannot hold {name}, which is of type {tensor.type}")
    if len(shape) > MOST_DIMENSIONS:
        raise ValueError(f"{name} has {len(shape)} dimensions, and GGUF allows {MOST_DIMENSIONS}")
    if isinstance(tensor, StoredTensor):
        return tensor
    nbytes = size_of(name, shape, tensor.type, ValueError)
    return StoredTensor(name, shape, tensor.type, nbytes, partial(_produce, name, tensor, nbytes))


def _produce(name: str, blocks: Blocks, nbytes: int) -> Array:
    contents = blocks.produce()
    if contents.dtype != np.uint8 or contents.size != nbytes:
        raise ValueError(
            f"{name} takes {nbytes:,} bytes as {blocks.type}, but got {contents.size:,} of {contents.dtype}"
        )
    return bytes_of(contents)


def _writer(metadata: Mapping[str, Any], tensors: Sequence[StoredTensor], alignment: int) -> Writer:
    header = _header(metadata, tensors, alignment)

    def write(file: IO[bytes]) -> None:
        file.write(header + bytes(-len(header) % alignment))
        for tensor in tensors:
            file.write(tensor.read().reshape(-1).data)
            file.write(bytes(-tensor.nbytes % alignment))

    return write


def _header(metadata: Mapping[str, Any], tensors: Sequence[StoredTensor], alignment: int) -> bytes:
    pieces = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(metadata))]
    pieces += [encode_entry(key, value) for key, value in metadata.items()]
    offset = 0
    for tensor in tensors:
        rank = len(tensor.shape)
        fields = struct.pack(f"<I{rank}QIQ", rank, *reversed(tensor.shape), TYPES[tensor.type].id, offset)
        pieces.append(encode_string(tensor.name) + fields)
        offset += tensor.nbytes + -tensor.nbytes % alignment
    header = b"".join(pieces)
    for what, count, limit in (
        ("tensors", len(tensors), MOST_ENTRIES),
        ("keys", len(metadata), MOST_ENTRIES),
        ("values in its metadata", sum(map(count_values, metadata.values())), MOST_VALUES),
        ("bytes in its header", len(header), MOST_HEADER_BYTES),
    ):
        if count > limit:
            raise ValueError(f"the file would have {count:,} {what}, and the limit is {limit:,}")
    return header
