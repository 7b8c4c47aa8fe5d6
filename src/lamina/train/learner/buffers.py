"""Telling the buffers that training changes from those that hold quantized weights."""

from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.quant import QuantizedMatrix


def quantized_weights(model: Module) -> set[Tensor]:
    return {layer.packed for layer in model.modules() if isinstance(layer, QuantizedMatrix)}


def running_statistics(model: Module) -> dict[str, Tensor]:
    """The buffers that training may change, which quantized weights are not."""
    constant = quantized_weights(model)
    return {name: x for name, x in model.named_buffers() if x not in constant}
