"""Studying a call: recording it as ever, while finding out whether a replay could stand for it."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

from lamina.autodiff.tape.nodes import watchers
from lamina.base.signals import put_off
from lamina.base.system import on_fork
from lamina.base.user_code import LAMINA, package_of
from lamina.compiler.lazy_recorder import LazyRecorder, Run
from lamina.compiler.options import Options
from lamina.core.autocast import is_under_transform
from lamina.core.dispatch import state
from lamina.core.plan import Plan
from lamina.core.recording.declarations import Deed, deeds, studying
from lamina.core.recording.interrupts import SureBlock
from lamina.core.replacements import replacements
from lamina.core.tensor import Tensor
from lamina.transforms.replay import interpreter
from lamina.transforms.replay.assembly import assemble
from lamina.transforms.replay.events import Events
from lamina.transforms.replay.findings import Advance, Findings
from lamina.transforms.replay.follower import Follower
from lamina.transforms.replay.payoff import Payoff, may_run_eagerly
from lamina.transforms.replay.reach import Reach, reading_of
from lamina.transforms.replay.refusal import MOVE_OUT, Line, Refusal, Refused, users_line
from lamina.transforms.replay.replay import Replay
from lamina.transforms.replay.signature import arguments_signature
from lamina.transforms.replay.trust import Trust, trust_in
from lamina.transforms.staging.recording import compile_backward_from

# Python's hooks are the whole process's, so one call is studied at a time. A fork leaves other threads' studies behind.
_under_way: dict[str, Study] = {}


def _abandon_studies() -> None:
    for study in list(_under_way.values()):
        study.refuse(Refused("was under way when the process forked"))


on_fork(in_child=_abandon_studies)


def obstacle_to_replay(options: Options) -> str | None:
    """What keeps any function from being replayed just now."""
    if options.verifies or not options.disabled.isdisjoint(("functionalize", "replay")):
        return "is compiled with options that rule a replay out"
    if replacements:
        return "runs while a kernel is replaced"
    if is_under_transform() or state.profiler is not None or Events.is_watched():
        return "runs under a transform, a debugger, a profiler or coverage"
    if watchers:
        return "runs under gradient checkpointing, saved-tensor hooks or anomaly detection"
    return None if interpreter.is_understood() else "runs on a Python whose frames Lamina cannot read"


class _Recorder(LazyRecorder):
    """Tells a study of each plan."""

    takes_blocks = False

    def __init__(self, run: Run, study: Study) -> None:
        super().__init__(run)
        self.study: Study | None = study
        self._is_switching = False

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
        if self.study is None:
            return super().execute(plan, operands)
        return self.study.execute(super().execute, plan, operands)

    def flush(self, reason: str | None = None) -> None:
        if self.study is None or not self._steps:
            return super().flush(reason)
        with self.study.paused():  # compiling would take several times as long
            return super().flush(reason)

    def switching(self, action: Callable[..., None], *arguments: Any) -> None:
        """Signals wait while the study sets or removes its hooks, or one could be left behind."""
        was_switching, self._is_switching = self._is_switching, True
        try:
            action(*arguments)
        finally:
            self._is_switching = was_switching
            if self._signals and not was_switching:
                self._deliver_signals()

    def _relay(self, handler: Any, number: int, frame: Any) -> None:
        if self._is_switching:
            return put_off(self._signals, partial(self._relay, handler), number, frame)
        if self.study is not None:
            self.study.refuse(Refused("was interrupted by a signal"))
        return super()._relay(handler, number, frame)


class Study:
    """Calling it makes the call. It then has a `refusal`, or else a `replay`."""

    def __init__(self, function: Callable[..., Any], options: Options, run: Run) -> None:
        self.payoff = Payoff(run)
        self.recorder = _Recorder(self.payoff, self)
        self.refusal: Refusal | None = None
        self.replay: Replay | None = None
        # Whether the function's Python is over, though its last program may be yet to run.
        self.has_returned = False
        self._function, self._options, self._thread = function, options, threading.get_ident()
        self._events: Any = None
        # The function's own first line, for what has no other.
        self._line: Line | None = None
        # While it is quiet, no frame is followed. In a method that `advances`, another follower takes over.
        self._is_quiet = False
        self._inner: Follower | None = None
        self._warn = warnings.warn

    def __call__(self, args: Any, kwargs: Any) -> Any:
        key = arguments_signature(args, kwargs, given := list[Any]())
        self._findings = Findings(self._function, given)
        self._follower, self._inners = Follower(self._findings.reach, given), list[Follower]()
        try:
            with SureBlock(self.recorder.recording()):
                try:
                    self.recorder.switching(self._start, key)
                    result = self._function(*args, **kwargs)
                finally:
                    self.has_returned = True
                    self._stop()
            if self.payoff.backward_gain >= 0 or not may_run_eagerly(self._options):
                compile_backward_from(result, self._options)
            self._attempt(self._conclude, result, args, kwargs, key)
            return result
        finally:
            self._stop()
            del self._findings, self._follower, self._inners

    def _start(self, key: Any) -> None:
        if key is None:
            self.refuse(Refused("is given too many Python values", "keep large data in tensors"))
        elif (obstacle := obstacle_to_replay(self._options)) is not None:
            self.refuse(Refused(obstacle))
        elif _under_way.setdefault("study", self) is not self:
            self.refuse(Refused("runs while another call is studied"))
        self._attempt(self._findings.start)
        if self.refusal is None:
            self._events = Events(self._begin, self._step)
            studying.listener, warnings.warn = self, self._warned
            self._events.resume()

    def _stop(self) -> None:
        self.recorder.switching(self._remove_hooks)

    def _remove_hooks(self) -> None:
        events, self._events, self.recorder.study = self._events, None, None
        is_lost = events is not None and not events.close()
        if studying.listener is self:
            studying.listener = None
        if warnings.warn == self._warned:
            warnings.warn = self._warn
        if _under_way.get("study") is self:
            del _under_way["study"]
        if is_lost:
            self.refuse(Refused("switches tracing off"))

    def refuse(self, refused: Refused, line: Line | None = None) -> None:
        """The first reason counts, and the rest of the call is only recorded."""
        if self.refusal is None:
            line = line or (self._line if self.has_returned else None) or users_line(sys._getframe())
            self.refusal = Refusal(refused.reason, refused.advice, *line)
            self._stop()

    def _attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Do some of the study's own work. What goes wrong in it must cost the call nothing but speed."""
        if self.refusal is not None:
            return None
        was_quiet, self._is_quiet = self._is_quiet, True
        try:
            return action(*arguments)
        except Refused as refused:
            self.refuse(refused)
        except Exception as error:
            if self.refusal is not None:  # it is a signal handler's
                raise
            self.refuse(Refused(f"could not be followed, because of {error!r}", "please report this"))
        finally:
            self._is_quiet = was_quiet
        return None

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_on = threading.get_ident() == self._thread and self._events is not None and self._events.pause()
        try:
            yield
        finally:
            if was_on and self._events is not None:
                self._events.resume()

    # What Python reports

    def _begin(self, frame: FrameType) -> bool:
        self._follower.forget(frame)
        return not self._is_quiet and bool(self._attempt(self._enter, frame))

    def _enter(self, frame: FrameType) -> bool:
        if (deed := deeds.get(id(frame.f_code))) is not None:
            if isinstance(deed, str):
                raise Refused(deed, MOVE_OUT)
            if deed is not Deed.NOTHING:
                variables = frame.f_locals
                self._findings.update_sources()
                self._findings.note(deed, variables.get("tensor", variables.get("self")))
            return False
        if self._line is None and package_of(frame) != LAMINA and trust_in(frame.f_globals) is Trust.NEVER:
            self._line = users_line(frame)
        return (self._inner or self._follower).begin(frame)

    def _step(self, frame: FrameType, offset: int) -> None:
        if (
            not self._is_quiet
            and self.refusal is None
            and (follower := self._inner or self._follower).heeds(frame, offset)
        ):
            self._attempt(follower.step, frame, offset)

    def _warned(self, message: Any, category: Any = None, stacklevel: int = 1, *others: Any, **keywords: Any) -> None:
        """Stands in for `warnings.warn`, which ops may call."""
        if threading.get_ident() == self._thread and not self._is_quiet:
            self.refuse(Refused(f"causes the warning {str(message)!r}", "do as it says"))
        self._warn(message, category, stacklevel + 1, *others, **keywords)

    # What Lamina reports

    def _quietly(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Do some of the call's own work, whose errors are the caller's."""
        try:
            self._is_quiet = True
            return function(*arguments)
        except BaseException:
            self.refuse(Refused("has an op that fails"))
            raise
        finally:
            self._is_quiet = False

    def execute(self, execute: Callable[..., Any], plan: Plan, operands: Sequence[Any]) -> Any:
        if self._is_quiet:
            return execute(plan, operands)
        results = self._quietly(execute, plan, operands)
        self._attempt(self._add_step, plan, operands, results)
        return results

    def _add_step(self, plan: Plan, operands: Sequence[Any], results: Any) -> None:
        if self._inner is not None:
            raise Refused("has a learning rate that ops must compute", "make it a number")
        self._findings.update_sources()
        self._findings.log.add_step(plan, operands, results)

    def made(self, tensor: Tensor, has_values: bool) -> None:
        if not self._is_quiet:
            self._attempt(lambda: self._findings.log.add_made(tensor, has_values=has_values))

    def read(self, tensor: Tensor, values_of: Callable[[Tensor], Any]) -> Any:
        if self._is_quiet:
            return values_of(tensor)
        values = self._quietly(values_of, tensor)
        self._attempt(self._add_read, tensor, values)
        return values

    def _add_read(self, tensor: Tensor, values: Any) -> None:
        self._findings.update_sources()
        if self._inner is not None:
            self._findings.note_early_read(tensor._storage)
        elif tensor._spec.numel:
            self._findings.log.add_check(tensor, values)
            self._findings.last_read = users_line(sys._getframe())

    def advance(self, method: Callable[..., Any], owner: Any, arguments: Any, keywords: Any) -> Any:
        """A replay may have to take the call back and make it again, so the user's code in it must change nothing."""
        if self._is_quiet or self._inner is not None:
            return method(owner, *arguments, **keywords)
        if trust_in(method.__globals__) is Trust.NEVER:  # it may read whatever the call can write
            self._attempt(self._check_as_at_start)
        try:
            self._inner = inner = Follower(Reach(), trusts_lamina=True)
            result = method(owner, *arguments, **keywords)
        except BaseException:
            self.refuse(Refused(f"gets an error from `{method.__qualname__}`"))
            raise
        finally:
            self._inner = None
        self._attempt(self._check_unchanged, inner)
        self._inners += [inner] if len(inner.reach.guards) else []
        advance = Advance(method, owner, arguments, keywords, type(result) is tuple)
        noted = self._attempt(self._findings.note_advance, advance, result)
        return result if self.refusal is not None else noted

    def _check_as_at_start(self) -> None:
        """A replay moves optimizers and schedules on in the state in which the call begins."""
        follower, readings = self._follower, self._follower.reach.readings
        ends = [*[each.first for each in readings], len(follower.reach.guards)]
        own = [range(each.first, end) for each, end in zip(readings, ends[1:]) if each.address in follower.own_changes]
        if (failed := follower.reach.guards.first_failure([range(ends[0]), *own])) is not None:
            reading = reading_of(readings, failed)
            self._blame(follower, [reading.address], f"changes {reading.title} before a step")

    # Afterwards

    def _conclude(self, result: Any, args: Any, kwargs: Any, key: Any) -> None:
        findings, follower = self._findings, self._follower
        findings.update_sources()
        for each in (follower, *self._inners):
            self._check_unchanged(each)
        is_same = arguments_signature(args, kwargs, given := list[Any]()) == key
        if not is_same or [*map(id, given)] != [*map(id, findings.given[: findings.arguments])]:
            self._blame(follower, [*map(id, findings.given)], "changes an argument")
        elif findings.has_changed_tensors():
            raise Refused("gives an argument or a `.grad` other memory, history or attributes", MOVE_OUT)
        findings.check_backward()
        if self.refusal is None:
            self.replay = assemble(findings, result, follower.cached_calls.values(), self._options)

    def _check_unchanged(self, follower: Follower) -> None:
        guards = follower.reach.guards
        if not len(guards):
            return
        if type(held := guards.checker()()) is int:
            reading = reading_of(follower.reach.readings, held)
            self._blame(follower, [reading.address], f"changes {reading.title}")
            return
        for test, position in guards.tests:
            if not test(held[position]):
                self._blame(follower, [id(held[position])], f"changes `{follower.reach.name_of(held[position])}`")

    def _blame(self, follower: Follower, addresses: list[int], otherwise: str) -> None:
        change = next(filter(None, map(follower.changes.get, addresses)), None)
        self.refuse(Refused(otherwise, MOVE_OUT) if change is None else Refused(*change[:2]), change and change.line)
