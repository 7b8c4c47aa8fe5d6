"""Generators of random numbers. Each is a seed and a counter.

A draw reserves a range of counters, and each element is Threefry of the seed and its own counter, taken in row-major
order. Fusion, layout, threads and device therefore cannot change it. The streams are not PyTorch's.
"""

from __future__ import annotations

import operator
import os
import threading

from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dispatch import state
from lamina.core.tensor import Tensor
from lamina.core.tracing import tracing
from lamina.core.undo import keep_attribute
from lamina.functions.creation import DeviceLike, tensor
from lamina.kernel import system
from lamina.transforms.vmap import Draw, mapped_draw

_lock = threading.Lock()
system.on_fork(before=_lock.acquire, in_parent=_lock.release, in_child=_lock.release)


class Generator:
    """A seed, and how many counters have been used."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = resolve(device or "cpu")
        self._seed = self._offset = 0

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream of this seed."""
        if not -(1 << 63) <= (seed := int(seed)) < 1 << 64:
            raise RuntimeError(f"manual_seed: {seed} does not fit in 64 bits")
        with _lock:
            self._seed, self._offset = (seed + (1 << 63)) % (1 << 64) - (1 << 63), 0
        return self

    def seed(self) -> int:
        """Start a stream that the system picks, and return its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed of the present stream."""
        return self._seed % (1 << 64)

    def get_state(self) -> Tensor:
        """Sixteen bytes for `set_state`: the seed and the counter."""
        return tensor([self._seed, self._offset], device="cpu").view(dtypes.uint8)

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to a state that `get_state` gave."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8 or new_state.shape != (16,):
            raise RuntimeError("set_state: expected the 16 uint8 values that Lamina's get_state gives")
        self._move_to(new_state.clone().view(dtypes.int64).tolist())
        return self

    def get_offset(self) -> int:
        """How many counters have been used."""
        return self._offset

    def set_offset(self, offset: int) -> Generator:
        """Go to another place in the present stream."""
        with _lock:
            self._offset = operator.index(offset) % (1 << 62)
        return self

    def clone_state(self) -> Generator:
        """A new generator that will draw what this one would."""
        return Generator(self.device).graphsafe_set_state(self)

    graphsafe_get_state = clone_state

    def graphsafe_set_state(self, state: Generator) -> Generator:
        """Go to the state of another generator."""
        self._move_to(state._position())
        return self

    def _position(self) -> tuple[int, int]:
        with _lock:
            return self._seed, self._offset

    def _move_to(self, position: tuple[int, int]) -> tuple[int, int]:
        """Gives the position that it had."""
        with _lock:
            former, (self._seed, self._offset) = (self._seed, self._offset), position
        return former

    def _advance(self, count: int) -> Draw:
        keep_attribute(self, "_offset")
        with _lock:
            offset, self._offset = self._offset, (self._offset + operator.index(count)) % (1 << 62)
            return self._seed, offset


default_generator = Generator()
default_generator.seed()


def reserve(generator: Generator | None, count: int, device: Device) -> Draw:
    """A seed, and the first of `count` counters that no other draw will use."""
    if tracing.listener is not None:
        tracing.listener.refuse_draw()
    advance = (generator or default_generator)._advance
    return advance(count) if state.observer is None else mapped_draw(advance, count, device)


def manual_seed(seed: int) -> Generator:
    """Seed the default generator."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Seed the default generator unpredictably, and return the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's state."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Set the default generator's state."""
    default_generator.set_state(new_state)
