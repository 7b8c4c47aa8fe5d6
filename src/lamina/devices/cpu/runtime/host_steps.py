"""Steps that Python runs between two stretches of a program's launches, on NumPy views of their operands."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.core import layout
from lamina.core.graphs.schedule import CONSTANT, Place
from lamina.core.memory.numpy_views import Array


class HostStep(NamedTuple):
    name: str
    routine: Callable[[Sequence[Array]], None]
    operands: Sequence[Place]
    scratch: None = None

    def linked(self, locations: Sequence[tuple[int, int]]) -> Callable[..., None]:
        """A function of the launcher's slots, given each operand's position among them and its offset from there."""
        routine = self.routine
        views = [(slot, _viewer(place, offset)) for place, (slot, offset) in zip(self.operands, locations)]
        return lambda *slots: routine([view(slots[slot]) for slot, view in views])


def _viewer(place: Place, offset: int) -> Callable[[Any], Array]:
    """Makes an array from a tensor or an address. The caller's frame keeps the memory alive."""
    spec = place.spec
    shape, dtype = spec.shape, spec.dtype.numpy
    if 0 in shape:
        return lambda _: np.empty(shape, dtype)
    if place.buffer == CONSTANT:
        return lambda _: np.broadcast_to(np.array(place.constant, dtype), shape)
    low, high = (bound * dtype.itemsize for bound in layout.span(shape, spec.strides))
    memory: Any = ctypes.c_char * (high - low)
    strides = [stride * dtype.itemsize for stride in spec.strides]

    def view(source: Any) -> Array:
        address = source if type(source) is int else source._storage.address + source._offset
        return np.ndarray(shape, dtype, memory.from_address(address + offset + low), -low, strides)

    return view
