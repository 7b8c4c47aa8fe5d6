"""Bisection, for any number of lanes."""

from __future__ import annotations

from collections.abc import Callable

from lamina.core.graphs.schedule import Call
from lamina.devices.common.spaces import Dim
from lamina.kernel.values import Value


def bisected(at: Callable[[Value], Value], length: Value, values: Value, is_right: bool) -> Value:
    """Where values go among `length` elements, of which there is one at least. `at` reads those."""
    k = values.k
    low, high = k.var(k.constant(0, length.type, values.lanes)), k.var(length.spread(values.lanes))
    left = k.var(length)
    with k.forever():  # as often for every value, so that no branch depends on them
        k.break_if(left == 0)
        middle = low + ((high - low) >> 1)
        probe = at(k.min(middle, length - 1))
        is_before = (probe > values if is_right else probe >= values) | (low == high)
        low.set(k.select(is_before, low, middle + 1))
        high.set(k.select(is_before, middle, high))
        left >>= 1
    return low.get()


def searched_dims(call: Call) -> list[Dim]:
    """The values' dimensions, with the strides of the rows, the values and the result."""
    rows, values, result = (place.spec for place in (*call.inputs, *call.outputs))
    of_rows = (*rows.strides[:-1], *[0] * (len(values.shape) - len(rows.shape) + 1))
    return list(map(Dim, values.shape, zip(of_rows, values.strides, result.strides)))
