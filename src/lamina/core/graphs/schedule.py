"""A graph laid out in memory: where every value lives, and the calls that a device must make. Views vanish here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lamina.core import layout, memory_formats
from lamina.core.device import device as Device
from lamina.core.errors import ShapeError
from lamina.core.graphs.extent import substitute
from lamina.core.graphs.graph import Graph, Hints, Node, Value
from lamina.core.hooks import hooks
from lamina.core.layout import Shape
from lamina.core.spec import Spec, intern

if TYPE_CHECKING:
    from lamina.core.primitive import Primitive

# Buffers that are no memory: a number known when planning, and one whose every element is its own position.
CONSTANT, POSITIONS = -1, -2

_NO_HINTS = Hints()


class Place(NamedTuple):
    """A layout at a byte offset in a numbered buffer."""

    buffer: int
    offset: int
    spec: Spec
    constant: Any = None

    def coincides(self, other: Place) -> bool:
        """Whether every element of one is the same memory as that of the other."""
        a, b = self.spec, other.spec
        return (
            self[:2] == other[:2] and self.buffer >= 0 and a.dtype is b.dtype and a.shape == b.shape and a.lies_like(b)
        )

    def at(self, sizes: Sequence[Any]) -> Place:
        """This place, given the values of its extents."""
        return Place(self.buffer, substitute(self.offset, sizes), self.spec.at(sizes), self.constant)

    def restrided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> Place:
        """Another view of this memory, `skip` elements further on."""
        spec = Spec(self.spec.dtype, self.spec.device, tuple(shape), tuple(strides))
        return Place(self.buffer, self.offset + skip * spec.dtype.itemsize, spec, self.constant)

    def flipped(self, dim: int) -> Place:
        """This memory, backwards along a dimension."""
        shape, strides = self.spec.shape, list(self.spec.strides)
        skip, strides[dim] = (shape[dim] - 1) * strides[dim], -strides[dim]
        return self.restrided(shape, strides, skip)


class Call(NamedTuple):
    """A primitive to run. Its outputs can have any strides."""

    primitive: Primitive
    inputs: list[Place]
    params: dict[str, Any]
    outputs: list[Place]
    hints: Hints = Hints()


class Schedule:
    """The calls that compute a graph on operands of known layout.

    The first buffers are the operands, then come any destinations, then the buffers in `created`. Of those, the ones
    in `returned` outlive the run and are passed last, in that order; the others are the device's to place.
    """

    def __init__(self, device: Device, operands: Sequence[Spec]) -> None:
        self.device = device
        self.given = [Place(number, 0, spec) for number, spec in enumerate(operands)]
        self.calls: list[Call] = []
        self.created: dict[int, Spec] = {}
        self.results: list[Place] = []
        self.returned: list[int] = []
        # How many of the last given buffers are new memory for results. A write to any other is an update in place.
        self.new_buffers = 0
        # Whether a copy that a view needs may keep its memory order. In eager code it is row-major, as in PyTorch.
        self.keeps_order = False
        # Whether buffers that are never needed at once may share memory, and whether one native loop makes the calls.
        self.shares_memory = self.runs_natively = True

    @property
    def arguments(self) -> list[int]:
        """The buffers that the caller passes, in order."""
        return [*range(len(self.given)), *self.returned]

    def create(self, spec: Spec) -> Place:
        number = len(self.given) + len(self.created)
        self.created[number] = spec
        return Place(number, 0, spec)

    def copy(self, source: Place, destination: Place | None = None) -> Place:
        destination = destination or self.create(intern(source.spec.dtype, self.device, source.spec.shape))
        if 0 not in source.spec.shape:
            self.calls.append(Call(hooks.convert, [source], {"dtype": destination.spec.dtype}, [destination]))
        return destination

    def lay_out(self, graph: Graph, sizes: Sequence[Any], operands: list[Place], destinations: list[Place]) -> None:
        """Add a graph's calls. Its results go to `destinations`, if there are any, and else to new buffers."""
        places = dict(zip(graph.inputs, operands, strict=True))
        wanted = dict(zip(graph.outputs, destinations))
        if self.keeps_order:
            self._add_wishes(graph, sizes, wanted)

        def find(values: Sequence[Value]) -> list[Place]:
            return [places.get(x) or Place(CONSTANT, 0, x.spec, substitute(x.constant, sizes)) for x in values]

        for node in graph.nodes:
            params = node.params_for(sizes)
            shapes = [substitute(value.spec.shape, sizes) if sizes else value.spec.shape for value in node.outputs]
            places.update(zip(node.outputs, self._place(node, find(node.inputs), params, shapes, wanted)))
        self.results, returned = find(graph.outputs), dict[int, None]()
        for index, result in enumerate(self.results):
            if destinations and not result.coincides(destinations[index]):
                self.results[index] = result = self.copy(result, destinations[index])
            elif result.buffer < 0 or result.spec.is_number:
                self.results[index] = result = self.copy(result)
            if result.buffer in self.created:
                returned[result.buffer] = None
        self.returned = list(returned)

    def _add_wishes(self, graph: Graph, sizes: Sequence[Any], wanted: dict[Value, Place]) -> None:
        """Have values computed where they would be copied to."""
        for node in reversed(graph.nodes):
            if node.hints and node.hints.encloses:
                wanted |= self._enclosure(node, sizes, wanted.get(node.outputs[0]))
            elif node.primitive.is_reshape and (place := wanted.get(node.outputs[0])) and place.spec.is_contiguous:
                shape = substitute(node.inputs[0].spec.shape, sizes)
                wanted.setdefault(node.inputs[0], place.restrided(shape, layout.dense_strides(shape)))

    def _in_own_order(self, source: Place, view: Primitive, params: dict[str, Any]) -> Place | None:
        """Room for a copy that only closes the gaps, if layouts are free and the view can be taken of that."""
        dense = source.spec.dense
        is_enough = self.keeps_order and not dense.is_number and view.view_rule and view.view_rule(dense, **params)
        return self.create(dense) if is_enough else None

    def _enclosure(self, node: Node, sizes: Sequence[Any], place: Place | None) -> dict[Value, Place]:
        """Places for a node's result, unless it has a `place` that will do, and inside it for its operands."""
        (outer,), hints = node.outputs, node.hints or _NO_HINTS
        whole, params = substitute(outer.spec.shape, sizes), node.params_for(sizes)
        strides = layout.dense_strides(whole, hints.order)
        if place is None or hints.order or not place.spec.is_contiguous:
            place = self.create(intern(outer.spec.dtype, self.device, whole, strides))
        inside, skip = [], 0
        for inner in node.inputs:
            shape = substitute(inner.spec.shape, sizes)
            if "index" in params:
                skip = sum([part[0] * stride for part, stride in zip(params["index"], strides)])
                inside.append(place.restrided(shape, strides, skip))
            else:
                dim, is_stacked = params["dim"], len(shape) < len(strides)
                inside.append(place.restrided(shape, layout.replace_at(strides, dim) if is_stacked else strides, skip))
                skip += strides[dim] * (1 if is_stacked else shape[dim])
        return {outer: place} | {node.inputs[position]: inside[position] for position in hints.encloses}

    def _place(
        self, node: Node, inputs: list[Place], params: dict[str, Any], shapes: list[Shape], wanted: dict[Value, Place]
    ) -> list[Place]:
        primitive = node.primitive
        if primitive.is_positions:
            return [Place(POSITIONS, 0, intern(node.outputs[0].spec.dtype, self.device, shapes[0]))]
        if primitive.view_rule is not None:
            source = inputs[0]
            if (views := primitive.view_rule(source.spec, **params)) is None:
                source = self.copy(source, self._in_own_order(source, primitive, params))
                views = primitive.view_rule(source.spec, **params)
            return [
                Place(
                    source.buffer,
                    source.offset + skip * value.spec.dtype.itemsize,
                    intern(value.spec.dtype, source.spec.device, shape, strides),
                    source.constant,
                )
                for value, shape, (strides, skip) in zip(node.outputs, shapes, views)
            ]
        if not primitive.is_fusable:
            inputs = [self.copy(place) if place.buffer == POSITIONS else place for place in inputs]
        outputs, hints, specs, has_work = [], node.hints or _NO_HINTS, [place.spec for place in inputs], False
        for value, shape in zip(node.outputs, shapes):
            place = wanted.get(value) or (inputs[0] if hints.in_place else None)
            if place is None:
                strides = (
                    layout.dense_strides(shape, hints.order) if hints.order else primitive.strides(shape, specs, params)
                )
                place = self.create(intern(value.spec.dtype, self.device, shape, strides))
            outputs.append(place)
            has_work = has_work or 0 not in shape
        if has_work:
            self.calls.append(Call(primitive, inputs, params, outputs, hints))
        return outputs


