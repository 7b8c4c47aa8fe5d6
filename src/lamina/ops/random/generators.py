"""Generators of random numbers. Each is a seed and a counter.

A draw reserves a range of counters, and each element is Threefry of the seed and its own counter, taken in row-major
order. Fusion, layout, threads and device therefore cannot change it. The streams are not PyTorch's.
"""

from __future__ import annotations

import operator
import os
import struct
import threading
from functools import partial
from hashlib import blake2b
from typing import Any

from lamina.autodiff.shortcuts.keys import KINDS, Kind
from lamina.base import system
from lamina.base.public_names import PickledByPublicName
from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dispatch import state
from lamina.core.layout import as_size
from lamina.core.recording.declarations import advances, does
from lamina.core.recording.tracing import tracing
from lamina.core.recording.undo import current_journal, keep_attribute
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import DeviceLike, tensor
from lamina.transforms.func.vmap import Draw, mapped_draw

_TWISTER_BYTES = (5048, 5056)  # in the state of PyTorch's CPU generator, which begins with its seed

_lock = threading.Lock()
system.on_fork(before=_lock.acquire, in_parent=_lock.release, in_child=_lock.release)


class Generator(PickledByPublicName):
    """A seed, and how many counters have been used."""

    @does("makes a Generator")
    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = resolve(device or "cpu")
        self._seed = self._offset = 0
        if tracing.draw is not None:  # each call of the traced function would make a new one
            self._move_to((0, 0))

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream of this seed."""
        if not -(1 << 63) <= (seed := int(seed)) < 1 << 64:
            raise RuntimeError(f"manual_seed: {seed} does not fit in 64 bits")
        self._move_to(((seed + (1 << 63)) % (1 << 64) - (1 << 63), 0))
        return self

    def seed(self) -> int:
        """Start a stream that the system picks, and return its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed of the present stream."""
        return self._seed % (1 << 64)

    def get_state(self) -> Tensor:
        """Sixteen bytes for `set_state`: the seed and the counter."""
        return tensor(self._position(), device="cpu").view(dtypes.uint8)

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to a state that `get_state` gave.

        Each of PyTorch's states names a place of its own in the stream of its seed, so that a run which is resumed
        from its checkpoint is repeatable. The numbers are not those that PyTorch would have drawn.
        """
        is_bytes = isinstance(new_state, Tensor) and new_state.dtype is dtypes.uint8 and new_state.ndim == 1
        if not is_bytes or len(new_state) not in (16, *_TWISTER_BYTES):
            raise RuntimeError("set_state: expected the 16 uint8 values that get_state gives, or PyTorch's 5,056")
        saved = bytes(new_state.tolist())
        seed, offset = struct.unpack_from("<qq", saved)
        if len(saved) in _TWISTER_BYTES:
            has_drawn = any(saved[16:24])  # the place in the twister's table
            offset = int.from_bytes(blake2b(saved, digest_size=8).digest()) >> 2 if has_drawn else 0
        self._move_to((seed, offset))
        return self

    def __setstate__(self, saved: dict[str, Any] | tuple[int, int | None, Tensor]) -> None:
        """Lamina pickles the attributes, and PyTorch the seed, the offset and the state."""
        if isinstance(saved, dict):
            vars(self).update(saved)
        else:
            self.set_state(saved[2])

    def get_offset(self) -> int:
        """How many counters have been used."""
        return self._position()[1]

    def set_offset(self, offset: int) -> Generator:
        """Go to another place in the present stream."""
        self._move_to((self._position()[0], as_size(offset) % (1 << 62)))
        return self

    def clone_state(self) -> Generator:
        """A new generator that will draw what this one would."""
        return Generator(self.device).graphsafe_set_state(self)

    graphsafe_get_state = clone_state

    def graphsafe_set_state(self, state: Generator) -> Generator:
        """Go to the state of another generator."""
        self._move_to(state._position())
        return self

    @does("reads a generator's state")
    def _position(self) -> tuple[int, int]:
        if tracing.draw is not None:
            return tracing.draw(self._position)
        with _lock:
            return self._seed, self._offset

    @does("seeds a generator")
    def _move_to(self, position: tuple[int, int]) -> tuple[int, int]:
        """Gives the position that it had."""
        if tracing.draw is not None:
            return tracing.draw(self._move_to, position)
        keep_attribute(self, "_seed")
        keep_attribute(self, "_offset")
        with _lock:
            former, (self._seed, self._offset) = (self._seed, self._offset), position
        return former

    @advances
    def _advance(self, count: int) -> Draw:
        with _lock:
            offset = self._offset
            self._offset = end = (offset + operator.index(count)) % (1 << 62)
            seed = self._seed
        if state.executor is not None and (journal := current_journal()) is not None:
            journal.note(Generator._go_back, self, end, offset)
        return seed, offset

    def _go_back(self, end: int, offset: int) -> None:
        """Unless another thread has drawn since, whose numbers would then come again."""
        with _lock:
            self._offset = offset if self._offset == end else self._offset


KINDS[Generator] = Kind.CONSTANT
default_generator = Generator()
default_generator.seed()


def reserve(generator: Generator | None, count: int, device: Device) -> Draw:
    """A seed, and the first of `count` counters that no other draw will use."""
    if tracing.draw is not None:
        return mapped_draw(partial(tracing.draw, partial(reserve, generator, device=device)), count, device)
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
