"""Catching Python that cannot mean what it says inside a kernel's loop or branch.

A block's Python runs once, while the kernel is built, whether the machine then runs the block never or many times. So
`u = u * 2` in a loop doubles the first `u` on every turn, and `return` in a branch returns whatever the condition is.
"""

from __future__ import annotations

import ast
import dis
import linecache
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from lamina.base.user_code import LAMINA, OWN_PACKAGES, package_of
from lamina.kernel.values import Pointer, Value

_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_ACCESSES = frozenset((*dis.haslocal, *dis.hasfree))
_DEPTH = 3


def _accesses(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """Each "LOAD", "STORE" or "DELETE" of a variable. Since Python 3.13 one instruction may have two."""
    if instruction.opcode not in _ACCESSES or instruction.opname == "LOAD_FAST_AND_CLEAR":
        return []
    verbs = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
    return list(zip(verbs, instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]))


@lru_cache(1024)
def _is_read_after(code: CodeType, offset: int, name: str) -> bool:
    """Whether some way on from an instruction reads a variable before it assigns it."""
    instructions = list(dis.get_instructions(code))
    numbers = {x.offset: number for number, x in enumerate(instructions)}
    pending, seen = [max([number for start, number in numbers.items() if start <= offset])], set()
    while pending:
        if (number := pending.pop()) in seen or number == len(instructions):
            continue
        seen.add(number)
        instruction = instructions[number]
        if verbs := [verb for verb, variable in _accesses(instruction) if variable == name]:
            if verbs[0] == "LOAD":
                return True
            continue
        pending += [numbers[instruction.argval]] if instruction.opcode in _JUMPS else []
        pending += [] if instruction.opname.startswith(_ENDS) else [number + 1]
    return False


def _users_frames(builder: FrameType) -> Iterator[FrameType]:
    """The user's function that opens a block, and the user's functions that called it. Lamina's own open most."""
    frame: FrameType | None = builder
    while frame is not None and frame.f_code.co_name != "<module>":
        if (package := package_of(frame)) not in OWN_PACKAGES:
            yield frame
        elif package == LAMINA and frame.f_globals is not builder.f_globals:
            return
        frame = frame.f_back


def _slots(path: str, x: Any, depth: int = _DEPTH) -> Iterator[tuple[str, Any]]:
    """A variable, and the items and attributes that it holds, each with how one would write it."""
    yield path, x
    if not depth:
        return
    if isinstance(x, list | tuple | dict):
        for key, item in list(x.items() if isinstance(x, dict) else enumerate(x)):
            yield from _slots(f"{path}[{key!r}]", item, depth - 1)
    elif type(x) is SimpleNamespace or not (isinstance(x, type | ModuleType) or package_of(type(x)) == LAMINA):
        for name, item in list(getattr(x, "__dict__", {}).items()):
            yield from _slots(f"{path}.{name}", item, depth - 1)


def _variables(frame: FrameType) -> dict[tuple[str, str], Any]:
    return {(name, path): x for name, value in list(frame.f_locals.items()) for path, x in _slots(name, value)}


@lru_cache(16)
def _early_exits(source: str) -> dict[int, str]:
    """By the line of each `with` that is followed by more statements, the keyword by which it always skips those."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it compiled the file
            tree = ast.parse(source)
    except SyntaxError:  # the code came from a notebook or a page of text
        return {}
    found = {}
    for parent in ast.walk(tree):
        for block in (getattr(parent, "body", None), getattr(parent, "orelse", None)):
            for statement in block[:-1] if isinstance(block, list) else ():
                if isinstance(statement, ast.With) and isinstance(statement.body[-1], ast.Return | ast.Continue):
                    found[statement.lineno] = type(statement.body[-1]).__name__.lower()
    return found


class Bindings:
    """What a user's Python variables hold as a block begins. `is_in_scope` says whether a value can be used there."""

    def __init__(self, is_in_scope: Callable[[Value], bool]) -> None:
        def matters(x: Any) -> bool:
            x = x.address if isinstance(x, Pointer) else x
            return is_in_scope(x) if isinstance(x, Value) else isinstance(x, int | float)

        self._frames = [
            (frame, frame.f_lasti, frame.f_lineno, {slot: x for slot, x in _variables(frame).items() if matters(x)})
            for frame in _users_frames(sys._getframe(1))
        ]

    def __bool__(self) -> bool:
        return bool(self._frames)

    def check(self, block: str, *, repeats: bool) -> None:
        """At the block's end, raise if a variable that is still needed was given another value."""
        for frame, start, line, before in self._frames:
            code, after = frame.f_code, _variables(frame)
            where = f"the kernel's {block} at {code.co_filename}, line {line}"
            for (name, path), old in before.items():
                new = after.get((name, path), old)
                is_python = not isinstance(old, Value | Pointer) and not isinstance(new, Value | Pointer)
                if new is old or (is_python and (path != name or (type(new) is type(old) and new == old))):
                    continue
                is_captured = any(type(x) is FunctionType and name in x.__code__.co_freevars for x in after.values())
                offsets = (frame.f_lasti, start) if repeats else (frame.f_lasti,)
                if is_captured or any(_is_read_after(code, offset, name) for offset in offsets):
                    raise TypeError(
                        f"`{path}` is assigned inside {where}, whose Python runs only once. To carry a value through "
                        f"it, write `{path} = k.var(...)` before it, and `{path}.set(...)` or `{path} += ...` inside"
                    )
            if keyword := _early_exits("".join(linecache.getlines(code.co_filename))).get(line):
                raise TypeError(
                    f"`{keyword}` inside {where} would skip what follows whatever the condition is; "
                    "put that in `with k.otherwise():`"
                )
