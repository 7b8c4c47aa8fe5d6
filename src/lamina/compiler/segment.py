"""A stretch of recorded plans, without the data that they ran on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, TypeAlias

from lamina.core.dispatch import execute_now
from lamina.core.memory.storage import Storage
from lamina.core.plan import Plan
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, make_tensor

# An operand: the number of an argument, or the number of a storage that the segment creates, and an offset into it.
Reference: TypeAlias = int | tuple[int, int]


class Segment(NamedTuple):
    """Equal segments can run the same program.

    Arguments are the numbers and the existing tensors that the steps use. Each step is a plan and a reference for each
    of its operands and destinations; the buffers that it creates take the next numbers.
    """

    steps: tuple[tuple[Any, ...], ...]
    # The created storages that something still refers to.
    live: tuple[int, ...]
    # For each existing storage that is written, the arguments on it, each with its offset from the first.
    written: tuple[tuple[tuple[int, int], ...], ...]

    def walk(self) -> Iterator[tuple[Plan, list[tuple[Reference, Spec]], int]]:
        """Each plan, its operands and destinations, and the number of the first storage that it creates."""
        created = 0
        for plan, *references in self.steps:
            yield plan, [(reference, place.spec) for reference, place in zip(references, plan.schedule.given)], created
            created += len(plan.fresh)


def resolve(arguments: Sequence[Any], created: dict[int, Storage], reference: Reference, spec: Spec) -> Any:
    """The tensor or the number that a step's reference stands for."""
    if isinstance(reference, tuple):
        return make_tensor(created[reference[0]], reference[1], spec)
    x = arguments[reference]
    return make_tensor(x._storage, x._offset, spec, x._counter) if isinstance(x, Tensor) else x


def replay(
    segment: Segment,
    arguments: Sequence[Any],
    created: dict[int, Storage],
    execute: Callable[[Plan, Sequence[Any]], Any] = execute_now,
    on_failure: Callable[[int], None] | None = None,
) -> None:
    """Run a segment op by op, leaving its live storages in `created`.

    `on_failure` is told the first step that fails, whose error is then raised only at the end. Meanwhile nothing is
    written in place any more, but new tensors that do not depend on the failure are still computed, since the Python
    that recorded them may hold them.
    """
    steps, live, find = list(segment.walk()), set(segment.live), partial(resolve, arguments, created)
    last_use = {x[0]: n for n, (_, operands, _) in enumerate(steps) for x, _ in operands if isinstance(x, tuple)}
    failure: Exception | None = None
    for number, (plan, operands, first) in enumerate(steps):
        used = {x[0] for x, _ in operands if isinstance(x, tuple)}
        if failure is None or (used <= created.keys() and not operands[len(plan.operands) :]):
            try:
                results = execute(plan, list(starmap(find, operands)))
                for index, (position, _, _) in enumerate(plan.results):
                    if position >= len(operands):  # a new buffer, and not a destination
                        result = results[index] if plan.has_many_results else results
                        created[first + position - len(operands)] = result._storage
            except Exception as error:
                if on_failure is None:
                    raise
                if failure is None:
                    failure = error
                    on_failure(number)
        for storage in {*used, *range(first, first + len(plan.fresh))} - live:
            if last_use.get(storage, number) == number:
                created.pop(storage, None)
    if failure is not None:
        try:
            raise failure
        finally:
            del failure  # its traceback holds this frame, and the cycle would hold every argument
