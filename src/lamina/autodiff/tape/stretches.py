"""Backward under `compile`: a stretch of the tape is recorded as one step, keyed by its structure.

A stretch ends before the first node that has hooks, runs a user's code, is a leaf or a target, or would raise. The walk
visits that node as it always does, and then another stretch begins.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heappop, heappush
from operator import neg
from typing import Any, TypeAlias

from lamina.autodiff.tape.nodes import Node
from lamina.autodiff.tape.partial_updates import PartialUpdates, Waiting
from lamina.core import primitives as p
from lamina.core.errors import AutogradError
from lamina.core.recording.blocks import record_block
from lamina.core.tensor import Tensor

# Fewer nodes cost less one by one. And the stretch in which a program reaches its greatest length goes one by one.
_SHORTEST, _LONGEST = 3, 2048

# Where a cotangent waits: a node's number, which of its results, and whether the walk may write to it.
_Slot: TypeAlias = tuple[int, int, bool]


class Stretch:
    """The nodes that a walk is about to visit, found without running any. It numbers nodes as it meets them."""

    def __init__(self, waiting: Waiting, updates: PartialUpdates, leading: set[Node] | None) -> None:
        self._waiting, self._updates, self._leading = waiting, updates, leading
        self._nodes: list[Node] = []
        self._numbers: dict[int, int] = {}  # by age
        self._structure: list[Any] = []
        # Each node to visit, and how many of `_saved` are its own.
        self._visits: list[tuple[Node, int]] = []
        self._saved: list[Any] = []
        self._slots: list[_Slot] = []
        self._cotangents: list[Tensor] = []

    def take(self, ages: list[int], targets: Collection[Node], retain_graph: bool) -> int:
        """Leave the walk as visiting the stretch's nodes would; or if they cannot be a block, as it is.

        Gives the age of the last node that was looked at, down to which the walk must go on by itself.
        """
        age = self._find(ages, targets)
        if len(self._visits) >= _SHORTEST:
            self._record(ages, retain_graph)
        return age

    def _find(self, ages: list[int], targets: Collection[Node]) -> int:
        """Follow the edges from the youngest node that waits."""
        ages, waiting, leading = ages.copy(), self._waiting, self._leading
        nodes, numbers, structure, visits = self._nodes, self._numbers, self._structure, self._visits
        while ages and len(visits) < _LONGEST:
            if (age := -heappop(ages)) in waiting:
                node, cotangents = waiting[age]
                if all(x is None for x in cotangents):  # it passes None on to the hooks behind it
                    break
                if age not in numbers:
                    self._meet_waiting(age)
            node = nodes[number := numbers[age]]
            try:
                if node.hooks is not None or node in targets or (found := node._structure()) is None:
                    break
            except AutogradError:  # the walk raises it, if a cotangent does come this far
                break
            kind, saved = found
            self._saved += saved
            visits.append((node, len(saved)))
            structure += number, kind, len(saved), len(node.edges)
            for edge in node.edges:
                if edge is None or not (leading is None or edge[0] in leading):
                    structure.append(None)
                    continue
                if (older := edge[0].age) not in numbers:
                    if older in waiting:
                        self._meet_waiting(older)
                    else:
                        numbers[older] = len(nodes)
                        nodes.append(edge[0])
                        heappush(ages, -older)
                structure += numbers[older], edge[1]
        return age

    def _meet_waiting(self, age: int) -> None:
        node, cotangents = self._waiting[age]
        number = self._numbers[age] = len(self._nodes)
        self._nodes.append(node)
        for index, cotangent in enumerate(cotangents):
            if cotangent is not None:
                self._slots.append((number, index, self._updates.is_private((node, index), cotangent)))
                self._cotangents.append(cotangent)

    def _record(self, ages: list[int], retain_graph: bool) -> None:
        key = tuple(self._structure), tuple(self._slots)
        if (results := record_block(key, self._backward, self._cotangents + self._saved)) is None:
            return
        (visited, slots), *cotangents = results
        nodes, waiting = self._nodes, self._waiting
        for age in waiting.keys() & self._numbers.keys():
            if age >= self._visits[-1][0].age:
                del waiting[age]
        self._put(slots, cotangents, waiting, self._updates)
        ages[:] = sorted(map(neg, waiting))
        if not retain_graph:
            for number in visited:
                nodes[number].release()

    def _put(
        self, slots: Sequence[_Slot], cotangents: Sequence[Any], waiting: Waiting, updates: PartialUpdates
    ) -> None:
        for (number, index, is_private), cotangent in zip(slots, cotangents):
            node = self._nodes[number]
            if (entry := waiting.get(node.age)) is None:
                entry = waiting[node.age] = node, [None] * len(node.results)
            entry[1][index] = cotangent
            if is_private:
                updates.keep((node, index), cotangent)

    def _backward(self, operands: Sequence[Any]) -> list[Any]:
        """Gives the nodes that ran and have something to release, with the slots; and then the slots' cotangents."""
        waiting: Waiting = {}
        updates, visited, start = PartialUpdates(waiting), [], len(self._slots)
        self._put(self._slots, operands, waiting, updates)
        for node, count in self._visits:
            saved, start = operands[start : start + count], start + count
            if node.age in waiting:
                self._visit(node, saved, waiting, updates)
                visited += [self._numbers[node.age]] if count else []
        left = [
            (node, n, x) for node, cotangents in waiting.values() for n, x in enumerate(cotangents) if x is not None
        ]
        slots = [(self._numbers[node.age], n, updates.is_private((node, n), x)) for node, n, x in left]
        return [(visited, slots), *[x for _, _, x in left]]

    def _visit(self, node: Any, saved: Sequence[Any], waiting: Waiting, updates: PartialUpdates) -> None:
        leading, cotangents = self._leading, waiting.pop(node.age)[1]
        wanted = tuple([edge is not None and (leading is None or edge[0] in leading) for edge in node.edges])
        if True not in wanted:
            return
        if node.is_partial:
            gradients = updates.backward(node, cotangents, wanted) if wanted[0] else node.backward(cotangents, wanted)
        else:
            gradients = node.backward(cotangents, wanted, saved)
        for edge, gradient, is_wanted in zip(node.edges, gradients, wanted):
            if is_wanted and gradient is not None:
                older, index = edge
                sums = waiting.setdefault(older.age, (older, [None] * len(older.results)))[1]
                sums[index] = gradient if sums[index] is None else p.add(sums[index], gradient)
