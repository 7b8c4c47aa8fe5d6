"""A segment, compiled: one call that runs all of it."""

from __future__ import annotations

from typing import Any

from lamina.compiler import tuning
from lamina.compiler.options import Options
from lamina.compiler.passes.layouts import CONVOLUTIONS
from lamina.compiler.pipeline import Log
from lamina.compiler.reordered import Reordering, natural_specs
from lamina.compiler.segment import Segment, replay
from lamina.compiler.template import template_for
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.errors import VALUE_ERRORS, OutOfMemoryError
from lamina.core.graphs.schedule import Schedule
from lamina.core.memory.storage import Storage
from lamina.core.plan import launcher_for
from lamina.core.spec import Spec
from lamina.core.tensor import make_tensor

_PRODUCTS = (p.contract, *CONVOLUTIONS)
# Weights of this size stream from memory on each run.
_LARGE_MODEL_BYTES = 16 << 20


class Program:
    """A template at a segment's sizes. It runs on any arguments that the segment could have been recorded with."""

    def __init__(self, segment: Segment, options: Options, log: Log | None = None) -> None:
        self.segment = segment
        template, sizes = template_for(segment, options, log)
        graph, inputs = template.graph, [place.at(sizes) for place in template.inputs]
        given: dict[Any, Spec] = {
            x: spec for _, operands, _ in segment.walk() for x, spec in operands if type(x) is int
        }
        device = segment.steps[0][0].schedule.device
        self.constants = constants = [each.at(sizes) for each in template.constants]
        if device.type == "cpu" and sum([each.spec.nbytes for each in self.constants]) >= _LARGE_MODEL_BYTES:
            for each in self.constants:
                each.wants_huge_pages = True

        specs = [*[given[number] for number in range(len(given))], *[each.spec for each in self.constants]]
        created = eager = [spec.at(sizes) for spec in template.created]
        if not template.infers and any(node.hints and node.hints.order for node in graph.nodes):
            trial = Schedule(device, specs)
            trial.keeps_order = True
            created = natural_specs(graph, sizes, trial, [*inputs, *trial.given[len(given) :]], eager)
        self.reorderings = [None if new is old else Reordering(new) for new, old in zip(created, eager)]
        self.schedule = schedule = Schedule(device, [*specs, *created])
        schedule.new_buffers = len(created)
        schedule.keeps_order = "choose_layouts" not in options.disabled
        schedule.shares_memory = "plan_memory" not in options.disabled
        schedule.runs_natively = "native_loop" not in options.disabled
        kept, new = schedule.given[len(given) :][: len(constants)], schedule.given[len(given) + len(constants) :]
        schedule.lay_out(graph, sizes, [*inputs, *kept], [*[inputs[number] for number in template.written], *new])
        if options.autotunes and device.backend.tilings:
            schedule.calls = [
                tuning.tile_by_measuring(schedule, x) if x.primitive in _PRODUCTS else x for x in schedule.calls
            ]
        self.launch = launcher_for(schedule)
        self.created = [(device.backend.allocator(spec.nbytes), spec) for spec in created]

    def distrust_exposed(self, arguments: list[Any]) -> None:
        """For arguments that were not copied as they were recorded: another library may have written a weight."""
        for constant in self.constants:
            for number in constant.arguments:
                if isinstance(x := arguments[number], Tensor) and x._storage.is_exposed:
                    x._storage.writes += 1

    def run(self, arguments: list[Any], created: dict[int, Storage]) -> None:
        if not self.attempt(arguments, created):
            replay(self.segment, arguments, created)

    def attempt(self, arguments: list[Any], created: dict[int, Storage]) -> bool:
        """Whether it ran. If not, it wrote nothing: op by op, the writes before a failure land, and eager code's error
        is raised. That also needs less memory at once.
        """
        taken: dict[Any, int] = {}
        try:
            results = [make_tensor(allocate(), 0, spec) for allocate, spec in self.created]
            if self.launch is not None:
                launch = self.launch if state.profiler is None else state.profiler.launcher(self.schedule)
                launch(*arguments, *[each.value(arguments, taken) for each in self.constants], *results)
        except (*VALUE_ERRORS, OutOfMemoryError, MemoryError):
            return False
        for number, result, reordering in zip(self.segment.live, results, self.reorderings):
            created[number] = result._storage if reordering is None else reordering(result)
        return True
