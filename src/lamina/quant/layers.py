"""Layers on quantized matrices, and putting them in place of ordinary ones."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from lamina.core import dtypes
from lamina.core.errors import ShapeError
from lamina.core.memory.numpy_views import as_array
from lamina.core.tensor import Tensor
from lamina.nn import Embedding, Linear, Module, Parameter
from lamina.quant.matrix import QuantizedMatrix, format_named


class QuantizedLinear(Module):
    """`x @ matrix.T + bias`. Gradients reach the input and the bias."""

    def __init__(self, matrix: QuantizedMatrix, bias: Tensor | None = None) -> None:
        super().__init__()
        self.matrix = matrix
        self.out_features, self.in_features = matrix.shape
        self.register_parameter("bias", bias if bias is None or isinstance(bias, Parameter) else Parameter(bias))

    def forward(self, input: Tensor) -> Tensor:
        product = self.matrix.linear(input)
        return product if self.bias is None else product + self.bias


class QuantizedEmbedding(Module):
    """Looks rows of a matrix up, in float32."""

    def __init__(self, matrix: QuantizedMatrix) -> None:
        super().__init__()
        self.matrix = matrix
        self.num_embeddings, self.embedding_dim = matrix.shape

    def forward(self, input: Tensor) -> Tensor:
        return self.matrix.dequantize(input)


def quantize(module: Module, type: str = "Q8_0", *, skip: Iterable[str] = ()) -> Module:
    """Replace each `nn.Linear` in a module with a `QuantizedLinear`, in place, and return the module.

    `skip` has names or patterns such as `"*.head"` of layers to leave. Subclasses of `Linear` are left too, since they
    may compute something else. Layers that share a weight, a float32 `Embedding` among them, share its matrix.
    """
    from lamina.quant.encoding import encode

    format, patterns = format_named(type), [skip] if isinstance(skip, str) else list(skip)
    everything = list(module.named_modules(remove_duplicate=False))
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name, _ in everything):
            raise ValueError(f"quantize: skip={pattern!r} matches no layer")
    inside = [*patterns, *[f"{pattern}.*" for pattern in patterns]]
    layers = [(name, layer) for name, layer in everything if not any(fnmatchcase(name, each) for each in inside)]

    matrices: dict[Tensor, QuantizedMatrix] = {}
    replacements: dict[Module, Module] = {}
    for name, layer in layers:
        if layer.__class__ is not Linear or layer in replacements:
            continue
        if layer.in_features % format.size:
            raise ShapeError(
                f"quantize: {name or 'the layer'} has {layer.in_features} inputs, and {format} needs a multiple of "
                f"{format.size}; choose another type, or name it in skip="
            )
        if (weight := layer.weight) not in matrices:
            blocks = encode(as_array(weight.detach().float()), format.name)
            matrices[weight] = QuantizedMatrix.from_blocks(blocks, format.name, weight.device)
        replacements[layer] = QuantizedLinear(matrices[weight], layer.bias)
    for _, layer in layers:
        is_tied = layer.__class__ is Embedding and layer.weight in matrices and layer.max_norm is None
        if is_tied and layer.weight.dtype is dtypes.float32:
            replacements[layer] = QuantizedEmbedding(matrices[layer.weight])

    for name, layer in layers:  # only now, so that an error leaves the module as it was
        if name and layer in replacements:
            module.set_submodule(name, replacements[layer].train(layer.training))
    return replacements.get(module, module)
