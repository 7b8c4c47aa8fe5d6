"""Tools around training."""

from lamina.utils import checkpoint, data, hooks

__all__ = ["checkpoint", "data", "hooks"]
