"""Writing a model's folder, whose files are all replaced in one step."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from lamina.core.tensor import Tensor
from lamina.io.atomic import Writer, write_together
from lamina.io.shards import earlier_forms
from lamina.io.tensors import safetensors_writers

if TYPE_CHECKING:
    from lamina.models.tokenizers.tokenizer import Tokenizer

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


def files_of_tokenizer(tokenizer: Tokenizer) -> Files:
    # These would override the new files, which hold all that they said.
    files: Files = dict.fromkeys(
        ["special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "additional_chat_templates/*.jinja"]
    )
    if tokenizer.chat_template is None:
        files["chat_template.json"] = None
    for name, template in tokenizer.templates.items():
        other = f"additional_chat_templates/{Path(name).name}.jinja"
        files["chat_template.jinja" if name == "default" else other] = template.encode()
    settings = {key: value for key, value in tokenizer.settings.items() if key not in ("chat_template", "auto_map")}
    # The generic class takes tokenizer.json as it is, where a model's own class would rebuild parts of it.
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    return files | {
        "tokenizer.json": tokenizer.pipeline.to_str().encode(),
        "tokenizer_config.json": json_file(settings),
    }
