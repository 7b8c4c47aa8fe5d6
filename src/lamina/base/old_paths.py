"""The modules that stored pickles name, and that are gone. Importing one gives a stand-in for it.

A stand-in finds each class or function where it is today. Add a row when something moves that a pickle of a tensor or a
module can name, and that has no public name.
"""

from __future__ import annotations

from functools import partial
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# Where to look, in order, for what the modules under `lamina.functions` held.
_FUNCTIONS = {
    "lamina.ops.registry:METHODS lamina lamina.nn.functional lamina.linalg lamina.return_types": """
        accumulating activations arithmetic arranging attributes buffers calculus comparison complex_numbers
        conversion convolution copying counting creation diagonals distances divisors dlpack einsum.calls
        einsum.products exchange fake_quantization floating fourier.short_time fourier.windows gathering generators
        histograms indexing joining legacy linalg.low_rank linalg.older moments order_statistics ordering products
        progressions protocols random recurrent.calls reductions resizing sampling scattering searching segments
        splitting storages striding top_level unary uniqueness view_copies views""",
    "lamina.nn.functional lamina.nn.grad lamina.nn lamina": """
        activation_forms attention bags classification convolution_forms ctc dropout embedding likelihoods losses
        margins multi_head normalization padding patches pooling pooling_variants resampling warping""",
    "lamina.linalg lamina lamina.return_types": "linalg.factorizations linalg.norms linalg.solvers linalg.spectra",
    "lamina.fft": "fourier.frequencies fourier.transforms",
    "lamina.special lamina": "special.bessel special.gamma special.polynomials special.statistics special.waves",
}
_HOMES = {f"functions.{old}": homes for homes, modules in _FUNCTIONS.items() for old in modules.split()} | {
    **dict.fromkeys(("functions", "functions.einsum", "functions.fourier", "functions.linalg"), ""),
    **dict.fromkeys(("functions.recurrent", "functions.special", "models.blocks"), ""),
    "autodiff.nodes": "lamina.utils.hooks",
    "autodiff.tracking": "lamina.autodiff.tape.tracking",
    "core.formats": "lamina",
    "core.storage": "lamina.core.memory.storage",
    "io.torch_objects": "lamina.io.pytorch.objects",
    "io.torch_version": "lamina.io.pytorch.version",
    **dict.fromkeys(("transforms.differentiation", "transforms.jacobians", "transforms.vmap"), "lamina.func"),
    "models.bert": "lamina.models.architectures.bert",
    "models.bert_config": "lamina.models.architectures.bert_config",
    "models.blocks.experts": "lamina.models.layers.experts",
    "models.blocks.perceptrons": "lamina.models.layers.mlp",
    "models.blocks.rotary": "lamina.models.layers.rotary",
    "models.cache": "lamina.models.generation.kv_cache",
    "models.decoding": "lamina.models.generation.decoding",
    "models.encoder_block": "lamina.models.layers.encoder_block",
    "models.gpt2": "lamina.models.architectures.gpt2",
    "models.images": "lamina.models.encoders.image_processing",
    "models.llama": "lamina.models.architectures.llama",
    "models.llama_config": "lamina.models.architectures.llama_config",
    "models.llama_variants": "lamina.models.architectures.llama_config",
    "models.markers": "lamina.models.tokenizers.special_tokens",
    "models.resnet": "lamina.models.architectures.resnet",
    "models.sentences": "lamina.models.encoders.sentence_pooling",
    "models.sources": "lamina.models.loading.sources",
    "models.vit": "lamina.models.architectures.vit",
    **{f"nn.layers.{old}": "lamina.nn" for old in ("local_norms", "margins", "recurrent_cells", "transformer_layers")},
    "train.metrics": "lamina.train",
    "transforms.compile": "lamina.transforms.staging.compile",
}
HOMES = {f"lamina.{old}": homes.split() for old, homes in _HOMES.items()}
_RENAMED = {
    "CursorShelf": "DecodeStatePool",
    "GatedPerceptron": "GatedMLP",
    "Markers": "SpecialTokens",
    "Perceptron": "MLP",
}


def moved(module: str, name: str) -> Any:
    """What an old module held under a name."""
    name = _RENAMED.get(name, name)
    for home in map(resolve_name, HOMES[module]):
        # A method, or a named tuple that several functions return, is not filed under its own name.
        members = home.values() if isinstance(home, dict) else [x for x in vars(home).values() if isinstance(x, type)]
        named = (x for x in members if getattr(x, "__qualname__", None) == name)
        exported = None if isinstance(home, dict) or name.startswith("__") else vars(home).get(name)
        if (found := next(named, exported)) is not None:
            return found
    raise AttributeError(f"module {module!r} is gone, and Lamina has no {name!r} in its place")


class OldPathFinder:
    """For the end of `sys.meta_path`, where it is asked only for modules that do not exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in HOMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(moved, module.__name__)
