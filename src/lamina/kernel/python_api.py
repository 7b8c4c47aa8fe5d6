"""Kernels that Python calls as built-in functions, and that work on its objects."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import MethodType
from typing import Any

from lamina.base.system import python_function
from lamina.kernel.builder import Builder, Callee
from lamina.kernel.ir import i32, i64
from lamina.kernel.jit import Kernel
from lamina.kernel.values import Pointer, Value, Variable

# How a built-in function takes its arguments after the first: not at all, or as an array and a count.
NO_ARGUMENTS, ARRAY_OF_ARGUMENTS = 0x04, 0x80
_HEADER = object.__basicsize__


def python(k: Builder, name: str, *arguments: Any) -> Value:
    """Call a function of CPython's that gives an object or a size."""
    return k.call(python_function(name), *arguments, result=i64)


def field(owner: Value, offset: Value | int) -> Value:
    return (owner + offset).as_pointer(i64)[0]


def type_of(owner: Value) -> Value:
    return field(owner, _HEADER - 8)


def length(sequence: Value) -> Value:
    """Of a tuple, a list or a deque."""
    return field(sequence, _HEADER)


def items(of_tuple: Value) -> Pointer:
    return (of_tuple + tuple.__basicsize__).as_pointer(i64)


def list_items(of_list: Value) -> Pointer:
    return field(of_list, _HEADER + 8).as_pointer(i64)


def unpacked(of_tuple: Value, count: int) -> list[Value]:
    return [items(of_tuple)[n] for n in range(count)]


def slot(owner: Value, kind: type, name: str) -> Value:
    """A member of `__slots__`, or 0 if it is not set. Reading it so is ten times faster than `getattr`."""
    return field(owner, _slot_offset(kind, name))


