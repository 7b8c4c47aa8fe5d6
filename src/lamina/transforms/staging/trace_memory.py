"""Where a traced program's roots are on this call: which of them overlap, and which have been given other memory."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.autodiff.conjugate_views import ConjNegView
from lamina.core.memory.storage import Storage
from lamina.core.recording.tracing import listening
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, make_tensor
from lamina.transforms.staging.trace_recorder import Root, TraceError


def overlapping(roots: Sequence[Root], origins: Sequence[Tensor]) -> list[list[tuple[Root, int]]]:
    """The roots in groups whose bytes overlap, each with its position. Only groups that are written are given."""
    memories: dict[Storage | None, list[tuple[int, int, int, Root]]] = {}
    for root, origin in zip(roots, origins):
        if root.span is not None:
            storage = origin._storage  # two storages can overlap only if both are shared with another library
            start = origin._offset + (storage.address if storage.is_exposed else 0)
            entry = start + root.span[0], start + root.span[1], start, root
            memories.setdefault(None if storage.is_exposed else storage, []).append(entry)
    groups: list[list[tuple[Root, int]]] = []
    for entries in memories.values():
        end = None
        for low, high, start, root in sorted(entries, key=lambda entry: entry[0]):
            if end is None or low >= end:
                groups.append([])
            groups[-1].append((root, start))
            end = high if end is None else max(end, high)
    return [group for group in groups if any(root.versions for root, _ in group)]


def _layout(spec: Spec) -> tuple[Any, ...]:
    return spec.dtype, spec.device, spec.shape, spec.strides


def _memory(x: Tensor) -> Tensor:
    return x._bare() if isinstance(x, ConjNegView) else x


class _Holder(NamedTuple):
    """A tensor, and how it showed its memory."""

    tensor: weakref.ref[Tensor]
    offset: int
    spec: Spec
    is_conj_or_neg: bool


class ClosedOver:
    """The tensors through which the function used each closed-over storage, so that `tensor.data = ...` is followed."""

    def __init__(self, origins: Sequence[Tensor], used: Iterable[Tensor]) -> None:
        self._held: list[list[_Holder]] = [[] for _ in origins]
        by_storage = {origin._storage: held for origin, held in zip(origins, self._held)}
        for x in used:
            if (storage := (bare := _memory(x))._storage) in by_storage:
                by_storage[storage].append(_Holder(weakref.ref(x), bare._offset, bare._spec, x._is_conj_or_neg))

    def alive(self) -> list[Tensor]:
        return [x for held in self._held for entry in held if (x := entry.tensor()) is not None]

    def tracked(self) -> list[Tensor]:
        return [x for x in self.alive() if x.requires_grad]

    def are_in_place(self, origins: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
        """Whether another recording has the same roots, or equal ones where the function made a constant."""
        with listening(None):
            return all(
                x._storage is y._storage or (not held and np.array_equal(x._storage.bytes(), y._storage.bytes()))
                for x, y, held in zip(origins, others, self._held, strict=True)
            )

    def followed(self, name: str, origins: Sequence[Tensor]) -> list[Tensor]:
        """The origins, each moved to where its tensors are now."""
        return [self._moved(name, origin, held) for origin, held in zip(origins, self._held)]

    @staticmethod
    def _moved(name: str, origin: Tensor, held: list[_Holder]) -> Tensor:
        places = set()
        for reference, offset, spec, is_conj_or_neg in held:
            if (x := reference()) is None:
                continue
            if x._is_conj_or_neg != is_conj_or_neg:
                raise TraceError(f"{name} closes over a conjugate's view that now has other memory; trace it again")
            x = _memory(x)
            if _layout(x._spec) != _layout(spec):
                was, now = (f"{each} on {each.device} with strides {each.strides}" for each in (spec, x._spec))
                raise TraceError(f"{name} closes over a tensor that was {was} and is now {now}; trace it again")
            places.add((x._storage, x._offset - offset))
        if len(places) > 1:
            raise TraceError(f"{name} closes over tensors that no longer share their memory; trace it again")
        return make_tensor(*places.pop(), origin._spec, origin._counter) if places else origin
