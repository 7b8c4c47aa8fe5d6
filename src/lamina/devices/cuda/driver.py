"""Memory, modules and the stream, as the shared schedules ask for them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from lamina.base import system
from lamina.core.errors import DeviceError, OutOfMemoryError
from lamina.core.memory.storage import Bytes
from lamina.devices.cuda.compatibility import fitting_cublas
from lamina.devices.cuda.context import STREAM, Context, call
from lamina.devices.cuda.cublas import WORKSPACE_BYTES, Cublas, Gemm
from lamina.devices.cuda.graphs import Replayer
from lamina.devices.cuda.launches import Launches, Module
from lamina.devices.gpu.runtime.arguments import GpuKernel
from lamina.devices.gpu.runtime.driver import GpuLaunch, Limits
from lamina.kernel.printers import ptx

# A program of fewer launches than this is queued launch by launch.
LEAST_FOR_GRAPH = 16


class CudaDriver:
    target, is_software = ptx.TARGET, False

    def __init__(self, context: Context) -> None:
        self.context, gpu, total = context, context.properties, context.properties.total_memory
        self.description = (
            f"{gpu.name} (sm_{gpu.major}{gpu.minor}, {total / 2**30:.0f} GiB) "
            f"on CUDA {context.version[0]}.{context.version[1]}"
        )
        try:
            self.cublas_version: str | None = fitting_cublas(context)
        except DeviceError as error:
            self.cublas_version = None
            warnings.warn(f"{error}. Until then, products run on slower kernels", RuntimeWarning, stacklevel=1)
        self.identity = f"{self.description}; {system.nvidia_driver_build()}; cuBLAS {self.cublas_version}"
        # Idle memory is given back only when the GPU is nearly full, since freeing waits for the GPU.
        self.limits = Limits(buffers=64, reach=total, allocation=1 << 62, idle_bytes=2 * total)
        self._sizes: dict[int, int] = {}
        self.reserved = self.most_reserved = 0
        self._cublas: Cublas | None = None
        self._workspace = 0
        with context:
            self._side_stream = call(cu.cuStreamCreate, int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    # Memory

    def free_and_total(self) -> tuple[int, int]:
        with self.context:
            total = self.context.properties.total_memory
            return int(call(cu.cuMemGetInfo)), total

    def spare_bytes(self) -> int:
        """Some is left for kernels and graphs. Where memory can be paged, the driver may count too much as free."""
        free, total = self.free_and_total()
        return min(free, total - self.reserved) - total // 32

    def allocate(self, nbytes: int) -> int:
        with self.context, self.context.lock:
            try:
                # The driver may call a size that no GPU could have an invalid argument.
                if nbytes > self.context.properties.total_memory:
                    raise OutOfMemoryError
                address = int(call(cu.cuMemAlloc, max(nbytes, 1)))
            except OutOfMemoryError:
                free, total = self.free_and_total()
                raise OutOfMemoryError(
                    f"CUDA out of memory. Lamina cannot allocate {nbytes:,} bytes: the GPU has {total:,}, "
                    f"of which {free:,} are free and Lamina holds {self.reserved:,}"
                ) from None
            self._sizes[address] = nbytes
            self.reserved += nbytes
            self.most_reserved = max(self.most_reserved, self.reserved)
        return address

    def free(self, address: int) -> None:
        with self.context, self.context.lock:
            call(cu.cuStreamSynchronize, STREAM)  # `cuMemFree` may wait, but does not promise to
            self.reserved -= self._sizes.pop(address)
            call(cu.cuMemFree, address)

    def write(self, address: int, contents: Bytes) -> None:
        contents = np.ascontiguousarray(contents)
        with self.context:
            call(cu.cuMemcpyHtoD, address, contents.ctypes.data, contents.nbytes)

    def read(self, address: int, nbytes: int) -> Bytes:
        copy = np.empty(nbytes, np.uint8)
        with self.context:
            call(cu.cuMemcpyDtoH, copy.ctypes.data, address, nbytes)
        return copy

    def copy(self, source: int, destination: int, nbytes: int) -> None:
        with self.context:
            call(cu.cuMemcpyDtoDAsync, destination, source, nbytes, STREAM)

    # Kernels

    def source(self, kernel: GpuKernel) -> str:
        return str(kernel) if isinstance(kernel, Gemm) else ptx.compile_ptx(kernel.function(self.target))

    def _loaded(self, kernel: GpuKernel) -> Module | Gemm:
        if isinstance(kernel, Gemm):
            with self.context, self.context.lock:
                self._workspace = self._workspace or self.allocate(WORKSPACE_BYTES)
                self._cublas = self._cublas or Cublas(self._workspace, has_tf32=self.context.properties.major >= 8)
            return kernel
        if self not in kernel.compiled:
            kernel.compiled[self] = Module(self.context, kernel)
        module: Module = kernel.compiled[self]
        return module

    def link(self, launches: Sequence[GpuLaunch]) -> Callable[[Sequence[Any]], None]:
        context = self.context
        context.tidy()
        works = [self._loaded(launch.kernel) for launch in launches]
        ready = Launches(launches, works, self._cublas)
        queue = ready.queue if len(launches) < LEAST_FOR_GRAPH else Replayer(context, ready, self._side_stream).queue

        def run(slots: Sequence[Any]) -> None:
            with context, context.lock:
                ready.fill(slots)
                queue()

        return run

    def synchronize(self) -> None:
        self.context.synchronize()
