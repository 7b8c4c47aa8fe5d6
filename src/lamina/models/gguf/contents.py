"""The metadata and the unread weights that make up a model's GGUF file."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lamina.core import dtypes
from lamina.core.device import resolve
from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.models.generation.language_model import LanguageModel
from lamina.models.generation.sampling_defaults import defaults_as_gguf
from lamina.models.gguf import names
from lamina.models.loading.checkpoint import Checkpoint
from lamina.models.loading.config import ModelError
from lamina.models.loading.load import family_of
from lamina.models.loading.sources import Source
from lamina.models.loading.weights import Weight, weights_of
from lamina.ops.array.creation import empty

Contents = tuple[dict[str, Any], dict[str, Weight]]


def contents_of(source: Source | LanguageModel) -> Contents:
    """A GGUF file keeps what it has, whatever its architecture. Anything else is translated."""
    if isinstance(source, LanguageModel):
        return _translated(source, weights_of(source))
    if (file := source.gguf_file) is not None:
        return dict(file.metadata), {name: Weight.in_file(stored) for name, stored in file.tensors.items()}
    dry_run = _DryRun(source, resolve("meta"), dtypes.float32)
    if not issubclass(family := family_of(dry_run), LanguageModel):
        raise ModelError(f"only language models can be written as GGUF, and {source.name} is a {family.__name__}")
    model = family.from_checkpoint(dry_run)
    model.source = source
    return _translated(model, dry_run.found)


class _DryRun(Checkpoint):
    """Goes through the loading of a model, with all its checks, but only notes which weight goes where."""

    found: dict[str, Weight]

    def _check(self, family: str, ties: list[list[Any]], weights: Mapping[str, Weight]) -> None:
        super()._check(family, ties, weights)
        self.found = {slots[0].key: next(weights[x.key] for x in slots if x.key in weights) for slots in ties}

    def _tensor(self, weight: Weight, dtype: DType) -> Tensor:
        return empty(weight.shape, dtype=dtype, device=self.device)


def _translated(model: LanguageModel, weights: Mapping[str, Weight]) -> Contents:
    metadata, tensors = names.to_gguf(model.config, weights)
    metadata.setdefault(f"{metadata['general.architecture']}.vocab_size", model.vocab_size)
    return metadata | _description(model) | _tokenizer_keys(model) | _sampling_keys(model), tensors


def _description(model: LanguageModel) -> dict[str, Any]:
    """The model's name and what else its source says of it."""
    if (source := model.source) is None:
        return {}
    if source.gguf_file is not None:
        keys = {key: value for key, value in source.gguf_file.metadata.items() if key.startswith("general.")}
        del keys["general.architecture"]
    else:
        keys = {"general.name": Path(source.name).absolute().name}
    return keys


def _sampling_keys(model: LanguageModel) -> dict[str, Any]:
    """Every key is written, since llama.cpp has its own default for one that is missing."""
    keys, lost = defaults_as_gguf(model.sampling_defaults, model.context)
    if lost:
        warnings.warn(f"GGUF has no key for {' or '.join(lost)}, so the file will generate without", stacklevel=5)
    return keys


def _tokenizer_keys(model: LanguageModel) -> dict[str, Any]:
    if not model._has_tokenizer():
        warnings.warn("the model has no tokenizer, so the file will take token ids and no text", stacklevel=5)
        return {"tokenizer.ggml.model": "none"}
    from lamina.models.gguf.tokenizer_metadata import metadata_for

    return metadata_for(model.tokenizer, model.vocab_size)
