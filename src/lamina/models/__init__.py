"""Published models: `load` one by its name, its folder or its file."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lamina.models.architectures.bert import Bert
    from lamina.models.architectures.gpt2 import GPT2
    from lamina.models.architectures.gpt2_config import GPT2Config
    from lamina.models.architectures.llama import Llama
    from lamina.models.architectures.llama_config import LlamaConfig
    from lamina.models.architectures.resnet import ResNet
    from lamina.models.architectures.vit import ViT
    from lamina.models.loading.config import ModelError
    from lamina.models.loading.load import load
    from lamina.models.loading.sources import SourceError
    from lamina.models.lora.layers import LoRALinear, add_adapters, merge_adapters
    from lamina.models.lora.peft_files import load_adapters, save_adapters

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
    "Bert": "architectures.bert",
    "GPT2": "architectures.gpt2",
    "GPT2Config": "architectures.gpt2",
    "Llama": "architectures.llama",
    "LlamaConfig": "architectures.llama_config",
    "LoRALinear": "lora.layers",
    "ModelError": "loading.config",
    "ResNet": "architectures.resnet",
    "SourceError": "loading.sources",
    "ViT": "architectures.vit",
    "add_adapters": "lora.layers",
    "load": "loading.load",
    "load_adapters": "lora.peft_files",
    "merge_adapters": "lora.layers",
    "save_adapters": "lora.peft_files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
