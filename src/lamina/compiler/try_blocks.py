"""Whether a recorded op stands in a `try` of the user's, whose `except` or `finally` must see the op's error."""

from __future__ import annotations

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType

from lamina.base.user_code import OWN_PACKAGES, package_of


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


class Caller:
    """The user's line at which a recording began. Errors reach the `try` blocks around that line in any case."""

    def __init__(self) -> None:
        self._frame = sys._getframe(1)
        while package_of(self._frame) in OWN_PACKAGES and self._frame.f_back is not None:
            self._frame = self._frame.f_back
        self._offset = self._frame.f_lasti

    def has_entered_try(self) -> bool:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not (frame is self._frame and frame.f_lasti == self._offset):
            code = frame.f_code
            if code.co_exceptiontable and package_of(frame) not in OWN_PACKAGES and _is_in_try(code, frame.f_lasti):
                return True
            frame = None if frame is self._frame else frame.f_back
        return False
