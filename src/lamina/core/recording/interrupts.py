"""Signals that strike while ops are recorded or traced."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from lamina.core.dispatch import state
from lamina.core.recording.tracing import tracing


def handle_apart(handler: Any, number: int, frame: Any) -> None:
    """Call a signal's handler, whose ops are no part of the function that is being traced or transformed."""
    saved = state.observer, state.executor, tracing.listener, tracing.draw
    try:
        if tracing.listener is not None:
            state.executor = None
        state.observer = tracing.listener = tracing.draw = None
        handler(number, frame)
    finally:
        state.observer, state.executor, tracing.listener, tracing.draw = saved


class _Exit:
    """Its slots hold what calling it and dropping it do. A method's frame could keep it alive, in a traceback."""

    __slots__ = ("__call__", "__del__", "__weakref__")


class _ExitOf:
    def __get__(self, block: SureBlock | None, owner: type) -> Callable[..., Any]:
        if block is None:  # as `ExitStack` asks for it
            return lambda block, *exception: block.manager.__exit__(*exception)
        exit: Any = _Exit()
        exit.__call__, block.exit = block.manager.__exit__, weakref.ref(exit)
        return exit


class SureBlock:
    """Wraps what `contextlib.contextmanager` made. If its exit is cut short, the generator is closed.

    Python looks for signals as a function begins, so `__exit__` can be interrupted before its first line. But the
    `with` statement holds what it found as `__exit__` until the block is over, and then lets go of it in any case.
    """

    __exit__ = _ExitOf()

    def __init__(self, manager: Any) -> None:
        self.manager = manager
        self.exit: Callable[[], Any] = lambda: None

    def __enter__(self) -> None:
        if (exit := self.exit()) is not None:
            exit.__del__ = self.manager.gen.close
            del exit
        self.manager.__enter__()
