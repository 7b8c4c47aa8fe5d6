"""TorchScript's marks, which are accepted as hints: what they are given runs as the Python that it is.

`lamina.compile` is the way to speed it up. There is no `save` or `load`.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Final, TypeVar

from lamina.nn.module import Module

T = TypeVar("T")


class ScriptModule(Module):
    """A base class from TorchScript's first days. `script` never makes one."""


def script(obj: T, *args: Any, **kwargs: Any) -> T:
    """Give back the function, class or module."""
    return obj


def trace(func: T, example_inputs: Any = None, *args: Any, **kwargs: Any) -> T:
    """Give back the function or module."""
    return func


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    """Give back the function. It decorates with or without arguments."""
    return drop if callable(drop) or isinstance(drop, property) else script


def annotate(the_type: Any, the_value: T) -> T:
    """Give back the value."""
    return the_value


def Attribute(value: T, type: Any) -> T:
    """Give back the value."""
    return value


def is_scripting() -> bool:
    """Always False: everything runs as Python."""
    return False


def optimized_execution(should_optimize: bool) -> AbstractContextManager[None]:
    """A block that changes nothing."""
    return nullcontext()


is_tracing = is_scripting
export = unused = interface = freeze = optimize_for_inference = trace_module = script
script_method = script_if_tracing = _script_if_tracing = _overload = _overload_method = script

__all__ = [
    "Attribute",
    "Final",
    "ScriptModule",
    "annotate",
    "export",
    "freeze",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "optimize_for_inference",
    "optimized_execution",
    "script",
    "script_if_tracing",
    "script_method",
    "trace",
    "trace_module",
    "unused",
]
