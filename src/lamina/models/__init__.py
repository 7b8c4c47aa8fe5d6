"""Published models: `load` one by its name, its folder or its file."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lamina.models.bert import Bert
    from lamina.models.config import ModelError
    from lamina.models.gpt2 import GPT2, GPT2Config
    from lamina.models.llama import Llama
    from lamina.models.llama_config import LlamaConfig
    from lamina.models.loading import load
    from lamina.models.lora import LoRALinear, add_adapters, merge_adapters
    from lamina.models.lora_files import load_adapters, save_adapters
    from lamina.models.resnet import ResNet
    from lamina.models.sources import SourceError
    from lamina.models.vit import ViT

__all__ = [
    "GPT2",
    "Bert",
    "GPT2Config",
    "Llama",
    "LlamaConfig",
    "LoRALinear",
    "ModelError",
    "ResNet",
    "SourceError",
    "ViT",
    "add_adapters",
    "load",
    "load_adapters",
    "merge_adapters",
    "save_adapters",
]

# Each name is imported when it is first used, so that a program pays for one family and not for all.
_MODULES = {
    "Bert": "bert",
    "GPT2": "gpt2",
    "GPT2Config": "gpt2",
    "Llama": "llama",
    "LlamaConfig": "llama_config",
    "LoRALinear": "lora",
    "ModelError": "config",
    "ResNet": "resnet",
    "SourceError": "sources",
    "ViT": "vit",
    "add_adapters": "lora",
    "load": "loading",
    "load_adapters": "lora_files",
    "merge_adapters": "lora",
    "save_adapters": "lora_files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
