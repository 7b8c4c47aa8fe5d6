"""Switching the tape on and off, for this thread."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from functools import wraps
from typing import Any, TypeVar

from lamina.core.dispatch import state

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R")


def is_grad_enabled() -> bool:
    """Whether ops on this thread are put on the tape."""
    return state.grad_enabled


def in_grad_mode(mode: bool, function: Callable[..., R], *arguments: Any) -> R:
    """Unlike a `with` block, whose exit is a call that Ctrl-C can stop, this always puts the mode back."""
    outer = state.grad_enabled
    try:
        state.grad_enabled = mode
        return function(*arguments)
    finally:
        state.grad_enabled = outer


class GradMode:
    """A context manager and decorator that sets the mode and then puts it back."""

    def __init__(self, mode: bool) -> None:
        self.mode = mode
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(state.grad_enabled)
        state.grad_enabled = self.mode

    def __exit__(self, *exception: object) -> None:
        state.grad_enabled = self._outer.pop()

    def __call__(self, function: F) -> F:
        mode = self.mode

        def call(*args: Any, **kwargs: Any) -> Any:
            with GradMode(mode):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, and not while it is suspended."""
            generator = function(*args, **kwargs)
            resume, argument = generator.send, None
            while True:
                try:
                    with GradMode(mode):
                        item = resume(argument)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, argument = generator.send, (yield item)
                except BaseException as error:
                    resume, argument = generator.throw, error

        return wraps(function)(generate if inspect.isgeneratorfunction(function) else call)  # type: ignore[return-value]


class _FixedMode(GradMode):
    _MODE: bool

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        super().__init__(self._MODE)


class no_grad(_FixedMode):
    """Compute without tracking gradients, in a `with` block or a decorated function."""

    _MODE = False


class enable_grad(_FixedMode):
    """Track gradients again inside `no_grad`."""

    _MODE = True


class set_grad_enabled(GradMode):
    """Set the mode at once. As a context manager or a decorator, it also puts it back."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: F) -> F:
        self.__exit__()
        return super().__call__(function)
