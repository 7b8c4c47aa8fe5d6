"""Shortcuts: repeating a call of an op without its Python.

On a small tensor, checking arguments and finding plans cost several times what the kernels do, and give the same
answer whenever the layouts and the other arguments are the same. So once a call has recurred, `learner.py` notes the
plans that it runs, and `following.py` then runs those in generated code. Results, and the tape, are as the Python
would make them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from lamina.autodiff.shortcuts.following import following
from lamina.base.tracebacks import hide_own_frames
from lamina.core.errors import OPERAND_ERRORS

F = TypeVar("F", bound=Callable[..., Any])

# For `numbers`.
EVERY_ARGUMENT = -1


def shortcut(function: F, numbers: int = 0) -> F:
    """For a function that only calls ops, or else says so with `core/recording/learning.py`.

    `numbers` has a bit for each positional argument that becomes an operand unseen, and so may be any int or float.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if (result := following.call(function, numbers, args, kwargs)) is not NotImplemented:
                return result
            return function(*args, **kwargs)
        except OPERAND_ERRORS as error:
            hide_own_frames(error)
            raise

    return call  # type: ignore[return-value]


def binary_shortcut(function: Callable[[Any, Any], Any], numbers: int = 0) -> Callable[[Any, Any], Any]:
    """`shortcut`, for one of Python's operators. Taking any arguments would add a tenth to its time."""

    @wraps(function)
    def call(input: Any, other: Any) -> Any:
        try:
            if (result := following.call(function, numbers, (input, other), None)) is not NotImplemented:
                return result
            return function(input, other)
        except OPERAND_ERRORS as error:
            hide_own_frames(error)
            raise

    return call
