"""Transforms of functions: derivatives and batching, which nest in any order."""

from lamina.transforms.differentiation import jvp, vjp

__all__ = ["jvp", "vjp"]
