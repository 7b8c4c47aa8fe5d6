"""`explain`: what the compiler makes of one call."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from lamina.base.user_code import LAMINA, LIBRARIES, package_of
from lamina.compiler import runtime
from lamina.compiler.options import Options
from lamina.compiler.program import Program
from lamina.compiler.segment import Segment
from lamina.core.graphs.launches import itemized
from lamina.core.memory.storage import Storage
from lamina.transforms.profiling.report import Explanation, ProgramReport, Split
from lamina.transforms.replay.paths import Paths
from lamina.transforms.replay.payoff import may_run_eagerly
from lamina.transforms.replay.study import Study, obstacle_to_replay
from lamina.transforms.staging.compile import paths_of

# Functions whose names would not tell the user what wanted a value.
_GO_BETWEENS = ("__call__", "call", "explain", "forward", "recorded")


class _Explainer:
    """Runs each segment as `compile` would, and takes notes."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.options, self.explanation, self.study = options, Explanation(), Study(function, options, self.run)
        self.numbers: dict[Segment, int] = {}

    def run(self, segment: Segment, arguments: list[Any], created: dict[int, Storage]) -> bool:
        programs = self.explanation.programs
        if (number := self.numbers.get(segment)) is None:
            programs.append(self.compiled(segment))
            number = self.numbers[segment] = len(programs) - 1
        programs[number].runs += 1
        if not self.study.has_returned:
            self.explanation.splits.append(_split(number, self.study.recorder.reason, sys._getframe()))
        return runtime.run(self.options, segment, arguments, created)

    def compiled(self, segment: Segment) -> ProgramReport:
        """A cached program has forgotten its graphs, so this builds it anew."""
        report = ProgramReport([step[0].name for step in segment.steps])
        if "functionalize" not in self.options.disabled:
            program = Program(segment, self.options, log=report.passes.__setitem__)
            runtime.programs.put((segment, self.options), program)
            report.kernels, report.arena_bytes, _ = itemized(program.schedule)
            report.weight_kernels = [x for each in program.constants for x in itemized(each.schedule).launches]
        return report


def _split(program: int, reason: str | None, frame: FrameType) -> Split:
    """Find the innermost line of the user's, and without a `reason`, the function of Lamina's that it called."""
    reader = "something"
    while frame.f_back and (package := package_of(frame)) in LIBRARIES:
        if package == LAMINA and _is_telling(frame.f_code):
            reader = f"{frame.f_code.co_qualname}()"
        frame = frame.f_back
    reason = reason or f"{reader} needed a value"
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Split(program, reason, file, line, linecache.getline(file, line, frame.f_globals).strip())


def _is_telling(code: CodeType) -> bool:
    is_private = code.co_name.startswith("_") and not code.co_name.endswith("__")
    return not (is_private or "<" in code.co_qualname or code.co_name in _GO_BETWEENS)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call a function or a module once, compiled, and report what the compiler did. The call's effects are real.

    The report's `path` says how later calls like this one run: "replayed" without their Python, "recorded", or
    "eager". Unless they are replayed, `refusal` has the line that is in the way, and what to change. Explain a later
    call than the first, which may set things up.

    Printing the report also shows each program's graph as captured and after each pass, its kernels and the size of its
    arena, and every line that split the call into several programs, with the reason. It has `result`, `programs`,
    `splits` and `assembly()` too. If `function` came from `compile`, the options given there apply.
    """
    if not callable(function):
        raise TypeError(f"explain: expected a function or a module, got {type(function).__name__}")
    paths = paths_of(function) or Paths(function, Options())
    history = paths.history(args, kwargs)
    explainer = _Explainer(function, paths.options)
    try:
        explanation, study = explainer.explanation, explainer.study
        explanation.result = study(args, kwargs)
        explanation.refusal = study.refusal or history
        if explanation.refusal is None:
            explanation.path = "replayed"
        elif may_run_eagerly(paths.options) and not study.payoff.pays and obstacle_to_replay(paths.options) is None:
            explanation.path = "eager"
        return explanation
    finally:
        vars(explainer).clear()  # the recorder's cycle must not hold the result or the function
