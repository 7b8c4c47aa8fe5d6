"""A plan: an op on operands of one layout, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from lamina.base.system import fork_lock
from lamina.core.device import resolve
from lamina.core.graphs.graph import Graph
from lamina.core.graphs.schedule import Schedule
from lamina.core.recording.symbols import pinned
from lamina.core.recording.tracing import active_traces, listening, note_used
from lamina.core.replacements import following_revisions, replacements
from lamina.core.running import runner
from lamina.core.spec import Spec, common_device, intern
from lamina.core.tensor import Tensor

Runner: TypeAlias = Callable[[Sequence[Any]], Any]


class Origin(Protocol):
    """What a plan knows of the `Op` that it runs, or whose derived backward it runs."""

    name: str
    is_backward: bool
    is_built_in: bool


class Plan:
    """`run(operands)` returns one tensor, or a tuple if `has_many_results`.

    With `destinations`, those follow the operands and are written. `aliases` then maps the position of each operand
    that is one of the destinations to that destination's position.
    """

    __slots__ = (
        "__weakref__",
        "_laid_out",
        "early_check",
        "fresh",
        "gives_its_buffers",
        "gives_number",
        "has_many_results",
        "has_work",
        "is_all_new",
        "is_backward",
        "is_tracked",
        "name",
        "op",
        "operands",
        "outline",
        "result_specs",
        "results",
        "run",
        "taping",
    )

    # Set when it is first recorded: see `compiler/early_checks.py`.
    early_check: Any
    # Set when it is first needed: see `compiler/outline.py`.
    outline: Any

    def __init__(
        self,
        name: str,
        graph: Graph,
        sizes: Sequence[Any],
        operands: Sequence[Spec],
        has_many_results: bool,
        destinations: Sequence[Spec] = (),
        aliases: Sequence[tuple[int, int]] = (),
        is_tracked: bool = False,
        op: Origin | None = None,
    ) -> None:
        self.name, self.op, self.is_backward = name, op, op is not None and op.is_backward
        self.has_many_results, self.is_tracked = has_many_results, is_tracked
        device = common_device(name, [*operands, *destinations, *(value.spec for value in graph.outputs)])
        self.gives_number = device is None and not has_many_results
        schedule = Schedule(device or resolve("cpu"), [*operands, *destinations])
        # A plan from a template needs none of these to run. It has a function that plans it in full.
        self._laid_out: tuple[Graph, Sequence[Any], Schedule] | Callable[[], Plan] = graph, sizes, schedule
        inputs, outputs = schedule.given[: len(operands)], schedule.given[len(operands) :]
        for operand, destination in aliases:
            inputs[operand] = outputs[destination]
        schedule.lay_out(graph, sizes, inputs, outputs)
        # The new buffers with their sizes, and each result as a layout in one of the operands or of those.
        given, returned = len(schedule.given), schedule.returned
        self.fresh = [(spec, spec.nbytes) for spec in map(schedule.created.__getitem__, returned)]
        self.operands, self.is_all_new = operands, len(returned) == len(schedule.results) > 0
        self.results: list[tuple[int, int, Spec]] = []
        self.result_specs: list[Spec] = []
        for buffer, offset, spec, _ in schedule.results:
            self.results.append((buffer if buffer < given else given + returned.index(buffer), offset, spec))
            self.result_specs.append(spec)
            self.is_all_new = self.is_all_new and not offset
            if schedule.device.is_accelerator:
                schedule.device.require(name, spec.dtype)
        # Whether the results are just the new buffers, each in the layout that it was made with.
        self.gives_its_buffers = self.is_all_new and self.result_specs == [spec for spec, _ in self.fresh]
        # Views touch no memory and numbers need none, so there is nothing for an executor to put off or to time.
        self.has_work = bool(schedule.calls or self.fresh) and not self.gives_number
        # None until it is first needed, since a plan that is only ever recorded should compile nothing.
        self.run: Runner | None = None
        # None until it goes on the tape: see `autodiff/tape/attaching.py`.
        self.taping: Any = None

    def _in_full(self) -> tuple[Graph, Sequence[Any], Schedule]:
        if not isinstance(laid_out := self._laid_out, tuple):
            self._laid_out = laid_out = laid_out()._in_full()
        return laid_out

    @property
    def graph(self) -> Graph:
        return self._in_full()[0]

    @property
    def sizes(self) -> Sequence[Any]:
        """The values of the graph's extents."""
        return self._in_full()[1]

    @property
    def schedule(self) -> Schedule:
        return self._in_full()[2]

    def described(self) -> tuple[list[Any], Callable[..., Any]] | None:
        """Its numbers, and what makes its launch from the last of those. None if its device has no such form of it."""
        schedule = self.schedule
        if self.gives_number or (program := schedule.device.backend.describe(schedule)) is None:
            return None
        buffers = [] if self.gives_its_buffers else [spec for spec, _ in self.fresh]
        layouts = [
            (x.dtype, x.device, x.shape, None if x.is_row_major else x.strides) for x in self.result_specs + buffers
        ]
        starts = [(position, offset) for position, offset, _ in self.results]
        return [layouts, starts, program[0]], program[1]

    def resized(self, specs: Sequence[Spec], numbers: list[Any], link: Any, in_full: Callable[[], Plan]) -> Self:
        """The plan that `described` gives these numbers for."""
        plan, (layouts, starts, program) = object.__new__(type(self)), numbers
        plan.name, plan.op, plan.is_backward, plan.is_tracked = self.name, self.op, self.is_backward, self.is_tracked
        plan.has_many_results, plan.has_work, plan.is_all_new = self.has_many_results, self.has_work, self.is_all_new
        plan.gives_its_buffers, plan.gives_number, plan.taping = self.gives_its_buffers, False, None
        plan.operands, plan._laid_out = specs[: len(self.operands)], in_full
        made = list(starmap(intern, layouts))
        plan.result_specs, plan.results, plan.fresh = made[: len(starts)], [], []
        for (buffer, offset), spec in zip(starts, made):
            plan.results.append((buffer, offset, spec))
        for spec in made if self.gives_its_buffers else made[len(starts) :]:
            plan.fresh.append((spec, spec.nbytes))
        plan.run = _runner(plan, link(*program) if program else None)
        return plan

    def prepare(self) -> Runner:
        self.run = self.runner(launcher_for(self.schedule))
        return self.run

    def runner(self, launch: Callable[..., Any] | None) -> Runner:
        """A `run` that makes the schedule's calls with `launch`."""
        run = _runner(self, launch)
        return partial(_number, run) if self.gives_number else run


