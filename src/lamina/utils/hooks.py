"""What registering a hook returns."""

from lamina.autodiff.tape.nodes import RemovableHandle

__all__ = ["RemovableHandle"]