def check_writable(name: str, spec: Spec) -> None:
    if 0 not in spec.shape and any(size > 1 and not stride for size, stride in zip(spec.shape, spec.strides)):
        raise ShapeError(f"{name}: several elements of the destination share one memory location; clone() it first")


def following(shape: Shape, operands: Sequence[Spec], *, is_copy: bool = True) -> Shape:
    """Dense strides in the operands' memory order, as PyTorch gives the result of an elementwise op."""
    if len(shape) < 2:
        return (1,) * len(shape)
    if operands and operands[0].shape == shape and 1 not in shape and operands[0].is_row_major:
        return operands[0].strides
    strides = [layout.broadcast_strides(x.shape, x.strides, len(shape)) for x in operands if len(x.shape) <= len(shape)]
    order = layout.memory_order(len(shape), strides)
    if shape[0] == 1 and len(shape) in (4, 5) and order == [0, *range(2, len(shape)), 1]:
        # The batch's stride keeps `hwc.permute(2, 0, 1)[None]` from counting as channels last, and so a convolution of
        # it is row-major. PyTorch passes that stride on, except in arithmetic on tensors of one shape.
        whole = [memory_formats.suggested(shape, tuple(map(abs, x.strides))) for x in operands if x.shape == shape]
        if set(whole) == {memory_formats.contiguous_format} and (is_copy or len(whole) < len(operands)):
            order = [*order[1:-1], 0, 1]
    return layout.dense_strides(shape, order)
