"""What Lamina promises: the modules of the reference manual, and what each exports through `__all__`."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

# By the sections of the reference. A module that only repeats another's names, at PyTorch's path, is left out.
SECTIONS = {
    "Tensors": "lamina .linalg .fft .special .signal.windows .random .quasirandom .return_types .testing",
    "Derivatives": ".autograd .autograd.functional .autograd.forward_ad .autograd.graph .autograd.profiler .func",
    "Networks": """.nn .nn.functional .nn.init .nn.attention .nn.grad .nn.lazy .nn.parameter .nn.utils .nn.utils.rnn
        .nn.utils.parametrize .nn.utils.parametrizations .nn.utils.prune""",
    "Training": """.train .optim .optim.optimizer .optim.lr_scheduler .optim.swa_utils .amp .utils .utils.data
        .utils.checkpoint .utils.hooks .distributed .nn.parallel""",
    "Probability": ".distributions .distributions.constraints .distributions.constraint_registry .distributions.utils",
    "Models and files": """.models .models.tokenizer .models.export .models.perplexity .models.summary .quant .io
        .io.gguf .serialization""",
    "Devices and kernels": """.accelerator .cpu .cpu.amp .cuda .cuda.amp .mps .custom .custom.math .caches .backends
        .jit""",
}

# Members of exported classes that only Lamina's own code is meant to call.
INTERNAL_MEMBERS = {
    "Builder": "apply argument call cast effect emit finish first_lanes pause pointer reserve shuffle transpose",
    "device": "accelerator backend has require widest",
    **dict.fromkeys(("F1", "Precision", "Recall"), "divisor"),
    "GPT2": "chat_ids",
    "Llama": "chat_ids",
    "LlamaConfig": "rotated window_of",
    "Node": "as_result backward unpack",
    "ProcessGroup": "follow place_of start",
    "Tokenizer": "end_of_turn id_for",
    "Value": "as_pointer",
}


def modules_of(section: str) -> list[str]:
    return ["lamina" + name.removeprefix("lamina") for name in SECTIONS[section].split()]


MODULES = [name for section in SECTIONS for name in modules_of(section)]


def exports(module: str) -> dict[str, Any]:
    found = resolve_name(module)
    return {name: getattr(found, name) for name in sorted(found.__all__, key=lambda name: (name.lower(), name))}
