"""Putting quantized layers in place of ordinary ones."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from lamina.core import dtypes
from lamina.core.errors import ShapeError
from lamina.core.memory.numpy_views import as_array
from lamina.core.tensor import Tensor
from lamina.nn import Conv1d, Conv2d, Conv3d, Embedding, Linear, Module
from lamina.quant.calibration import input_ranges
from lamina.quant.int8 import INT8, Int8Matrix, Ranges
from lamina.quant.layers import QuantizedConv, QuantizedEmbedding, QuantizedLinear
from lamina.quant.matrix import QuantizedMatrix, format_named


def _unskipped(module: Module, skip: Iterable[str]) -> dict[str, Module]:
    patterns, everything = (
        [skip] if isinstance(skip, str) else list(skip),
        list(module.named_modules(remove_duplicate=False)),
    )
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name, _ in everything):
            raise ValueError(f"quantize: skip={pattern!r} matches no layer")
    inside = [*patterns, *[f"{pattern}.*" for pattern in patterns]]
    return {name: layer for name, layer in everything if not any(fnmatchcase(name, each) for each in inside)}


def _can_be(type: str, layer: Module) -> bool:
    is_convolution = layer.__class__ in (Conv1d, Conv2d, Conv3d) and layer.groups == 1
    if type != INT8:
        return layer.__class__ is Linear
    return (
        (layer.__class__ is Linear or is_convolution) and layer.weight.is_floating_point() and layer.weight.numel() > 0
    )


def _matrix(name: str, weight: Tensor, type: str, ranges: Ranges | None) -> QuantizedMatrix:
    from lamina.quant.encoding import encode

    floats = as_array(weight.detach().float())
    if type == INT8:
        return Int8Matrix.from_floats(floats, weight.device, ranges)
    if weight.shape[1] % (size := format_named(type).size):
        raise ShapeError(
            f"quantize: {name or 'the layer'} has {weight.shape[1]} inputs, and {type} needs a multiple of "
            f"{size}; choose another type, such as int8, or name it in skip="
        )
    return QuantizedMatrix.from_blocks(encode(floats, type), type, weight.device)


def replace_layers(module: Module, layers: dict[str, Module], type: str, calibration: Iterable[Any] | None) -> Module:
    """Those of the named `layers` that the type can take."""
    chosen = {name: layer for name, layer in layers.items() if _can_be(type, layer)}
    ranges = {} if calibration is None else input_ranges(module, chosen, calibration)
    matrices: dict[Tensor, Any] = {}
    replacements: dict[Module, Module] = {}
    for name, layer in chosen.items():
        if (weight := layer.weight) not in matrices:
            matrices[weight] = _matrix(name, weight, type, ranges.get(weight))
        is_linear = isinstance(layer, Linear)
        new = QuantizedLinear(matrices[weight], layer.bias) if is_linear else QuantizedConv(matrices[weight], layer)
        replacements.setdefault(layer, new)
    for layer in layers.values():
        is_tied = layer.__class__ is Embedding and layer.weight in matrices and layer.max_norm is None
        if is_tied and layer.weight.dtype is dtypes.float32:
            replacements[layer] = QuantizedEmbedding(matrices[layer.weight])

    for name, layer in layers.items():  # only now, so that an error leaves the module as it was
        if name and layer in replacements:
            module.set_submodule(name, replacements[layer].train(layer.training))
    return replacements.get(module, module)


def quantize(
    module: Module, type: str = "Q8_0", *, skip: Iterable[str] = (), calibration: Iterable[Any] | None = None
) -> Module:
    """Replace each `nn.Linear`, and for "int8" each ungrouped convolution too, in place, and return the module.

    `skip` has names or patterns such as `"*.head"` of layers to leave. Subclasses are left too, since they may compute
    something else. Layers that share a weight, a float32 `Embedding` among them, share its matrix.

    For "int8", `calibration` is a few batches of typical input: each an argument of the module, a tuple, or a dict.
    """
    type = INT8 if str(type).lower() == INT8 else format_named(type).name
    if calibration is not None and type != INT8:
        raise ValueError(f"quantize: only int8 takes calibration, and {type} does not")
    return replace_layers(module, _unskipped(module, skip), type, calibration)
