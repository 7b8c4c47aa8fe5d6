"""Results that stay in the memory order in which a program computed them.

What a forward program saves is mostly read by its backward program alone, which likes the same order. So the copy to
eager code's order is put off until something needs the bytes, and another program takes it in as one of its own steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.core import primitives as p
from lamina.core.graphs.graph import Graph
from lamina.core.graphs.schedule import Place, Schedule
from lamina.core.memory.storage import ReorderedStorage, Storage
from lamina.core.plan import Plan
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor


def natural_specs(
    graph: Graph, sizes: Sequence[Any], schedule: Schedule, inputs: list[Place], eager: list[Spec]
) -> list[Spec]:
    """For the graph's last results, the layouts that need no copy. The schedule is a spare one."""
    schedule.lay_out(graph, sizes, inputs, [])
    places = schedule.results[len(schedule.results) - len(eager) :]
    return [
        place.spec
        if spec.is_contiguous and not place.spec.is_contiguous and place.spec.lies_like(place.spec.dense)
        else spec
        for place, spec in zip(places, eager)
    ]


class Reordering:
    """Makes storages that stand for row-major copies of tensors of one layout."""

    def __init__(self, spec: Spec) -> None:
        graph, sizes, _ = p.fill.graph_for([spec], {"dtype": spec.dtype, "shape": spec.shape, "device": spec.device})
        self.copy = Plan("reorder", graph, sizes, [spec], has_many_results=False)

    def __call__(self, held: Tensor) -> Storage:
        return ReorderedStorage(held._storage.nbytes, self.copy, held)
