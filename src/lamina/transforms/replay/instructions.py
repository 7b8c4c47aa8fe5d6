"""What each instruction of a function does with objects, and where its operands lie in the frame."""

from __future__ import annotations

import dis
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from lamina.transforms.replay import interpreter


class Use(Enum):
    # It gives its operands to C code. That goes for every instruction that is not listed.
    ESCAPE = auto()
    GLANCE = auto()
    GLOBAL = auto()
    CELL = auto()
    ATTRIBUTE = auto()
    SUPER_ATTRIBUTE = auto()
    SUBSCRIPT = auto()
    CONTAINS = auto()
    # Python 3.11 takes a bound method apart before the call.
    PRECALL = auto()
    CALL = auto()
    CALL_WITH_STARS = auto()
    IMPORT = auto()
    MAKE_FUNCTION = auto()
    UNSUPPORTED = auto()


class Instruction(NamedTuple):
    use: Use
    # Positions in the frame's words, the top of the stack last.
    operands: range
    # A name; or a call's keywords, which are None if they are its last operand.
    detail: Any
    # Whether it assigns or deletes.
    changes: bool
    # Whether it loads a method that is called at once.
    is_called: bool
    # Where its result will be, and the offset of the next instruction.
    result: int
    following: int


_USES = {
    Use.GLANCE: """GET_ITER TO_BOOL UNARY_NOT POP_JUMP_IF_FALSE POP_JUMP_IF_TRUE POP_JUMP_FORWARD_IF_FALSE
        POP_JUMP_FORWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE JUMP_IF_FALSE_OR_POP
        JUMP_IF_TRUE_OR_POP""",
    Use.GLOBAL: "LOAD_GLOBAL STORE_GLOBAL DELETE_GLOBAL",
    Use.CELL: "LOAD_DEREF STORE_DEREF DELETE_DEREF",
    Use.ATTRIBUTE: "LOAD_ATTR LOAD_METHOD STORE_ATTR DELETE_ATTR IMPORT_FROM",
    Use.SUPER_ATTRIBUTE: "LOAD_SUPER_ATTR",
    Use.SUBSCRIPT: "BINARY_SUBSCR STORE_SUBSCR DELETE_SUBSCR",
    Use.CONTAINS: "CONTAINS_OP",
    Use.PRECALL: "PRECALL",
    Use.CALL: "CALL CALL_KW",
    Use.CALL_WITH_STARS: "CALL_FUNCTION_EX",
    Use.IMPORT: "IMPORT_NAME",
    Use.MAKE_FUNCTION: "MAKE_FUNCTION",
    Use.UNSUPPORTED: """LOAD_BUILD_CLASS LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF LOAD_FROM_DICT_OR_GLOBALS LOAD_LOCALS
        LOAD_NAME STORE_NAME DELETE_NAME IMPORT_STAR PRINT_EXPR SETUP_ANNOTATIONS MATCH_CLASS""",
}
_USE_OF = {name: use for use, names in _USES.items() for name in names.split()}
# These move objects about, or compare their addresses.
_NEUTRAL = ("LOAD_FAST", "STORE_FAST", "DELETE_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_CLOSURE", "LOAD_ASSERTION")
_NEUTRAL += ("LOAD_COMMON", "POP_", "JUMP", "COPY", "SWAP", "IS_OP", "NOP", "NOT_TAKEN", "RESUME", "PUSH_NULL")  # type: ignore[assignment]
_NEUTRAL += ("KW_NAMES", "EXTENDED_ARG", "MAKE_CELL", "END_FOR", "RETURN_CONST", "RETURN_GENERATOR")  # type: ignore[assignment]
# How many operands these have. Any other has at most one more than it takes off the stack.
_OPERANDS = {"LOAD_SUPER_ATTR": 3, "MATCH_KEYS": 2, "STORE_ATTR": 2, "DELETE_ATTR": 1, "STORE_SUBSCR": 3}
_OPERANDS |= {"DELETE_SUBSCR": 2, "RETURN_VALUE": 1, "LOAD_GLOBAL": 0, "DELETE_GLOBAL": 0, "STORE_GLOBAL": 1}
_OPERANDS |= dict.fromkeys(_USES[Use.GLANCE].split(), 1)


@lru_cache(4096)
def instructions_of(code: CodeType) -> dict[int, Instruction] | None:
    """By offset, without those that need no attention. None if the code is not as a compiler would make it."""
    if (depths := interpreter.stack_depths(code)) is None:
        return None
    found, start, prefix, keywords = {}, interpreter.stack_start(code), None, ()
    for each, following in pairwise([*(listed := list(dis.get_instructions(code))), listed[-1]]):
        name, argument = each.opname, each.arg or 0
        use = Use.SUBSCRIPT if name == "BINARY_OP" and each.argrepr == "[]" else _USE_OF.get(name)
        if name == "KW_NAMES":
            keywords = code.co_consts[argument]
        if each.offset in depths and (use is not None or not name.startswith(_NEUTRAL)):
            top, effect = start + depths[each.offset], interpreter.stack_effect(each)
            operands, detail = range(max(top - _OPERANDS.get(name, 1 + max(-effect, 0)), start), top), each.argval
            if use is Use.CALL:
                detail, keywords = None if name == "CALL_KW" else keywords, ()
            elif use is Use.PRECALL:
                operands = range(top - argument - 2, top - argument)
            elif use is Use.CELL:
                operands = range(argument, argument + 1)
            is_called = name == "LOAD_METHOD" or (interpreter.VERSION >= (3, 12) and bool(argument & 1))
            changes, is_called = name.startswith(("STORE", "DELETE")), is_called and name.startswith("LOAD")
            after = top + effect - 1, following.offset
            found[each.offset] = Instruction(use or Use.ESCAPE, operands, detail, changes, is_called, *after)
            if prefix is not None:  # Python 3.11 reports only that
                found[prefix] = found[each.offset]
        prefix = (each.offset if prefix is None else prefix) if name == "EXTENDED_ARG" else None
    return found
