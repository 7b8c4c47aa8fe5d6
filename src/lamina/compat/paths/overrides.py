"""`torch.overrides`: how a function of one's own hands a call to an argument's `__torch_function__`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from lamina.core.tensor import Tensor
from lamina.ops.tensor.subclasses import hand_over, overriders


def is_tensor_like(inp: Any) -> bool:
    return isinstance(inp, Tensor) or hasattr(type(inp), "__torch_function__")


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return bool(overriders(tuple(relevant_args)))


def has_torch_function_variadic(*args: Any) -> bool:
    return has_torch_function(args)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    return hand_over(public_api.__name__, public_api, overriders(tuple(relevant_args)), args, kwargs)


def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """The getters whose results must keep their class. `__torch_function__` does not see them at all."""
    return {vars(Tensor)[name].__get__ for name in ("_base", "grad")}


has_torch_function_unary = has_torch_function_variadic

__all__ = [
    "get_default_nowrap_functions",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]
