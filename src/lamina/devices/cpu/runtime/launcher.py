"""The step from Python to kernels: a generated built-in function that walks a program's table of launches.

`launcher(table, fail, arena, kept)` makes one that takes tensors and numbers. If a launch fails, it calls `fail` with
its number and status. `arena` is an allocator, `ON_STACK` or `GIVEN`. `kept` is whatever must live as long.
A table is `bytes` that hold 64-bit words: a `Header`, and then for each launch an `Entry`, a (slot, offset) pair for
each operand, and the kernel's parameters. Slot 0 holds zero, slot 1 the arena, and the others the arguments.
"""

from __future__ import annotations

from enum import IntEnum

from lamina.base.system import python_function
from lamina.core.memory.pool import ALIGNMENT
from lamina.core.memory.storage import Storage
from lamina.core.tensor import Tensor
from lamina.devices.cpu.runtime.threads import pool, run_job
from lamina.kernel.builder import Builder
from lamina.kernel.ir import f64, i64, u8
from lamina.kernel.jit import kernel
from lamina.kernel.python_api import Objects, builtin, linked, python, slot, unpacked
from lamina.kernel.values import Pointer, Value

ZERO_SLOT, ARENA_SLOT, FIRST_ARGUMENT_SLOT = range(3)
MAX_OPERANDS = 96
STACK_ARENA_BYTES = 8 << 10
_STACK_SLOTS = 128

Header = IntEnum("Header", "LAUNCHES RELEASES_GIL WORDS", start=0)
Entry = IntEnum("Entry", "NEXT KERNEL CHUNKS THREADS SCRATCH SCRATCH_BYTES OPERANDS WORDS", start=0)

# An arena of `STACK_ARENA_BYTES` on the launcher's own stack, and one whose address is the first argument.
ON_STACK, GIVEN = object(), object()


def _read_argument(py: Objects, argument: Value) -> Value:
    """A number's bits or a tensor's address."""
    k, word = py.k, py.k.var(0)
    with k.when(py.is_a(argument, float)):
        word.set(k.call(python_function("PyFloat_AsDouble"), argument, result=f64).bits_as(i64))
    with k.otherwise():
        with k.when(py.is_a(argument, int) | py.is_a(argument, bool)):
            word.set(py.integer(argument))
        with k.otherwise():
            storage = slot(argument, Tensor, "_storage")
            is_plain = k.var(storage != 0)
            with k.when(is_plain):
                is_plain.set(py.is_a(storage, Storage))
            with k.when(is_plain):
                word.set(py.integer(slot(storage, Storage, "address")) + py.integer(slot(argument, Tensor, "_offset")))
            with py.otherwise():  # pending or absent, so Python has something to say
                address = py.attribute(py.attribute(argument, "_storage"), "address")
                word.set(py.integer(address) + py.integer(py.attribute(argument, "_offset")))
    with k.when(word == -1):
        py.fail_if(python(k, "PyErr_Occurred") != 0)
    return word.get()


def _walk_table(k: Builder, table: Pointer, slots: Pointer) -> tuple[Value, Value]:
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
        status.set(k.call(run_job(), linked(k, pool), *job, scratch, entry[Entry.SCRATCH_BYTES], result=i64))
        k.break_if(status != 0)
        position += entry[Entry.NEXT]
        number += 1
    return number.get(), status.get()


@builtin
@kernel
def launcher(k: Builder) -> None:
    py = Objects(k)
    words, fail, arena = unpacked(py.closure, 3)
    table, (room, storage) = python(k, "PyBytes_AsString", words).as_pointer(i64), [py.holder(), py.holder()]
    memory = k.var(k.array(i64, _STACK_SLOTS).address.to(i64))
    with py.when(py.count > _STACK_SLOTS - FIRST_ARGUMENT_SLOT):
        py.hold(room, py.made_by("PyBytes_FromStringAndSize", 0, 8 * (py.count + FIRST_ARGUMENT_SLOT)))
        memory.set(python(k, "PyBytes_AsString", room))
    slots, is_given = memory.as_pointer(i64), arena == py.constant(GIVEN)
    slots[ZERO_SLOT] = 0
    slots[ARENA_SLOT] = (k.array(u8, STACK_ARENA_BYTES + ALIGNMENT).address.to(i64) + ALIGNMENT) & -ALIGNMENT
    for number in k.loop(py.count):
        slots[k.select(is_given, ARENA_SLOT, FIRST_ARGUMENT_SLOT) + number] = _read_argument(py, py.arguments[number])
    with py.when(~is_given & (arena != py.constant(ON_STACK))):
        py.hold(storage, py.call(arena))
        slots[ARENA_SLOT] = py.integer(slot(storage, Storage, "address"))
    thread_state = k.var(0)
    with k.when(table[Header.RELEASES_GIL] != 0):
        thread_state.set(python(k, "PyEval_SaveThread"))
    number, status = _walk_table(k, table, slots)
    with k.when(thread_state != 0):
        k.call(python_function("PyEval_RestoreThread"), thread_state)
    with py.when(status != 0):
        py.call(fail, py.number(number), py.number(status))
    py.give(py.constant(None))