@cache
def _slot_offset(kind: type, name: str) -> int:
    """Found by looking for a marker."""
    instance: Any = object.__new__(kind)
    setattr(instance, name, marker := object())
    offset = 8 * list((ctypes.c_int64 * (kind.__basicsize__ // 8)).from_address(id(instance))).index(id(marker))
    delattr(instance, name)  # it may be `__del__`
    return offset


def linked(k: Builder, data: Callee) -> Value:
    """An address in this process, which the loader fills in. Code with a constant could not be cached on disk."""
    return k.emit("symbol", i64, 1, detail=k.function.symbol_for(data))


class _Linked:
    def __init__(self, value: Any) -> None:
        self.value, self.address = value, id(value)


class Objects:
    """The body of a built-in function, which is given its closure and then its arguments.

    Each object that it makes or is given by a call is released at the end of the block that got it: a `when`, a `loop`
    or the function. If a call fails, the function releases them all, and returns with the error set.
    """

    def __init__(self, k: Builder) -> None:
        self.k = k
        _, given, count = k.argument(), k.pointer(i64), k.argument()
        self.closure, self.arguments, self.count = given[0], given + 1, count - 1
        self._owned: list[Value] = []
        self._linked: dict[int, _Linked] = {}

    def constant(self, value: Any) -> Value:
        value = sys.intern(value) if type(value) is str else value
        return linked(self.k, self._linked.setdefault(id(value), _Linked(value)))

    def is_a(self, x: Value, kind: type) -> Value:
        """Whether that is its very type."""
        return type_of(x) == self.constant(kind)

    def is_none(self, x: Value) -> Value:
        return x == self.constant(None)

    def integer(self, x: Value) -> Value:
        return python(self.k, "PyLong_AsSsize_t", x)

    def index(self, x: Value) -> Value:
        """`integer`, for one from 0 to 2^30, which is a single digit."""
        return (x + int.__basicsize__).as_pointer(i32)[0].to(i64)

    # References

    def _release(self, owned: Sequence[Value]) -> None:
        for x in reversed(owned):
            self.k.call(python_function("Py_DecRef"), x)

    def _kept(self, x: Value) -> Value:
        self.k.call(python_function("Py_IncRef"), x)
        return x

    def holder(self, x: Value | None = None) -> Variable:
        """A variable that keeps an object beyond the block that got it. Change it with `hold`."""
        self._owned.append(variable := self.k.var(0 if x is None else self._kept(x)))
        return variable

    def hold(self, holder: Variable, x: Value) -> Value:
        old = holder.get()
        holder.set(self._kept(x))
        self._release([old])
        return x

    def fail_if(self, condition: Value) -> None:
        """An error must be set then."""
        with self.k.when(condition):
            self._release(self._owned)
            self.k.finish(self.k.constant(0))

    def give(self, result: Value) -> None:
        """Return from the function."""
        self._kept(result)
        self._release(self._owned)
        self.k.finish(result)

    def give_if(self, condition: Value, result: Any) -> None:
        """Return a constant."""
        with self.k.when(condition):
            self.give(self.constant(result))

    @contextmanager
    def _block(self) -> Iterator[None]:
        outer = len(self._owned)
        yield
        self._release(self._owned[outer:])
        del self._owned[outer:]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.k.when(condition), self._block():
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        with self.k.otherwise(), self._block():
            yield

    def loop(self, count: Value) -> Iterator[Value]:
        for number in self.k.loop(count):
            with self._block():
                yield number

    def each(self, of_tuple: Value) -> Iterator[tuple[Value, Value]]:
        for number in self.loop(length(of_tuple)):
            yield number, items(of_tuple)[number]

    # Calls

    def made_by(self, name: str, *arguments: Any) -> Value:
        """The new reference that a function of CPython's gives."""
        self.fail_if((result := python(self.k, name, *arguments)) == 0)
        self._owned.append(result)
        return result

    def do(self, name: str, *arguments: Any) -> None:
        """Call a function of CPython's that gives a status."""
        self.fail_if(self.k.call(python_function(name), *arguments, result=i32) < 0)

    def call(self, function: Value, *arguments: Value) -> Value:
        array = self.k.array(i64, max(len(arguments), 1))
        for position, x in enumerate(arguments):
            array[position] = x
        return self.made_by("PyObject_Vectorcall", function, array, len(arguments), 0)

    def attribute(self, owner: Value, name: str) -> Value:
        return self.made_by("PyObject_GetAttr", owner, self.constant(name))

    def number(self, value: Value) -> Value:
        return self.made_by("PyLong_FromLongLong", value)

    # New objects

    def put(self, place: Pointer, x: Value) -> None:
        """Fill an empty item of a new tuple or list."""
        place[0] = self._kept(x)

    def replace(self, place: Pointer, x: Value | None) -> None:
        """Change an item, or empty it."""
        old = place[0]
        place[0] = 0 if x is None else self._kept(x)
        self._release([old])

    def set(self, owner: Value, kind: type, name: str, x: Value) -> None:
        self.replace((owner + _slot_offset(kind, name)).as_pointer(i64), x)

    def new(self, kind: type, subclass: Value | None = None, /, **slots: Value) -> Value:
        """An instance, without a call of `__new__` or `__init__`."""
        instance = self.made_by("PyType_GenericAlloc", self.constant(kind) if subclass is None else subclass, 0)
        for name, x in slots.items():
            self.put((instance + _slot_offset(kind, name)).as_pointer(i64), x)
        return instance

    def new_tuple(self, count: Value | int, first: Pointer | None = None, filled: Value | None = None) -> Value:
        """It starts with `filled` objects from `first` on, by default all. The others are yet to be `put`."""
        result = self.made_by("PyTuple_New", count)
        if first is not None:
            for number in self.k.loop(count if filled is None else filled):
                self.put(items(result) + number, first[number])
        return result

    def tuple_of(self, *values: Value) -> Value:
        result = self.new_tuple(len(values))
        for number, x in enumerate(values):
            self.put(items(result) + number, x)
        return result


def builtin_maker(kernel: Kernel, convention: int = ARRAY_OF_ARGUMENTS) -> Callable[[Any], Callable[..., Any]]:
    """What makes built-in functions of a kernel, each from its closure: the object that the kernel is given first.

    Calling one costs half of what a call through `ctypes` does. The kernel stays loaded for good.
    """
    text = ctypes.create_string_buffer(kernel.name.encode())
    definition = (ctypes.c_int64 * 4)(ctypes.addressof(text), kernel.keep_forever(), convention, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((text, definition)))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_function, address = signature(python_function("PyCFunction_NewEx").address), ctypes.addressof(definition)
    return lambda closure: new_function(address, closure, None)


class builtin:
    """Makes a kernel with `Objects` into a function from the items of a closure to a built-in function.

    The kernel is compiled when the first is made.
    """

    def __init__(self, kernel: Callable[[], Kernel]) -> None:
        self.kernel, self._function = kernel, cache(lambda: builtin_maker(kernel())(None))

    def __call__(self, *closure: Any) -> Callable[..., Any]:
        return MethodType(self._function(), closure)


class Lazily:
    """`call` is a built-in function, from its first call on. Until then, no kernel is compiled."""

    def __init__(self, make: Callable[..., Callable[..., Any]], *closure: Any) -> None:
        self.made = cache(lambda: make(*closure))
        self.call: Callable[..., Any] = self._first

    def _first(self, *arguments: Any) -> Any:
        self.call = self.made()
        return self.call(*arguments)
