"""Memory that something other than its own tensors can write: an array, another storage, another process.

Each such writer is a function in the storage's `outsiders`, which is true for as long as it could still write.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.core.memory.storage import Bytes, Storage


def add_outsider(storage: Storage, can_write: Callable[[], Any]) -> None:
    storage.writes += 1
    storage.outsiders = [*filter(lambda known: known(), storage.outsiders or ()), can_write]


class _Lent(weakref.ref[Bytes]):
    """The array of which every array and capsule that a storage hands out is a view."""

    __slots__ = ()

    def __call__(self) -> bool:  # type: ignore[override]
        return self.array() is not None

    array = weakref.ref.__call__


def lend(storage: Storage) -> Bytes:
    """A storage's memory for another library. It is shared until this array and all its views are gone."""
    for known in storage.outsiders or ():
        if type(known) is _Lent and (array := known.array()) is not None:
            return array
    add_outsider(storage, _Lent(array := np.asarray(storage)))
    return array


def _references(holder: Any, name: str) -> int:
    return sys.getrefcount(getattr(holder, name))


# What that gives for an object that nothing else refers to, which depends on the version of Python.
_ALONE = _references(np.empty(1)[:], "base")


class Lender:
    """The owner of a storage on an array's memory. The memory is the storage's own once nothing else leads to it."""

    __slots__ = ("base",)

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.base = array

    def can_write(self) -> bool:
        holder: Any = self
        while isinstance(holder.base, np.ndarray):
            if _references(holder, "base") > _ALONE or weakref.getweakrefcount(holder.base):
                return True
            holder = holder.base
        # Nothing is known of other owners, such as a mapped file or another library's tensor.
        return not holder.flags.owndata


class Parts:
    """The owner of the storages that were cut from one. Each is shared while the whole or an overlapping part is used.

    They are not views of the whole, because a storage is the unit of saving, copying, versions and packing: a write to
    one weight of a mapped file would count as a write to all of them.
    """

    def __init__(self, whole: Storage) -> None:
        self.whole = whole
        self._spans: weakref.WeakKeyDictionary[Storage, tuple[int, int]] = weakref.WeakKeyDictionary()
        self._overlapping: tuple[int, set[tuple[int, int]]] | None = None

    @classmethod
    def of(cls, whole: Storage) -> Parts:
        for known in whole.outsiders or ():
            if type(known) is weakref.ref and (parts := known()) is not None:
                return parts
        add_outsider(whole, weakref.ref(parts := cls(whole)))
        return parts

    def cut(self, start: int, nbytes: int) -> Storage:
        part, span = Storage(self.whole.address + start, nbytes, self), (start, start + nbytes)
        self._spans[part], self._overlapping = span, None
        add_outsider(part, lambda: self._is_whole_used() or span in self._overlaps())
        return part

    def _is_whole_used(self) -> bool:
        others = [known for known in self.whole.outsiders or () if type(known) is not weakref.ref]
        return _references(self, "whole") > _ALONE or any(known() for known in others)

    def _overlaps(self) -> set[tuple[int, int]]:
        """The spans that share bytes with another. They are found again when a part has come or gone."""
        if self._overlapping is None or self._overlapping[0] != len(self._spans):
            spans, found, furthest = sorted(self._spans.values()), set[tuple[int, int]](), (0, 0)
            for span in spans:
                if span[0] < min(furthest[1], span[1]):
                    found |= {span, furthest}
                furthest = max(furthest, span, key=lambda each: each[1])
            self._overlapping = len(spans), found
        return self._overlapping[1]
