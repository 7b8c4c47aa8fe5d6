"""`torch.overrides`: how a function of one's own hands a call to an argument's `__torch_function__`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from lamina.core.tensor import Tensor
from lamina.functions.subclasses import overriders, takes_part


def _handler(value: Any) -> Any:
    """A value's `__torch_function__`, if it has a say."""
    return value.__torch_function__ if takes_part(type(value)) and overriders([value]) else None


def is_tensor_like(inp: Any) -> bool:
    return isinstance(inp, Tensor) or _handler(inp) is not None


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return any(map(_handler, relevant_args))


def has_torch_function_variadic(*args: Any) -> bool:
    return has_torch_function(args)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    handlers = {type(value): handler for value in relevant_args if (handler := _handler(value))}
    for handler in handlers.values():
        if (result := handler(public_api, tuple(handlers), args, kwargs)) is not NotImplemented:
            return result
    raise TypeError(f"no __torch_function__ of {list(handlers)} takes {public_api.__name__}")


has_torch_function_unary = has_torch_function_variadic

__all__ = [
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]
