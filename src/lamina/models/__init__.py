"""Published models: `load` one by its name, its folder or its file."""

from importlib import import_module
from typing import TYPE_CHECKING

# Each name is imported when it is first used, so that a program pays for one family and not for all.
_HOMES = {
    "Bert": "architectures.bert",
    "GPT2": "architectures.gpt2",
    "GPT2Config": "architectures.gpt2_config",
    "Llama": "architectures.llama",
    "LlamaConfig": "architectures.llama_config",
    "ResNet": "architectures.resnet",
    "ViT": "architectures.vit",
    "ModelError": "loading.config",
    "SourceError": "loading.file_selection",
    "load": "loading.load",
    **dict.fromkeys(("LoRALinear", "add_adapters", "merge_adapters"), "lora.layers"),
    **dict.fromkeys(("load_adapters", "save_adapters"), "lora.peft_files"),
}
_SUBMODULES = ("export", "perplexity", "summary", "tokenizer")

if TYPE_CHECKING:  # `as` tells a type checker that the name is exported
    from lamina.models import export as export
    from lamina.models import perplexity as perplexity
    from lamina.models import summary as summary
    from lamina.models import tokenizer as tokenizer
    from lamina.models.architectures.bert import Bert as Bert
    from lamina.models.architectures.gpt2 import GPT2 as GPT2
    from lamina.models.architectures.gpt2_config import GPT2Config as GPT2Config
    from lamina.models.architectures.llama import Llama as Llama
    from lamina.models.architectures.llama_config import LlamaConfig as LlamaConfig
    from lamina.models.architectures.resnet import ResNet as ResNet
    from lamina.models.architectures.vit import ViT as ViT
    from lamina.models.loading.config import ModelError as ModelError
    from lamina.models.loading.file_selection import SourceError as SourceError
    from lamina.models.loading.load import load as load
    from lamina.models.lora.layers import LoRALinear as LoRALinear
    from lamina.models.lora.layers import add_adapters as add_adapters
    from lamina.models.lora.layers import merge_adapters as merge_adapters
    from lamina.models.lora.peft_files import load_adapters as load_adapters
    from lamina.models.lora.peft_files import save_adapters as save_adapters
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, *_SUBMODULES]
