"""Running a recorded segment: find its program or compile one, and call it."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from lamina.base.bounded_cache import BoundedCache
from lamina.compiler.lazy_recorder import NotCompiled
from lamina.compiler.options import Options
from lamina.compiler.program import Program
from lamina.compiler.segment import Segment
from lamina.compiler.verification import verify
from lamina.core.dispatch import Profiler, plan_cache, state
from lamina.core.graphs.launches import abridged
from lamina.core.memory.storage import Storage

# A program holds tables and no buffers: its arena is taken from the pool on each run.
programs: BoundedCache[Program] = plan_cache("compiled plans", 512)


def program_for(segment: Segment, options: Options) -> Program:
    key = segment, options
    return programs.get(key) or programs.put(key, Program(segment, options))


def run(options: Options, segment: Segment, arguments: list[Any], created: dict[int, Storage]) -> bool:
    if "functionalize" in options.disabled:
        return False
    profiler = state.profiler
    try:
        program = program_for(segment, options) if profiler is None else _timed_program(profiler, segment, options)
        if options.verifies:
            with nullcontext() if profiler is None else profiler.timing("overhead", "verify"):
                verify(program, arguments, options)
    except Exception as error:
        raise NotCompiled from error
    if profiler is None:
        return program.attempt(arguments, created)
    with profiler.timing("program", _name(segment)):
        return program.attempt(arguments, created)


def _name(segment: Segment) -> str:
    return f"program({', '.join(abridged([step[0].name for step in segment.steps], 5))})"


def _timed_program(profiler: Profiler, segment: Segment, options: Options) -> Program:
    with nullcontext() if programs.get((segment, options)) else profiler.timing("compile", _name(segment)):
        return program_for(segment, options)
