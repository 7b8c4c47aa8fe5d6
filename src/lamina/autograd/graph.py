"""The tape's nodes, and hooks on what they save."""

from lamina.autodiff.tape.nodes import Node
from lamina.autodiff.tape.saved_tensors import save_on_cpu, saved_tensors_hooks

__all__ = ["Node", "save_on_cpu", "saved_tensors_hooks"]
