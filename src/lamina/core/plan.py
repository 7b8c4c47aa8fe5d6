"""A plan: an op on operands of one layout, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.core.device import resolve
from lamina.core.graph import Graph
from lamina.core.host import as_array
from lamina.core.schedule import Schedule
from lamina.core.spec import Spec, common_device
from lamina.core.tensor import Tensor, make_tensor
from lamina.kernel.system import fork_lock


class Plan:
    """`run(operands)` returns one tensor, or a tuple if `has_many_results`.

    With `destinations`, those follow the operands and are written. `aliases` then maps the position of each operand
    that is one of the destinations to that destination's position.
    """

    __slots__ = ("graph", "has_many_results", "run", "schedule", "sizes")

    def __init__(
        self,
        graph: Graph,
        sizes: Sequence[Any],
        operands: Sequence[Spec],
        has_many_results: bool,
        destinations: Sequence[Spec] = (),
        aliases: Sequence[tuple[int, int]] = (),
    ) -> None:
        self.graph, self.sizes, self.has_many_results = graph, sizes, has_many_results
        device = common_device("op", [*operands, *destinations, *(value.spec for value in graph.outputs)])
        self.schedule = Schedule(device or resolve(None), [*operands, *destinations])
        inputs, outputs = self.schedule.given[: len(operands)], self.schedule.given[len(operands) :]
        for operand, destination in aliases:
            inputs[operand] = outputs[destination]
        self.schedule.lay_out(graph, sizes, inputs, outputs)
        self.run = run = _runner(self.schedule, has_many_results)
        if device is None and not has_many_results:  # an op on numbers alone gives a number
            self.run = lambda operands: as_array(run(operands)).item()


def _runner(schedule: Schedule, has_many_results: bool) -> Callable[[Sequence[Any]], Any]:
    backend, new = schedule.device.backend, object.__new__
    with fork_lock:
        launch = backend.compile(schedule) if schedule.calls else None
    fresh = [(backend.allocator(schedule.created[n].nbytes), schedule.created[n]) for n in schedule.returned]
    positions = {buffer: position for position, buffer in enumerate(schedule.arguments)}
    results = [(positions[place.buffer], place.offset, place.spec) for place in schedule.results]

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
