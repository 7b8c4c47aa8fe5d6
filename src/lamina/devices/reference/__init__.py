"""The `reference` device: each primitive in a few lines of NumPy, for tests to hold the other devices against."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.launches import Itemized, Launch
from lamina.core.graphs.schedule import CONSTANT, POSITIONS, Call, Place, Schedule
from lamina.core.memory import numpy_views
from lamina.core.memory.pool import host_pool
from lamina.core.memory.storage import Storage
from lamina.core.primitives.host import HostPrimitive


class ReferenceBackend:
    fusion_limit = tilings = 0
    byte_dtype = dtypes.uint8

    def weight_layout(self, dtype: DType) -> None:
        return None

    def allocator(self, nbytes: int) -> Callable[[], Storage]:
        return host_pool.allocator(nbytes)

    def compile(self, schedule: Schedule) -> Callable[..., None]:
        steps = self.itemize(schedule).steps

        def run(*arguments: Any) -> None:
            for step in steps(*arguments):
                step()

        return run

    def describe(self, schedule: Schedule) -> None:
        return None

    def itemize(self, schedule: Schedule) -> Itemized:
        from lamina.devices.reference.primitives import evaluate
        from lamina.devices.scipy import routine_for

        sizes = {n: spec.nbytes for n, spec in schedule.created.items() if n not in schedule.returned}

        def steps(*arguments: Any) -> Iterator[Callable[[], None]]:
            given = dict(zip(schedule.arguments, arguments, strict=True))
            temporaries = {n: np.empty(nbytes, np.uint8) for n, nbytes in sizes.items()}

            def find(place: Place) -> Any:
                spec = place.spec
                if spec.is_number and place.buffer not in temporaries:
                    return np.array(
                        place.constant if place.buffer == CONSTANT else given[place.buffer], spec.dtype.numpy
                    )
                if place.buffer == POSITIONS:
                    steps = np.indices(spec.shape, sparse=True)
                    return np.asarray(sum(map(np.multiply, steps, spec.strides), place.offset // spec.dtype.itemsize))
                if place.buffer in temporaries:
                    return numpy_views.view_bytes(temporaries[place.buffer], place.offset, spec)
                tensor = given[place.buffer]
                return numpy_views.view_bytes(tensor._storage.bytes(), tensor._offset + place.offset, spec)

            def run(call: Call) -> None:
                if isinstance(call.primitive, HostPrimitive):
                    return routine_for(call, 1)([find(place) for place in (*call.inputs, *call.outputs)])
                with np.errstate(all="ignore"):
                    for place, result in zip(call.outputs, evaluate(call, [find(place) for place in call.inputs])):
                        find(place)[...] = result

            for call in schedule.calls:
                yield partial(run, call)

        return Itemized([Launch("numpy", [call]) for call in schedule.calls], sum(sizes.values()), steps)
