"""Adapters in PEFT's format: a folder with `adapter_config.json` and `adapter_model.safetensors`.

Loading a GGUF file restores the order of its rows, so an adapter fits every form of its base without a permutation.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lamina import io, nn
from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.io.staging import recover
from lamina.models.architectures.gpt2 import GPT2
from lamina.models.architectures.llama import Llama, own_name
from lamina.models.encoders.encoder import Encoder
from lamina.models.generation.language_model import LanguageModel
from lamina.models.loading.checkpoint import some_of
from lamina.models.loading.config import ModelError, option
from lamina.models.loading.saving import json_file, write_folder
from lamina.models.loading.sources import Source, SourceError
from lamina.models.lora.layers import LoRALinear, M, adapters_in, install, linear_layers, matrix_of

CONFIG, WEIGHTS, _OLD_WEIGHTS = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"
_PREFIX = "base_model.model."
_MOST_REPEATS, _MOST_BARS = 3, 12  # in a pattern for layers' names

_READ = ("peft_type", "r", "lora_alpha", "lora_dropout", "use_rslora", "rank_pattern", "alpha_pattern")
# The tensors' names say which layers have adapters. The other options here describe the run, or belong to a method
# that has a switch of its own.
_WITHOUT_EFFECT = (
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "fan_in_fan_out"),
    *("base_model_name_or_path", "revision", "task_type", "inference_mode", "auto_mapping", "peft_version"),
    *("runtime_config", "megatron_core", "qalora_group_size", "eva_config"),
)
# Any other option must be unset. The initializations that are missing here change the base's weights too.
_HARMLESS = {"bias": ("none",), "init_lora_weights": (True, "gaussian", "eva", "orthogonal")}


def _published(model: nn.Module, name: str) -> str:
    """A layer's name in `transformers`."""
    return model._published_name(f"{name}.weight").removesuffix(".weight") if isinstance(model, Encoder) else name


def save_adapters(model: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Write a model's adapters, and nothing of its base, as a folder that `load_adapters` and PEFT read."""
    if not (adapters := {_published(model, name): layer for name, layer in adapters_in(model).items()}):
        raise ValueError(f"save_adapters: this {type(model).__name__} has no adapters")
    [((rank, alpha), _)] = Counter([(x.rank, x.alpha) for x in adapters.values()]).most_common(1)
    source = getattr(model, "source", None)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if isinstance(model, LanguageModel) else None,
        "base_model_name_or_path": source.name if isinstance(source, Source) else None,
        "r": rank,
        "lora_alpha": alpha,
        "lora_dropout": max(x.dropout for x in adapters.values()),
        "rank_pattern": {f"^{name}": x.rank for name, x in adapters.items() if x.rank != rank},
        "alpha_pattern": {f"^{name}": x.alpha for name, x in adapters.items() if x.alpha != alpha},
        "target_modules": _targets(model, list(adapters)),
        "bias": "none",
        "fan_in_fan_out": isinstance(model, GPT2),
        "inference_mode": True,
    }
    tensors = {
        f"{_PREFIX}{name}.{part}.weight": getattr(layer, part).detach()
        for name, layer in adapters.items()
        for part in ("lora_A", "lora_B")
    }
    write_folder(folder, {CONFIG: json_file(config)}, tensors, weights=WEIGHTS)


def _targets(model: nn.Module, names: list[str]) -> list[str] | str:
    """PEFT adapts every module whose name ends in a listed one. Where that would take others, it needs a pattern."""
    ends = {name.rpartition(".")[2] for name in names}
    others = {_published(model, name) for name, _ in model.named_modules()} - set(names)
    if isinstance(model, Encoder) or any(name.rpartition(".")[2] in ends for name in others):
        return "|".join(map(re.escape, names))
    return sorted(ends)


