"""Switching the tape on and off, for this thread."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Generator
from functools import wraps
from typing import Any, TypeVar

from lamina.core.dispatch import state
from lamina.core.recording.declarations import declare_modes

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

    def _anew(self) -> GradMode:
        """The same mode for one call, so that threads and recursive calls do not share what they put back."""
        return GradMode(self.mode)

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._anew():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, and not while it is suspended."""
            generator = function(*args, **kwargs)
            resume, argument = generator.send, None
            while True:
                try:
                    with self._anew():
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


class _Inference(threading.local):
    is_enabled = False


_inference = _Inference()
declare_modes(_inference, "is_enabled")


def is_inference_mode_enabled() -> bool:
    """Whether this thread is in `inference_mode`."""
    return _inference.is_enabled


class inference_mode(GradMode):
    """`no_grad`, or with `mode=False`, `enable_grad`. Its results are ordinary tensors, fit for autodiff."""

    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)

    def __init__(self, mode: Any = True) -> None:
        super().__init__(not mode)

    def _anew(self) -> GradMode:
        return inference_mode(not self.mode)

    def __enter__(self) -> None:
        self._outer.append(_inference.is_enabled)
        super().__enter__()
        _inference.is_enabled = not self.mode

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        _inference.is_enabled = self._outer.pop()
