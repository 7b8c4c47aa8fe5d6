"""A `with` block that is left even if Ctrl-C strikes just as it ends.

Python looks for signals as a function begins, so `__exit__` can be interrupted before its first line. But the `with`
statement holds what it found as `__exit__` until the block is over, and then lets go of it whatever happened.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any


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
    """Wraps what `contextlib.contextmanager` made. If its exit is cut short, the generator is closed."""

    __exit__ = _ExitOf()

    def __init__(self, manager: Any) -> None:
        self.manager = manager
        self.exit: Callable[[], Any] = lambda: None

    def __enter__(self) -> None:
        if (exit := self.exit()) is not None:
            exit.__del__ = self.manager.gen.close
            del exit
        self.manager.__enter__()
