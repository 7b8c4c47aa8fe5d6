"""Choosing how each call of a compiled function runs: replayed, studied, recorded or eager."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import ref

from lamina.autodiff.tape.nodes import watchers
from lamina.base.bounded_cache import BoundedCache
from lamina.compiler.options import Options
from lamina.compiler.runtime import run
from lamina.core.autocast import OBSERVER
from lamina.core.determinism import determinism
from lamina.core.dispatch import plan_cache, state
from lamina.core.recording.declarations import Deed, does
from lamina.transforms.replay.events import Events
from lamina.transforms.replay.payoff import Payoff, may_run_eagerly
from lamina.transforms.replay.refusal import Refusal, users_line
from lamina.transforms.replay.replay import MISSED, Replay
from lamina.transforms.replay.signature import arguments_signature
from lamina.transforms.replay.study import Study, obstacle_to_replay
from lamina.transforms.staging.recording import recorded

# They are kept here, so that they go when a setting that plans depend on changes.
_replays: BoundedCache[Replay] = plan_cache("replays", 256)

_MOST_SIGNATURES, _MOST_REPLAYS = 256, 4
# A study costs as much as some tens of recorded calls. So it comes on a signature's second call only while there are
# few signatures, and otherwise after many more calls.
_FEW_SIGNATURES, _PATIENCE = 16, 48
# After a study that did not pay, the wait for the next grows.
_HITS_THAT_PAY, _LONGEST_WAIT = 64, 65_536
# With more signatures than this, a function's sizes are taken not to recur.
_RAGGED = 8
# How many calls in a row may run eagerly before one is looked at again.
_EAGER_RUN = 64

_CHANGING_ARGUMENTS = "passes other sizes, numbers or objects on each call", "pass tensors, padded to a few sizes"
_CHANGING_VALUES = "reads values that differ from call to call", "return the tensor, or choose with lamina.where"

_is_watched = Events.is_watched


@does(Deed.NOTHING)
def _must_record() -> bool:
    """Whether something wants to see the ops, the tape's nodes or the Python."""
    observer = state.observer
    return bool(state.executor or (observer and observer is not OBSERVER) or watchers or _is_watched())


@does(Deed.NOTHING)
def _may_stay_eager() -> bool:
    return state.executor is None and not determinism.is_required


def _kept(replay: Replay) -> Callable[[], Replay | None]:
    """What gives the replay for as long as the cache has it. Once that is dropped, the cache drops the replay."""
    ticket = partial(ref(replay))
    _replays.put(ref(ticket, _replays.pop), replay)
    return ticket


class _Case:
    """The calls with one signature."""

    __slots__ = ("hits", "is_eager", "is_studied", "refusal", "replays", "wait", "waiting")

    def __init__(self) -> None:
        self.replays: tuple[Callable[[], Replay | None], ...] = ()
        # What only later calls could show.
        self.refusal: Refusal | None = None
        # How many calls must miss before the next study; how many had to before the last; and the replays since.
        self.waiting, self.wait, self.hits = _PATIENCE, 0, 0
        self.is_studied = self.is_eager = False


class Paths:
    """Calls one function, with its arguments as a tuple and a dict."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function, self.options = function, options
        self._run = partial(run, options)
        self._cases: dict[Any, _Case] = {}
        self._signatures = 0
        self._refusal: Refusal | None = None
        # How many more calls run eagerly without a look at their arguments; and how many more that have new ones.
        self._eager_calls = self._eager_new_calls = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Paths, (self.function, self.options)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._eager_calls > 0 and _may_stay_eager():
            self._eager_calls -= 1
            return self.function(*args, **kwargs)
        given: list[Any] = []
        if _must_record() or (key := arguments_signature(args, kwargs, given)) is None:
            return recorded(self.options, self.function, args, kwargs)
        case = self._cases.get(key) or self._new_case(key)
        for reference in case.replays:
            if (replay := reference()) is not None:
                if (result := replay.run(given)) is not MISSED:
                    case.hits += 1
                    return result
                if replay.last_read is not None and 2 * replay.failures > case.hits + 2:
                    case.replays = tuple([x for x in case.replays if x is not reference])
                    case.refusal = Refusal(*_CHANGING_VALUES, *replay.last_read)
        del given
        return self._run_python(case, args, kwargs)

    def _run_python(self, case: _Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        case.waiting -= 1
        is_prompt = not case.is_studied and case.waiting < _PATIENCE - 1 and self._signatures <= _FEW_SIGNATURES
        if (is_prompt or case.waiting < 0) and obstacle_to_replay(self.options) is None:
            return self._study(case, args, kwargs)
        if may_run_eagerly(self.options):
            if case.is_eager and not case.hits:
                if case.waiting > _EAGER_RUN and all(x.is_eager and not x.hits for x in [*self._cases.values()]):
                    self._eager_calls, case.waiting = _EAGER_RUN, case.waiting - _EAGER_RUN
                return self.function(*args, **kwargs)
            if not case.is_studied and self._signatures > _RAGGED:
                return self._with_new_sizes(args, kwargs)
        return recorded(self.options, self.function, args, kwargs)

    def _with_new_sizes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._eager_new_calls > 0:
            self._eager_new_calls -= 1
            return self.function(*args, **kwargs)
        result = recorded(self.options, self.function, args, kwargs, payoff := Payoff(self._run, has_new_sizes=True))
        self._eager_new_calls = 0 if payoff.gain >= 0 else _EAGER_RUN
        return result

    def _new_case(self, key: Any) -> _Case:
        self._signatures += 1
        if len(self._cases) >= _MOST_SIGNATURES:  # those with a replay are the last to go
            cases = sorted(self._cases.copy().items(), key=lambda item: bool(item[1].replays))
            self._cases = dict(cases[_MOST_SIGNATURES // 4 :])
        return self._cases.setdefault(key, _Case())

    def _study(self, case: _Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        wait = 1 if case.hits >= _HITS_THAT_PAY else (2 if case.hits else 16) * case.wait or 1
        case.waiting = case.wait = min(wait, _LONGEST_WAIT)
        case.hits, case.is_studied, case.refusal = 0, True, case.refusal if case.hits < _HITS_THAT_PAY else None
        study = Study(self.function, self.options, self._run)
        result = study(args, kwargs)
        if study.replay is not None:
            case.replays = _kept(study.replay), *[x for x in case.replays if x() is not None][: _MOST_REPLAYS - 1]
        elif study.refusal == self._refusal:  # so it was not just setting things up
            case.waiting = case.wait = max(case.wait, _LONGEST_WAIT // 16)
        self._refusal, case.is_eager = study.refusal, case.wait > 1 and not study.payoff.pays
        return result

    def history(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Refusal | None:
        """Why calls with arguments like these are not replayed, although a study found nothing against it."""
        case = self._cases.get(arguments_signature(args, kwargs, []))
        if case is None and self._signatures > 2 and not any(x.is_studied for x in [*self._cases.values()]):
            return Refusal(*_CHANGING_ARGUMENTS, *users_line(sys._getframe()))
        if case is None or (case.hits and case.refusal is None):
            return None
        mismatches = [replay.mismatch() for reference in case.replays if (replay := reference()) is not None]
        return mismatches[0] if mismatches and all(mismatches) else case.refusal
