"""Whether a recorded op stands in a `try` of the user's, whose `except` or `finally` must see the op's error."""

from __future__ import annotations

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType

from lamina.base.user_code import OWN_PACKAGES


@lru_cache(4096)
def _is_in_try(code: CodeType, offset: int) -> bool:
    """Follow an exception from handler to handler. `with` blocks, generators and comprehensions have them too."""
    bytecode = dis.Bytecode(code)
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    names = {x.offset: x.opname for x in bytecode}
    while entry := next((x for x in entries if x.start <= offset < x.end), None):
        offset = entry.target
        if names[offset] == "PUSH_EXC_INFO" and names[offset + 2] != "WITH_EXCEPT_START":
            return True
    return False


@lru_cache(4096)
def _is_own_module(name: str | None) -> bool:
    return str(name).partition(".")[0] in OWN_PACKAGES


class Caller:
    """The user's line at which a recording began. Errors reach the `try` blocks around that line in any case."""

    def __init__(self) -> None:
        frame = sys._getframe(1)
        while _is_own_module(frame.f_globals.get("__name__")) and frame.f_back is not None:
            frame = frame.f_back
        self._frame, self._offset = frame, frame.f_lasti

    def has_entered_try(self) -> bool:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not (frame is self._frame and frame.f_lasti == self._offset):
            code, module = frame.f_code, frame.f_globals.get("__name__")
            if code.co_exceptiontable and not _is_own_module(module) and _is_in_try(code, frame.f_lasti):
                return True
            frame = None if frame is self._frame else frame.f_back
        return False
