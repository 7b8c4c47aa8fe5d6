"""A studied call, ready to be repeated: check, run one program, and make the result."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NoReturn
from weakref import ref

from lamina.autodiff.tape.accumulation import lock_of
from lamina.base.signals import uninterrupted
from lamina.compiler.program import Program
from lamina.core.device import Accelerator
from lamina.core.dispatch import state
from lamina.core.errors import VALUE_ERRORS
from lamina.core.memory.storage import Storage
from lamina.core.recording.declarations import studying
from lamina.core.recording.undo import Journal
from lamina.core.tensor import Tensor
from lamina.transforms.replay.reach import Reading, reading_of
from lamina.transforms.replay.refusal import Line, Refusal

# In place of a result. Nothing has changed, and the Python has to run.
MISSED: Any = object()


class _Undoable:
    """Stands in for a recorder and a study, while counts and generators move on and say how to take that back."""

    def __init__(self, readable: list[ref[Storage]], given: list[Any]) -> None:
        self.journal, self._readable, self._given = Journal([None]), readable, given

    def advance(self, method: Callable[..., Any], owner: Any, arguments: Any, keywords: Any) -> Any:
        return method(owner, *arguments, **keywords)

    def read(self, tensor: Tensor, values_of: Callable[[Tensor], Any]) -> Any:
        """The program might have to write it first."""
        storage = tensor._storage
        is_given = any(x._storage is storage for x in self._given if isinstance(x, Tensor))
        if is_given or ref(storage) not in self._readable:
            self.execute()
        return values_of(tensor)

    def execute(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError("this does what it did not when it was studied")

    flush = made = execute


@dataclass(eq=False, slots=True, weakref_slot=True)
class Replay:
    """The functions are those of `script.py`."""

    check: Callable[[], Any]
    # What `check` needs, and for `explain`, what its guards are about.
    kept: list[Any]
    readings: list[Reading]
    # `fits(held, given)` makes the checks that the guards cannot, and adds the `.grad`s to `given`.
    fits: Callable[..., bool]
    # `advance(held, given)` gives the numbers, or None if they are not of the kind that was studied.
    advance: Callable[..., Any] | None
    # The storages that it may read, such as a learning rate's.
    read_early: list[ref[Storage]]
    # `prepare(held, given, numbers)` gives `made` and the program's arguments.
    prepare: Callable[..., Any]
    program: Program | None
    # `finish(held, given, numbers, made, created)` sets versions and `.grad`s, and gives the result.
    finish: Callable[..., Any]
    # Whether it changes anything; and `adds_to(held, given)`, which gives the tensors whose `.grad` it goes on from.
    has_effects: bool
    adds_to: Callable[..., Sequence[Any]] | None
    # The GPU to wait for, if the program checks values that the Python had read.
    waits_for: Accelerator | None
    last_read: Line | None
    # How often the program itself has failed, which costs far more than a guard that does.
    failures: int = 0

    def run(self, given: list[Any]) -> Any:
        if type(held := self.check()) is int:
            return MISSED
        if not self.has_effects:
            return self._run(held, given, ()) if self.fits(held, given) else MISSED
        with uninterrupted():  # a handler must not find the counts moved on and the weights not
            if self.adds_to is None or threading.active_count() == 1:
                return self._change(held, given)
            with ExitStack() as locks:
                for lock in sorted(set(map(lock_of, self.adds_to(held, given))), key=id):
                    locks.enter_context(lock)
                return self._change(held, given)

    def mismatch(self) -> Refusal | None:
        """What the call read that is no longer as it was."""
        if type(guard := self.check()) is not int or (reading := reading_of(self.readings, guard)).code is None:
            return None
        line = next(line for start, end, line in reading.code.co_lines() if start <= reading.offset < end)
        reason, advice = f"reads {reading.title}, which changes between calls", "keep it in a tensor, written in place"
        return Refusal(reason, advice, reading.code.co_filename, line or reading.code.co_firstlineno)

    def _change(self, held: tuple[Any, ...], given: list[Any]) -> Any:
        if not self.fits(held, given := [*given]):
            return MISSED
        undoable, result = _Undoable(self.read_early, given), MISSED
        try:
            numbers = () if self.advance is None else self._advanced(undoable, held, given)
            # A handler may have run since the first check, or a schedule may have changed what the Python reads.
            if numbers is not None and type(self.check()) is not int:
                result = self._run(held, given, numbers)
        finally:
            if result is MISSED:
                undoable.journal.undo(0, {})
        return result

    def _advanced(self, undoable: _Undoable, held: tuple[Any, ...], given: list[Any]) -> Any:
        assert self.advance is not None
        try:
            state.executor = studying.listener = undoable
            return self.advance(held, given)
        except Exception:  # the Python will meet it again, at its own line
            return None
        finally:
            state.executor = studying.listener = None

    def _run(self, held: tuple[Any, ...], given: list[Any], numbers: Any) -> Any:
        made, arguments = self.prepare(held, given, numbers)
        created: dict[int, Storage] = {}
        if (program := self.program) is not None:
            if self.waits_for is not None:
                self.waits_for.raise_late_errors()  # those of earlier work must not be taken for this program's
            if not (program.attempt(arguments, created) and (self.waits_for is None or _passes(self.waits_for))):
                self.failures += 1
                return MISSED
        return self.finish(held, given, numbers, made, created)


def _passes(gpu: Accelerator) -> bool:
    """After an error, a GPU has skipped every write to an existing tensor."""
    try:
        gpu.raise_late_errors()
    except VALUE_ERRORS:
        return False
    return True
