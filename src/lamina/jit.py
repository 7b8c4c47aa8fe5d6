"""TorchScript's marks, which are accepted as hints: what they are given runs as the Python that it is.

`lamina.compile` is the way to speed it up. There is no `save` or `load`.
"""

from __future__ import annotations

import builtins
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from types import UnionType
from typing import Any, Final, TypeVar, Union, get_args, get_origin

from lamina.core.recording.tracing import tracing
from lamina.nn.module import Module

T = TypeVar("T")


class ScriptModule(Module):
    """A base class from TorchScript's first days. `script` never makes one."""


class TracerWarning(Warning):
    """Programs silence it. `trace` never gives one."""


def script(obj: T, *args: Any, **kwargs: Any) -> T:
    """Give back the function, class or module."""
    return obj


def trace(func: T, example_inputs: Any = None, *args: Any, **kwargs: Any) -> T:
    """Give back the function or module."""
    return func


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    """Give back the function. It decorates with or without arguments."""
    return drop if callable(drop) or builtins.isinstance(drop, property) else script


def annotate(the_type: Any, the_value: T) -> T:
    """Give back the value."""
    return the_value


def Attribute(value: T, type: Any) -> T:
    """Give back the value."""
    return value


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's `isinstance`, which also takes annotations such as `list[Tensor]` and looks at the items."""
    origin, parts = get_origin(target_type), get_args(target_type)
    if origin in (Union, UnionType) or type(target_type) is tuple:
        return any(isinstance(obj, kind) for kind in parts or target_type)
    if not builtins.isinstance(obj, origin or target_type):
        return False
    if origin is dict and parts:
        return all(isinstance(key, parts[0]) and isinstance(value, parts[1]) for key, value in obj.items())
    if origin is tuple and ... not in parts:
        return not parts or (len(obj) == len(parts) and all(map(isinstance, obj, parts)))
    return not parts or all(isinstance(item, parts[0]) for item in obj)


def fork(func: Any, *args: Any, **kwargs: Any) -> Future[Any]:
    """Call the function at once, as PyTorch does outside TorchScript."""
    done: Future[Any] = Future()
    done.set_result(func(*args, **kwargs))
    return done


def wait(future: Future[T]) -> T:
    """The result of what `fork` ran."""
    return future.result()


def fuser(name: str) -> AbstractContextManager[None]:
    """A block that changes nothing."""
    return nullcontext()


def is_scripting() -> bool:
    """Always False: everything runs as Python."""
    return False


def optimized_execution(should_optimize: bool) -> AbstractContextManager[None]:
    """A block that changes nothing."""
    return nullcontext()


def is_tracing() -> bool:
    """Whether `lamina.trace` is recording. Libraries then leave out the short cuts that read a tensor's value."""
    return tracing.listener is not None


export = unused = interface = freeze = optimize_for_inference = trace_module = script
script_method = script_if_tracing = _script_if_tracing = _overload = _overload_method = script

__all__ = [
    "Attribute",
    "Final",
    "ScriptModule",
    "TracerWarning",
    "annotate",
    "export",
    "fork",
    "freeze",
    "fuser",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "optimize_for_inference",
    "optimized_execution",
    "script",
    "script_if_tracing",
    "script_method",
    "trace",
    "trace_module",
    "unused",
    "wait",
]
