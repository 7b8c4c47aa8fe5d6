"""Safetensors files: the length of a JSON header, the header, and then each tensor's bytes with no gaps.

The `safetensors` library validates a header. It neither lends its mapping nor writes to a stream, so the bytes are read
and written here.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import IO, Any

from lamina.io.errors import FormatError
from lamina.io.opened import OpenFile
from lamina.io.stored import DTYPES, StoredTensor, checked_shape, stored_at

MOST_HEADER_BYTES = 100_000_000  # the format's own limit
TYPES = [name for name in DTYPES if name != "C128"]
_METADATA = "__metadata__"


def read(file: OpenFile) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """The tensors and the metadata."""
    length = int.from_bytes(file.start(8), "little")
    file.require("its header", 8 + length)
    if length > MOST_HEADER_BYTES:
        raise FormatError(f"its header has {length:,} bytes, and the limit is {MOST_HEADER_BYTES:,}")
    problem = _validation_error(file)
    # For a file of the wrong length, or a type that Lamina lacks, the code below names the tensor.
    if problem and not re.search("not fully covered|IncompleteBuffer", problem):
        raise FormatError(f"its header is damaged or unsupported: {problem}")
    header = json.loads(file.read(8, length).tobytes())
    metadata = header.pop(_METADATA, None) or {}
    tensors = {name: _stored(file, 8 + length, name, entry) for name, entry in header.items()}
    if problem:
        raise FormatError("it is damaged: it goes on after its last tensor")
    return tensors, metadata


def _validation_error(file: OpenFile) -> str | None:
    from safetensors import SafetensorError, safe_open

    try:
        safe_open(file.path, "numpy")
    except SafetensorError as error:
        return str(error).removeprefix("Error while deserializing header: ")[:400]
    return None


def _stored(file: OpenFile, start: int, name: str, entry: Any) -> StoredTensor:
    match entry:
        case {"dtype": str(type), "shape": list(shape), "data_offsets": [int(begin), int(end)]}:
            if type not in TYPES:
                raise FormatError(f"the tensor {name!r} is of type {type}, and Lamina has only {', '.join(TYPES)}")
            return stored_at(file, start + begin, name, checked_shape(name, shape), type, end - begin)
    raise FormatError(f"it is damaged: the tensor {name!r} lacks a type, a shape or offsets")


def check(tensors: Sequence[StoredTensor], metadata: Mapping[str, str]) -> None:
    """Refuse what the format cannot hold."""
    for tensor in tensors:
        if tensor.type not in TYPES:
            raise TypeError(f"safetensors cannot hold {tensor.name}, which is of type {tensor.type}")
        if tensor.name == _METADATA:
            raise ValueError(f"safetensors reserves the name {_METADATA}")
    for key, value in metadata.items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"safetensors metadata maps strings to strings, not {key!r} to {value!r}")


def write(file: IO[bytes], tensors: Sequence[StoredTensor], metadata: Mapping[str, str]) -> None:
    # With the widest types first, every tensor is aligned although the format allows no padding.
    laid_out = sorted(tensors, key=lambda tensor: -DTYPES[tensor.type].itemsize)
    # `transformers` refuses a file whose metadata names no format.
    header: dict[str, Any] = {_METADATA: {"format": "pt", **metadata}, **{tensor.name: None for tensor in tensors}}
    end = 0
    for tensor in laid_out:
        header[tensor.name] = {"dtype": tensor.type, "shape": tensor.shape, "data_offsets": [end, end + tensor.nbytes]}
        end += tensor.nbytes
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > MOST_HEADER_BYTES:
        raise ValueError(f"the header would have {len(text):,} bytes, and safetensors allows {MOST_HEADER_BYTES:,}")
    file.write(len(text).to_bytes(8, "little") + text)
    for tensor in laid_out:
        file.write(tensor.read().reshape(-1).data)
