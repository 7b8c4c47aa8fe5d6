"""Sharing a tensor's memory among processes."""

from __future__ import annotations

import ctypes
from typing import Any

from lamina.core.dispatch import flush_recorded
from lamina.core.memory.sharing import add_outsider
from lamina.core.memory.storage import Storage
from lamina.core.recording.tracing import Tracing
from lamina.core.tensor import Tensor
from lamina.ops.registry import method
from lamina.ops.tensor.pickling import reduce_storage


class _Mapping:
    """Owns a storage's memory that other processes map too, and what owned the memory that it had before."""

    def __init__(self, arena: Any, former_owner: Any = None) -> None:
        self.arena, self.former_owner = arena, former_owner
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(arena.buffer))


def _mapped_storage(arena: Any, nbytes: int) -> Storage:
    _send_by_handle()
    mapping = _Mapping(arena)
    return Storage(mapping.address, nbytes, mapping, is_exposed=True)


def _reduce_for_process(storage: Storage) -> tuple[Any, ...]:
    owner = getattr(storage, "owner", None)
    return (_mapped_storage, (owner.arena, storage.nbytes)) if type(owner) is _Mapping else reduce_storage(storage)


def _send_by_handle() -> None:
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(Storage, _reduce_for_process)


@method
def is_shared(input: Tensor) -> bool:
    """Whether `share_memory_` has moved the tensor's memory."""
    return type(getattr(input._storage, "owner", None)) is _Mapping


@method
def share_memory_(input: Tensor) -> Tensor:
    """Move the memory, for every view of it, to where the processes that inherit or are sent the tensor share it."""
    from multiprocessing.heap import Arena

    if input.device.type not in ("cpu", "reference") or is_shared(input):
        return input
    _send_by_handle()
    flush_recorded()
    add_outsider(storage := input._storage, lambda: True)  # another process may write it at any time
    contents = storage.bytes()
    mapping = _Mapping(Arena(max(storage.nbytes, 1)), getattr(storage, "owner", None))
    mapping.arena.buffer[: storage.nbytes] = contents.data
    storage.address, storage.owner = mapping.address, mapping
    Tracing.rebindings += 1
    return input
