"""Recording plans instead of running them, until a value is needed.

The Python runs on every call, so nothing that it decides can go stale. What it recorded is the key of a program.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

from lamina.compiler.segment import Segment
from lamina.core import layout
from lamina.core.device import device as Device
from lamina.core.dispatch import execute_now, state
from lamina.core.host import as_array
from lamina.core.plan import Plan, results_from
from lamina.core.storage import PendingStorage, ReorderedStorage, Storage, make_pending
from lamina.core.tensor import Tensor, make_tensor
from lamina.kernel.system import uninterrupted

# run(segment, arguments, created) leaves the segment's live storages in `created`, by number.
Run: TypeAlias = Callable[[Segment, list[Any], dict[int, Storage]], None]

# Compilation takes time in proportion, so a longer stretch is cut here.
MAX_STEPS = 20_000

_TOO_LONG = "the program reached the limit on its number of ops"
_OTHER_DEVICE = "the next op is on another device"
_SHARED_WRITE = "an op writes memory that is shared with NumPy or DLPack"


class _Unavailable(Exception):
    """An operand is pending outside this segment: on another thread, or for ever because it failed."""


class _ThisThread(threading.local):
    # While it runs a segment, a thread waits for no other, since that one may be waiting for it.
    is_running = False


_thread = _ThisThread()
_new = object.__new__


class Recorder:
    """An executor that puts plans off. `run` is given each segment."""

    def __init__(self, run: Run) -> None:
        self.run = run
        # Why the latest segment was cut short, unless it was for a value.
        self.reason: str | None = None
        self._lock = threading.RLock()  # another thread may read a pending tensor
        self._flush: Callable[[], None] | None = None
        self._device: Device | None = None
        self._reset()

    def _reset(self) -> None:
        self._steps: list[tuple[Any, ...]] = []
        self._arguments: list[Any] = []
        self._created: list[weakref.ref[PendingStorage]] = []
        self._existing: dict[Storage, dict[int, int]] = {}  # each storage's arguments, by offset
        self._written: dict[Storage, None] = {}

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
        for x in operands:
            if isinstance(x, Tensor) and type(x._storage) is ReorderedStorage:
                operands = self._in_eager_order(plan, operands)
                break
        try:
            return self._record(plan, operands)
        except _Unavailable:
            self._drop_unfinished_step()
        except BaseException:
            self._drop_unfinished_step()
            raise
        for x in operands:
            if isinstance(x, Tensor):
                x._storage.address  # noqa: B018  (outside the lock, which the other thread may need)
        return self.execute(plan, operands)

    def _in_eager_order(self, plan: Plan, operands: Sequence[Any]) -> list[Any]:
        """Record the copies that reordered operands stand for. A destination needs its own memory, so it gets it."""
        for x in operands[len(plan.operands) :]:
            if type(x._storage) is ReorderedStorage:
                x._storage.address  # noqa: B018
        restored = list(operands)
        for position, x in enumerate(operands):
            if (
                isinstance(x, Tensor)
                and type(x._storage) is ReorderedStorage
                and type(owner := x._storage.owner) is tuple
            ):
                restored[position] = make_tensor(self.execute(owner[0], owner[1:])._storage, x._offset, x._spec)
        return restored

    def _record(self, plan: Plan, operands: Sequence[Any]) -> Any:
        schedule = plan.schedule
        with self._lock:
            if schedule.device is not self._device or len(self._steps) >= MAX_STEPS:
                self.flush(_TOO_LONG if schedule.device is self._device else _OTHER_DEVICE)
                self._device = schedule.device
            destinations = operands[len(plan.operands) :]
            for x in destinations:
                if x._storage.is_shared:  # another library may read it at any moment
                    self.flush(_SHARED_WRITE)
                    return execute_now(plan, operands)
            flush = self._flush = self._flush or self.flush
            step: list[Any] = [plan]
            arguments, existing = self._arguments, self._existing
            for x in operands:
                if type(x) is float or not isinstance(x, Tensor):
                    step.append(len(arguments))
                    arguments.append(x)
                elif type(storage := x._storage) is PendingStorage and storage.flush is flush and storage.number >= 0:
                    step.append((storage.number, x._offset))
                elif (known := existing.get(storage)) and x._offset in known:
                    step.append(known[x._offset])
                else:
                    step.append(self._new_argument(_snapshot(x) if storage.is_shared else x))
            for x in destinations:
                if (storage := x._storage) in existing:
                    self._written[storage] = None
                    make_pending(storage, flush)
            sources, created = [*operands], self._created
            for spec, nbytes in plan.fresh:  # `pending_storage` and `make_tensor`, spelled out
                result = _new(Tensor)
                result._storage = result._counter = storage = _new(PendingStorage)
                result._offset = storage.version = storage.writes = 0
                result._spec = spec
                result._history = None
                storage.nbytes = nbytes
                storage.flush = flush
                storage.is_shared = False
                storage.number = len(created)
                created.append(weakref.ref(storage))
                sources.append(result)
            self._steps.append(tuple(step))  # last, since this is what makes the rest count
        if destinations:
            return None
        results = results_from(sources, plan.results, plan.is_all_new)
        return results if plan.has_many_results else results[0]

    def _new_argument(self, x: Tensor) -> int:
        storage, number = x._storage, len(self._arguments)
        if storage in self._existing:
            self._existing[storage][x._offset] = number
        elif isinstance(storage, PendingStorage):
            raise _Unavailable
        else:
            self._existing[storage] = {x._offset: number}
        self._arguments.append(make_tensor(storage, x._offset, x._spec))  # `x.data = ...` must not reach it
        return number

    def _drop_unfinished_step(self) -> None:
        """Forget the arguments and storages that no recorded step has."""
        with self._lock:
            count = 1 + max([x for step in self._steps for x in step if type(x) is int], default=-1)
            del self._arguments[count:], self._created[sum([len(step[0].fresh) for step in self._steps]) :]
            for storage, known in list(self._existing.items()):
                self._existing[storage] = {offset: number for offset, number in known.items() if number < count}
                if not self._existing[storage]:
                    self._settle([storage])
                    self._written.pop(storage, None)
                    del self._existing[storage]
            self._flush = self._flush if self._steps else None

    def _settle(self, written: Iterable[Storage]) -> None:
        for storage in written:
            if getattr(storage, "flush", None) is self._flush is not None:  # another thread may have written it since
                storage.__class__ = Storage

    def flush(self, reason: str | None = None) -> None:
        """Run what was recorded. Ctrl-C waits for that, or tensors that the caller already holds would get no value."""
        if _thread.is_running:
            return
        with self._lock, uninterrupted() if self._steps else nullcontext():
            if not self._steps:
                return
            live = {number: storage for number, ref in enumerate(self._created) if (storage := ref()) is not None}
            groups = [self._existing[storage] for storage in self._written]
            written = [tuple([(n, offset - next(iter(group))) for offset, n in group.items()]) for group in groups]
            segment, arguments = Segment(tuple(self._steps), tuple(live), tuple(written)), self._arguments
            self._settle(changed := self._written)
            self._flush = None  # what is pending now and stays so has failed, and is no part of the next segment
            self.reason = reason
            self._reset()
            created: dict[int, Storage] = {}
            executor, state.executor, _thread.is_running = state.executor, None, True
            try:
                self.run(segment, arguments, created)
            finally:
                state.executor, _thread.is_running = executor, False
                for each in changed:  # another thread may have packed it since the write was recorded
                    each.writes += 1
                for number, computed in created.items():
                    if number in live:
                        live[number].settle(computed)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record in this block, and flush at its end, whether or not it raises."""
        outer, state.executor, is_abandoned = state.executor, self, False
        try:
            if outer is not None:
                outer.flush()
            yield
        except GeneratorExit:
            # Ctrl-C may have left this generator to the collector, where a call could swallow the next Ctrl-C.
            # What is pending runs when it is read.
            is_abandoned = True
            raise
        finally:
            if state.executor is self:
                state.executor = outer
            if not is_abandoned:
                self.flush()


def _snapshot(x: Tensor) -> Tensor:
    """A private copy of memory that another library may write before the program runs, with the same strides."""
    spec = x._spec
    low, high = (bound * spec.dtype.itemsize for bound in layout.span(spec.shape, spec.strides))
    copy = x.device.backend.allocator(high - low)()
    if (memory := copy.device_memory) is not None:
        memory.copy(x._storage.address + x._offset + low, copy.address, high - low)
    elif high - low <= 2 * spec.numel * spec.dtype.itemsize:
        ctypes.memmove(copy.address, x._storage.address + x._offset + low, high - low)
    else:  # the gaps are left untouched
        as_array(make_tensor(copy, -low, spec))[...] = as_array(x)
    return make_tensor(copy, -low, spec)
