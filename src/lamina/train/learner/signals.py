"""Putting Ctrl-C and SIGTERM off until a checkpoint is written."""

from __future__ import annotations

import signal
import threading
from typing import Any, Self


class Interruption:
    """In the block, the first signal is only noted in `received`. A second one has its usual effect at once."""

    def __init__(self) -> None:
        self.received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                # None is a handler from outside Python, which cannot be put back.
                if signal.getsignal(number) is not None:
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def _note(self, number: int, frame: object) -> None:
        self.received = number
        if number == signal.SIGINT:  # schedulers repeat SIGTERM, and it is people who insist
            signal.signal(number, signal.default_int_handler)

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def deliver(self) -> None:
        """After the block, end as the signal asked, by way of the program's own handler if it has one."""
        if callable(self._handlers.get(self.received)):
            signal.raise_signal(self.received)
        raise KeyboardInterrupt if self.received == signal.SIGINT else SystemExit(128 + self.received)
