"""Listening to the loss functions that some code calls, to learn what its result is a mean of."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, NamedTuple, TypeVar

from lamina.autodiff.shortcuts import shortcut
from lamina.core.recording.declarations import declare_modes
from lamina.core.recording.learning import cannot_repeat
from lamina.core.tensor import Tensor, Tracer

F = TypeVar("F", bound=Callable[..., Any])


class LossCall(NamedTuple):
    name: str
    arguments: dict[str, Any]  # by name, with the defaults
    result: Tensor


class _Listener(threading.local):
    calls: list[LossCall] | None = None


_listener = _Listener()
declare_modes(_listener, "calls")


@contextmanager
def loss_calls() -> Iterator[list[LossCall]]:
    """Collect this thread's calls of `reported` functions, but for those inside a transform or another of them."""
    outer, calls = _listener.calls, list[LossCall]()
    _listener.calls = calls
    try:
        yield calls
    finally:
        _listener.calls = outer


def reported(function: F) -> F:
    """Let `loss_calls` see a loss whose mean is over the elements of its target."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    quick = shortcut(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        cannot_repeat()  # for any op that calls this one
        if (calls := _listener.calls) is None:
            return quick(*args, **kwargs)
        count, result = len(calls), quick(*args, **kwargs)
        own = LossCall(function.__name__, defaults | dict(zip(defaults, args)) | kwargs, result)
        calls[count:] = [] if isinstance(result, Tracer) else [own]
        return result

    return call  # type: ignore[return-value]
