"""A plan: an op on operands of one layout, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lamina.core.device import resolve
from lamina.core.graph import Graph
from lamina.core.host import as_array
from lamina.core.schedule import Schedule
from lamina.core.spec import Spec, common_device
from lamina.core.tensor import Tensor, make_tensor
from lamina.kernel.system import fork_lock

Runner: TypeAlias = Callable[[Sequence[Any]], Any]


class Plan:
    """`run(operands)` returns one tensor, or a tuple if `has_many_results`.

    With `destinations`, those follow the operands and are written. `aliases` then maps the position of each operand
    that is one of the destinations to that destination's position.
    """

    __slots__ = (
        "fresh",
        "gives_number",
        "graph",
        "has_many_results",
        "is_tracked",
        "name",
        "results",
        "run",
        "schedule",
        "sizes",
    )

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
    ) -> None:
        self.name = name
        self.graph, self.sizes, self.has_many_results, self.is_tracked = graph, sizes, has_many_results, is_tracked
        device = common_device(name, [*operands, *destinations, *(value.spec for value in graph.outputs)])
        self.gives_number = device is None and not has_many_results
        self.schedule = schedule = Schedule(device or resolve(None), [*operands, *destinations])
        inputs, outputs = schedule.given[: len(operands)], schedule.given[len(operands) :]
        for operand, destination in aliases:
            inputs[operand] = outputs[destination]
        schedule.lay_out(graph, sizes, inputs, outputs)
        # The new buffers with their sizes, and each result as a layout in one of the operands or of those.
        self.fresh = [(schedule.created[n], schedule.created[n].nbytes) for n in schedule.returned]
        positions = {buffer: position for position, buffer in enumerate(schedule.arguments)}
        self.results = [(positions[place.buffer], place.offset, place.spec) for place in schedule.results]
        # None until it is first needed, since a plan that is only ever recorded should compile nothing.
        self.run: Runner | None = None

    def prepare(self) -> Runner:
        self.run = self.runner(launcher_for(self.schedule))
        return self.run

    def runner(self, launch: Callable[..., Any] | None) -> Runner:
        """A `run` that makes the schedule's calls with `launch`."""
        run = _runner(self, launch)
        return (lambda operands: as_array(run(operands)).item()) if self.gives_number else run


def launcher_for(schedule: Schedule) -> Callable[..., Any] | None:
    with fork_lock:
        return schedule.device.backend.compile(schedule) if schedule.calls else None


def _runner(plan: Plan, launch: Callable[..., Any] | None) -> Runner:
    new, results, has_many_results = object.__new__, plan.results, plan.has_many_results
    fresh = [(plan.schedule.device.backend.allocator(nbytes), spec) for spec, nbytes in plan.fresh]

    def run(operands: Sequence[Any]) -> Any:
        arguments = [*operands]
        for allocate, spec in fresh:
            arguments.append(make_tensor(allocate(), 0, spec))
        if launch is not None:
            launch(*arguments)
        tensors = []
        for position, offset, spec in results:
            source = arguments[position]
            tensors.append(make_tensor(source._storage, source._offset + offset, spec, source._counter))
        return tuple(tensors) if has_many_results else tensors[0]

    if has_many_results or launch is None or not fresh or results[0][1]:
        return run
    allocate, spec = fresh[0][0], results[0][2]

    def run_for_one_new_tensor(operands: Sequence[Any]) -> Tensor:
        """Nearly every op, so `make_tensor` is spelled out."""
        result = new(Tensor)
        result._storage = result._counter = allocate()
        result._offset, result._spec, result._history = 0, spec, None
        launch(*operands, result)
        return result

    return run_for_one_new_tensor
