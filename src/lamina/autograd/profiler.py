"""PyTorch's way to name a stretch of code for a profile."""

from __future__ import annotations

from lamina.transforms.profiling.profiler import span

__all__ = ["record_function"]


class record_function(span):
    """`lamina.span`. `args` is not shown."""

    __slots__ = ()

    def __init__(self, name: str, args: str | None = None) -> None:
        super().__init__(name)
