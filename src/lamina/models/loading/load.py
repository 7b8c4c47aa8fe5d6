"""`load`: from a name, a folder or a file to a model."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from lamina import quant
from lamina.core import dtypes
from lamina.core.device import resolve as resolve_device
from lamina.core.dtypes import dtype as DType
from lamina.models.generation.kv_cache import checked_cache_dtype
from lamina.models.loading import sources
from lamina.models.loading.checkpoint import Checkpoint
from lamina.models.loading.config import ModelError, option
from lamina.models.pretrained import Pretrained
from lamina.ops.array.creation import DeviceLike
from lamina.quant.int8 import INT8

_LLAMAS = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "smollm3", "phi3", "gemma2", "gemma3", "gemma3_text")

# The class for each `model_type` of config.json. Only the one that is needed is imported.
FAMILIES = {
    **dict.fromkeys(_LLAMAS, "lamina.models.architectures.llama:Llama"),
    "gpt2": "lamina.models.architectures.gpt2:GPT2",
    **dict.fromkeys(("bert", "distilbert", "roberta", "xlm-roberta"), "lamina.models.architectures.bert:Bert"),
    "resnet": "lamina.models.architectures.resnet:ResNet",
    "vit": "lamina.models.architectures.vit:ViT",
}


def family_of(checkpoint: Checkpoint) -> type[Pretrained]:
    model_type = option(checkpoint.config, "model_type", str)
    if model_type not in FAMILIES:
        raise ModelError(f"the architecture {model_type!r} is not supported; Lamina has {', '.join(FAMILIES)}")
    module, _, name = FAMILIES[model_type].partition(":")
    return getattr(import_module(module), name)


def _checked_quantization(quantization: str | None, dtype: DType | None) -> str | None:
    if dtype is not None and not dtypes.checked("load", dtype).is_floating_point:
        raise TypeError(f"load: dtype must be a floating-point type, not {dtype}")
    if quantization is None:
        return None
    if dtype is not None:
        raise ValueError("load: dtype asks for ordinary layers and quantization for packed ones; give one of them")
    if str(quantization).lower() in ("stored", INT8):
        return quantization.lower()
    if str(quantization).upper() not in quant.TYPES:
        raise ValueError(f"load: quantization {quantization!r} is not one of stored, int8, {', '.join(quant.TYPES)}")
    return quantization.upper()


def load(
    source: str | os.PathLike[str] | sources.Source,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    quantization: str | None = None,
    revision: str | None = None,
    context: int | None = None,
    cache_dtype: DType | None = None,
    adapter: str | os.PathLike[str] | None = None,
) -> Any:
    """A published model, in evaluation mode, from a hub name such as "owner/model:Q4_K_M", a folder, or a GGUF file.

    A folder's weights become trainable float32, and a GGUF file's matrices stay packed in quantized layers. `dtype`
    asks for ordinary layers of that type from either. `quantization` is "stored", which packs 16-bit matrices as they
    are, or a type such as "int8" or "Q8_0". `context` sets how many tokens a language model generates within, and
    `cache_dtype` what its KV cache holds. `adapter` is a folder for `load_adapters`.
    """
    quantization = _checked_quantization(quantization, dtype)
    if context is not None and (type(context) is not int or context < 1):
        raise ValueError(f"load: context must be a positive number of tokens, not {context!r}")
    if cache_dtype is not None:
        checked_cache_dtype(cache_dtype)
    if adapter is not None:
        from lamina.models.lora import peft_files

        peft_files.read_config(adapter)  # so that a mistake shows before a download
    place = resolve_device(device)
    found = source if isinstance(source, sources.Source) else sources.resolve(source, revision=revision)
    checkpoint = Checkpoint(found, place, dtype, quantization)
    family = family_of(checkpoint)
    settings = {name: x for name, x in (("context", context), ("cache_dtype", cache_dtype)) if x is not None}
    for name in settings:
        if not hasattr(family, name):
            raise ValueError(f"load: {name} is for language models, and {found.name} is a {family.__name__}")
    model = family.from_checkpoint(checkpoint)
    model.source = found
    if quantization == INT8:
        quant.quantize(model, INT8)  # its convolutions; the matrices were quantized one by one as they were read
    for name, setting in settings.items():
        setattr(model, name, setting)
    if adapter is not None:
        peft_files.load_adapters(model, adapter)
    return model.eval()
