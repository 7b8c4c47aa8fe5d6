"""Where CPython keeps things in memory. Python has no other way to see the operands of an instruction.

Nothing here may be used unless `is_understood()`.
"""

from __future__ import annotations

import ctypes
import dis
import operator
import sys
import sysconfig
import weakref
from functools import cache
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any

VERSION = sys.version_info[:2]
OLDEST, NEWEST = (3, 11), (3, 14)

# Offsets in bytes. Of any object:
TYPE_AT = 8
# Of a list, tuple or dict; and of a cell's or a weak reference's target:
LENGTH_AT = TARGET_AT = 16
# Of a list's pointer to its items, and of a tuple's first item:
LIST_ITEMS_AT, TUPLE_ITEMS_AT = 24, tuple.__basicsize__
# Of a function's code, defaults and keyword defaults:
FUNCTION_PARTS_AT = 48, 56, 64
# Of a class's version, which has 32 bits, and which any change to the class or to a base of it resets:
VERSION_AT, VERSION_MASK = 384, (1 << 32) - 1
# Of a frame's data; and in that, of its function and of its variables, which its stack follows:
_DATA_AT, _FUNCTION_AT, _VARIABLES_AT = 24, 0 if VERSION < (3, 12) else 16, 72 if VERSION < (3, 14) else 80
# From 3.14, the lowest bits of a word in a frame say how it is counted.
UNTAGGED = ~3
# And this bit of an integer's length, that it is one of the small ones.
_IS_SHARED_INT = 4

_ENDS = frozenset(["RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"])
_ALWAYS_JUMP = frozenset(["JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"])
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)

_Words = ctypes.c_int64 * (1 << 24)
# An object's `__dict__`, whatever its class does to that name.
_get_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)


def word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


def instance_dict(x: Any) -> dict[str, Any]:
    """Without running any `__getattribute__`."""
    return _generic_get_dict()(id(x), None)


@cache
def _generic_get_dict() -> Any:
    return _get_dict(("PyObject_GenericGetDict", ctypes.pythonapi))


def slot_offset(slot: MemberDescriptorType) -> int:
    """Where instances keep one of the `__slots__` of a class that is written in Python."""
    return word(word(id(slot) + 40) + 16)


def class_version(cls: type) -> int:
    """0 if it has none. A class gets one when a name is looked up in it."""
    type.__getattribute__(cls, "__init__")
    return word(id(cls) + VERSION_AT) & VERSION_MASK


def distinct(x: Any) -> Any:
    """An equal int or float that is a new object, and so can be known by its address. Anything else is itself."""
    if type(x) not in (int, float):
        return x
    if (copy := operator.neg(-x)) is not x:
        return copy
    copy = int("1000")  # Python shares its small integers, so this one gets the sign and the digit of that
    ctypes.memmove(id(copy) + LENGTH_AT, id(x) + LENGTH_AT, 8 + sys.int_info.sizeof_digit)
    if VERSION >= (3, 14):
        ctypes.c_int64.from_address(id(copy) + LENGTH_AT).value &= ~_IS_SHARED_INT
    return copy


def function_address(frame: FrameType) -> int:
    return word(word(id(frame) + _DATA_AT) + _FUNCTION_AT) & UNTAGGED


def frame_words(frame: FrameType) -> Any:
    """A running frame's variables, followed by its stack. Each word is an object's address, with tags."""
    return _Words.from_address(word(id(frame) + _DATA_AT) + _VARIABLES_AT)


def objects_in(words: Any, positions: range) -> list[Any]:
    """Those that are there: a call leaves one of its places empty."""
    return [object_at(address) for position in positions if (address := words[position] & UNTAGGED)]


def stack_start(code: CodeType) -> int:
    """The number of words before the stack."""
    return len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)


def stack_effect(instruction: dis.Instruction, *, jumps: bool = False) -> int:
    """What really happens, which for these is not what `dis` says in every version."""
    if instruction.opname in ("PRECALL", "RETURN_GENERATOR"):
        return int(instruction.opname != "PRECALL")
    if instruction.opname == "CALL":
        return -1 - (instruction.arg or 0)
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jumps)


def stack_depths(code: CodeType) -> dict[int, int] | None:
    """The stack's depth before each instruction that can be reached, by offset. None if that does not add up."""
    bytecode = dis.Bytecode(code)
    listed = list(bytecode)
    following = {x.offset: (x, y and y.offset) for x, y in zip(listed, [*listed[1:], None])}
    handlers = bytecode.exception_entries  # type: ignore[attr-defined]
    depths, pending = dict[int, int](), [(0, 0), *[(x.target, x.depth + x.lasti + 1) for x in handlers]]
    while pending:
        offset, depth = pending.pop()
        if not 0 <= depth <= max(code.co_stacksize, 1) or depths.get(offset, depth) != depth:
            return None
        if offset in depths:
            continue
        depths[offset], (instruction, after) = depth, following[offset]
        if instruction.opcode in _JUMPS and instruction.opname != "END_ASYNC_FOR":
            pending.append((instruction.argval, depth + stack_effect(instruction, jumps=True)))
        if after is not None and instruction.opname not in _ENDS | _ALWAYS_JUMP:
            pending.append((after, depth + stack_effect(instruction)))
    return depths


@cache
def is_understood() -> bool:
    """Whether this Python is one of the known ones, and things lie where they should."""
    if sys.implementation.name != "cpython" or not OLDEST <= VERSION <= NEWEST:
        return False
    if sysconfig.get_config_var("Py_GIL_DISABLED") or object.__basicsize__ != 16:
        return False

    class Probe:
        __slots__ = ("__weakref__", "slot")

    marker = Probe()
    marker.slot = items = [marker]  # type: ignore[attr-defined]

    def probe(first: Any = marker, *, second: Any = None) -> bool:
        frame = sys._getframe()
        return function_address(frame) == id(probe) and frame_words(frame)[0] & UNTAGGED == id(first)

    version, reference, pair = class_version(Probe), weakref.ref(marker), (marker, None)
    Probe.changed = True  # type: ignore[attr-defined]
    parts = probe.__code__, probe.__defaults__, probe.__kwdefaults__
    return (
        probe()
        and 0 != version != class_version(Probe)
        and [word(id(probe) + offset) for offset in FUNCTION_PARTS_AT] == list(map(id, parts))
        and word(id(marker) + slot_offset(vars(Probe)["slot"])) == id(items)
        and word(word(id(items) + LIST_ITEMS_AT)) == word(id(pair) + TUPLE_ITEMS_AT) == id(marker)
        and word(id(reference) + TARGET_AT) == id(marker)
        and word(id(probe.__kwdefaults__) + LENGTH_AT) == 1
        and [distinct(n) + 1 for n in (-1, 0, 7)] == [0, 1, 8]
    )
