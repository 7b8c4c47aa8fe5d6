"""What registering a hook returns."""

from lamina.autodiff.nodes import RemovableHandle

__all__ = ["RemovableHandle"]
