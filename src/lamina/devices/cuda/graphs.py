"""Replaying a long program as one CUDA graph.

A program's addresses and numbers differ from run to run. So before each replay, the kernels whose arguments changed
are given the new ones, and the products whose addresses changed are captured from cuBLAS again.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from lamina.core import precision
from lamina.core.errors import DeviceError, OutOfMemoryError
from lamina.devices.cuda.context import STREAM, Context, call
from lamina.devices.cuda.cublas import Gemm
from lamina.devices.cuda.launches import CudaStep, Launches

# In a stricter mode, a finalizer that freed another library's memory would spoil the capture.
_RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
# cuBLAS chooses its kernels by the alignment of the addresses, up to this.
_ALIGNMENT = 256


class _Graph:
    """The launches in a chain, with the arguments that the cells hold now."""

    def __init__(self, context: Context, launches: Launches, side_stream: Any) -> None:
        self._launches, self._side_stream = launches, side_stream
        # The executable's nodes are named by those of the graph that it was made from, so that is kept too.
        graph = context.own(self, cu.cuGraphDestroy, call(cu.cuGraphCreate, 0))
        self._nodes: list[Any] = []
        self._parameters = [None if isinstance(step.work, Gemm) else launches.node(step) for step in launches.steps]
        for step, parameters in zip(launches.steps, self._parameters):
            before = self._nodes[-1:]
            if parameters is None:
                with self._captured(step) as child:
                    self._nodes.append(call(cu.cuGraphAddChildGraphNode, graph, before, len(before), child))
            else:
                self._nodes.append(call(cu.cuGraphAddKernelNode, graph, before, len(before), parameters))
        self.executable = context.own(self, cu.cuGraphExecDestroy, call(cu.cuGraphInstantiate, graph, 0))
        self._cells, self._stops = launches.cells.copy(), np.array([step.stop for step in launches.steps])
        # The nodes that may not have the arguments in `_cells`, even if an interrupt left an update half done.
        self._stale: set[int] = set()

    @contextmanager
    def _captured(self, product: CudaStep) -> Iterator[Any]:
        """A graph of what cuBLAS launches. The legacy stream cannot be captured, so another stands in for it."""
        stream = self._side_stream
        try:
            call(cu.cuStreamBeginCapture, stream, _RELAXED)
            self._launches.multiply(product, stream)
        except BaseException:
            if (spoiled := cu.cuStreamEndCapture(stream)[1]) is not None:
                cu.cuGraphDestroy(spoiled)
            raise
        graph = call(cu.cuStreamEndCapture, stream)
        try:
            yield graph
        finally:
            cu.cuGraphDestroy(graph)  # whoever took it has a copy

    def update(self) -> None:
        """Take the arguments that the cells hold now. Replays that are queued already keep theirs."""
        cells = self._launches.cells
        self._stale.update(self._stops.searchsorted(np.flatnonzero(cells != self._cells), "right").tolist())
        self._cells[:] = cells
        for number in self._stale:
            node, parameters = self._nodes[number], self._parameters[number]
            if parameters is None:
                with self._captured(self._launches.steps[number]) as child:
                    call(cu.cuGraphExecChildGraphNodeSetParams, self.executable, node, child)
            else:
                call(cu.cuGraphExecKernelNodeSetParams, self.executable, node, parameters)
        self._stale.clear()


class Replayer:
    """Queues launches one by one at first, and as a graph once two runs in a row have asked the same of cuBLAS.

    So cuBLAS has loaded its kernels before it is captured, and a program that runs once makes no graph.
    """

    def __init__(self, context: Context, launches: Launches, side_stream: Any) -> None:
        self._context, self._launches, self._side_stream = context, launches, side_stream
        products = [step for step in launches.steps if isinstance(step.work, Gemm)]
        self._addresses = np.array([cell for step in products for cell in range(step.start, step.stop)], np.intp)
        self._graphs: dict[Hashable, _Graph] = {}  # one at most
        self._last: Hashable = None
        self._is_refused = False

    def _ready(self) -> _Graph | None:
        asked = (self._launches.cells[self._addresses] % _ALIGNMENT).tobytes(), precision.matmul.allow_tf32
        last, self._last = self._last, asked
        if asked in self._graphs:
            self._graphs[asked].update()
        elif asked == last:
            self._graphs = {asked: _Graph(self._context, self._launches, self._side_stream)}
        return self._graphs.get(asked)

    def queue(self) -> None:
        try:
            graph = None if self._is_refused else self._ready()
        except (DeviceError, OutOfMemoryError) as error:
            graph, self._graphs, self._is_refused = None, {}, True
            warnings.warn(f"a program will run without a CUDA graph: {error}", RuntimeWarning, stacklevel=1)
        if graph is None:
            self._launches.queue()
        else:
            call(cu.cuGraphLaunch, graph.executable, STREAM)
