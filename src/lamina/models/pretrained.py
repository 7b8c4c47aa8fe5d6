"""What every published model has: a configuration, a source, a tokenizer, and a way to be saved."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from lamina import io, nn
from lamina.io.atomic import write_atomically
from lamina.models.config import ModelError
from lamina.models.weights import Weight, weights_of

if TYPE_CHECKING:
    from lamina.models.checkpoint import Checkpoint
    from lamina.models.sources import Source
    from lamina.models.tokenizer import Tokenizer

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")


def write_file(path: Path, content: bytes) -> None:
    def write(file: Any) -> None:
        file.write(content)

    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, write)


class Pretrained(nn.Module):
    """A model that `load` can make. One that was built from a config has no `source`."""

    # Files of the source that `save` copies, such as "preprocessor_config.json".
    companion_files: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.source: Source | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle knows where its source is, but does not share the files that are open."""
        return {**vars(self), "source": self.source and replace(self.source)}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        """Read the config, `build` the module and `fill` it."""
        raise NotImplementedError(f"{cls.__name__} defines no from_checkpoint method")

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The source's tokenizer, which is loaded when it is first used. Another may be assigned."""
        from lamina.models.tokenizer import load_tokenizer

        if self.source is None:
            raise ModelError(f"this {type(self).__name__} was not loaded from files, so it has no tokenizer")
        return load_tokenizer(self.source)

    def published_weights(self) -> dict[str, Weight]:
        """The weights as `transformers` names and arranges them in its files."""
        return weights_of(self)

    def save(self, folder: str | os.PathLike[str], *, max_shard_bytes: int | None = None) -> None:
        """Write a folder that `load` and `transformers` open. Quantized matrices go in float32, and adapters merged."""
        folder = Path(folder)
        tokenizer = self.tokenizer if self._has_tokenizer() else None
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {name: weight.tensor() for name, weight in self.published_weights().items()}
        io.save_tensors(folder / "model.safetensors", tensors, {"format": "pt"}, max_shard_bytes=max_shard_bytes)

        floats = {tensor.dtype.name for tensor in tensors.values() if tensor.is_floating_point()}
        config = {name: value for name, value in self.config.to_json().items() if name != "torch_dtype"}
        config["dtype"] = floats.pop() if len(floats) == 1 else "float32"
        if "lm_head.weight" in tensors:  # merging an adapter unties it
            config["tie_word_embeddings"] = False
        write_file(folder / "config.json", json.dumps(config, indent=2, sort_keys=True).encode() + b"\n")
        for name in self.companion_files:
            if self.source is not None and (path := self.source.file(name)) is not None:
                write_file(folder / name, path.read_bytes())
        if tokenizer is not None:
            tokenizer.save(folder)

    def _has_tokenizer(self) -> bool:
        if "tokenizer" in vars(self) or self.source is None:
            return "tokenizer" in vars(self)
        if self.source.gguf_file is not None:
            return "tokenizer.ggml.tokens" in self.source.gguf_file.metadata
        return any(self.source.file(name) for name in _TOKENIZER_FILES)
