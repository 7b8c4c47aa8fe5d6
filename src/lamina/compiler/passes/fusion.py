"""The fuser: elementwise ops and reductions over one index space become one kernel.

Only *anchors* are placed: reductions, and elementwise results that must be in memory. Each joins the latest group that
fits it, or starts one. The elementwise ops between anchors are recomputed by each group that needs them.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lamina.core import primitives as p
from lamina.core.graphs.extent import identity
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.layout import Shape
from lamina.core.primitives.reductions import Reduction
from lamina.core.primitives.region import Literal, Region, RegionStep, step_for

# Of the groups that read an operand, which may be thousands, an anchor tries to join only the latest.
_READERS_TO_TRY = 16


def _signature(shape: Shape) -> tuple[Any, ...]:
    """Equal for shapes that broadcast alike."""
    sizes = [identity(size) for size in shape]
    while sizes and sizes[0] == 1:
        del sizes[0]
    return tuple(sizes)


def _is_smaller(a: Value, b: Value) -> bool:
    """Of two values in one space, whether the first has fewer of its dimensions."""
    a_rank, b_rank = (sum([size != 1 for size in _signature(x.spec.shape)]) for x in (a, b))
    return a_rank < b_rank


def _reorders(node: Node) -> bool:
    """Whether it is a copy whose only purpose is to be row-major, as a packed weight is."""
    return (
        node.primitive is p.fill
        and _signature(node.inputs[0].spec.shape) == _signature(node.outputs[0].spec.shape) != ()
    )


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
    def __init__(self, graph: Graph, limit: int, keeps_order: bool) -> None:
        self.graph, self.limit, self.keeps_order = graph, limit, keeps_order
        self.groups, self.latest_unfused = [_Group()], 0
        self.uses = Counter([x for node in graph.nodes for x in set(node.inputs)])
        # The groups that read each value, and the recomputed values that are slow to compute.
        self.readers: defaultdict[Value, deque[int]] = defaultdict(lambda: deque(maxlen=_READERS_TO_TRY))
        self.costly: set[Value] = set()
        # For each value in memory or anchored, its group; and the first group that may read it.
        self.home: dict[Value, int] = {}
        self.ready: dict[Value, int] = {}
        # For each value that is recomputed, its node and the values at the far end of it.
        self.producers: dict[Value, Node] = {}
        self.frontiers: dict[Value, set[Value]] = {}
        # For each slice, what it is cut from.
        self.bases: dict[Value, Value] = {}
        self.in_memory = set(graph.outputs)
        for node in reversed(graph.nodes):
            is_transparent = node.primitive is p.expand and node.outputs[0] not in self.in_memory
            if not node.primitive.is_fusable and not is_transparent:
                self.in_memory.update(node.inputs)

    def frontier(self, values: Iterable[Value]) -> set[Value]:
        return {far for x in values for far in self.frontiers.get(x, (x,)) if not far.is_literal}

    def base(self, value: Value) -> Value:
        """Work on the slices of one tensor, such as a cell's gates, belongs together."""
        return self.bases.get(value, value)

    def add(self, node: Node) -> None:
        result, primitive = node.outputs[0], node.primitive
        is_transparent = primitive is p.expand and result not in self.in_memory
        if (primitive.is_view and not is_transparent) or primitive is p.positions:
            self._put(node.outputs, max([self.home.get(x, 0) for x in node.inputs], default=0), is_fused=False)
            self.groups[self.home[result]].views.append(node)
            if primitive is p.slice:
                self.bases[result] = self.base(node.inputs[0])
        elif not primitive.is_fusable and primitive is not p.expand:
            self.latest_unfused = len(self.groups)
            self.groups.append(_Group(node))
            self._put(node.outputs, len(self.groups) - 1, is_fused=False)
        else:
            for x in node.inputs:
                if self._is_costly_to_broadcast(x, result):
                    self._anchor(x, x.spec.shape, None, self.frontiers.pop(x))
            self.producers[result], reads = node, self.frontier(node.inputs)
            if isinstance(primitive, Reduction):
                self._anchor(result, node.inputs[0].spec.shape, node.params["axes"], reads)
            elif result in self.in_memory or self._is_worth_keeping(node, reads):
                self._anchor(result, result.spec.shape, None, reads)
            else:
                self.frontiers[result] = reads

    def _is_costly_to_broadcast(self, x: Value, result: Value) -> bool:
        """Whether `x` might be computed again for each element. Another user may count on recomputing it."""
        is_recomputed = x in self.costly and x in self.frontiers and self.uses[x] == 1
        return is_recomputed and _signature(x.spec.shape) != () and _is_smaller(x, result)

    def _is_worth_keeping(self, node: Node, reads: set[Value]) -> bool:
        """Whether computing a value again for each of its users would cost more than reading it."""
        (result,) = node.outputs
        if node.primitive.is_costly or not self.costly.isdisjoint(node.inputs):
            self.costly.add(result)
        if result.spec.is_number or node.primitive is p.expand:
            return False
        if self.uses[result] > 1:
            shape = _signature(result.spec.shape)
            large = [x for x in reads if _signature(x.spec.shape) == shape]
            if result in self.costly or len(large) > 1:
                return True
        return len(reads) > self.limit // 2

    def _put(self, values: Sequence[Value], group: int, *, is_fused: bool) -> None:
        for value in values:
            self.home[value], self.ready[value] = group, group + (not is_fused)

    def _would_wait(self, value: Value, group: _Group, reads: set[Value]) -> bool:
        """Whether joining an earlier group would save no large read, and only hold the value in memory for longer."""
        shared = [x for x in reads if x in group.reads or x in group.anchors]
        return value in self.in_memory and all(_is_smaller(x, value) for x in shared)

    def _anchor(self, value: Value, space: Shape, axes: tuple[int, ...] | None, reads: set[Value]) -> None:
        earliest = max([self.ready.get(x, 0) for x in reads], default=0)
        related = {
            n
            for x in reads
            if not x.spec.is_number
            for n in (self.home.get(x, 0), *self.readers[self.base(x)])
            if n >= earliest
        }
        for number in sorted(related, reverse=True):
            group = self.groups[number]
            if number < self.latest_unfused and self._would_wait(value, group, reads):
                continue
            if group.fits(space, axes) and len(group.reads | reads) + len(group.anchors) < self.limit:
                break
        else:
            number, group = len(self.groups), _Group(space=space)
            self.groups.append(group)
        group.axes = group.axes if axes is None else axes
        group.anchors.append(value)
        for x in reads - group.reads:
            self.readers[self.base(x)].append(number)
        group.reads |= reads
        self.costly.discard(value)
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
            elif not value.is_literal:
                inputs.setdefault(value, len(inputs))

        numbers: dict[Value, Any] = dict(inputs)
        steps: list[RegionStep] = []
        for value, node in inner.items():
            operands = [Literal(repr(x.constant), x.constant) if x.is_literal else numbers[x] for x in node.inputs]
            if node.primitive is p.expand:
                numbers[value] = operands[0]
                continue
            numbers[value] = len(inputs) + len(steps)
            steps.append(step_for(node.primitive, operands, [x.spec for x in node.inputs], node.params))
        region = Region(tuple([x.spec.dtype for x in inputs]), tuple(steps), tuple([numbers[x] for x in outputs]))
        shapes = tuple([x.spec.shape for x in outputs])
        params = {"region": region, "space": group.space, "axes": group.axes or (), "shapes": shapes}
        is_reordering = any(_reorders(self.producers[x]) for x in outputs)
        params["is_row_major"] = is_reordering if self.keeps_order else bool(group.axes)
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
        return Graph(self.graph.inputs, nodes, self.graph.outputs, unfused=self.graph)


def without_detach(graph: Graph) -> Graph:
    """`detach` matters only to derivatives, and would keep its neighbours apart."""
    same: dict[Value, Value] = {}
    nodes, given = [], set(graph.inputs)
    for node in graph.nodes:
        inputs = tuple([same.get(x, x) for x in node.inputs])
        if node.primitive is p.detach and node.outputs[0] not in given:
            same[node.outputs[0]] = inputs[0]
        else:
            nodes.append(replace(node, inputs=inputs))
    return Graph(graph.inputs, nodes, [same.get(x, x) for x in graph.outputs])


def fuse(graph: Graph, limit: int, *, keeps_order: bool = False) -> Graph:
    """Replace elementwise ops and reductions with `fusion` nodes of at most `limit` operands; 0 fuses none.

    A kernel with a reduction gives row-major results, as PyTorch's do, unless it `keeps_order`.
    """
    if not limit:
        return graph
    fuser = _Fuser(without_detach(graph), limit, keeps_order)
    for node in fuser.graph.nodes:
        fuser.add(node)
    return fuser.result()
