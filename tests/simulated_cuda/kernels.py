"""Run the LLVM IR that was printed for NVPTX on this processor, with a coroutine for each thread of a group.

Every access to global or shared memory is checked for its bounds and its alignment, since either fault is fatal on a
GPU. Shared memory starts as NaNs.
"""

import ctypes
import mmap
import re

import numpy as np

from lamina.base.system import NativeFunction, c_function
from lamina.kernel import jit
from lamina.kernel.ir import Function, address, i32, i64, u8
from lamina.kernel.target import host_target

MOST_THREADS, SHARED_BYTES = 1024, 48 << 10
# Room for a `ucontext_t`, and the words of it that give its stack. Stacks of a round size would share cache sets.
_SAVED_BYTES, _STACK_BYTES, _STACK, _STACK_SIZE = 8 << 10, (64 << 10) + 320, 2, 4
_GROUP, _THREAD, _WAITS, _ENTRY, _FAULT, _SPARE = range(6)

_BAD_ACCESS, _PARTED = 1, 2
FAULTS = (None, "an access is out of bounds or not aligned", "a group's threads do not all meet at a barrier")

_state = np.zeros(8, np.int64)
_arguments, _bounds = np.zeros(1024, np.uint64), np.zeros((1024, 2), np.int64)
_shared = np.zeros(SHARED_BYTES // 16, np.longdouble)
# NumPy would ask for huge pages, and most of this is never touched.
_threads = np.frombuffer(mmap.mmap(-1, (MOST_THREADS + 1) * (_SAVED_BYTES + _STACK_BYTES), mmap.MAP_PRIVATE), np.uint8)


def _at(k, array, type=i64):
    return k.constant(array.ctypes.data).as_pointer(type)


def _saved(k, thread):
    """Where a thread's registers are kept, before its stack. Number -1 is the scheduler."""
    return _at(k, _threads, u8) + (thread + 1) * (_SAVED_BYTES + _STACK_BYTES)


@jit.kernel
def _switch(k, resume):
    """`swapcontext` would do, but makes a system call each time."""
    leaving, entering = k.argument(address), k.argument(address)
    with k.when(k.call(c_function("_setjmp"), leaving, result=i32) == 0):
        k.call(c_function(resume), entering, 1)


@jit.kernel
def _pause(k):
    """At the barrier of some number, or with 0 at the kernel's end."""
    state = _at(k, _state)
    state[_WAITS] = k.argument(i64)
    k.call(_switch("_longjmp"), _saved(k, state[_THREAD]), _saved(k, -1))


@jit.kernel
def _coroutine(k):
    with k.forever():
        k.call(_pause(), 0)
        k.call(_at(k, _state)[_ENTRY])


@jit.kernel
def _start_coroutines(k):
    coroutine = k.argument(i64)
    for thread in k.loop(MOST_THREADS):
        _at(k, _state)[_THREAD], context = thread, _saved(k, thread)
        k.call(c_function("getcontext"), context)
        words = context.cast(i64)
        words[_STACK], words[_STACK_SIZE] = (context + _SAVED_BYTES).address.to(i64), _STACK_BYTES
        k.call(c_function("makecontext"), context, coroutine, 0)
        k.call(_switch("setcontext"), _saved(k, -1), context)


@jit.kernel
def _guard(k):
    place, size, bounds, state = k.argument(i64), k.argument(i64), k.pointer(i64), _at(k, _state)
    with k.when((place < bounds[0]) | (place + size > bounds[1]) | (place & (size - 1) != 0)):
        state[_FAULT] = _BAD_ACCESS
        k.finish((state + _SPARE).address)
    k.finish(place.to(address))


@jit.kernel
def _grid(k):
    """Each thread in turn runs up to its next barrier, until all have ended. Odd groups go backwards, to show races."""
    entry, groups, threads, shared_bytes = (k.argument(i64) for _ in range(4))
    state, waits = _at(k, _state), k.array(i64, MOST_THREADS)
    state[_ENTRY] = entry
    for group in k.loop(groups):
        state[_GROUP] = group
        k.call(c_function("memset"), _at(k, _shared), 255, shared_bytes)
        k.call(c_function("memset"), waits, 1, 8 * threads)
        with k.forever():
            waiting = k.var(0)
            for turn in k.loop(threads):
                thread = k.select(group & 1 == 0, turn, threads - 1 - turn)
                with k.when(waits[thread] != 0):
                    state[_THREAD] = thread
                    k.call(_switch("_longjmp"), _saved(k, -1), _saved(k, thread))
                    waits[thread] = state[_WAITS]
                    waiting += state[_WAITS]
            for thread in k.loop(threads):
                with k.when(waits[thread] != waits[0]):
                    state[_FAULT] = _PARTED
            k.break_if(waiting == 0)


ctypes.PYFUNCTYPE(None, ctypes.c_int64)(_start_coroutines().keep_forever())(_coroutine().keep_forever())
_run_grid = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 4)(_grid().keep_forever())
_ARRAYS = {"state": _state, "arguments": _arguments, "bounds": _bounds, "shared": _shared}
_CALLEES = {name: NativeFunction(name, array.ctypes.data) for name, array in _ARRAYS.items()}
_CALLEES |= {"barrier": _pause(), "guard": _guard()}

