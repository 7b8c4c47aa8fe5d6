"""The step from Python to kernels: a generated built-in function that walks a program's table of launches.

`launch(table, arena, *arguments)` takes tensors and numbers. It returns None, or a failing launch's number and status.
A table is `bytes` that hold 64-bit words: a `Header`, and then for each launch an `Entry`, a (slot, offset) pair for
each operand, and the kernel's parameters. Slot 0 holds zero, slot 1 the arena, and the others the arguments.
An arena of 0 stands for one of `STACK_ARENA_BYTES` on the launcher's own stack.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

from lamina.base.system import python_function
from lamina.core.memory.pool import ALIGNMENT
from lamina.core.memory.storage import Storage
from lamina.core.tensor import Tensor
from lamina.devices.cpu.runtime.threads import pool, run_job
from lamina.kernel.builder import Builder
from lamina.kernel.ir import f64, i32, i64, u8
from lamina.kernel.jit import kernel
from lamina.kernel.python_api import ARRAY_OF_ARGUMENTS, builtin_maker, field, python, type_of
from lamina.kernel.values import Pointer, Value

ZERO_SLOT, ARENA_SLOT, FIRST_ARGUMENT_SLOT = range(3)
MAX_OPERANDS = 96
STACK_ARENA_BYTES = 8 << 10
_STACK_SLOTS = 128

Header = IntEnum("Header", "LAUNCHES RELEASES_GIL WORDS", start=0)
Entry = IntEnum("Entry", "NEXT KERNEL CHUNKS THREADS SCRATCH SCRATCH_BYTES OPERANDS WORDS", start=0)

# What the launcher needs from this process. It is looked up at run time, so that the code can be cached.
_Known = IntEnum(
    "_Known", "POOL FLOAT INT BOOL NONE STORAGE OFFSET ADDRESS PLAIN_STORAGE STORAGE_AT OFFSET_AT ADDRESS_AT", start=0
)


def _slot_offset(kind: type, name: str) -> int:
    """Where instances keep a slot, found by looking for a marker. Reading it there is ten times faster than getattr."""
    instance: Any = object.__new__(kind)
    marker = object()
    setattr(instance, name, marker)
    return 8 * list((ctypes.c_int64 * (kind.__basicsize__ // 8)).from_address(id(instance))).index(id(marker))


def _read_argument(k: Builder, known: Pointer, argument: Value) -> Value:
    """A number's bits or a tensor's address. After an error, which is left set, it is -1."""
    kind, word = type_of(argument), k.var(0)

    def attribute(owner: Value, name: int, use: Callable[[Value], Any]) -> None:
        found = python(k, "PyObject_GetAttr", owner, known[name])
        with k.when(found != 0):
            use(found)
            k.call(python_function("Py_DecRef"), found)
        with k.otherwise():
            word.set(-1)

    def add(integer: Value) -> None:
        word.set(word + python(k, "PyLong_AsLongLong", integer))

    with k.when(kind == known[_Known.FLOAT]):
        word.set(k.call(python_function("PyFloat_AsDouble"), argument, result=f64).bits_as(i64))
    with k.otherwise():
        with k.when((kind == known[_Known.INT]) | (kind == known[_Known.BOOL])):
            add(argument)
        with k.otherwise():
            storage = field(argument, known[_Known.STORAGE_AT])
            is_plain = k.var(storage != 0)
            with k.when(is_plain):
                is_plain.set(type_of(storage) == known[_Known.PLAIN_STORAGE])
            with k.when(is_plain):
                add(field(storage, known[_Known.ADDRESS_AT]))
                add(field(argument, known[_Known.OFFSET_AT]))
            with k.otherwise():  # pending or absent, so Python has something to say
                attribute(argument, _Known.STORAGE, lambda storage: attribute(storage, _Known.ADDRESS, add))
                with k.when(word != -1):
                    attribute(argument, _Known.OFFSET, add)
    return word.get()


def _walk_table(k: Builder, known: Pointer, table: Pointer, slots: Pointer) -> tuple[Value, Value]:
    """Run launches until one fails; gives its number and status."""
    operands = k.array(i64, MAX_OPERANDS)
    position, number, status = k.var(int(Header.WORDS)), k.var(0), k.var(0)
    with k.forever():
        k.break_if(number >= table[Header.LAUNCHES])
        entry = table + position
        pairs = entry + Entry.WORDS
        for index in k.loop(entry[Entry.OPERANDS]):
            operands[index] = slots[pairs[2 * index]] + pairs[2 * index + 1]
        params, scratch = pairs + 2 * entry[Entry.OPERANDS], slots[ARENA_SLOT] + entry[Entry.SCRATCH]
        job = entry[Entry.KERNEL], operands, params, entry[Entry.CHUNKS], entry[Entry.THREADS]
        status.set(k.call(run_job(), known[_Known.POOL], *job, scratch, entry[Entry.SCRATCH_BYTES], result=i64))
        k.break_if(status != 0)
        position += entry[Entry.NEXT]
        number += 1
    return number.get(), status.get()


@kernel
def _launch(k: Builder) -> None:
    context, arguments, count = k.argument(), k.pointer(i64), k.argument()
    known = python(k, "PyBytes_AsString", context).as_pointer(i64)
    table = python(k, "PyBytes_AsString", arguments[0]).as_pointer(i64)
    memory, is_on_heap = k.var(k.array(i64, _STACK_SLOTS).address.to(i64)), count > _STACK_SLOTS
    with k.when(is_on_heap):
        memory.set(python(k, "PyMem_RawMalloc", 8 * count))
        with k.when(memory == 0):
            k.finish(python(k, "PyErr_NoMemory"))
    slots, result = memory.as_pointer(i64), k.var(0)
    slots[ZERO_SLOT] = 0
    for slot in k.loop(ARENA_SLOT, count):
        slots[slot] = _read_argument(k, known, arguments[slot])
        with k.when(slots[slot] == -1):  # the next argument may run Python, which must not find an error set
            k.break_if(python(k, "PyErr_Occurred") != 0)
    with k.when(python(k, "PyErr_Occurred") == 0):
        with k.when(slots[ARENA_SLOT] == 0):
            slots[ARENA_SLOT] = (k.array(u8, STACK_ARENA_BYTES + ALIGNMENT).address.to(i64) + ALIGNMENT) & -ALIGNMENT
        thread_state = k.var(0)
        with k.when(table[Header.RELEASES_GIL] != 0):
            thread_state.set(python(k, "PyEval_SaveThread"))
        number, status = _walk_table(k, known, table, slots)
        with k.when(thread_state != 0):
            k.call(python_function("PyEval_RestoreThread"), thread_state)
        with k.when(status == 0):
            result.set(known[_Known.NONE])
            k.call(python_function("Py_IncRef"), result)
        with k.otherwise():
            pair = python(k, "PyTuple_New", 2)
            with k.when(pair != 0):
                for index, item in enumerate((number, status)):
                    k.call(
                        python_function("PyTuple_SetItem"),
                        pair,
                        index,
                        python(k, "PyLong_FromLongLong", item),
                        result=i32,
                    )
            result.set(pair)
    with k.when(is_on_heap):
        k.call(python_function("PyMem_RawFree"), memory)
    k.finish(result.get())


@cache
def launcher() -> Callable[..., tuple[int, int] | None]:
    """The built-in function."""
    objects = [float, int, bool, None, *map(sys.intern, ("_storage", "_offset", "address")), Storage]
    slots = _slot_offset(Tensor, "_storage"), _slot_offset(Tensor, "_offset"), _slot_offset(Storage, "address")
    known = bytes((ctypes.c_int64 * len(_Known))(pool.address, *map(id, objects), *slots))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))
    return builtin_maker(_launch(), "launch", ARRAY_OF_ARGUMENTS)(known)
