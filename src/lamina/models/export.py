"""Writing a language model as a GGUF file that llama.cpp runs."""

from lamina.models.gguf.export import FILE_TYPES, Exported, export_gguf

__all__ = ["FILE_TYPES", "Exported", "export_gguf"]
