"""`torch.compiler` and `torch._dynamo`.

They steer a compiler that reads Python. Lamina's runs the Python instead, so there is nothing to steer, and code that
asks whether it is being compiled may as well take its usual path.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ContextDecorator, nullcontext
from typing import Any

from lamina.transforms.staging.compile import CompiledModule, compile


class _Unchanged(nullcontext[None], ContextDecorator):
    """A context manager and a decorator that does nothing."""


class _Settings:
    """Takes any setting. One that was never set reads as a further group of settings."""

    def __getattr__(self, name: str) -> _Settings:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _Settings())

    def __bool__(self) -> bool:
        return False

    def patch(self, *args: Any, **kwargs: Any) -> _Unchanged:
        return _Unchanged()


config = _Settings()
OptimizedModule = CompiledModule  # by which packages know to unwrap `_orig_mod`


def disable(fn: Callable[..., Any] | None = None, *args: Any, **kwargs: Any) -> Any:
    return disable if fn is None else fn


def is_compiling() -> bool:
    return False


def reset(*args: Any, **kwargs: Any) -> None:
    pass


def set_stance(*args: Any, **kwargs: Any) -> _Unchanged:
    return _Unchanged()


allow_in_graph = disallow_in_graph = assume_constant_result = disable
is_dynamo_compiling = is_exporting = is_compiling
graph_break = mark_dynamic = maybe_mark_dynamic = mark_static = mark_static_address = cudagraph_mark_step_begin = reset

__all__ = [
    "OptimizedModule",
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "config",
    "cudagraph_mark_step_begin",
    "disable",
    "disallow_in_graph",
    "graph_break",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "mark_dynamic",
    "mark_static",
    "mark_static_address",
    "maybe_mark_dynamic",
    "reset",
    "set_stance",
]
