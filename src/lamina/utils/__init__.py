"""Tools around training."""

from lamina.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
