"""Backward through a loop that reads or writes a tensor row by row, in time that is linear in the tensor.

The gradient that one row's op passes on is as large as the whole tensor. So once the walk has a copy that nothing else
can see, each further op updates its own row of that.
"""

from __future__ import annotations

from typing import Any, TypeAlias
from weakref import ref

from lamina.autodiff.shortcuts import shortcut
from lamina.autodiff.tape.nodes import Cotangents, Edge, Node
from lamina.autodiff.tape.op_nodes import SliceNode
from lamina.autodiff.tape.recording import WriteNode
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.memory.storage import Storage
from lamina.core.tensor import Tensor, Tracer

# By age, the nodes that are yet to be visited, each with its results' cotangents so far.
Waiting: TypeAlias = dict[int, tuple[Node, list[Tensor | None]]]

# A few large slices are better added up whole, which the compiler can fuse.
_FEWEST_PARTS = 16


@shortcut
def _add_at(total: Tensor, index: Any, cotangent: Tensor) -> None:
    part = p.slice(total, index=index)
    p.add(part, cotangent, out=part)


class PartialUpdates:
    """Knows which of a walk's waiting cotangents it may write to."""

    def __init__(self, waiting: Waiting) -> None:
        self._waiting = waiting
        # By a node's age and result, since a storage that has moved on to other nodes may be shared among them.
        self._private: dict[tuple[int, int], ref[Storage]] = {}

    def backward(self, node: Node, cotangents: Cotangents, wanted: tuple[bool, ...]) -> Cotangents:
        """As `node.backward`, except that a gradient which is already in the waiting sum is None."""
        cotangent, edge = cotangents[0], node.edges[0]
        is_plain = not (state.grad_enabled or state.observer is not None or isinstance(cotangent, Tracer))
        if is_plain and cotangent is not None and edge is not None:
            if isinstance(node, SliceNode) and self._add_slice(node, cotangent, edge):
                return (None,)
            if isinstance(node, WriteNode) and node.steps is not None:
                gradients = node.take_apart(cotangent, wanted, is_private=self.is_private((node, 0), cotangent))
                self.keep(edge, gradients[0])
                return gradients
        return node.backward(cotangents, wanted)

    def is_private(self, edge: Edge, cotangent: Tensor) -> bool:
        return self._private.get((edge[0].age, edge[1])) == ref(cotangent._storage)

    def keep(self, edge: Edge, cotangent: Any) -> None:
        self._private[edge[0].age, edge[1]] = ref(cotangent._storage)

    def _add_slice(self, node: SliceNode, cotangent: Tensor, edge: Edge) -> bool:
        (source, index), entry = edge, self._waiting.get(edge[0].age)
        if entry is None or (total := entry[1][index]) is None or isinstance(total, Tracer):
            return False
        if cotangent._spec.numel * _FEWEST_PARTS > source.results[index].numel:
            return False
        if not self.is_private(edge, total):
            entry[1][index] = total = p.convert(total, dtype=total._spec.dtype)
            self.keep(edge, total)
        _add_at(total, node.params["index"], cotangent)
        return True
