"""How the attention kernels get their operands, and what they make of a product of a query and a key."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.core import layout
from lamina.core.graphs.schedule import Place
from lamina.core.primitives.attention import Operands
from lamina.devices.common import attention, elements
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel import ir
from lamina.kernel.values import Pointer, Value


class Variant(NamedTuple):
    """What is compiled in: the type of each operand that is there."""

    types: Operands
    is_causal: bool


def _present(it: Operands) -> Operands:
    return it._replace(mask=None) if it.mask.spec.is_number else it


def variant_of(it: Operands, is_causal: bool) -> Variant:
    return Variant(Operands(*[x and elements.STORED[x.spec.dtype] for x in _present(it)]), is_causal)


def arguments(it: Operands, others: Sequence[Place]) -> tuple[list[Place], list[int]]:
    """The operands and parameters from which a kernel reads `Given`, and then a `Strided` for each of the `others`."""
    given = {name: x for name, x in _present(it)._asdict().items() if x is not None}
    params = [*attention.sizes_of(it), it.key.spec.shape[0]]
    for place in (*[x for name, x in given.items() if name not in attention.NUMBERS], *others):
        params += layout.broadcast_strides(place.spec.shape, place.spec.strides, 4)
    return [*given.values(), *others], params


class Strided:
    """A tensor, with dimensions added in front so that it has four."""

    def __init__(self, task: Task, type: ir.Type) -> None:
        self.data, self.strides = task.pointer(type), task.params(4)

    def at(self, *index: Value | int) -> Pointer:
        """The index is that of the last dimensions."""
        first, *others = (i * stride for i, stride in zip(index, self.strides[-len(index) :]))
        return self.data + sum(others, first)


class Given:
    """The sizes and, as `it`, the operands. Sums and scores have this `type`."""

    def __init__(self, task: Task, variant: Variant) -> None:
        self.k, self.task, self.is_causal = task.k, task, variant.is_causal
        self.type = ir.f64 if variant.types.query is ir.f64 else ir.f32
        self.lanes = task.k.target.lanes(self.type)
        self.heads, self.group, self.queries, self.keys, self.depth, self.value_depth, self.pages = task.params(7)

        def read(name: str, type: ir.Type) -> Any:
            return task.operand().bits_as(attention.NUMBERS[name]) if name in attention.NUMBERS else Strided(task, type)

        self.it = Operands(*[type and read(name, type) for name, type in variant.types._asdict().items()])
        self.fill = self.k.constant(-math.inf, self.type) if self.it.fill is None else self.it.fill.to(self.type)

    def vector(self, value: float) -> Value:
        return self.k.constant(value, self.type, self.lanes)

    def clear(self, gradient: Strided, batch: Value, key_head: Value, depth: Value) -> None:
        """Zero one head of the keys' or the values' gradient."""
        for key in self.k.loop(self.keys):
            for first, count in self.k.vectors(depth, self.lanes):
                (gradient.at(batch, key_head, key, 0) + first).store(self.vector(0), count)

    def bounds(self, batch: Value, query: Value) -> attention.Bounds:
        first, last = (x and x.at(batch, query).load() for x in (self.it.first, self.it.last))
        return attention.bounds(query, self.keys, first, last, self.it.window, self.is_causal)

    def start_of_softmax(self, head: Value) -> tuple[Value, Value]:
        """The largest score and the denominator, before any key."""
        return attention.start_of_softmax(self.k, self.type, self.it.sinks and self.it.sinks.at(head).load())

    def score(self, products: Value, index: Sequence[Value], along: int) -> tuple[Value, Value]:
        """The scores from (batch, head, query, key) on, `along` dimension 2 or 3, and their slopes."""
        softcap = None if self.it.softcap is None else self.it.softcap.to(self.type)
        score, slope = attention.capped(products, self.it.scale.to(self.type), softcap)
        if (mask := self.it.mask) is not None:
            count = (self.queries if along == 2 else self.keys) - index[along]
            bias = mask.at(*index).load(self.lanes, count, mask.strides[along])
            score = self.k.select(bias, score, self.fill) if bias.type is ir.boolean else score + bias.to(self.type)
        return score, slope
