"""A segment taken apart into its sizes and all the rest, and put together again with extents for sizes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lamina.compiler.segment import Reference, Segment
from lamina.core import dtypes
from lamina.core.graphs.extent import has_extents
from lamina.core.graphs.graph import Graph
from lamina.core.plan import Origin, Plan
from lamina.core.spec import Spec

# The params of primitives that hold sizes. Any other, such as a dimension's number, is part of the outline.
_SIZED_PARAMS = frozenset(("shape", "index", "sizes", "size", "length", "count"))


class Outline(NamedTuple):
    """Two segments or plans with equal forms differ only in their `sizes`: shapes, strides, offsets and counts."""

    form: Hashable
    sizes: list[Any]


def outline_of(segment: Segment) -> Outline:
    forms: list[Any] = []
    sizes: list[Any] = []
    for plan, *references in segment.steps:
        form, own = plan_outline(plan)
        forms.append(form)
        sizes += own
        for x in references:
            forms.append(x if type(x) is int else ~x[0])
            if type(x) is not int:
                sizes.append(x[1])
    sizes += [offset for group in segment.written for _, offset in group]
    written = tuple([tuple([number for number, _ in group]) for group in segment.written])
    return Outline((tuple(forms), segment.live, written), sizes)


def _graph_of(plan: Plan) -> Graph:
    return plan.graph.unfused or plan.graph


def _specs_of(plan: Plan) -> list[Spec]:
    return [*[place.spec for place in plan.schedule.given], *[spec for spec, _ in plan.fresh], *plan.result_specs]


def _sizes_of(plan: Plan) -> tuple[Any, ...]:
    """In nested tuples. A recipe's graph has its sizes in `plan.sizes`, and any other graph in its params."""
    nodes = () if plan.sizes else _graph_of(plan).nodes
    return (
        tuple(plan.sizes),
        tuple([(spec.shape, spec.strides) for spec in _specs_of(plan)]),
        tuple([offset for _, offset, _ in plan.results]),
        tuple([tuple([x for name, x in node.params.items() if name in _SIZED_PARAMS]) for node in nodes]),
    )


def plan_outline(plan: Plan) -> Outline:
    if (known := getattr(plan, "outline", None)) is not None:
        return known
    graph, op, sizes = _graph_of(plan), plan.op, list[Any]()
    form = (
        graph if plan.sizes else _graph_form(graph),
        _without_sizes(_sizes_of(plan), sizes),
        *[(spec.dtype, spec.device) for spec in _specs_of(plan)],
        *[position for position, _, _ in plan.results],
        (len(plan.operands), len(plan.fresh), plan.schedule.device, plan.is_tracked, plan.is_backward),
        op and (op.name, op.is_built_in),
        dtypes.get_default_dtype(),  # integers are compared with a Python float in this
        # A user's rule for the shapes of results may do anything with a size, so it is only ever given numbers.
        all(node.primitive.is_built_in or node.primitive.is_fusable for node in graph.nodes) or tuple(sizes),
    )
    plan.outline = Outline(frozenset([form]), sizes)  # a set keeps its hash
    return plan.outline


def _graph_form(graph: Graph) -> Hashable:
    name, nodes = graph.namer(), []
    for node in graph.nodes:
        params = [key if key in _SIZED_PARAMS else (key, x) for key, x in node.params.items()]
        nodes.append((node.primitive, len(node.outputs), *[(name(x), x.is_literal) for x in node.inputs], *params))
    return *nodes, *map(name, graph.outputs)


def _without_sizes(nested: tuple[Any, ...], sizes: list[Any]) -> tuple[Any, ...]:
    """Move the numbers in nested tuples to `sizes`, and leave their types."""
    rest: list[Any] = []
    for x in nested:
        if isinstance(x, tuple):
            rest.append(_without_sizes(x, sizes))
        else:
            rest.append(type(x))
            sizes.append(x)
    return tuple(rest)


def _with_sizes(nested: tuple[Any, ...], sizes: Iterator[Any]) -> tuple[Any, ...]:
    return tuple([_with_sizes(x, sizes) if isinstance(x, tuple) else next(sizes) for x in nested])


class SizedPlan:
    """What the passes read of a plan, with the next of `sizes` in place of its own."""

    def __init__(self, plan: Plan, sizes: Iterator[Any]) -> None:
        self.op: Origin | None = plan.op
        self.is_tracked, self.is_backward = plan.is_tracked, plan.is_backward
        self.sizes, layouts, offsets, params = _with_sizes(_sizes_of(plan), sizes)
        specs = (Spec(x.dtype, x.device, *own) if has_extents(own) else x for x, own in zip(_specs_of(plan), layouts))
        self.given = [next(specs) for _ in plan.schedule.given]
        self.operands = self.given[: len(plan.operands)]
        self.fresh = [(next(specs), None) for _ in plan.fresh]
        self.results = [(position, offset, next(specs)) for (position, _, _), offset in zip(plan.results, offsets)]
        self.graph = graph = _graph_of(plan)
        if params:
            nodes = [
                replace(node, params=node.params | dict(zip(filter(_SIZED_PARAMS.__contains__, node.params), own)))
                for node, own in zip(graph.nodes, params)
            ]
            self.graph = Graph(graph.inputs, nodes, graph.outputs)


class SizedSegment:
    """What the passes read of a segment, with these in place of its outline's sizes."""

    def __init__(self, segment: Segment, sizes: Sequence[Any]) -> None:
        remaining = iter(sizes)
        self._steps: list[tuple[Any, list[tuple[Reference, Spec]], int]] = []
        for plan, operands, first in segment.walk():
            sized = SizedPlan(plan, remaining)
            references = [(x[0], next(remaining)) if isinstance(x, tuple) else x for x, _ in operands]
            self._steps.append((sized, list(zip(references, sized.given)), first))
        self.live = segment.live
        self.written = [[(number, next(remaining)) for number, _ in group] for group in segment.written]

    def walk(self) -> Iterator[tuple[Any, list[tuple[Reference, Spec]], int]]:
        return iter(self._steps)
