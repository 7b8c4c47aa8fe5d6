"""How Lamina's own code tells a study what it does, so that `compile` can repeat a call without its Python.

A study follows the user's code instruction by instruction, and takes ops, autodiff and a few others on trust (see
`transforms/replay`). Whatever those read or change, besides their operands' elements, is declared with these.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from enum import Enum, auto
from functools import wraps
from types import CodeType
from typing import Any, Protocol, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Listener(Protocol):
    def advance(self, method: Callable[..., Any], owner: Any, arguments: Any, keywords: Any) -> Any: ...


class _Studying(threading.local):
    listener: Listener | None = None


studying = _Studying()


class Deed(Enum):
    """What a function does. All but the first three are done to its argument `input`, `tensor` or `self`."""

    # Nothing that a replay must repeat or check.
    NOTHING = auto()
    RUNS_BACKWARD = auto()
    # It returns a tensor on new memory that no plan made.
    MAKES_MEMORY = auto()
    READS_GRAD = auto()
    SETS_GRAD = auto()
    READS_OFFSET = auto()
    # It returns the elements, as a number or as lists.
    READS_VALUES = auto()


# Looked up as each function begins during a study, so these cost nothing at other times. A text is a reason to refuse.
deeds: dict[CodeType, Deed | str] = {}
# Settings that ops read, as (holder, attribute). A replay needs each to be as it was.
modes: list[tuple[Any, str]] = []


def does(deed: Deed | str) -> Callable[[F], F]:
    """Declare what a function does. A text, such as "reads a tensor's memory", says what no replay can repeat."""

    def declare(function: F) -> F:
        deeds[function.__code__] = deed
        return function

    return declare


def declare_modes(holder: Any, *names: str) -> None:
    modes.extend([(holder, name) for name in names])


def advances(method: F) -> F:
    """For a method that moves its owner on, as a count or a generator does. Each replay calls it again.

    It takes constants, runs no op, and tells `undo.py` what it changes. It gives None or a tuple. Floats and integers
    in that may differ from call to call if they become operands *as they are*; the rest must stay the same.
    """

    @wraps(method)
    @does(Deed.NOTHING)
    def call(owner: Any, *arguments: Any, **keywords: Any) -> Any:
        if (listener := studying.listener) is None:
            return method(owner, *arguments, **keywords)
        return listener.advance(method, owner, arguments, keywords)

    return call  # type: ignore[return-value]
