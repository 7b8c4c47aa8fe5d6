"""Guards: checks that what a call read is still there. One native loop makes them, at a few nanoseconds each.

A guard knows objects by their addresses, so it keeps no model alive. That is safe because guards are checked in order,
and an object's own guards come after the one that shows it to be there. Another object of the same class at the same
address then has to pass the same guards, and is as good.
"""

from __future__ import annotations

import weakref
from array import array
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import cache
from itertools import chain
from typing import Any

from lamina.base.system import fork_lock, python_function
from lamina.kernel.builder import Builder
from lamina.kernel.ir import i32, i64
from lamina.kernel.jit import kernel
from lamina.kernel.python_api import NO_ARGUMENTS, builtin_maker, field, python, type_of
from lamina.kernel.values import Value
from lamina.transforms.replay import interpreter
from lamina.transforms.replay.kinds import is_atom
from lamina.transforms.replay.refusal import Refused

ABSENT: Any = object()
# Checking this many takes about a millisecond.
MOST_GUARDS = 200_000

# How a guard finds the word that it compares. Each guard is its kind, a holder, a key and the expected word.
_Kind = IntEnum("_Kind", "WORD LIST_ITEM DICT_ITEM NEXT_KEY NEXT_VALUE INSTANCE_DICT ATTRIBUTE DESCRIPTOR", start=0)
_WORDS, _BY_VALUE, _EQUAL = 4, 8, 2
_GETTERS = {
    _Kind.INSTANCE_DICT: "PyObject_GenericGetDict",
    _Kind.ATTRIBUTE: "PyObject_GetAttr",
    _Kind.DESCRIPTOR: "PyObject_GenericGetAttr",
}


def _find(k: Builder, kind: Value, holder: Value, key: Value, walk: Any) -> Value:
    """`walk` is the position, key and value of `PyDict_Next`."""
    found = k.var(0)
    with k.when(kind == _Kind.WORD):
        found.set(field(holder, 0) & key)
    with k.otherwise():
        with k.when(kind == _Kind.DICT_ITEM):
            found.set(python(k, "PyDict_GetItem", holder, key))
        with k.when(kind == _Kind.LIST_ITEM):
            found.set(field(field(holder, interpreter.LIST_ITEMS_AT), 8 * key))
        with k.when(kind == _Kind.NEXT_KEY):
            walk[0], walk[1] = k.select(key == 0, 0, walk[0]), 0
            k.call(python_function("PyDict_Next"), holder, walk, walk + 1, walk + 2, result=i32)
            found.set(walk[1])
        with k.when(kind == _Kind.NEXT_VALUE):
            found.set(walk[2])
        for getter, name in _GETTERS.items():
            with k.when(kind == getter):
                found.set(python(k, name, holder, key))
                with k.when(found == 0):
                    k.call(python_function("PyErr_Clear"))
    return found.get()


@kernel
def _check_guards(k: Builder) -> None:
    """The table is two counts, the guards, and the addresses of the objects to give back if they all pass."""
    table = python(k, "PyBytes_AsString", k.argument()).as_pointer(i64)
    k.argument()
    walk, held = k.array(i64, 3), python(k, "PyTuple_New", table[1])  # first, since it may start the collector
    with k.when(held == 0):
        k.finish(held)
    for number in k.loop(table[0]):
        guard = table + 2 + _WORDS * number
        kind, expected = guard[0] & (_BY_VALUE - 1), guard[3]
        found = _find(k, kind, guard[1], guard[2], walk)
        passes = k.var(found == expected)
        with (
            k.when(~passes.get() & (guard[0] >= _BY_VALUE) & (found != 0)),
            k.when(type_of(found) == type_of(expected)),
        ):
            passes.set(k.call(python_function("PyObject_RichCompareBool"), found, expected, _EQUAL, result=i32) == 1)
        with k.when(kind >= min(_GETTERS)):
            k.call(python_function("Py_DecRef"), found)
        with k.when(~passes.get()):
            k.call(python_function("Py_DecRef"), held)
            k.finish(python(k, "PyLong_FromLongLong", number))
    for number in k.loop(table[1]):
        address = table[2 + _WORDS * table[0] + number]
        k.call(python_function("Py_IncRef"), address)
        (held + interpreter.TUPLE_ITEMS_AT).as_pointer(i64)[number] = address
    k.finish(held)


@cache
def _checker() -> Callable[[bytes], Callable[[], Any]]:
    with fork_lock:
        return builtin_maker(_check_guards(), NO_ARGUMENTS)


