"""Hearing of each frame that begins on this thread, and of each instruction of the frames that are wanted."""

from __future__ import annotations

import sys
from collections.abc import Callable
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, TypeAlias

# It gives whether the frame's instructions are wanted. A generator's frame begins each time that it is resumed.
Begin: TypeAlias = Callable[[FrameType], bool]
# It is given a frame and the offset of the instruction that is about to run. It may hear of other frames too.
Step: TypeAlias = Callable[[FrameType, int], None]

_monitoring: Any = getattr(sys, "monitoring", None)
# The ids of all tools, and one that no kind of tool has a claim on.
_TOOLS, _TOOL = range(6), 4


class _Tracing:
    """For Python 3.11. From 3.12, another thread can switch off a trace function's events for single instructions."""

    def __init__(self, begin: Begin, step: Step) -> None:
        def on_instruction(frame: FrameType, event: str, _: Any) -> None:
            if event == "opcode":
                step(frame, frame.f_lasti)

        def on_call(frame: FrameType, event: str, _: Any) -> Any:
            if not begin(frame):
                return None
            frame.f_trace_lines, frame.f_trace_opcodes = False, True
            return on_instruction

        self._on_call = on_call

    @staticmethod
    def is_watched() -> bool:
        return sys.gettrace() is not None or sys.getprofile() is not None

    def resume(self) -> None:
        sys.settrace(self._on_call)

    def pause(self) -> bool:
        """Gives whether it was on. An error in a trace function switches it off, and so does a debugger."""
        if is_on := sys.gettrace() is self._on_call:
            sys.settrace(None)
        return is_on

    close = pause


class _Monitoring:
    def __init__(self, begin: Begin, step: Step) -> None:
        thread, events, get_frame = get_ident(), _monitoring.events, sys._getframe
        self._codes: dict[int, CodeType] = {}
        self._is_on, self._beginnings = False, (events.PY_START, events.PY_RESUME, events.PY_THROW)

        def on_instruction(code: CodeType, offset: int) -> None:
            if self._is_on and get_ident() == thread:
                step(get_frame(1), offset)

        def on_call(code: CodeType, *_: Any) -> None:
            if get_ident() == thread and begin(get_frame(1)) and self._is_on and id(code) not in self._codes:
                self._codes[id(code)] = code
                _monitoring.set_local_events(_TOOL, code, events.INSTRUCTION)

        _monitoring.use_tool_id(_TOOL, "lamina")
        self._callbacks = dict.fromkeys(self._beginnings, on_call) | {events.INSTRUCTION: on_instruction}
        for event, callback in self._callbacks.items():
            _monitoring.register_callback(_TOOL, event, callback)

    @staticmethod
    def is_watched() -> bool:
        return sys.gettrace() is not None or sys.getprofile() is not None or any(map(_monitoring.get_tool, _TOOLS))

    def resume(self) -> None:
        self._is_on = True
        _monitoring.set_events(_TOOL, sum(self._beginnings))

    def pause(self) -> bool:
        was_on, self._is_on = self._is_on, False
        if was_on:
            _monitoring.set_events(_TOOL, 0)
        return was_on

    def close(self) -> bool:
        was_on = self.pause()
        if self._callbacks:
            for code in self._codes.values():
                _monitoring.set_local_events(_TOOL, code, 0)
            for event in self._callbacks:
                _monitoring.register_callback(_TOOL, event, None)
            self._callbacks = {}
            _monitoring.free_tool_id(_TOOL)
        return was_on


# `Events(begin, step)` starts paused. `Events.is_watched()` says whether a debugger, a profiler or coverage is on.
Events: Any = _Tracing if _monitoring is None else _Monitoring
