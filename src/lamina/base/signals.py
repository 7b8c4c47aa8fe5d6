"""Python's signal handlers, which can run between any two instructions of the main thread, and can do anything."""

from __future__ import annotations

# `signal` wraps these calls in conversions to enums, which cost ten times as much.
import _signal  # type: ignore[import-not-found]
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress
from typing import Any, TypeAlias

# A handler, followed by its arguments.
Delivery: TypeAlias = tuple[Any, ...]

_NUMBERS = sorted(_signal.valid_signals())


@contextmanager
def intercepted(relay: Callable[..., None]) -> Iterator[None]:
    """In this block, a signal calls `relay(handler, number, frame)` in place of its handler."""
    is_main = threading.current_thread() is threading.main_thread()
    handled = compress(_NUMBERS, map(callable, map(_signal.getsignal, _NUMBERS))) if is_main else ()
    relays = [(number, partial(relay, _signal.getsignal(number))) for number in handled]
    try:
        for number, relayed in relays:
            _signal.signal(number, relayed)
        yield
    finally:
        for number, relayed in relays:
            if _signal.getsignal(number) is relayed:  # unless the block chose another handler
                _signal.signal(number, relayed.args[0])


def deliver(waiting: list[Delivery]) -> None:
    """Call the handlers that were put off, in order. All of them run, even if one raises."""
    if waiting and threading.current_thread() is threading.main_thread():
        handler, *arguments = waiting.pop(0)
        try:
            handler(*arguments)
        finally:
            deliver(waiting)


def put_off(waiting: list[Delivery], handler: Any, number: int, frame: Any) -> None:
    """A signal that comes again while it waits counts once, as it does for the system."""
    if all(each[1] != number for each in waiting):
        waiting.append((handler, number, frame))


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and every other handler until the block ends.

    In llvmlite an exception could be lost in a finalizer, or leave a lock held.
    """
    waiting: list[Delivery] | None = []

    def relay(handler: Any, number: int, frame: Any) -> None:
        # One handler can raise while the others are being put back, which leaves their relays in place.
        handler(number, frame) if waiting is None else put_off(waiting, handler, number, frame)

    try:
        with intercepted(relay):
            yield
    finally:
        received, waiting = waiting, None
        deliver(received or [])
