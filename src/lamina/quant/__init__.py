"""Quantized layers, in int8 or in GGUF's formats."""

from lamina.core.block_formats import FORMATS
from lamina.quant.int8 import Int8Matrix
from lamina.quant.layers import QuantizedConv, QuantizedEmbedding, QuantizedLinear
from lamina.quant.matrix import QuantizedMatrix
from lamina.quant.replacing import quantize

TYPES = tuple(FORMATS)

__all__ = [
    "TYPES",
    "Int8Matrix",
    "QuantizedConv",
    "QuantizedEmbedding",
    "QuantizedLinear",
    "QuantizedMatrix",
    "quantize",
]
