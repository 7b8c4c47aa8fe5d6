"""The recorder of `compile`: lazy evaluation, which puts plans off until a value is needed.

The Python runs whenever this does, so nothing that it decides can go stale. What it recorded is the key of a program.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import call
from typing import Any, TypeAlias

from lamina.base.signals import Delivery, deliver, intercepted, put_off, uninterrupted
from lamina.compiler.blocks import BlockRecorder
from lamina.compiler.early_checks import Verdict, early_check_for
from lamina.compiler.segment import Segment, replay
from lamina.compiler.try_blocks import Caller
from lamina.core import layout
from lamina.core.device import device as Device
from lamina.core.dispatch import execute_now, state
from lamina.core.memory.numpy_views import as_array
from lamina.core.memory.storage import ReorderedStorage, Storage, make_pending
from lamina.core.plan import Plan
from lamina.core.recording.blocks import BlockFunction
from lamina.core.recording.interrupts import SureBlock, handle_apart
from lamina.core.recording.undo import Journal
from lamina.core.tensor import Tensor, make_tensor

# run(segment, arguments, created) leaves the segment's live storages in `created`, by number. If it gives False,
# or raises `NotCompiled`, it has changed nothing, and the ops are to run one by one.
Run: TypeAlias = Callable[[Segment, list[Any], dict[int, Storage]], bool]

# Compilation takes time in proportion, so a longer stretch is cut here.
MAX_STEPS = 20_000

_TOO_LONG = "the program reached the limit on its number of ops"
_OTHER_DEVICE = "the next op is on another device"
_BAD_INDEX = "an op was about to fail"
_IN_TRY = "an op that may fail is in a try block"
_SHARED_WRITE = "an op writes memory that is shared with NumPy or DLPack"
_SHARED_READ = "an op reads much memory that is shared with NumPy or DLPack"

# Copying this much costs about as much as ending a program.
_CHEAP_COPY_BYTES = 1 << 18


class NotCompiled(Exception):
    """There is no program for a segment. The cause is raised once the ops have run without one."""


class _Unavailable(Exception):
    """An operand is pending outside this segment: reordered, on another thread, or for ever because it failed."""


class _NotCopied(Exception):
    """A shared operand is too large to be worth a copy, so the op must run before any more Python does."""


class _ThisThread(threading.local):
    # While it runs a segment, a thread waits for no other, since that one may be waiting for it.
    is_running = False


_thread = _ThisThread()


class LazyRecorder(BlockRecorder):
    """An executor that puts plans off. `run` is given each segment."""

    _on_write = staticmethod(make_pending)

    def __init__(self, run: Run) -> None:
        self.run = run
        # Why the latest segment was cut short, unless it was for a value.
        self.reason: str | None = None
        self._lock: Any = threading.RLock()  # another thread may read a pending tensor
        self._signals: list[Delivery] = []  # those that came while this thread held the lock
        self._thread: threading.Thread | None = None  # the one that is in `recording`
        self._caller: Caller | None = None
        self._flush: Callable[[], None] | None = None
        self._device: Device | None = None
        self._reset()
        self.journal = Journal(self._steps)
        self._begun = 0, 0, 0  # how many steps, arguments and created storages there were when the last step began

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
        try:
            early_check = plan.early_check
        except AttributeError:
            early_check = plan.early_check = early_check_for(plan)
        if early_check is not None and self._runs_at_once(early_check.verdict(operands, not self._steps)):
            return execute_now(plan, operands)
        try:
            with self._lock:
                try:
                    if (device := plan.schedule.device) is not self._device or len(self._steps) >= MAX_STEPS:
                        if self._steps:
                            self.flush(_TOO_LONG if device is self._device else _OTHER_DEVICE)
                        self._device = device
                    for x in operands[len(plan.operands) :]:
                        if x._storage.outsiders and x._storage.is_exposed:  # another library may read it at any moment
                            self.flush(_SHARED_WRITE)
                            return execute_now(plan, operands)
                    if (flush := self._flush) is None:
                        flush = self._flush = self.journal.flush = self.flush
                    self._begun = len(self._steps), len(self._arguments), len(self._created)
                    return self._record(plan, operands, flush)
                except _Unavailable:
                    self._drop_unfinished_step()
                except _NotCopied:
                    self._drop_unfinished_step()
                    self.flush(_SHARED_READ)
                    return execute_now(plan, operands)
                except BaseException:
                    self._drop_unfinished_step()
                    raise
        finally:
            if self._signals:
                self._deliver_signals()
        for x in operands:
            if isinstance(x, Tensor) and type(x._storage) is ReorderedStorage:
                return self.execute(plan, self._in_eager_order(plan, operands))
        for x in operands:
            if isinstance(x, Tensor):
                x._storage.address  # noqa: B018  (outside the lock, which the other thread may need)
        return self.execute(plan, operands)

    def record_block(self, key: Hashable, function: BlockFunction, operands: Sequence[Any]) -> list[Any] | None:
        """See `core/recording/blocks.py`. Ops that would end the segment, or run at once, are left to `execute`."""
        try:
            with self._lock:
                if (block := self._block_for(key, function, operands := list(operands))) is None:
                    return None
                is_elsewhere = self._steps and block.device is not self._device
                if not block.steps or is_elsewhere or len(self._steps) + len(block.steps) > MAX_STEPS:
                    return None
                self._begun = len(self._steps), len(self._arguments), len(self._created)
                try:
                    table = self._table(block, operands)
                    if not all(map(self._puts_off, block.verdicts(table, not self._steps))):
                        return None
                    self._device = block.device
                    flush = self._flush = self.journal.flush = self._flush or self.flush
                    return self._append(block, table, flush)
                except _NotCopied:
                    return None
                except BaseException:
                    self._drop_unfinished_step()
                    raise
        finally:
            if self._signals:
                self._deliver_signals()

    def _puts_off(self, verdict: Verdict) -> bool:
        if verdict is Verdict.MAY_FAIL:
            return self._caller is None or not self._caller.has_entered_try()
        return verdict is Verdict.DEFER

    def _runs_at_once(self, verdict: Verdict) -> bool:
        """If it is for the sake of the op's error, what was recorded before it runs first."""
        if self._puts_off(verdict):
            return False
        if verdict is not Verdict.RUN:
            self.flush(_BAD_INDEX if verdict is Verdict.FAILS else _IN_TRY)
        return True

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

    def _on_pending_elsewhere(self) -> None:
        raise _Unavailable

    def _snapshot(self, x: Tensor, plan: Plan) -> tuple[Storage, int]:
        """A private copy of memory that another library may write before the program runs, and the offset in it."""
        spec, low, high = x._spec, 0, x._spec.nbytes
        if high > max(_CHEAP_COPY_BYTES, sum([nbytes for _, nbytes in plan.fresh])):
            raise _NotCopied
        if not spec.is_row_major:
            low, high = (bound * spec.dtype.itemsize for bound in layout.span(spec.shape, spec.strides))
        copy = x.device.backend.allocator(high - low)()
        if (memory := copy.device_memory) is not None:
            memory.copy(x._storage.address + x._offset + low, copy.address, high - low)
        elif high - low <= 2 * spec.numel * spec.dtype.itemsize:
            ctypes.memmove(copy.address, x._storage.address + x._offset + low, high - low)
        else:  # the gaps are left untouched
            as_array(make_tensor(copy, -low, spec))[...] = as_array(x)
        return copy, -low

    def _drop_unfinished_step(self) -> None:
        """Forget the arguments and storages that no recorded step has."""
        with self._lock:
            steps, arguments, created = self._begun
            if len(self._steps) > steps:
                return
            for x in self._arguments[arguments:]:
                if isinstance(x, Tensor) and (known := self._existing.get(x._storage)) is not None:
                    known.pop(x._offset, None)
                    if not known:
                        self._settle([x._storage])
                        self._written.pop(x._storage, None)
                        del self._existing[x._storage]
            del self._arguments[arguments:], self._created[created:]
            self._flush = self._flush if self._steps else None

    def _settle(self, written: Iterable[Storage]) -> None:
        for storage in written:
            if getattr(storage, "flush", None) is self._flush is not None:  # another thread may have written it since
                storage.__class__ = Storage

    def flush(self, reason: str | None = None) -> None:
        """Run what was recorded. Signals wait for that, or tensors that the caller already holds would get no value."""
        if _thread.is_running:
            return
        try:
            # The lock is re-entrant, and taking it twice costs less than a `nullcontext`.
            with self._lock if self._intercepts() or not self._steps else uninterrupted(), self._lock:
                if self._steps:
                    self._run_segment(reason)
        finally:
            if self._signals:
                self._deliver_signals()

    def _run_segment(self, reason: str | None) -> None:
        live = {storage.number: storage for storage in filter(None, map(call, self._created))}
        segment, arguments, journal = self._segment(live), self._arguments, self.journal
        self._settle(changed := self._written)
        self._flush = None  # what is pending now and stays so has failed, and is no part of the next segment
        self.reason = reason
        self._reset()
        self.journal, self._begun = Journal(self._steps), (0, 0, 0)
        created: dict[int, Storage] = {}
        failed = [0]  # the step that raised, which is the first one unless more is known
        executor, state.executor, _thread.is_running = state.executor, None, True
        try:
            try:
                has_run = self.run(segment, arguments, created)
            except NotCompiled as error:
                _replay(segment, arguments, created, journal, failed)
                raise error.__cause__ from None  # type: ignore[misc]
            if has_run:
                failed.clear()
            else:
                _replay(segment, arguments, created, journal, failed)
        finally:
            _thread.is_running = False
            for each in changed:  # another thread may have packed it since the write was recorded
                each.writes += 1
            for number, computed in created.items():
                if number in live:
                    live[number].settle(computed)
            try:
                if failed:
                    journal.undo(failed[0], created)
            finally:
                state.executor = executor

    def _intercepts(self) -> bool:
        return self._thread is threading.current_thread()

    def _relay(self, handler: Any, number: int, frame: Any) -> None:
        """A handler must not meet a step that is half recorded, or a segment that is half run."""
        if self._lock._is_owned():
            put_off(self._signals, partial(handle_apart, handler), number, frame)
        else:
            handle_apart(handler, number, frame)

    def _deliver_signals(self) -> None:
        if not self._lock._is_owned():
            deliver(self._signals)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record in this block, and flush at its end, whether or not it raises."""
        with SureBlock(intercepted(self._relay)):
            outer, state.executor, is_abandoned = state.executor, self, False
            try:
                self._thread, self._caller = threading.current_thread(), Caller()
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
                try:
                    if not is_abandoned:
                        self.flush()
                finally:
                    self._thread = self._caller = None


def _replay(
    segment: Segment, arguments: list[Any], created: dict[int, Storage], journal: Journal, failed: list[int]
) -> None:
    """Run a segment op by op, keeping what the journal may need. `failed` is left with the step that raised."""
    failed.clear()
    replay(segment._replace(live=(*segment.live, *journal.needed())), arguments, created, on_failure=failed.append)
