"""The thread pool. Its threads live in generated code, and enter the interpreter only for `for_each`.

A job is a kernel and a number of chunks. Every thread, the caller too, claims chunks from one atomic ticket, and the
caller waits for chunks and never for workers: a worker that the system has put aside then delays nothing. Even
threads claim from the front and odd ones from the back, so that each tends to meet the data that it wrote last time.
"""

from __future__ import annotations

import ctypes
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from lamina.base import system
from lamina.core.dispatch import forget_plans
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.ir import i32, i64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

MAX_THREADS = 512

# The ticket holds the first unclaimed chunk, one past the last, and how many threads may take part.
_CHUNK_BITS = 24
MAX_CHUNKS = (1 << _CHUNK_BITS) - 1

# Words of the pool's state. Those that threads contend for have a cache line each.
_TICKET, _UNFINISHED, _BUSY = 0, 16, 32
_KERNEL, _OPERANDS, _PARAMS, _SCRATCH, _SCRATCH_BYTES, _CHUNKS, _STATUS = range(48, 55)
_WORKERS, _WORKER_WORDS = 64, 16
_STATE, _NUMBER, _ASLEEP, _LOCK = range(4)

# A worker spins for some ten milliseconds, which outlasts the Python between two programs, and then sleeps.
_SPINS_PER_YIELD, _SPINS_BEFORE_SLEEP = 256, 1 << 19

_Chunk, _Job = (ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count) for count in (4, 8))


def _has_work(ticket: Value, thread: Value | int) -> Value:
    return ((ticket & MAX_CHUNKS) < ((ticket >> _CHUNK_BITS) & MAX_CHUNKS)) & (thread < (ticket >> 2 * _CHUNK_BITS))


def _work(k: Builder, state: Pointer, thread: Value) -> None:
    """Run chunks until there are none to claim. A job's fields are valid for whoever holds one of its chunks."""
    with k.forever():
        ticket = (state + _TICKET).atomic_load()
        k.break_if(~_has_work(ticket, thread))
        from_back = (thread & 1) == 1
        with k.when((state + _TICKET).atomic_replace(ticket, ticket + k.select(from_back, -1 << _CHUNK_BITS, 1))):
            claimed, chunks = k.select(from_back, (ticket >> _CHUNK_BITS) - 1, ticket) & MAX_CHUNKS, state[_CHUNKS]
            # The second half is turned round, so that those who claim from the back also go forwards through memory.
            chunk = k.select(claimed < chunks >> 1, claimed, (chunks >> 1) + chunks - 1 - claimed)
            scratch = state[_SCRATCH] + thread * state[_SCRATCH_BYTES]
            status = k.call(state[_KERNEL], state[_OPERANDS], state[_PARAMS], chunk, scratch, result=i64)
            with k.when(status != 0):
                (state + _STATUS).atomic_swap(status)
            (state + _UNFINISHED).atomic_add(-1)


def _spin(k: Builder, spins: Value) -> None:
    k.pause()
    with k.when(spins % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1):
        k.call(system.yield_function(), result=i32)


@kernel
def _worker(k: Builder) -> None:
    me = k.pointer(i64)
    state, thread, spins = me[_STATE].as_pointer(i64), me[_NUMBER], k.var(0)
    with k.forever():
        with k.when(_has_work((state + _TICKET).atomic_load(), thread)):
            _work(k, state, thread)
            spins.set(0)
        _spin(k, spins)
        spins += 1
        with k.when(spins > _SPINS_BEFORE_SLEEP):
            spins.set(0)
            (me + _ASLEEP).atomic_swap(1)
            # Whoever clears the flag owes a release of the lock, unless it is this thread, which saw a late job.
            must_wait = k.var(~_has_work((state + _TICKET).atomic_load(), thread))
            with k.when(~must_wait):
                must_wait.set((me + _ASLEEP).atomic_swap(0) == 0)
            with k.when(must_wait):
                k.call(system.python_function("PyThread_acquire_lock"), me[_LOCK], k.constant(1, i32), result=i32)


