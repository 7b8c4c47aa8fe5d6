"""Telling code that asks whether a name exists from code that only mentions it.

`hasattr(torch, "fx")` must hear the truth, while `class Tracer(torch.fx.Tracer)` must not stop its package from being
imported. Both reach a module's `__getattr__` in the same way, and only the caller's bytecode tells them apart.
"""

from __future__ import annotations

import dis
import linecache
from functools import lru_cache
from types import CodeType, FrameType

# What a handler catches if it is there for a missing name, by the instruction that looks the name up.
_CAUGHT = {
    "IMPORT_FROM": {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"},
    "LOAD_ATTR": {"AttributeError"},
    "LOAD_METHOD": {"AttributeError"},
}


def is_probing(frame: FrameType) -> bool:
    """Whether a frame looks a name up through a function such as `hasattr`, or under a handler for its absence."""
    return _is_probe(frame.f_code, frame.f_lasti)


def is_decorating(frame: FrameType) -> bool:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("@")


def is_importing(frame: FrameType | None) -> bool:
    """Whether a frame is part of the import of a module, other than the program itself."""
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame is not None and getattr(frame.f_globals.get("__spec__"), "_initializing", False)


@lru_cache(maxsize=4096)
def _is_probe(code: CodeType, offset: int) -> bool:
    bytecode = dis.Bytecode(code)
    instructions = list(bytecode)
    lookup = [x for x in instructions if x.offset <= offset][-1]
    if lookup.opname not in _CAUGHT:
        return True
    handlers = (x.target for x in bytecode.exception_entries if x.start <= offset < x.end)  # type: ignore[attr-defined]
    if (handler := next(handlers, None)) is None:
        return False
    return not _CAUGHT[lookup.opname].isdisjoint(_caught([x for x in instructions if x.offset >= handler]))


def _caught(handler: list[dis.Instruction]) -> set[str]:
    """The classes that the first `except` of a handler names. A `with` or a `finally` catches nothing."""
    if [x.opname for x in handler[:2]] == ["PUSH_EXC_INFO", "POP_TOP"]:
        return {"BaseException"}
    names: set[str] = set()
    for instruction in handler[1:]:
        if instruction.opname == "CHECK_EXC_MATCH":
            return names
        if not instruction.opname.startswith(("LOAD_", "BUILD_TUPLE", "EXTENDED_ARG")):
            break
        names.add(instruction.argval)
    return set()
