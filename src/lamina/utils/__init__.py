"""Tools around training."""

from lamina.utils import data

__all__ = ["data"]
