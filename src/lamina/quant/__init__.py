"""Quantized layers, in GGUF's formats."""

from lamina.core.block_formats import FORMATS
from lamina.quant.layers import QuantizedEmbedding, QuantizedLinear, quantize
from lamina.quant.matrix import QuantizedMatrix

TYPES = tuple(FORMATS)

__all__ = ["TYPES", "QuantizedEmbedding", "QuantizedLinear", "QuantizedMatrix", "quantize"]