def _number(run: Runner, operands: Sequence[Any]) -> Any:
    """It is computed from Python numbers alone, so a trace may read it."""
    with listening(None):
        result = run(list(map(pinned, operands)))
        return np.frombuffer(result._storage.bytes(), result.dtype.numpy, 1, result._offset).item()


def launcher_for(schedule: Schedule) -> Callable[..., Any] | None:
    if not schedule.calls:
        return None
    return following_revisions(partial(_linked, schedule)) if replacements else _linked(schedule)


def _linked(schedule: Schedule) -> Callable[..., Any]:
    with fork_lock:
        return schedule.device.backend.compile(schedule)


def _runner(plan: Plan, launch: Callable[..., Any] | None) -> Runner:
    fresh: list[Any] = []
    for number, (spec, nbytes) in enumerate(plan.fresh):
        fresh += spec.device.backend.allocator(nbytes), plan.result_specs[number] if plan.is_all_new else spec  # type: ignore[union-attr]
    return runner(launch, tuple(fresh), None if plan.is_all_new else tuple(plan.results), plan.has_many_results)


def results_from(sources: list[Any], results: list[tuple[int, int, Spec]], is_all_new: bool) -> tuple[Tensor, ...]:
    """The results of a plan that is put off, given its operands followed by a tensor for each new buffer."""
    if is_all_new:
        for position, _, spec in results:
            sources[position]._spec = spec
        return tuple(sources[results[0][0] :])
    tensors = []
    for position, offset, spec in results:
        source, result = sources[position], object.__new__(Tensor)
        if active_traces:
            note_used(source)
        result._storage = source._storage
        result._counter = source._counter
        result._offset = source._offset + offset
        result._spec = spec
        result._history = None
        tensors.append(result)
    return tuple(tensors)
