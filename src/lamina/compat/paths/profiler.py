"""`torch.profiler`, as far as libraries use it: to name stretches of their code."""

from lamina.transforms.profiler import span as record_function

__all__ = ["record_function"]
