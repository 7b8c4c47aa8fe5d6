"""Choosing how each call of a compiled function runs: replayed, studied or recorded."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import ref

from lamina.base.bounded_cache import BoundedCache
from lamina.compiler.options import Options
from lamina.compiler.runtime import run
from lamina.core.autocast import OBSERVER
from lamina.core.dispatch import plan_cache, state
from lamina.core.recording.declarations import Deed, does
from lamina.transforms.replay.events import Events
from lamina.transforms.replay.refusal import Refusal
from lamina.transforms.replay.replay import MISSED, Replay
from lamina.transforms.replay.signature import arguments_signature
from lamina.transforms.replay.study import Study, obstacle_to_replay
from lamina.transforms.staging.recording import recorded

# Functions refer to these weakly, so that they go when a setting that plans depend on changes.
_replays: BoundedCache[Replay] = plan_cache("replays", 256)

_MOST_SIGNATURES, _MOST_REPLAYS = 256, 4
# A study costs as much as some tens of recorded calls. So after this many signatures have been studied on their second
# call, a new one has to come back more often. And one whose study did not pay waits ever longer for the next.
_PROMPT_STUDIES, _PATIENCE = 16, 16
_HITS_THAT_PAY, _LONGEST_WAIT = 64, 4096

_CHANGING_VALUES = "reads values that differ from call to call", "return the tensor, or choose with lamina.where"

_is_watched = Events.is_watched


@does(Deed.NOTHING)
def _must_record() -> bool:
    """Whether something wants to see the ops or the Python."""
    observer = state.observer
    return state.executor is not None or not (observer is None or observer is OBSERVER) or _is_watched()


class _Case:
    """The calls with one signature."""

    __slots__ = ("hits", "refusal", "replays", "wait", "waiting")

    def __init__(self, waiting: int) -> None:
        self.replays: tuple[ref[Replay], ...] = ()
        # What only later calls could show.
        self.refusal: Refusal | None = None
        # How many calls are still to be recorded before a study, and how many were before the last.
        self.waiting, self.wait, self.hits = waiting, 0, 0


class Paths:
    """Calls one function, with its arguments as a tuple and a dict."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function, self.options = function, options
        self._cases: dict[Any, _Case] = {}
        self._studies = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Paths, (self.function, self.options)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _must_record() or (key := arguments_signature(args, kwargs, given := [])) is None:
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
        case.waiting -= 1
        if case.waiting >= 0 or obstacle_to_replay(self.options):
            return recorded(self.options, self.function, args, kwargs)
        return self._study(case, args, kwargs)

    def history(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Refusal | None:
        """Why the calls with arguments like these were recorded, although a study found nothing against a replay."""
        if (case := self._cases.get(arguments_signature(args, kwargs, []))) is None or case.hits >= len(
            case.replays
        ) > 0:
            return None
        mismatches = [replay.mismatch() for reference in case.replays if (replay := reference()) is not None]
        return mismatches[0] if mismatches and all(mismatches) else case.refusal

    def _new_case(self, key: Any) -> _Case:
        if len(self._cases) >= _MOST_SIGNATURES:  # those with a replay are the last to go
            cases = sorted(self._cases.copy().items(), key=lambda item: bool(item[1].replays))
            self._cases = dict(cases[_MOST_SIGNATURES // 4 :])
        return self._cases.setdefault(key, _Case(1 if self._studies < _PROMPT_STUDIES else _PATIENCE))

    def _study(self, case: _Case, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        case.waiting = case.wait = 1 if case.hits >= _HITS_THAT_PAY else min(4 * case.wait or 1, _LONGEST_WAIT)
        case.hits, self._studies = 0, self._studies + 1
        study = Study(self.function, self.options, partial(run, self.options))
        result = study(args, kwargs)
        if study.replay is not None:
            older = [x for x in case.replays if x() is not None][: _MOST_REPLAYS - 1]
            case.replays = ref(_replays.put(object(), study.replay)), *older
        return result
