"""What every published model has: a configuration, a source, a tokenizer, and a way to be saved."""

from __future__ import annotations

import os
import warnings
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from lamina import nn
from lamina.models.loading.config import ModelError
from lamina.models.loading.file_selection import SourceError
from lamina.models.loading.saving import Files, json_file, write_folder
from lamina.models.loading.weights import Weight, weights_of

if TYPE_CHECKING:
    from lamina.models.loading.checkpoint import Checkpoint
    from lamina.models.loading.sources import Source
    from lamina.models.tokenizers.tokenizer import Tokenizer

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")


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
        from lamina.models.tokenizers.loading import load_tokenizer

        if self.source is None:
            raise ModelError(f"this {type(self).__name__} was not loaded from files, so it has no tokenizer")
        return load_tokenizer(self.source)

    def published_weights(self) -> dict[str, Weight]:
        """The weights as `transformers` names and arranges them in its files."""
        return weights_of(self)

    def save(self, folder: str | os.PathLike[str], *, max_shard_bytes: int | None = None) -> None:
        """Write a folder that `load` and `transformers` open. Quantized matrices go in float32, and adapters merged.

        The files replace those of an earlier save together, and hold the settings that the model has now.
        """
        files = self._settings_files()
        if not os.path.exists(Path(folder, "config.json").expanduser()):  # so no other model has left them there
            files = {name: content for name, content in files.items() if content is not None}
        if self._has_tokenizer():
            files |= self.tokenizer._files()
        tensors = {name: weight.tensor() for name, weight in self.published_weights().items()}

        floats = {tensor.dtype.name for tensor in tensors.values() if tensor.is_floating_point()}
        config = {name: value for name, value in self.config.to_json().items() if name != "torch_dtype"}
        config["dtype"] = floats.pop() if len(floats) == 1 else "float32"
        if "lm_head.weight" in tensors:  # merging an adapter unties it
            config["tie_word_embeddings"] = False
        files["config.json"] = json_file(dict(sorted(config.items())))
        write_folder(folder, files, tensors, max_shard_bytes=max_shard_bytes)

    def _settings_files(self) -> Files:
        """The source's companion files. A family writes those again that hold a setting which was changed."""
        paths = {name: self.source and self.source.file(name) for name in self.companion_files}
        return {name: path.read_bytes() if path else None for name, path in paths.items()}

    def _was_changed(self, setting: str, kind: type) -> bool:
        """Whether a cached property has been given another value than the source's, and one that files can hold."""
        if setting not in vars(self):
            return False
        if type(value := vars(self)[setting]) is not kind:
            message = f"save: {setting} is left out, since it is a {type(value).__name__} and not a {kind.__name__}"
            warnings.warn(message, stacklevel=4)
            return False
        try:
            return bool(value != getattr(type(self), setting).func(self))
        except (ModelError, SourceError):  # the source has none that Lamina reads
            return True

    def _has_tokenizer(self) -> bool:
        if "tokenizer" in vars(self) or self.source is None:
            return "tokenizer" in vars(self)
        if self.source.gguf_file is not None:
            return "tokenizer.ggml.tokens" in self.source.gguf_file.metadata
        return any(self.source.file(name) for name in _TOKENIZER_FILES)
