"""GGUF, the file format of llama.cpp: typed metadata, and tensors that may be quantized."""

from lamina.io.gguf.reading import GGUFFile, read
from lamina.io.gguf.tensor_types import TYPES
from lamina.io.gguf.writing import Blocks, write

__all__ = ["TYPES", "Blocks", "GGUFFile", "read", "write"]
