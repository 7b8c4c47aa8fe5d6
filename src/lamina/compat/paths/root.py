"""What `torch` has and `lamina` does not: its version, its compiled operators, and the checks that packages make."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lamina.compat.extensions import Operators
from lamina.compat.paths.version import __version__
from lamina.core.tensor import Tensor
from lamina.functions.creation import tensor
from lamina.optim.grad_scaler import GradScaler

ops, classes = Operators("torch.ops"), Operators("torch.classes")

# Sizes are always plain numbers, so nothing is symbolic.
sym_int, sym_float, sym_max, sym_min = int, float, max, min


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_with(error_type: type[Exception], cond: Any, message: Callable[[], str] | str | None = None) -> None:
    if not cond:
        raise error_type(message() if callable(message) else message or "a condition that must hold does not")


def _check(cond: Any, message: Callable[[], str] | str | None = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: Callable[[], str] | None = None) -> None:
    _check_with(error_type, cond.all(), message)


def _check_tensor_all(cond: Tensor, message: Callable[[], str] | None = None) -> None:
    _check(cond.all(), message)


_assert_async = _check


def _shape_as_tensor(input: Tensor) -> Tensor:
    return tensor(input.shape)


def typename(obj: Any) -> str:
    """The full name of a class or a function, or of any other object's class."""
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


__all__ = [
    "GradScaler",
    "__version__",
    "_assert",
    "_assert_async",
    "_check",
    "_check_tensor_all",
    "_check_tensor_all_with",
    "_check_with",
    "_shape_as_tensor",
    "classes",
    "ops",
    "sym_float",
    "sym_int",
    "sym_max",
    "sym_min",
    "typename",
]