class Guards:
    """Each method adds guards that a thing stays as it is now. Those that read an object give it, or `ABSENT`."""

    def __init__(self) -> None:
        self._words, self._held = array("q"), dict[int, int]()
        # What the table refers to, and must outlive it: keys, numbers and weak references.
        self.kept: list[Any] = []
        # Checks that only Python can make, as `(test, position in what is held)`.
        self.tests: list[tuple[Callable[[Any], bool], int]] = []

    def __len__(self) -> int:
        return len(self._words) // _WORDS

    def _add(self, kind: int, holder: int, key: int, value: Any) -> Any:
        if len(self._words) > _WORDS * MOST_GUARDS:
            raise Refused(f"reads more than {MOST_GUARDS:,} Python values", "keep large data in tensors")
        if is_atom(value):
            self.kept.append(value)
            if type(value) in (int, str, bytes) or (type(value) is float and value):  # 0.0 equals -0.0
                kind += _BY_VALUE
        self._words.extend((kind, holder, key, 0 if value is ABSENT else id(value)))
        return value

    def word(self, x: Any, offset: int, mask: int = -1) -> None:
        self._words.extend((_Kind.WORD, id(x) + offset, mask, interpreter.word(id(x) + offset) & mask))

    def slot(self, x: Any, offset: int) -> Any:
        address = interpreter.word(id(x) + offset)
        return self._add(_Kind.WORD, id(x) + offset, -1, interpreter.object_at(address) if address else ABSENT)

    def is_none(self, x: Any, offset: int) -> None:
        """Whatever that slot holds now."""
        self._add(_Kind.WORD, id(x) + offset, -1, None)

    def alive(self, x: Any) -> bool:
        """Unless it takes no weak reference. Gives whether it does."""
        if takes_one := type(x).__weakrefoffset__ != 0:
            self.kept.append(reference := weakref.ref(x))
            self.word(reference, interpreter.TARGET_AT)
        return takes_one

    def item(self, mapping: dict[Any, Any], key: Any) -> Any:
        self.kept.append(key)
        return self._add(_Kind.DICT_ITEM, id(mapping), id(key), dict.get(mapping, key, ABSENT))

    def entries(self, mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
        """All of a dict's keys and values, in order."""
        self.word(mapping, interpreter.LENGTH_AT)
        return [
            (self._add(_Kind.NEXT_KEY, id(mapping), number, key), self._add(_Kind.NEXT_VALUE, 0, 0, value))
            for number, (key, value) in enumerate(list(dict.items(mapping)))
        ]

    def items(self, sequence: list[Any] | tuple[Any, ...]) -> list[Any]:
        self.word(sequence, interpreter.LENGTH_AT)
        if isinstance(sequence, list):
            return [self._add(_Kind.LIST_ITEM, id(sequence), n, x) for n, x in enumerate(list.copy(sequence))]
        return [self.slot(sequence, interpreter.TUPLE_ITEMS_AT + 8 * n) for n in range(tuple.__len__(sequence))]

    def instance_dict(self, x: Any) -> dict[str, Any]:
        return self._add(_Kind.INSTANCE_DICT, id(x), 0, interpreter.instance_dict(x))

    def descriptor(self, x: Any, name: str, value: Any) -> Any:
        """An attribute that C code gives."""
        self.kept.append(name)
        return self._add(_Kind.DESCRIPTOR, id(x), id(name), value)

    def mode(self, holder: Any, name: str) -> None:
        """One of Lamina's settings. A dict or a list there may be replaced by an equal one."""
        is_compared = type(value := getattr(holder, name)) in (dict, list)
        self.kept += holder, name, (value := value.copy() if is_compared else value)
        self._add(_Kind.ATTRIBUTE + _BY_VALUE * is_compared, id(holder), id(name), value)

    def test(self, x: Any, passes: Callable[[Any], bool]) -> None:
        """`passes` must not refer to `x`."""
        self.tests.append((passes, self.hold(x)))

    def hold(self, x: Any) -> int:
        """The position of an object in what a check gives. The guards so far must show that it is there."""
        return self._held.setdefault(id(x), len(self._held))

    def first_failure(self, skipped: Iterable[range]) -> int | None:
        """The number of a guard that fails just now, apart from those. All the objects must be alive."""
        words = array("q", self._words)
        for number in chain(*skipped):
            words[_WORDS * number : _WORDS * (number + 1)] = array("q", (_Kind.WORD, id(None), 0, 0))
        found = _checker()((array("q", [len(self), 0]) + words).tobytes())()
        return found if type(found) is int else None

    def checker(self) -> Callable[[], Any]:
        """A function that gives the objects that are held, or the number of a guard that fails. It needs `kept`."""
        return _checker()((array("q", [len(self), len(self._held)]) + self._words + array("q", self._held)).tobytes())