@kernel
def run_job(k: Builder) -> None:
    """Run every chunk of a kernel, and return a failing one's status, or 0. Each thread gets its own scratch."""
    state = k.pointer(i64)
    function, operands, params, chunks, threads, scratch, scratch_bytes = (k.argument() for _ in range(7))
    is_mine = k.var(k.constant(False, ir.boolean))
    with k.when(threads > 1):
        is_mine.set((state + _BUSY).atomic_replace(0, 1))
    with k.when(~is_mine):  # small work, or another Python thread has the pool
        for chunk in k.loop(chunks):
            status = k.call(function, operands, params, chunk, scratch, result=i64)
            with k.when(status != 0):
                k.finish(status)
        k.finish(k.constant(0))

    job: list[Value | int] = [function, operands, params, scratch, scratch_bytes, chunks, 0]
    for word, value in enumerate(job, _KERNEL):
        state[word] = value
    state[_UNFINISHED] = chunks
    (state + _TICKET).atomic_swap(((threads << _CHUNK_BITS) | chunks) << _CHUNK_BITS)
    for thread in k.loop(1, threads):
        worker = state + (_WORKERS + thread * _WORKER_WORDS)
        with k.when((worker + _ASLEEP).atomic_load() == 1), k.when((worker + _ASLEEP).atomic_swap(0) == 1):
            k.call(system.python_function("PyThread_release_lock"), worker[_LOCK])
    _work(k, state, k.constant(0))
    spins = k.var(0)
    with k.forever():
        k.break_if((state + _UNFINISHED).atomic_load() == 0)
        _spin(k, spins)
        spins += 1
    status = state[_STATUS]
    (state + _BUSY).atomic_swap(0)
    k.finish(status)


def _default_count() -> int:
    cores, setting = system.usable_cores(), os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if setting.isdecimal() and int(setting) > 0:
        return min(int(setting), MAX_THREADS)
    if setting:
        warnings.warn(f"OMP_NUM_THREADS={setting} is not a positive integer; using {cores} threads", stacklevel=2)
    return min(cores, MAX_THREADS)


class ThreadPool:
    """Workers start when a plan first needs them. The state is never freed, since they outlive the interpreter."""

    def __init__(self) -> None:
        self._words = (ctypes.c_int64 * (_WORKERS + MAX_THREADS * _WORKER_WORDS))()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._words))
        self.address = ctypes.addressof(self._words)
        self._count = 0
        self._forget_workers()
        system.on_fork(in_child=self._after_fork)

    def _forget_workers(self) -> None:
        ctypes.memset(self._words, 0, ctypes.sizeof(self._words))
        self._started, self._starting = 1, threading.Lock()

    def _after_fork(self) -> None:
        self._forget_workers()
        forget_plans()  # so that the next plan starts workers again

    @property
    def count(self) -> int:
        """How many threads share a job, the caller among them."""
        self._count = self._count or _default_count()
        return self._count

    def resize(self, count: int) -> None:
        self._count = count
        forget_plans()

    def start(self, count: int) -> None:
        if count <= self._started:
            return
        code = _worker().keep_forever()

        def call(name: str, *arguments: int) -> int:
            signature = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *[ctypes.c_ssize_t] * len(arguments))
            return signature(system.python_function(name).address)(*arguments)

        with self._starting:
            while self._started < count:
                number, lock = self._started, call("PyThread_allocate_lock")
                self._started += 1
                call("PyThread_acquire_lock", lock, 1)
                word = _WORKERS + number * _WORKER_WORDS
                self._words[word : word + 4] = [self.address, number, 0, lock]
                # If the system refuses a thread, the others claim its share.
                call("PyThread_start_new_thread", code, self.address + 8 * word)

    def for_each(self, function: Callable[[Any], None], items: Sequence[Any], threads: int) -> None:
        """Share out the calls of a Python function that releases the GIL.

        Other threads would do no good: they would wait for the cores on which the workers spin.
        """
        unclaimed, errors = iter(items), []

        def work(*_: int) -> int:
            try:
                for item in unclaimed:
                    function(item)
            except BaseException as error:  # it cannot pass through generated code
                errors.append(error)
            return 0

        if (threads := min(threads, len(items))) > 1:
            self.start(threads)
            chunk, job = _Chunk(work), run_job()
            _Job(job.address)(self.address, ctypes.cast(chunk, ctypes.c_void_p).value, 0, 0, threads, threads, 0, 0)
        if errors:
            raise errors[0]
        for item in unclaimed:
            function(item)


pool = ThreadPool()


def get_num_threads() -> int:
    """How many threads the `cpu` device uses: `OMP_NUM_THREADS` if it is set, or else the cores that it may use."""
    return pool.count


def set_num_threads(count: int, /) -> None:
    """Set how many threads the `cpu` device uses. No result depends on it."""
    if not isinstance(count, int) or not 1 <= count <= MAX_THREADS:
        raise RuntimeError(f"set_num_threads: expected an integer from 1 to {MAX_THREADS}, got {count!r}")
    pool.resize(count)
