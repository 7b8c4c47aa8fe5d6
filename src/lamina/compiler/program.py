"""A segment, compiled: one call that runs all of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.base.collector import without_collector
from lamina.compiler import tuning
from lamina.compiler.constants import KeptValue, KeptValues
from lamina.compiler.options import Options
from lamina.compiler.passes.layouts import CONVOLUTIONS
from lamina.compiler.pipeline import Log
from lamina.compiler.reordered import Reordering, natural_specs
from lamina.compiler.segment import Segment, replay
from lamina.compiler.template import Template, template_for
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.errors import VALUE_ERRORS, OutOfMemoryError
from lamina.core.graphs.schedule import Schedule
from lamina.core.memory.storage import Storage
from lamina.core.plan import launcher_for
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor

_new = object.__new__

_FAILURES = (*VALUE_ERRORS, OutOfMemoryError, MemoryError)
_PRODUCTS = (p.contract, *CONVOLUTIONS)
# Weights of this size stream from memory on each run.
_LARGE_MODEL_BYTES = 16 << 20


class _Instance(NamedTuple):
    """A template, with the values of its extents and all that follows from those."""

    template: Template
    sizes: Sequence[Any]
    constants: list[KeptValue]
    # The layouts in which eager code leaves the new storages.
    created: list[Spec]

    def schedule(self, segment: Segment, options: Options) -> Schedule:
        """Its buffers are the segment's arguments, the constants, and the new storages."""
        template, sizes, constants, created = self
        given = {x: spec for _, operands, _ in segment.walk() for x, spec in operands if type(x) is int}
        specs = [*[given[number] for number in range(len(given))], *[each.spec for each in constants]]
        device, graph = segment.steps[0][0].schedule.device, template.graph
        inputs = [place.at(sizes) for place in template.inputs]
        if not template.infers and any(node.hints and node.hints.order for node in graph.nodes):
            trial = Schedule(device, specs)
            trial.keeps_order = True
            created = natural_specs(graph, sizes, trial, [*inputs, *trial.given[len(given) :]], created)
        schedule = Schedule(device, [*specs, *created])
        schedule.new_buffers = len(created)
        schedule.keeps_order = "choose_layouts" not in options.disabled
        schedule.shares_memory = "plan_memory" not in options.disabled
        schedule.runs_natively = "native_loop" not in options.disabled
        kept, new = schedule.given[len(given) : len(specs)], schedule.given[len(specs) :]
        schedule.lay_out(graph, sizes, [*inputs, *kept], [*[inputs[number] for number in template.written], *new])
        if options.autotunes and device.backend.tilings:
            schedule.calls = [
                tuning.tile_by_measuring(schedule, x) if x.primitive in _PRODUCTS else x for x in schedule.calls
            ]
        return schedule


class Program:
    """A template at a segment's sizes. It runs on any arguments that the segment could have been recorded with."""

    def __init__(self, segment: Segment, options: Options, log: Log | None = None) -> None:
        self.segment, self._options = segment, options
        without_collector(lambda: self._link(*template_for(segment, options, log)))

    def _link(self, template: Template, sizes: Sequence[Any]) -> None:
        self.constants = KeptValues([each.at(sizes) for each in template.constants])
        instance = _Instance(template, sizes, self.constants, [spec.at(sizes) for spec in template.created])
        schedule = instance.schedule(self.segment, self._options)
        created = [place.spec for place in schedule.given[len(schedule.given) - schedule.new_buffers :]]
        self.reorderings = [None if new is old else Reordering(new) for new, old in zip(created, instance.created)]
        self.created = [(schedule.device.backend.allocator(spec.nbytes), spec) for spec in created]
        self.launch = launcher_for(schedule)
        if schedule.device.type == "cpu" and sum([x.spec.nbytes for x in self.constants]) >= _LARGE_MODEL_BYTES:
            for each in self.constants:
                each.wants_huge_pages = True
        # A schedule is large and is seldom read again, while a template with extents serves many programs.
        self._schedule: Schedule | _Instance = instance if sizes else schedule

    @property
    def schedule(self) -> Schedule:
        if isinstance(known := self._schedule, _Instance):
            known = self._schedule = known.schedule(self.segment, self._options)
        return known

    def run(self, arguments: list[Any], created: dict[int, Storage]) -> None:
        if not self.attempt(arguments, created):
            replay(self.segment, arguments, created)

    def attempt(self, arguments: list[Any], created: dict[int, Storage]) -> bool:
        """Whether it ran. If not, it wrote nothing: op by op, the writes before a failure land, and eager code's error
        is raised. That also needs less memory at once.
        """
        results = []
        try:
            for allocate, spec in self.created:
                results.append(result := _new(Tensor))  # `make_tensor`, spelled out
                result._storage = result._counter = allocate()
                result._offset, result._spec, result._history = 0, spec, None
            if self.launch is not None:
                launch = self.launch if state.profiler is None else state.profiler.launcher(self.schedule)
                launch(*arguments, *(self.constants and self.constants.values(arguments)), *results)
        except _FAILURES:
            return False
        for number, result, reordering in zip(self.segment.live, results, self.reorderings):
            created[number] = result._storage if reordering is None else reordering(result)
        return True
