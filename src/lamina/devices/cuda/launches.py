"""A program's launches with their arguments, ready to be queued one by one or to be added to a graph."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as cu

from lamina.core.errors import DeviceError
from lamina.devices.cuda.context import STREAM, Context, call
from lamina.devices.cuda.cublas import Cublas, Gemm
from lamina.devices.gpu.runtime.arguments import GpuKernel
from lamina.devices.gpu.runtime.driver import Argument, GpuLaunch
from lamina.kernel import ir
from lamina.kernel.printers import ptx

_MOST_PARAMETER_BYTES = 4096
_pack_single, _pack_double = struct.Struct("<f").pack_into, struct.Struct("<d").pack_into


class Module:
    """A kernel that the driver has compiled and loaded."""

    def __init__(self, context: Context, kernel: GpuKernel) -> None:
        function, nbytes = kernel.function(ptx.TARGET), 0
        for argument in function.arguments:
            nbytes += -nbytes % argument.type.size + argument.type.size
        if nbytes > _MOST_PARAMETER_BYTES:
            raise DeviceError(
                f"{kernel.name}: it needs {nbytes:,} bytes of arguments, and cuda allows {_MOST_PARAMETER_BYTES:,}"
            )
        text = ptx.compile_ptx(function).encode() + b"\0"
        with context, context.lock:  # loading may wait for the GPU, which would spoil another thread's capture
            module = context.own(self, cu.cuModuleUnload, call(cu.cuModuleLoadData, text))
            self.function, self.threads = call(cu.cuModuleGetFunction, module, function.name.encode()), function.threads


class CudaStep(NamedTuple):
    """A launch whose arguments are the cells from `start` to before `stop`."""

    work: Module | Gemm
    groups: int
    start: int
    stop: int


class Launches:
    """Each argument has a cell of eight bytes, from whose start the driver copies as many as the kernel declares.

    It copies them as a launch is queued, so the cells can be filled again at once. Callers hold the context's lock.
    """

    def __init__(self, launches: Sequence[GpuLaunch], works: Sequence[Module | Gemm], cublas: Cublas | None) -> None:
        stops = list(accumulate([len(launch.arguments) for launch in launches]))
        self.steps = [CudaStep(work, x.groups, n - len(x.arguments), n) for work, x, n in zip(works, launches, stops)]
        self._cublas = cublas
        arguments = [argument for launch in launches for argument in launch.arguments]
        self.cells = np.zeros(len(arguments), np.int64)
        self._words: Any = memoryview(self.cells.data)  # which Python writes faster than an array
        # The driver takes a table of the arguments' addresses.
        self._table = self.cells.ctypes.data + 8 * np.arange(len(arguments), dtype=np.int64)
        self._table_address = self._table.ctypes.data
        self._pointers = [(n, x.slot, x.value) for n, x in enumerate(arguments) if x.type is ir.address]
        self._numbers = [(n, x) for n, x in enumerate(arguments) if x.type is not ir.address and x.slot is not None]
        for cell, argument in enumerate(arguments):
            if argument.slot is None:
                self._put(cell, argument, ())

    def _put(self, cell: int, argument: Argument, slots: Sequence[Any]) -> None:
        number = argument.number(slots)
        if argument.type is ir.f64:
            _pack_double(self._words, 8 * cell, number)
        elif argument.type is ir.f32:
            _pack_single(self._words, 8 * cell, number)
        else:
            self._words[cell] = int(number)

    def fill(self, slots: Any) -> None:
        words = self._words
        for cell, slot, offset in self._pointers:
            words[cell] = slots[slot] + offset
        for cell, argument in self._numbers:
            self._put(cell, argument, slots)

    def multiply(self, step: CudaStep, stream: Any) -> None:
        assert self._cublas is not None and isinstance(step.work, Gemm)
        self._cublas.multiply(step.work, self._words[step.start : step.stop].tolist(), int(stream))

    def queue(self) -> None:
        for step in self.steps:
            work, groups, start, _ = step
            if isinstance(work, Gemm):
                self.multiply(step, STREAM)
            else:
                table = self._table_address + 8 * start
                call(cu.cuLaunchKernel, work.function, groups, 1, 1, work.threads, 1, 1, 0, STREAM, table, 0)

    def node(self, step: CudaStep) -> Any:
        """A kernel's launch, as a graph takes it. It refers to the cells, and so does not go stale."""
        assert isinstance(step.work, Module)
        node = cu.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = step.work.function, self._table_address + 8 * step.start
        node.gridDimX, node.gridDimY, node.gridDimZ = step.groups, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = step.work.threads, 1, 1
        return node
