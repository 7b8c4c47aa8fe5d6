"""Taking back what Python did after a recorded op that then failed, since eager code would have stopped at that op.

Whoever is about to change lasting state, such as a `.grad` or an optimizer's count, says so here first. Outside a
recording that costs one test.
"""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple, TypeAlias
from weakref import ref

from lamina.core.dispatch import state
from lamina.core.memory.storage import PendingStorage, Storage
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer, make_tensor

# Each mapping, and a copy of its items.
Copies: TypeAlias = list[tuple[MutableMapping[Any, Any], dict[Any, Any]]]

_ABSENT = object()


class _Unheld(NamedTuple):
    """A tensor that the recorded ops create. Holding it would make the program keep what it could fuse away."""

    tensor: ref[Tensor]
    storage: ref[Storage]
    number: int
    offset: int
    spec: Spec

    def found(self, created: dict[int, Storage]) -> Any:
        if (tensor := self.tensor()) is not None:
            return tensor
        storage = self.storage() or created.get(self.number)
        return _ABSENT if storage is None else make_tensor(storage, self.offset, self.spec)


class Journal:
    """The changes made while a segment is recorded, each with the number of steps that came before it."""

    def __init__(self, steps: list[Any]) -> None:
        self.steps = steps
        # What the storages that those steps create call for their values.
        self.flush: Callable[[], None] | None = None
        self.entries: list[tuple[int, Callable[..., None], Any, Any, Any]] = []

    def note(self, restore: Callable[[Any, Any, Any], None], owner: Any, key: Any, former: Any) -> None:
        """If one of the steps so far fails, call `restore(owner, key, former)`."""
        if isinstance(former, Tensor) and not isinstance(former, Tracer) and self._creates(storage := former._storage):
            former = _Unheld(ref(former), ref(storage), storage.number, former._offset, former._spec)
        self.entries.append((len(self.steps), restore, owner, key, former))

    def _creates(self, storage: Storage) -> bool:
        return type(storage) is PendingStorage and storage.flush is self.flush and storage.number >= 0

    def needed(self) -> set[int]:
        """The numbers of the created storages that `undo` may want."""
        return {former.number for *_, former in self.entries if type(former) is _Unheld}

    def undo(self, failed_step: int, created: dict[int, Storage]) -> None:
        for steps_before, restore, owner, key, former in reversed(self.entries):
            if steps_before <= failed_step:
                return
            # One that is not found comes from the failure, so an earlier entry has the value to go back to.
            if type(former) is not _Unheld or (former := former.found(created)) is not _ABSENT:
                restore(owner, key, former)


def current_journal() -> Journal | None:
    """This thread's journal, if an op is recorded that could yet fail."""
    if (executor := state.executor) is None or (journal := getattr(executor, "journal", None)) is None:
        return None
    return journal if journal.steps else None


def _set_attribute(owner: ref[Any], name: str, former: Any) -> None:
    if (alive := owner()) is not None:
        setattr(alive, name, former)


def _set_item(mapping: MutableMapping[Any, Any], key: Any, former: Any) -> None:
    if former is _ABSENT:
        mapping.pop(key, None)
    else:
        mapping[key] = former


def set_items(copies: Copies, *_: None) -> None:
    for mapping, items in copies:
        mapping.clear()
        mapping.update(items)


def keep_attribute(owner: Any, name: str) -> None:
    """An attribute is about to be assigned."""
    if state.executor is not None and (journal := current_journal()) is not None:
        journal.note(_set_attribute, ref(owner), name, getattr(owner, name))


def keep_item(mapping: MutableMapping[Any, Any], key: Any) -> None:
    """An item is about to be assigned."""
    if (journal := current_journal()) is not None:
        journal.note(_set_item, mapping, key, mapping.get(key, _ABSENT))


def keep_items(*mappings: MutableMapping[Any, Any]) -> None:
    """Any items of these mappings are about to change."""
    if (journal := current_journal()) is not None:
        journal.note(set_items, [(each, dict(each)) for each in mappings], None, None)


def has_failed(x: Any) -> bool:
    """During `undo`: whether this is a tensor that was left without a value."""
    return isinstance(x, Tensor) and type(x._storage) is PendingStorage
