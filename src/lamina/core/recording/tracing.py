"""What `trace` must hear of besides plans: reads of values, random draws, and memory that no plan made."""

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


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    outer = tracing.listener
    try:
        tracing.listener = listener
        yield
    finally:
        tracing.listener = outer
