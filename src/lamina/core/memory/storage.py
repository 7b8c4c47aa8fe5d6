"""The bytes behind tensors."""

from __future__ import annotations

from collections.abc import Callable
from operator import call
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lamina.base.signals import uninterrupted
from lamina.base.system import fork_lock
from lamina.core.errors import NoValues
from lamina.core.recording.declarations import does
from lamina.core.recording.learning import cannot_repeat, learners
from lamina.core.recording.tracing import tracing

if TYPE_CHECKING:
    from lamina.core.plan import Plan
    from lamina.core.tensor import Tensor

Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]


class DeviceMemory:
    """The `owner` of a storage on an accelerator, whose addresses mean nothing to the host."""

    def read(self, address: int, nbytes: int) -> Bytes:
        """A copy, once the work that writes it is done."""
        raise NotImplementedError

    def write(self, address: int, contents: Bytes) -> None:
        """Fill a new storage."""
        raise NotImplementedError

    def copy(self, source: int, destination: int, nbytes: int) -> None:
        """Fill a new storage from the same device. Only one that shares memory through DLPack is asked to."""
        raise NotImplementedError


class Storage:
    """A buffer. Reading `address` is the only way to its bytes, and computes them first if they are pending.

    `writes` counts every write, for caches of derived data. `version` is autodiff's count, which `.data` escapes.
    `outsiders` lists what may write the memory unseen, as `core/memory/sharing.py` describes.
    """

    # `__del__` is a slot that holds a C function. A finalizer written in Python would swallow a Ctrl-C.
    __slots__ = (
        "__del__",
        "__weakref__",
        "address",
        "derived",
        "flush",
        "nbytes",
        "number",
        "outsiders",
        "owner",
        "version",
        "writes",
    )

    address: int
    owner: Any
    outsiders: list[Callable[[], Any]] | None
    # These are set only where they are used: copies made from this storage, such as packed weights; and while it is
    # pending, what computes it and its number there.
    derived: dict[Any, Any]
    flush: Callable[[], None]
    number: int

    def __init__(self, address: int, nbytes: int, owner: Any, is_exposed: bool = False) -> None:
        """With `is_exposed`, it is shared for good."""
        self.address, self.nbytes, self.owner = address, nbytes, owner
        self.outsiders = [lambda: True] if is_exposed else None
        self.version = self.writes = 0

    @property
    def is_exposed(self) -> bool:
        """Whether something other than this storage's tensors can still write it."""
        if (outsiders := self.outsiders) is not None and not any(map(call, outsiders)):
            self.writes += 1  # they may have written it
            if self.outsiders is outsiders:
                self.outsiders = None
        return self.outsiders is not None

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": (self.address, False)}

    @property
    def device_memory(self) -> DeviceMemory | None:
        """None for host memory. It is known once the storage is not pending."""
        owner = getattr(self, "owner", None)
        return owner.device_memory if isinstance(owner, Storage) else owner if isinstance(owner, DeviceMemory) else None

    @does("reads a tensor's memory")
    def check_readable(self) -> None:
        if learners:
            cannot_repeat()
        if tracing.listener is not None:
            tracing.listener.refuse_read()
        if not self.address and self.nbytes:
            raise NoValues("a tensor on the meta device has no values to read, save or copy to another device")

    def bytes(self) -> Bytes:
        """The memory as an array, which keeps this storage alive. An accelerator gives a read-only copy."""
        self.check_readable()
        if self.device_memory is None:
            return np.asarray(self)
        copy = self.copied(0, self.nbytes)
        copy.flags.writeable = False
        return copy

    @does("reads a tensor's memory")
    def copied(self, start: int, nbytes: int) -> Bytes:
        """A copy of some of the bytes, in host memory."""
        if learners:
            cannot_repeat()
        if tracing.listener is not None:
            tracing.listener.refuse_read()
        address, memory = self.address, self.device_memory
        return self.bytes()[start : start + nbytes].copy() if memory is None else memory.read(address + start, nbytes)

    def fill(self, contents: Bytes) -> Storage:
        """Give a new storage its bytes."""
        if (memory := self.device_memory) is None:
            np.asarray(self)[:] = contents
        else:
            memory.write(self.address, contents)
        return self

    def move_to(self, larger: Storage) -> None:
        """Take over another storage's memory, and give up this one's."""
        release = getattr(self, "__del__", None)
        self.address, self.nbytes, self.owner = larger.address, larger.nbytes, larger
        if release is not None:
            del self.__del__  # type: ignore[attr-defined]
            release()

    @property
    def has_memory(self) -> bool:
        return bool(self.address or not self.nbytes)


def without_memory(nbytes: int) -> Storage:
    """A storage of the meta device."""
    return Storage(0, nbytes, None)


class PendingStorage(Storage):
    """A storage with contents that are recorded and not yet computed. It becomes a plain one when they are."""

    __slots__ = ()

    @property
    def address(self) -> int:  # type: ignore[override]
        self.flush()
        if type(self) is ReorderedStorage:
            return self.address
        try:
            return Storage.address.__get__(self)  # type: ignore[attr-defined, misc]
        except AttributeError:
            raise RuntimeError("this tensor has no value: an op that it depends on failed") from None

    def settle(self, computed: Storage) -> None:
        """Take over the memory of `computed`, or if it has none yet, its way to get some."""
        if type(computed) is ReorderedStorage:
            self.owner, self.__class__ = computed.owner, ReorderedStorage
            return
        Storage.address.__set__(self, computed.address)  # type: ignore[attr-defined, misc]
        self.owner = computed
        self.__class__ = Storage  # type: ignore[assignment]


class ReorderedStorage(PendingStorage):
    """A storage whose values are computed, but lie in another order. `owner` is a plan that copies, and its operand."""

    __slots__ = ()

    def __init__(self, nbytes: int, copy: Plan, held: Tensor) -> None:
        self.nbytes, self.owner, self.outsiders = nbytes, (copy, held), None
        self.version = self.writes = 0

    @property
    def address(self) -> int:  # type: ignore[override]
        with uninterrupted(), fork_lock:  # two readers must not give it two memories
            if type(self.owner) is tuple:
                copy, held = self.owner
                self.settle((copy.run or copy.prepare())([held])._storage)
        return Storage.address.__get__(self)  # type: ignore[attr-defined, misc]


def pending_storage(nbytes: int, flush: Callable[[], None]) -> PendingStorage:
    """A storage that calls `flush` when its bytes are first needed."""
    storage = object.__new__(PendingStorage)
    storage.nbytes, storage.flush, storage.outsiders = nbytes, flush, None
    storage.version = storage.writes = 0
    return storage


def make_pending(storage: Storage, flush: Callable[[], None]) -> None:
    """Note that a write to a storage has been recorded. It gets no number, since it has memory already."""
    storage.flush, storage.number, storage.__class__ = flush, -1, PendingStorage


class VersionCounter:
    """Autodiff's count of writes, for a tensor that does not use its storage's."""

    __slots__ = ("version",)

    def __init__(self) -> None:
        self.version = 0
