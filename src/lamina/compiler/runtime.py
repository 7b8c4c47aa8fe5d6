"""Running a recorded segment: find its program or compile one, and call it."""

from __future__ import annotations

from typing import Any

from lamina.compiler.options import Options
from lamina.compiler.program import Program
from lamina.compiler.segment import Segment, replay
from lamina.compiler.verification import verify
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
    program = program_for(segment, options)
    if options.verifies:
        verify(program, arguments, options)
    program.run(arguments, created)
