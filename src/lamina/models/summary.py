"""What a model or a file of weights holds, as far as its headers say."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from lamina import io
from lamina.models.gguf.file_types import FILE_TYPES
from lamina.models.loading import sources

# Each fact's key in GGUF, after the architecture's prefix, and its names in config.json.
_SIZES = {
    "layers": ("block_count", "num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "width": ("embedding_length", "hidden_size", "n_embd", "dim", "d_model"),
    "feed-forward width": ("feed_forward_length", "intermediate_size", "n_inner", "hidden_dim", "d_ff"),
    "heads": ("attention.head_count", "num_attention_heads", "n_head", "n_heads", "num_heads"),
    "key-value heads": ("attention.head_count_kv", "num_key_value_heads"),
    "experts": ("expert_count", "num_experts", "num_local_experts"),
    "experts per token": ("expert_used_count", "num_experts_per_tok"),
    "context": ("context_length", "max_position_embeddings", "n_positions"),
    "vocabulary": ("vocab_size", "vocab_size"),
}

__all__ = ["Summary", "summarize"]


class Share(NamedTuple):
    """The part of a model that has one type."""

    tensors: int
    parameters: int
    nbytes: int


@dataclass(frozen=True)
class Summary:
    """`facts` has the architecture and its main sizes, in words, where they are known. `metadata` has everything."""

    name: str
    format: str
    facts: dict[str, str | int]
    metadata: dict[str, Any] = field(repr=False)
    tensors: dict[str, io.StoredTensor] = field(repr=False)

    @property
    def parameters(self) -> int:
        return sum(prod(tensor.shape) for tensor in self.tensors.values())

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.nbytes / max(self.parameters, 1)

    @property
    def types(self) -> dict[str, Share]:
        """Each type's share, the largest first."""
        shares: dict[str, Share] = {}
        for tensor in self.tensors.values():
            count, parameters, nbytes = shares.get(tensor.type, (0, 0, 0))
            shares[tensor.type] = Share(count + 1, parameters + prod(tensor.shape), nbytes + tensor.nbytes)
        return dict(sorted(shares.items(), key=lambda item: -item[1].nbytes))


def summarize(source: str | os.PathLike[str], *, revision: str | None = None) -> Summary:
    """Describe any file of tensors, a folder or a hub name, whether or not Lamina can run the model.

    No weights are read, but a model on the hub is first downloaded to the cache.
    """
    name = os.fspath(source)
    if revision is None and (path := Path(os.path.expanduser(name))).is_file():
        return _of_file(name, path)
    found = sources.resolve(source, revision=revision)
    if found.gguf is not None:
        return _of_file(name, found.gguf)
    assert found.folder is not None
    config = found.json("config.json") or {}
    return Summary(name, "folder", _facts_in_config(config), config, io.open_tensors(found.folder))


def _of_file(name: str, path: Path) -> Summary:
    kind = io.file_kind(path)
    if kind == "gguf":
        file = io.gguf.read(path)
        return Summary(name, kind, _facts_in_gguf(file.metadata), file.metadata, file.tensors)
    return Summary(name, "shards" if kind == "json" else kind, {}, io.read_metadata(path), io.open_tensors(path))


def _facts_in_gguf(metadata: Mapping[str, Any]) -> dict[str, str | int]:
    architecture, tokens = metadata.get("general.architecture"), metadata.get("tokenizer.ggml.tokens")
    file_type = metadata.get("general.file_type")
    facts = {
        "name": metadata.get("general.name"),
        "architecture": architecture,
        "file type": next((name for name, each in FILE_TYPES.items() if each.id == file_type), None),
        **{label: metadata.get(f"{architecture}.{key}") for label, (key, *_) in _SIZES.items()},
        **({"vocabulary": len(tokens)} if isinstance(tokens, list) else {}),
        "tokenizer": metadata.get("tokenizer.ggml.model"),
        "chat template": "yes" if "tokenizer.chat_template" in metadata else None,
    }
    return _known(facts)


def _facts_in_config(config: Mapping[str, Any]) -> dict[str, str | int]:
    text = config.get("text_config")
    merged = {**config, **text} if isinstance(text, dict) else config
    sizes = {label: next(filter(None, map(merged.get, names)), None) for label, (_, *names) in _SIZES.items()}
    return _known({"architecture": config.get("model_type"), **sizes})


def _known(facts: Mapping[str, Any]) -> dict[str, str | int]:
    return {
        label: str(value) if isinstance(value, str) else int(value)
        for label, value in facts.items()
        if isinstance(value, str | int)
    }
