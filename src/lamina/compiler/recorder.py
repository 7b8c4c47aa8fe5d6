"""Recording plans instead of running them, until a value is needed.

The Python runs on every call, so nothing that it decides can go stale. What it recorded is the key of a program.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from lamina.compiler.segment import Segment
from lamina.core import layout
from lamina.core.device import device as Device
from lamina.core.dispatch import execute_now, state
from lamina.core.host import as_array
from lamina.core.plan import Plan, results_from
from lamina.core.storage import PendingStorage, Storage, make_pending, pending_storage
from lamina.core.tensor import Tensor, make_tensor

# run(segment, arguments, created) leaves the segment's live storages in `created`, by number.
Run: TypeAlias = Callable[[Segment, list[Any], dict[int, Storage]], None]

# Compilation takes time in proportion, so a longer stretch is cut here.
MAX_STEPS = 20_000
_EXISTING = -1

_TOO_LONG = "the program reached the limit on its number of ops"
_OTHER_DEVICE = "the next op is on another device"
_SHARED_WRITE = "an op writes memory that is shared with NumPy or DLPack"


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
        self._written: list[Any] = []

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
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
                if not isinstance(x, Tensor):
                    step.append(len(arguments))
                    arguments.append(x)
                elif type(storage := x._storage) is PendingStorage and storage.flush is flush and storage.number >= 0:
                    step.append((storage.number, x._offset))
                elif (known := existing.get(storage)) and x._offset in known:
                    step.append(known[x._offset])
                else:
                    step.append(self._new_argument(_snapshot(x) if storage.is_shared else x))
            self._steps.append(tuple(step))
            for x in destinations:
                if type(storage := x._storage) is not PendingStorage:
                    make_pending(storage, flush)
                    storage.number = _EXISTING
                    self._written.append(storage)
            if destinations:
                return None
            sources, created = [*operands], self._created
            for spec, nbytes in plan.fresh:
                storage = pending_storage(nbytes, flush)
                storage.number = len(created)
                created.append(weakref.ref(storage))
                sources.append(make_tensor(storage, 0, spec))
        results = results_from(sources, plan.results, plan.is_all_new)
        return results if plan.has_many_results else results[0]

    def _new_argument(self, x: Tensor) -> int:
        storage, number = x._storage, len(self._arguments)
        if storage in self._existing:
            self._existing[storage][x._offset] = number
        else:
            storage.address  # noqa: B018  (it may be pending on another thread)
            self._existing[storage] = {x._offset: number}
        self._arguments.append(make_tensor(storage, x._offset, x._spec))  # `x.data = ...` must not reach it
        return number

    def flush(self, reason: str | None = None) -> None:
        with self._lock:
            if not self._steps:
                return
            live = {number: storage for number, ref in enumerate(self._created) if (storage := ref()) is not None}
            groups = [self._existing[storage] for storage in self._written]
            written = [tuple([(n, offset - next(iter(group))) for offset, n in group.items()]) for group in groups]
            segment, arguments = Segment(tuple(self._steps), tuple(live), tuple(written)), self._arguments
            for storage in self._written:
                storage.settle()
            self._flush = None  # what is pending now and stays so has failed, and is no part of the next segment
            self.reason = reason
            self._reset()
            created: dict[int, Storage] = {}
            executor, state.executor = state.executor, None
            try:
                self.run(segment, arguments, created)
            finally:
                state.executor = executor
                for number, computed in created.items():
                    if number in live:
                        live[number].settle(computed)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record in this block, and flush at its end, whether or not it raises."""
        outer, state.executor = state.executor, self
        try:
            if outer is not None:
                outer.flush()
            yield
        finally:
            state.executor = outer
            self.flush()


def _snapshot(x: Tensor) -> Tensor:
    """A private copy of memory that another library may write before the program runs, with the same strides."""
    spec = x._spec
    low, high = (bound * spec.dtype.itemsize for bound in layout.span(spec.shape, spec.strides))
    copy = x.device.backend.allocator(high - low)()
    if high - low <= 2 * spec.numel * spec.dtype.itemsize:
        ctypes.memmove(copy.address, x._storage.address + x._offset + low, high - low)
    else:  # the gaps are left untouched
        as_array(make_tensor(copy, -low, spec))[...] = as_array(x)
    return make_tensor(copy, -low, spec)
