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

    def made(self, tensor: Any, has_values: bool) -> None:
        """A tensor has new memory that no plan made."""

    def read(self, tensor: Any, values_of: Callable[[Any], Any]) -> Any:
        """Give a tensor's elements to Python, as a number or as lists."""


class _Studying(threading.local):
    listener: Listener | None = None


studying = _Studying()


class Deed(Enum):
    """What a function does. All but the first two are done to its argument `tensor`, or else to `self`."""

    # Nothing that a replay must repeat or check.
    NOTHING = auto()
    RUNS_BACKWARD = auto()
    READS_GRAD = auto()
    SETS_GRAD = auto()
    READS_OFFSET = auto()
    USES_HOOKS = auto()


# By the address of a function's code. A study looks here as each one begins, so these cost nothing at other times.
deeds: dict[int, Deed | str] = {}
# Settings that ops read, as (holder, attribute). A replay needs each to be as it was.
modes: list[tuple[Any, str]] = []


def does(deed: Deed | str) -> Callable[[F], F]:
    """Declare what a function does. A text, such as "reads a tensor's memory", says what no replay can repeat."""

    def declare(function: F) -> F:
        deeds[id(function.__code__)] = deed
        # Python 3.11 runs a comprehension as a function of its own.
        deeds.update({id(x): Deed.NOTHING for x in function.__code__.co_consts if isinstance(x, CodeType)})
        return function

    return declare


def declare_modes(holder: Any, *names: str) -> None:
    modes.extend([(holder, name) for name in names])


def advances(method: F) -> F:
    """For a method that moves its owner on, as a count or a generator does. Each replay calls it again.

    It takes constants, runs no op, and tells `undo.py` what it changes. It gives a value or a tuple of them. Floats
    and integers there may differ from call to call if they become operands *as they are*; the rest must stay the same.
    """

    @wraps(method)
    @does(Deed.NOTHING)
    def call(owner: Any, *arguments: Any, **keywords: Any) -> Any:
        if (listener := studying.listener) is None:
            return method(owner, *arguments, **keywords)
        return listener.advance(method, owner, arguments, keywords)

    return call  # type: ignore[return-value]
