"""Files of tensors: safetensors, GGUF, NumPy's and PyTorch's. Also atomic writes, and reading text."""

from lamina.io import gguf
from lamina.io.errors import FormatError
from lamina.io.formats import file_kind
from lamina.io.stored import StoredTensor
from lamina.io.tensors import load_tensors, open_tensors, read_metadata, save_tensors

__all__ = [
    "FormatError",
    "StoredTensor",
    "file_kind",
    "gguf",
    "load_tensors",
    "open_tensors",
    "read_metadata",
    "save_tensors",
]
