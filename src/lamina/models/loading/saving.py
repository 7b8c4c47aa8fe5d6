"""Writing a model's folder, whose files are all replaced in one step."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

from lamina.core.tensor import Tensor
from lamina.io.atomic import Writer, write_together
from lamina.io.shards import earlier_forms
from lamina.io.tensors import safetensors_writers

# The contents of each file. None marks a pattern for files that an earlier save may have left, and that must go.
Files: TypeAlias = dict[str, bytes | None]


def json_file(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def _write(content: bytes, file: IO[bytes]) -> None:
    file.write(content)


def write_folder(
    folder: str | os.PathLike[str],
    files: Files,
    tensors: Mapping[str, Tensor] | None = None,
    *,
    weights: str = "model.safetensors",
    max_shard_bytes: int | None = None,
) -> None:
    """Write `tensors` under the name `weights`, and `files`, of which the last is the one that readers begin with."""
    path = Path(folder).expanduser() / weights
    writers: dict[str, Writer] = {}
    replaced = [pattern for pattern, content in files.items() if content is None]
    if tensors is not None:
        writers = safetensors_writers(path, tensors, {}, max_shard_bytes)
        replaced += earlier_forms(path)
    writers |= {name: partial(_write, content) for name, content in files.items() if content is not None}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_together(path, writers, replaced)
