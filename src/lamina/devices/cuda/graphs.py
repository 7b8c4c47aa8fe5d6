"""Replaying a long program as one CUDA graph.

A program's addresses and numbers may differ from run to run. Before each replay, the kernels whose arguments changed
are given the new ones. What cuBLAS launches cannot be changed so, and a graph is therefore kept for each set of
addresses that the products come back to. The pool hands out the same few, step after step.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from lamina.core import precision
from lamina.core.errors import OutOfMemoryError
from lamina.devices.cuda.context import STREAM, Context, call
from lamina.devices.cuda.cublas import Gemm
from lamina.devices.cuda.launches import Launches, Step

_MOST_GRAPHS, _MOST_REMEMBERED = 8, 16
# In a stricter mode, a finalizer that freed another library's memory would spoil the capture.
_RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def _add_product(graph: Any, before: list[Any], launches: Launches, step: Step, side_stream: Any) -> Any:
    """The legacy stream cannot be captured, so another one stands in. Nothing runs on it."""
    try:
        call(cu.cuStreamBeginCapture, side_stream, _RELAXED)
        launches.multiply(step, side_stream)
    except BaseException:
        if (spoiled := cu.cuStreamEndCapture(side_stream)[1]) is not None:
            cu.cuGraphDestroy(spoiled)
        raise
    captured = call(cu.cuStreamEndCapture, side_stream)
    try:
        return call(cu.cuGraphAddChildGraphNode, graph, before, len(before), captured)
    finally:
        cu.cuGraphDestroy(captured)  # the node has a copy


class _Graph:
    """The launches in a chain, with the arguments that the cells hold now."""

    def __init__(self, context: Context, launches: Launches, side_stream: Any) -> None:
        # The executable's nodes are named by those of the graph that it was made from, so that is kept too.
        graph = context.own(self, cu.cuGraphDestroy, call(cu.cuGraphCreate, 0))
        self._nodes: list[Any] = []
        self._parameters = [None if isinstance(step.work, Gemm) else launches.node(step) for step in launches.steps]
        for step, parameters in zip(launches.steps, self._parameters):
            before = self._nodes[-1:]
            if parameters is None:
                self._nodes.append(_add_product(graph, before, launches, step, side_stream))
            else:
                self._nodes.append(call(cu.cuGraphAddKernelNode, graph, before, len(before), parameters))
        self._executable = context.own(self, cu.cuGraphExecDestroy, call(cu.cuGraphInstantiate, graph, 0))
        self._launches, self._cells = launches, launches.cells.copy()
        self._stops = np.array([step.stop for step in launches.steps])
        # The nodes that may not have the arguments in `_cells`, even if an interrupt left a replay half done.
        self._stale: set[int] = set()

    def replay(self) -> None:
        cells = self._launches.cells
        self._stale.update(self._stops.searchsorted(np.flatnonzero(cells != self._cells), "right").tolist())
        self._cells[:] = cells
        for number in self._stale:
            call(cu.cuGraphExecKernelNodeSetParams, self._executable, self._nodes[number], self._parameters[number])
        self._stale.clear()
        call(cu.cuGraphLaunch, self._executable, STREAM)


class Replayer:
    """Queues launches one by one the first time that their products have some addresses, and as a graph after that.

    So cuBLAS has loaded its kernels before it is captured, and a program that runs once makes no graph.
    """

    def __init__(self, context: Context, launches: Launches, side_stream: Any) -> None:
        self._context, self._launches, self._side_stream = context, launches, side_stream
        products = [step for step in launches.steps if isinstance(step.work, Gemm)]
        self._fixed = np.array([cell for step in products for cell in range(step.start, step.stop)], np.intp)
        self._graphs: dict[Hashable, _Graph] = {}
        self._seen: Sequence[Hashable] = []

    def queue(self) -> None:
        key = self._launches.cells[self._fixed].tobytes(), precision.matmul.allow_tf32
        graph = self._graphs.pop(key, None)
        if graph is None and key in self._seen:
            with suppress(OutOfMemoryError):  # the launches need no room for a graph
                graph = _Graph(self._context, self._launches, self._side_stream)
        if graph is None:
            self._seen = [*self._seen[1 - _MOST_REMEMBERED :], key]
            return self._launches.queue()
        if key in self._seen:  # a graph that is dropped must earn its place again
            self._seen = [each for each in self._seen if each != key]
        self._graphs[key] = graph
        if len(self._graphs) > _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        graph.replay()