_HEAD = re.compile(r"define ptx_kernel void @\w+\((.*)\)")
_SHARED = re.compile(r"(@shared\d+) = internal addrspace\(3\) global \[(\d+) x i8\]")
_ACCESS = re.compile(r"(load(?: atomic)?|store|atomicrmw \w+|cmpxchg) (.*?)ptr (%v\d+)(.*)")
_TYPE = re.compile(r"\b(i8|i16|i32|i64|half|float|double)\b")
_SIZES = {"i8": 1, "i16": 2, "half": 2, "i32": 4, "float": 4, "i64": 8, "double": 8}


def _for_the_host(source):
    """The module with one function `entry`, which reads its arguments from memory; and its bytes of shared memory."""
    lines, offsets, roots, shared_bytes = [], {}, {}, 0
    for name, size in _SHARED.findall(source):
        offsets[name] = low, high = shared_bytes, shared_bytes + int(size)
        ends = ", ".join(f"ptr getelementptr (i8, ptr @shared, i64 {offset})" for offset in (low, high))
        lines.append(f"{name} = internal constant [2 x ptr] [{ends}]")
        shared_bytes = high + -high % 16
    for number, line in enumerate(source.splitlines()):
        result, _, value = line.partition(" = ")
        if line.startswith(("target", "!", "@shared")) or (line.startswith("declare") and "nvvm" in line):
            continue
        if head := _HEAD.match(line):
            lines.append("define void @entry() {")
            for n, (type, name) in enumerate(re.findall(r"(\w+) (%v\d+)", head[1])):
                lines.append(f"{name} = load {type}, ptr getelementptr (i64, ptr @arguments, i64 {n})")
                roots[name] = f"getelementptr (i64, ptr @bounds, i64 {2 * n})"
            continue
        if line == "}":
            roots = {}
        elif "sreg" in line:
            line = (
                f"{result} = load i32, ptr getelementptr (i64, ptr @state, i64 {_THREAD if '.tid' in line else _GROUP})"
            )
        elif "nvvm.barrier0" in line:
            line = f"call void @barrier(i64 {number})"
        elif value.startswith("addrspacecast"):
            roots[result] = name = value.split()[3]
            line = f"{result} = getelementptr i8, ptr @shared, i64 {offsets[name][0]}"
        elif value.startswith("getelementptr") and (base := value.split()[3].rstrip(",")) in roots:
            roots[result] = roots[base]
        elif (access := _ACCESS.search(line)) and access[3] in roots:
            size = _SIZES[_TYPE.search(access[2] + access[4])[1]]
            lines.append(f"%safe{number} = call ptr @guard(ptr {access[3]}, i64 {size}, ptr {roots[access[3]]})")
            line = line.replace(f"ptr {access[3]}", f"ptr %safe{number}")
        lines.append(line)
    lines += ["declare void @barrier(i64)", "declare ptr @guard(ptr, i64, ptr)"]
    lines += [f"@{name} = external global i8" for name in _ARRAYS]
    return "\n".join([f'target triple = "{host_target().triple}"', *lines]), shared_bytes


class HostKernel:
    def __init__(self, source):
        (text, self.shared_bytes), machine = _for_the_host(source), jit._machine(host_target())
        with jit._lock:
            self._library = jit._link(
                Function("entry", callees=_CALLEES), machine.emit_object(jit.optimized(text, machine))
            )

    def run(self, groups, threads, arguments, bounds):
        """Gives one of `FAULTS`."""
        _state[_FAULT], _arguments[: len(arguments)], _bounds[: len(bounds)] = 0, arguments, bounds
        _run_grid(self._library.address, groups, threads, self.shared_bytes)
        return FAULTS[_state[_FAULT]]
