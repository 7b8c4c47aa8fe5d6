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
    from lamina.models.resnet import ResNet
    from lamina.models.sources import SourceError
    from lamina.models.vit import ViT

__all__ = ["GPT2", "Bert", "GPT2Config", "Llama", "LlamaConfig", "ModelError", "ResNet", "SourceError", "ViT", "load"]

# Each name is imported when it is first used, so that a program pays for one family and not for all.
_MODULES = {
    "Bert": "bert",
    "GPT2": "gpt2",
    "GPT2Config": "gpt2",
    "Llama": "llama",
    "LlamaConfig": "llama_config",
    "ModelError": "config",
    "ResNet": "resnet",
    "SourceError": "sources",
    "ViT": "vit",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
