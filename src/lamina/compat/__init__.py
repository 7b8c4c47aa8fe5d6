"""The `torch` alias: running PyTorch programs, and the packages that they import, on Lamina."""

from lamina.compat.alias import alias_torch

__all__ = ["alias_torch"]
