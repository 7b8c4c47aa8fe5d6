"""What every device that compiles kernels keeps while it turns a schedule's calls into launches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import CONSTANT, Call, Place, Schedule
from lamina.core.layout import Shape, dense_strides
from lamina.core.primitives.region import Region
from lamina.core.spec import Spec


class Epilogue(NamedTuple):
    """A fused elementwise call that reads the product before it, and whether it is the last to."""

    call: Call
    is_last_reader: bool


def number(value: int | float) -> Place:
    """An operand that is known when planning."""
    return Place(CONSTANT, 0, Spec(dtypes.float64 if isinstance(value, float) else dtypes.int64, None, ()), value)


class Lowered:
    """A device's program, as the lowerings that all devices share see it."""

    launches: list[Any]

    def __init__(self, schedule: Schedule, run_region: Callable[..., None]) -> None:
        self.schedule, self._run_region = schedule, run_region
        # For each launch, the calls that it was lowered from.
        self.origins: list[Sequence[Call]] = []
        # While a product is lowered: the call after it. A product that runs it itself sets this to None.
        self.epilogue: Epilogue | None = None
        self._temporaries = {n: spec.nbytes for n, spec in schedule.created.items()}
        for buffer in schedule.returned:
            del self._temporaries[buffer]
        self._next_buffer = len(schedule.given) + len(schedule.created)

    def calls(self) -> Iterator[Call]:
        """The calls to lower, each before the next is asked for. An epilogue that a product took is left out."""
        calls, number = self.schedule.calls, 0
        last_use = {place.buffer: n for n, call in enumerate(calls) for place in (*call.inputs, *call.outputs)}
        while number < len(calls):
            first, call, number = number, calls[number], number + 1
            offered = call.hints.has_epilogue and number < len(calls) and calls[number].primitive is p.fusion
            self.epilogue = Epilogue(calls[number], last_use[call.outputs[0].buffer] == number) if offered else None
            yield call
            number += offered and self.epilogue is None
            self.origins += [calls[first:number]] * (len(self.launches) - len(self.origins))

    def run_region(
        self, region: Region, inputs: Sequence[Place], outputs: Sequence[Place], shape: Shape, axes: Shape = ()
    ) -> None:
        """Launch a region over `shape`, reducing `axes`."""
        self._run_region(self, region, inputs, outputs, shape, axes)

    def _reserve(self, nbytes: int) -> int:
        self._temporaries[self._next_buffer] = nbytes
        self._next_buffer += 1
        return self._next_buffer - 1

    def temporary(self, dtype: DType, shape: Sequence[int], strides: Shape | None = None) -> Place:
        spec = Spec(dtype, self.schedule.device, tuple(shape), strides or dense_strides(tuple(shape)))
        return Place(self._reserve(spec.nbytes), 0, spec)

    def is_temporary(self, place: Place) -> bool:
        return place.buffer in self._temporaries