def read_config(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """An adapter's options. Those that would compute something else than plain LoRA are refused."""
    path = Path(folder).expanduser()
    if not path.is_dir():
        raise SourceError(f"{folder} is not a folder; an adapter is a folder with {CONFIG} and {WEIGHTS}")
    recover(path)
    if (config := Source(str(folder), folder=path).json(CONFIG)) is None:
        raise SourceError(f"{folder} has no {CONFIG}, so it is not an adapter")
    if (kind := config.get("peft_type")) != "LORA":
        raise ModelError(f"{path / CONFIG} has peft_type = {kind!r:.80}, and Lamina lacks every method but 'LORA'")
    for name, value in config.items():
        if value and name not in (*_READ, *_WITHOUT_EFFECT) and value not in _HARMLESS.get(name, ()):
            raise ModelError(f"{path / CONFIG} has {name} = {value!r:.80}, and Lamina lacks that option of PEFT")
    return config


def load_adapters(model: M, folder: str | os.PathLike[str]) -> M:
    """Freeze a model, give it the adapters that `save_adapters` or PEFT wrote, in place, and return it.

    They can be trained further. An error leaves the model as it was.
    """
    config, source = read_config(folder), Source(str(folder), folder=Path(folder).expanduser())
    if (path := source.file(WEIGHTS) or source.file(_OLD_WEIGHTS)) is None:
        raise SourceError(f"{folder} has no {WEIGHTS}")
    tensors = {name.removeprefix(_PREFIX): tensor for name, tensor in io.load_tensors(path).items()}
    # As with its weights, a Llama's layers may have a prefix, and Gemma 3's vision tower is left out.
    canonical = own_name if isinstance(model, Llama) else str
    tensors = {name: tensor for name, tensor in tensors.items() if canonical(name) is not None}
    spellings = {canonical(layer): layer for layer in (name.partition(".lora_")[0] for name in tensors)}
    adapters = []
    try:
        for name, layer in linear_layers(model).items():
            name = spellings.get(name := _published(model, name), name)
            if f"{name}.lora_A.weight" in tensors or f"{name}.lora_B.weight" in tensors:
                adapters.append(_take_adapter(name, layer, config, tensors))
        if tensors:
            raise ModelError(f"Lamina has no place in it for {some_of(list(tensors))}")
        if not adapters:
            raise ModelError("it holds no tensors")
    except ModelError as error:
        made_for = f", which was made for {base}," if (base := config.get("base_model_name_or_path")) else ""
        raise ModelError(f"the adapter {folder}{made_for} does not fit this {type(model).__name__}: {error}") from None
    return install(model, adapters)


@no_grad()
def _take_adapter(name: str, base: nn.Module, config: Mapping[str, Any], tensors: dict[str, Tensor]) -> LoRALinear:
    """One layer's adapter. Its matrices are removed from `tensors`."""
    rank = option(_for_layer(config, name, "r", "rank_pattern"), "r", int, 8)
    alpha = option(_for_layer(config, name, "lora_alpha", "alpha_pattern"), "lora_alpha", float, 8)
    matrices = []
    for part, shape in ("lora_A", (rank, base.in_features)), ("lora_B", (base.out_features, rank)):
        if (matrix := tensors.pop(key := f"{name}.{part}.weight", None)) is None:
            raise ModelError(f"it lacks {key}")
        if matrix.shape != shape:
            raise ModelError(f"{key} is {tuple(matrix.shape)} and not {shape}")
        if not matrix.is_floating_point():
            raise ModelError(f"{key} holds {matrix.dtype.name} values")
        matrices.append(matrix)
    if option(config, "use_rslora", bool, False):  # which divides by the root of the rank
        alpha *= rank**0.5
    try:
        adapter = LoRALinear(base, rank, alpha, option(config, "lora_dropout", float, 0.0))
    except ValueError as error:
        raise ModelError(str(error)) from None
    adapter.lora_A.copy_(matrices[0])
    adapter.lora_B.copy_(matrices[1])
    # PEFT adds a copy of an adapted output layer, in case the vocabulary was changed.
    if (copy := tensors.get(key := f"{name}.base_layer.weight")) is not None:
        own = matrix_of(base)
        if own.equal(copy.to(own)):
            del tensors[key]
    return adapter


def _could_backtrack_for_long(pattern: str) -> bool:
    """Matching `(.*)*x` takes a time that is exponential in the length of a layer's name."""
    signs = re.sub(r"\\.|\(\?:", "_", pattern)
    repeats = len(re.findall(r"[*+?{]", signs))
    return bool(re.search(r"\)\s*[*+{]", signs)) or repeats > _MOST_REPEATS or signs.count("|") > _MOST_BARS


def _for_layer(config: Mapping[str, Any], layer: str, name: str, exceptions: str) -> Mapping[str, Any]:
    """The config as one layer sees it: the first pattern that matches the end of its name overrides an option."""
    for pattern, value in option(config, exceptions, dict, {}).items():
        if _could_backtrack_for_long(pattern):
            raise ModelError(
                f"{pattern!r:.80} in its {exceptions} is past the limit of {_MOST_REPEATS} repetitions, "
                f"none of them of a group, and {_MOST_BARS} '|'"
            )
        try:
            if re.fullmatch(rf"(.*\.)?({pattern})", layer):
                return {name: value}
        except (re.error, OverflowError, RecursionError) as error:
            raise ModelError(f"{pattern!r:.80} in its {exceptions} is no regular expression: {error}") from None
    return config
