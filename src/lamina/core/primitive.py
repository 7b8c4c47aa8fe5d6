"""What a primitive is: a name, and a rule that checks its arguments once, above every device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.core import layout
from lamina.core.dispatch import Op
from lamina.core.graphs.graph import Graph, Node, Value
from lamina.core.layout import Shape
from lamina.core.spec import Spec, common_device

PRIMITIVES: dict[str, Primitive] = {}


class Primitive(Op):
    """An op that every device implements. Its derivative is in `ops/rules`, and its kernels in `devices`.

    `shape_rule(*specs, **params)` gives the result's `(dtype, shape)`, or a list of those if there are many.
    A view also has `view_rule(spec, **params)`, which gives each result's `(strides, offset)`, or None if the operand
    must first be made contiguous.
    """

    # Whether it can be part of a fused kernel.
    is_fusable = False
    # Whether it takes tens of instructions for each element.
    is_costly = False
    # The two that a schedule must know: `reshape` keeps the row-major order, and `positions` takes no memory.
    is_reshape = is_positions = False
    view_rule: Callable[..., Any] | None = None

    def __init__(self, name: str, shape_rule: Callable[..., Any], *, has_many_results: bool = False) -> None:
        self.name, self.shape_rule, self.has_many_results = name, shape_rule, has_many_results
        self.__doc__ = shape_rule.__doc__
        if self.is_built_in:
            PRIMITIVES[name] = self

    def node(self, inputs: Sequence[Value], params: dict[str, Any]) -> Node:
        specs = [value.spec for value in inputs]
        device = common_device(self.name, specs) or params.get("device")
        results = self.shape_rule(*specs, **params)
        types = results if self.has_many_results else [results]
        return Node(self, tuple(inputs), params, tuple([Value(Spec(dtype, device, shape)) for dtype, shape in types]))

    def graph_for(self, specs: Sequence[Spec], params: dict[str, Any]) -> tuple[Graph, Sequence[Any], bool]:
        node = self.node([Value(spec) for spec in specs], params)
        return Graph(list(node.inputs), [node], list(node.outputs)), (), self.has_many_results

    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        """The strides of a new result."""
        return layout.dense_strides(shape)

    def can_overwrite(self, position: int, params: dict[str, Any]) -> bool:
        """Whether a result may be written over the operand at `position`, if their layouts are the same."""
        return False


def primitive(shape_rule: Callable[..., Any]) -> Primitive:
    """Define a primitive by its shape rule."""
    return Primitive(shape_rule.__name__, shape_rule)


def primitive_with_many_results(shape_rule: Callable[..., Any]) -> Primitive:
    return Primitive(shape_rule.__name__, shape_rule, has_many_results=True)
