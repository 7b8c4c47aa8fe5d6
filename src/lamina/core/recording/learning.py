"""What a shortcut must hear of while it is learned (see `autodiff/shortcuts`), besides what a study does."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from sys import _getframe
from threading import get_ident
from typing import Any, Protocol, TypeVar

from lamina.base.system import on_fork
from lamina.base.user_code import OWN_PACKAGES, package_of

R = TypeVar("R")


class Learner(Protocol):
    # The thread that it follows. It is None for as long as the learner itself is at work.
    thread: int | None

    def dispatch(self, op: Any, operands: Sequence[Any], params: dict[str, Any], out: Any) -> Any: ...

    def run(self, plan: Any, operands: Sequence[Any]) -> Any:
        """For a plan that no op dispatches, and that writes to no operand."""

    def check(self, read: Callable[[Any], R], tensor: Any) -> R: ...

    def refuse(self) -> None: ...


# Those of all threads. Testing this costs less than reading a thread's own.
learners: list[Learner] = []
on_fork(in_child=learners.clear)


def learner() -> Learner | None:
    return next((x for x in learners.copy() if x.thread == get_ident()), None)


def cannot_repeat() -> None:
    """Say that the op which is running does more than its operands' layouts and its other arguments decide."""
    if learners and (found := learner()) is not None:
        found.refuse()


def steady(read: Callable[[Any], R], tensor: Any) -> R:
    """`read(tensor)`, for what seldom differs between calls. A shortcut reads it again, and gives way if it does."""
    return read(tensor) if not learners or (found := learner()) is None else found.check(read, tensor)


def warn(message: str) -> None:
    """For an op: warn at the user's line, on every call."""
    cannot_repeat()
    frame, level = _getframe(), 1
    while frame.f_back is not None and package_of(frame) in OWN_PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
