"""One vector for a text: pooling its tokens' hidden states as a sentence-transformers checkpoint says."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lamina.core.tensor import Tensor
from lamina.models.loading.config import ModelError, option, refuse_unless
from lamina.models.loading.saving import Files, json_file
from lamina.nn import functional as F
from lamina.ops.array.joining import cat

if TYPE_CHECKING:
    from lamina.models.loading.sources import Source

FILES = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json")

# Each mode with the switch that older files have for it, in the order in which their vectors are joined.
_MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


def _pooled(mode: str, hidden: Tensor, mask: Tensor) -> Tensor:
    if mode == "max":
        return hidden.masked_fill(~mask[..., None], -math.inf).amax(1)
    rank = mask.cumsum(1) * mask  # 1 for the first real token, 2 for the second, and 0 for padding
    if mode in ("cls", "lasttoken"):
        weights = rank == (1 if mode == "cls" else rank.amax(1, True))
    else:
        weights = rank if mode == "weightedmean" else mask
    weights = weights.to(hidden.dtype)[..., None]
    total = weights.sum(1).clamp(min=1)
    return (hidden * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


@dataclass(frozen=True)
class Pooling:
    """How a text becomes one vector. The default is the mean of its tokens' hidden states."""

    modes: tuple[str, ...] = ("mean",)
    normalize: bool = False
    max_tokens: int | None = None
    lower_case: bool = False
    prompt: str = ""

    def __post_init__(self) -> None:
        for mode in self.modes or ("",):
            refuse_unless({"pooling_mode": mode}, "pooling_mode", *_MODES)
        if self.max_tokens is not None and self.max_tokens < 2:
            raise ModelError(f"max_seq_length should be at least 2, but is {self.max_tokens}")

    def prepared(self, text: str) -> str:
        return (self.prompt + text).lower() if self.lower_case else self.prompt + text

    def __call__(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        """From (batch, tokens, width) to (batch, width for each mode). Gradients flow through it."""
        vectors = cat([_pooled(mode, hidden, attention_mask != 0) for mode in self.modes], dim=1)
        return F.normalize(vectors, dim=1) if self.normalize else vectors


def _module_names(source: Source) -> list[str]:
    """The class names in modules.json, if they are a transformer, pooling, and perhaps normalizing."""
    modules = source.json("modules.json")
    if not all(isinstance(module, dict) for module in modules):
        raise ModelError(f"the modules.json of {source.name} should be a list of objects")
    names = []
    for module in modules:
        kind = option(module, "type", str)
        names.append(kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind)
        if names[-1] not in ("Transformer", "Pooling", "Normalize"):
            raise ModelError(f"{source.name} embeds with the module {kind}, which is not supported")
    if names[:2] != ["Transformer", "Pooling"] or names[2:] not in ([], ["Normalize"]):
        raise ModelError(f"{source.name} embeds with {names}, but Lamina runs Transformer, Pooling and then Normalize")
    refuse_unless(modules[0], "path", "")
    refuse_unless(modules[1], "path", "1_Pooling")
    return names


def _prompt(settings: dict[str, Any]) -> str:
    if (name := option(settings, "default_prompt_name", str | None, None)) is None:
        return ""
    return option(option(settings, "prompts", dict), name, str)


def read_pooling(source: Source) -> Pooling:
    """What the sentence-transformers files of a source say, or the default if it has none."""
    if source.file("modules.json") is None:
        return Pooling()
    names = _module_names(source)
    if (pooling := source.json("1_Pooling/config.json")) is None:
        raise ModelError(f"{source.name} lacks 1_Pooling/config.json, which says how to pool")
    transformer = source.json("sentence_bert_config.json") or {}
    settings = source.json("config_sentence_transformers.json") or {}
    refuse_unless(transformer, "transformer_task", "feature-extraction")
    refuse_unless(transformer, "processing_kwargs", {})
    refuse_unless(settings, "truncate_dim")
    if prompt := _prompt(settings):
        refuse_unless(pooling, "include_prompt", True)

    switched_on = [name for name, value in pooling.items() if name.startswith("pooling_mode_") and value]
    if unknown := [name for name in switched_on if name not in _MODES.values()]:
        raise ModelError(f"the pooling option {unknown[0]} is not supported")
    older = tuple(mode for mode, switch in _MODES.items() if switch in switched_on) or "mean"
    modes = option(pooling, "pooling_mode", str | tuple[str, ...], older)

    if (max_tokens := option(transformer, "max_seq_length", int | None, None)) is None:
        # Newer files leave it to the tokenizer, whose way to say "no limit" is 1e30.
        length = (source.json("tokenizer_config.json") or {}).get("model_max_length")
        max_tokens = length if type(length) is int else None
    lower_case = option(transformer, "do_lower_case", bool, False)
    return Pooling((modes,) if isinstance(modes, str) else modes, "Normalize" in names, max_tokens, lower_case, prompt)


def files_of_pooling(pooling: Pooling, width: int, longest: int, source: Source | None) -> Files:
    """The `FILES` from which `read_pooling` and sentence-transformers get a pooling of hidden states of this width."""
    places = {"Transformer": "", "Pooling": "1_Pooling"} | ({"Normalize": "2_Normalize"} if pooling.normalize else {})
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{name}"}
        for index, (name, path) in enumerate(places.items())
    ]
    transformer = {"max_seq_length": min(pooling.max_tokens or longest, longest), "do_lower_case": pooling.lower_case}
    settings = (source and source.json("config_sentence_transformers.json")) or {}
    settings.pop("truncate_dim", None)
    settings["default_prompt_name"] = "default" if pooling.prompt else None
    if pooling.prompt:
        settings["prompts"] = option(settings, "prompts", dict, {}) | {"default": pooling.prompt}
    # Every release reads the switches, but they cannot give an order.
    has_usual_order = list(pooling.modes) == [mode for mode in _MODES if mode in pooling.modes]
    switches = {switch: mode in pooling.modes for mode, switch in _MODES.items()}
    modes = {"word_embedding_dimension": width, **(switches if has_usual_order else {"pooling_mode": pooling.modes})}
    return dict(zip(FILES, map(json_file, (modules, transformer, settings, modes))))
