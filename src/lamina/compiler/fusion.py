"""The fuser: elementwise ops and reductions over one index space become one kernel.

Only *anchors* are placed: reductions, and elementwise results that must be in memory. Each joins the latest group that
fits it, or starts one. The elementwise ops between anchors are recomputed by each group that needs them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lamina.core import primitives as p
from lamina.core.extent import Extent, identity
from lamina.core.graph import Graph, Node, Value
from lamina.core.layout import Shape
from lamina.core.primitives.elementwise import Reduction
from lamina.core.primitives.region import Literal, Region, step_for


def _signature(shape: Shape) -> tuple[Any, ...]:
    """Equal for shapes that broadcast alike."""
    sizes = [identity(size) for size in shape]
    while sizes and sizes[0] == 1:
        del sizes[0]
    return tuple(sizes)


@dataclass(eq=False)
class _Group:
    """One kernel: a node that cannot be fused, or anchors over `space`. Views of its results follow it."""

    node: Node | None = None
    space: Shape = ()
    axes: tuple[int, ...] | None = None
    anchors: list[Value] = field(default_factory=list)
    reads: set[Value] = field(default_factory=set)
    views: list[Node] = field(default_factory=list)

    def fits(self, space: Shape, axes: tuple[int, ...] | None) -> bool:
        if not self.anchors:
            return False
        if axes is not None:
            return (
                len(space) == len(self.space)
                and _signature(space) == _signature(self.space)
                and self.axes in (None, axes)
            )
        row = tuple([1 if axis in (self.axes or ()) else size for axis, size in enumerate(self.space)])
        return _signature(space) in (_signature(self.space), _signature(row))


class _Fuser:
    def __init__(self, graph: Graph, limit: int) -> None:
        self.graph, self.limit = graph, limit
        self.groups = [_Group()]
        # For each value in memory or anchored, its group; and the first group that may read it.
        self.home: dict[Value, int] = {}
        self.ready: dict[Value, int] = {}
        # For each value that is recomputed, its node and the values at the far end of it.
        self.producers: dict[Value, Node] = {}
        self.frontiers: dict[Value, set[Value]] = {}
        self.in_memory = set(graph.outputs)
        for node in reversed(graph.nodes):
            is_transparent = node.primitive is p.expand and node.outputs[0] not in self.in_memory
            if not node.primitive.is_fusable and not is_transparent:
                self.in_memory.update(node.inputs)

    def frontier(self, values: Iterable[Value]) -> set[Value]:
        return {far for x in values for far in self.frontiers.get(x, (x,)) if not _is_literal(far)}

    def add(self, node: Node) -> None:
        result, primitive = node.outputs[0], node.primitive
        if (
            (primitive.is_view
            and not (primitive is p.expand and result not in self.in_memory))
            or primitive is p.positions
        ):
            self._put(node.outputs, max([self.home.get(x, 0) for x in node.inputs], default=0), is_fused=False)
            self.groups[self.home[result]].views.append(node)
        elif not primitive.is_fusable and primitive is not p.expand:
            self.groups.append(_Group(node))
            self._put(node.outputs, len(self.groups) - 1, is_fused=False)
        else:
            self.producers[result], reads = node, self.frontier(node.inputs)
            if isinstance(primitive, Reduction):
                self._anchor(result, node.inputs[0].spec.shape, node.params["axes"], reads)
            elif result in self.in_memory or (len(reads) > self.limit // 3 and not result.spec.is_number):
                self._anchor(result, result.spec.shape, None, reads)
            else:
                self.frontiers[result] = reads

    def _put(self, values: Sequence[Value], group: int, *, is_fused: bool) -> None:
        for value in values:
            self.home[value], self.ready[value] = group, group + (not is_fused)

    def _anchor(self, value: Value, space: Shape, axes: tuple[int, ...] | None, reads: set[Value]) -> None:
        earliest = max([self.ready.get(x, 0) for x in reads], default=0)
        for number in range(len(self.groups) - 1, earliest - 1, -1):
            group = self.groups[number]
            is_related = not reads.isdisjoint(group.reads) or not reads.isdisjoint(group.anchors)
            if is_related and group.fits(space, axes) and len(group.reads | reads) + len(group.anchors) < self.limit:
                break
        else:
            number, group = len(self.groups), _Group(space=space)
            self.groups.append(group)
        group.axes = group.axes if axes is None else axes
        group.anchors.append(value)
        group.reads |= reads
        self._put([value], number, is_fused=True)

    def _region(self, group: _Group, outputs: list[Value]) -> Node:
        inputs: dict[Value, int] = {}
        inner: dict[Value, Node] = {}
        own, pending = set(group.anchors), [(value, False) for value in reversed(outputs)]
        while pending:  # depth first, each node after its inputs
            value, is_finished = pending.pop()
            if is_finished:
                inner.setdefault(value, self.producers[value])
            elif value in own or value in self.frontiers:
                if value not in inner:
                    pending += [(value, True), *[(x, False) for x in reversed(self.producers[value].inputs)]]
            elif not _is_literal(value):
                inputs.setdefault(value, len(inputs))

        numbers: dict[Value, Any] = dict(inputs)
        steps = []
        for value, node in inner.items():
            operands = [Literal(repr(x.constant), x.constant) if _is_literal(x) else numbers[x] for x in node.inputs]
            if node.primitive is p.expand:
                numbers[value] = operands[0]
                continue
            numbers[value] = len(inputs) + len(steps)
            steps.append(step_for(node.primitive, operands, [x.spec for x in node.inputs], node.params))
        region = Region(tuple([x.spec.dtype for x in inputs]), tuple(steps), tuple([numbers[x] for x in outputs]))
        shapes = tuple([x.spec.shape for x in outputs])
        params = {"region": region, "space": group.space, "axes": group.axes or (), "shapes": shapes}
        return Node(p.fusion, tuple(inputs), params, tuple(outputs))

    def result(self) -> Graph:
        needed = self.in_memory | {
            x for n, group in enumerate(self.groups) for x in group.reads if self.home.get(x) != n
        }
        nodes = []
        for group in self.groups:
            if outputs := [value for value in group.anchors if value in needed]:
                nodes.append(self._region(group, outputs))
            nodes += [group.node, *group.views] if group.node else group.views
        return Graph(self.graph.inputs, nodes, self.graph.outputs)


def _is_literal(value: Value) -> bool:
    return value.constant is not None and not isinstance(value.constant, Extent)


def without_detach(graph: Graph) -> Graph:
    """`detach` matters only to derivatives, and would keep its neighbours apart."""
    same: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple([same.get(x, x) for x in node.inputs])
        if node.primitive is p.detach and node.outputs[0] not in graph.inputs:
            same[node.outputs[0]] = inputs[0]
        else:
            nodes.append(Node(node.primitive, inputs, node.params, node.outputs))
    return Graph(graph.inputs, nodes, [same.get(x, x) for x in graph.outputs])


def fuse(graph: Graph, limit: int) -> Graph:
    """Replace elementwise ops and reductions with `fusion` nodes of at most `limit` inputs and outputs; 0 fuses none."""
    if not limit:
        return graph
    graph = without_detach(graph)
    fuser = _Fuser(graph, limit)
    for node in graph.nodes:
        fuser.add(node)
    return fuser.result()
