"""Adding 16-bit floats at indices. A sum that was rounded at each step would stall: in bfloat16, 256 + 1 is 256."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, TypeAlias

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.indexing import selected_shape
from lamina.devices.common.lowered import Lowered
from lamina.devices.common.regions import copy

Lowering: TypeAlias = Callable[[Any, Call], None]

# Converting the whole tensor costs less than picking from it, unless it is this many times larger than the selection.
_SPARSE = 4


def lower_put(take: Lowering, put: Lowering, program: Lowered, call: Call) -> None:
    """A device's `put`, with the sums of 16-bit floats kept in float32 and rounded once.

    The device must be able to add 16-bit values to a float32 tensor.
    """
    (base, values, *indices), (result,), params = call.inputs, call.outputs, call.params
    dtype, wide = result.spec.dtype, dtypes.widened(result.spec.dtype)
    if wide is dtype or not params["adds"]:
        return put(program, call)

    def converted(source: Place, dtype: dtypes.dtype) -> Place:
        copy(program, source, destination := program.temporary(dtype, source.spec.shape))
        return destination

    def selected(source: Place) -> Place:
        destination = program.temporary(source.spec.dtype, shape)
        take(program, Call(p.take, [source, *indices], params, [destination]))
        return destination

    def write(source: Place, destination: Place, *, adds: bool) -> None:
        put(program, Call(p.put, [destination, source, *indices], params | {"adds": adds}, [destination]))

    shape = selected_shape(params["name"], base.spec.shape, [x.spec for x in indices], params["axes"], params["at"])
    if base.spec.numel <= _SPARSE * prod(shape):
        write(values, sums := converted(base, wide), adds=True)
        return copy(program, sums, result)
    # Only the selected elements of `sums` are ever touched, so a few writes to a large tensor stay cheap.
    sums = program.temporary(wide, base.spec.shape)
    write(converted(selected(base), wide), sums, adds=False)
    write(values, sums, adds=True)
    copy(program, base, result)
    write(converted(selected(sums), dtype), result, adds=False)
