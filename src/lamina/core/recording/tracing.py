"""What `trace` must hear of besides plans: reads of values, random draws, aliases, and memory that no plan made."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar, NoReturn, Protocol

if TYPE_CHECKING:
    from lamina.core.spec import Spec
    from lamina.core.tensor import Tensor


class Listener(Protocol):
    def refuse_read(self) -> NoReturn: ...

    def refuse_draw(self) -> NoReturn: ...

    def note_used(self, tensor: Tensor) -> None: ...

    def allocate(self, spec: Spec) -> Tensor:
        """A tensor that each run of the program makes anew."""

    def adopt(self, constant: Tensor) -> Tensor:
        """A copy that each run of the program makes anew."""


class Tracing(threading.local):
    # The trace that this thread is recording.
    listener: Listener | None = None
    # How often any tensor's `.data` has been assigned, so that a traced function need not check its own on each call.
    rebindings: ClassVar[int] = 0


tracing = Tracing()
# The listeners of all threads. Testing this costs less than reading a thread's own.
active_traces: set[Listener] = set()


def note_used(tensor: Tensor) -> None:
    """Call this, `if active_traces`, when making a tensor on this one's memory: plans will see only the new one."""
    for listener in active_traces.copy():  # a traced function may have other threads make its views
        listener.note_used(tensor)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    outer = tracing.listener
    try:
        tracing.listener = listener
        yield
    finally:
        tracing.listener = outer
