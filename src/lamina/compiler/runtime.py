"""Running a recorded segment: find its program or compile one, and call it."""

from __future__ import annotations

from typing import Any

from lamina.compiler.options import Options
from lamina.compiler.program import Program
from lamina.compiler.segment import Segment, replay
from lamina.compiler.verification import verify
from lamina.core.dispatch import Profiler, state
from lamina.core.launches import abridged
from lamina.core.storage import Storage
from lamina.kernel.bounded_cache import BoundedCache

# A program holds tables and no buffers: its arena is taken from the pool on each run.
programs: BoundedCache[Program] = BoundedCache("compiled plans", 512)


def program_for(segment: Segment, options: Options) -> Program:
    key = segment, options
    return programs.get(key) or programs.put(key, Program(segment, options))


def run(options: Options, segment: Segment, arguments: list[Any], created: dict[int, Storage]) -> None:
    if "functionalize" in options.disabled:
        return replay(segment, arguments, created)
    if state.profiler is not None:
        return _run_timed(state.profiler, options, segment, arguments, created)
    program = program_for(segment, options)
    if options.verifies:
        verify(program, arguments, options)
    program.run(arguments, created)


def _run_timed(
    profiler: Profiler, options: Options, segment: Segment, arguments: list[Any], created: dict[int, Storage]
) -> None:
    name = f"program({', '.join(abridged([step[0].name for step in segment.steps], 5))})"
    if (program := programs.get((segment, options))) is None:
        with profiler.timing("compile", name):
            program = programs.put((segment, options), Program(segment, options))
    if options.verifies:
        with profiler.timing("overhead", "verify"):
            verify(program, arguments, options)
    with profiler.timing("program", name):
        program.run(arguments, created)
