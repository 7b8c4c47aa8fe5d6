"""`type(x)` is the one question that a symbol can neither answer as a number would, nor notice. This looks for it."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from lamina.base.user_code import LIBRARIES, package_of
from lamina.core.recording.symbols import FloatSymbol, NeedsConstant, Symbol, pinned
from lamina.transforms.replay import interpreter
from lamina.transforms.replay.events import Events
from lamina.transforms.replay.instructions import Use, instructions_of


def _can_follow() -> bool:
    return interpreter.is_understood() and not Events.is_watched()


def _may_ask(frame: FrameType) -> bool:
    return "type" in frame.f_code.co_names and package_of(frame) not in LIBRARIES


def _notice(frame: FrameType, offset: int) -> None:
    instruction = (instructions_of(frame.f_code) or {}).get(offset)
    if instruction is None or instruction.use is not Use.CALL:
        return
    function, *arguments = interpreter.objects_in(interpreter.frame_words(frame), instruction.operands)
    if function is type and len(arguments) == 1 and issubclass(type(x := arguments[0]), Symbol) and x.table.is_open:
        if type(x) is FloatSymbol:
            raise NeedsConstant(x)
        pinned(x)


@contextmanager
def noticing_types(has_symbols: bool) -> Iterator[None]:
    """In this block, a float whose type is asked for has to become a constant, and a size is pinned."""
    if not (has_symbols and _can_follow()):
        yield
        return
    events = Events(_may_ask, _notice)
    try:
        events.resume()
        yield
    finally:
        events.close()


def may_ask_unnoticed(function: Any) -> bool:
    """A debugger has the hooks that `noticing_types` needs. The function's own code is then all that is looked at."""
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return not _can_follow() and _names_type(code)


def _names_type(code: Any) -> bool:
    if not isinstance(code, CodeType):
        return False
    names = [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]
    return "type" in names or any(map(_names_type, code.co_consts))
