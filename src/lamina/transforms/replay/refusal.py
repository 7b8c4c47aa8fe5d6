"""Why a call's Python cannot be skipped, and where."""

from __future__ import annotations

import linecache
from types import FrameType
from typing import NamedTuple

from lamina.base.user_code import LIBRARIES, package_of

MOVE_OUT = "do that outside the compiled function"


class Refused(Exception):
    """What the call does, and what to change."""

    def __init__(self, reason: str, advice: str = "") -> None:
        self.reason, self.advice = reason, advice


class Line(NamedTuple):
    file: str
    number: int


class Refusal(NamedTuple):
    """What keeps a function from being replayed."""

    # As in "appends to `losses`".
    reason: str
    advice: str
    file: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        advice = f"; {self.advice}" if self.advice else ""
        return f"{self.file}: line {self.line} {self.reason}{advice}" + (f"\n    {text}" if text else "")


def users_line(frame: FrameType) -> Line:
    """The innermost line that is neither Lamina's nor that of a library under it."""
    while frame.f_back is not None and package_of(frame) in LIBRARIES:
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)
