"""What `trace` must hear of besides plans: reads of values, random draws, aliases, and memory that no plan made."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol, TypeAlias

if TYPE_CHECKING:
    from lamina.core.spec import Spec
    from lamina.core.tensor import Tensor

# A generator's seed and counter.
Position: TypeAlias = tuple[int, int]


class Listener(Protocol):
    def refuse_read(self) -> NoReturn: ...

    def draw(self, effect: Callable[..., Position], *operands: Any) -> Position:
        """Have each run of the program call `effect`, which uses a generator. Gives symbols for what it returns."""

    def note_plan(self, plan: Any, params: dict[str, Any], needs: tuple[bool, ...] | None = None) -> None:
        """A plan was made. One that goes on the tape comes with which of its operands need a gradient."""

    def note_backward(self) -> None:
        """A derived backward is run op by op."""

    def note_row(self, row: Tensor, table: Tensor, indices: Sequence[Tensor]) -> None:
        """`row` is a copy of what would be a view, if the indices could be read."""

    def note_used(self, tensor: Tensor) -> None: ...

    def allocate(self, spec: Spec) -> Tensor:
        """A tensor that each run of the program makes anew."""

    def adopt(self, constant: Tensor) -> Tensor:
        """A copy that each run of the program makes anew."""


class Tracing(threading.local):
    # The trace that this thread is recording.
    listener: Listener | None = None
    # What is called in place of each use of a generator: the listener's `draw`, unless earlier draws are repeated.
    draw: Callable[..., Position] | None = None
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
    outer = tracing.listener, tracing.draw
    try:
        tracing.listener, tracing.draw = listener, None if listener is None else listener.draw
        yield
    finally:
        tracing.listener, tracing.draw = outer


@contextmanager
def repeating(positions: Sequence[Position]) -> Iterator[None]:
    """In this block the generators stay as they are, and each use of one gives the next of these positions."""
    outer, remaining = tracing.draw, iter(positions)
    try:
        tracing.draw = lambda *_: next(remaining)
        yield
    finally:
        tracing.draw = outer
