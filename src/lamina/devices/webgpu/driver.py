"""Buffers, pipelines and the queue.

Launches are gathered in one compute pass, which is submitted when it has grown long or something must be read. A
program's launches are never parted, so a compiled step is one command buffer.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import wgpu

from lamina.base.bounded_cache import BoundedCache
from lamina.base.signals import uninterrupted
from lamina.core.errors import DeviceError, OutOfMemoryError
from lamina.core.memory.storage import Bytes
from lamina.devices.common.spaces import ceil_div, round_up
from lamina.devices.gpu.runtime.arguments import GpuKernel
from lamina.devices.gpu.runtime.driver import GpuLaunch
from lamina.devices.webgpu.adapters import describe, identify, is_software, limits_of, memory_bytes
from lamina.kernel import ir
from lamina.kernel.printers.wgsl import GROUPS_IN_A_ROW, print_wgsl
from lamina.kernel.target import gpu_target

# WebGPU has no addresses. Ours are a buffer's number, above an offset of this many bits.
_OFFSET_BITS = 38
_OFFSETS = (1 << _OFFSET_BITS) - 1
# The arguments of all the launches that wait lie in one uniform buffer, and each launch sees a block of it.
_UNIFORM_BYTES, _BLOCK_BYTES = 1 << 23, 1 << 14
_LAUNCHES_TO_SUBMIT, _SUBMISSIONS_TO_WAIT = 64, 64
# Copies go through staging memory, this much at a time.
_STAGED_BYTES = 1 << 26
_FORMATS = {ir.address: "I", ir.i32: "i", ir.i64: "q", ir.f32: "f"}


class _Prepared(NamedTuple):
    launch: GpuLaunch
    pipeline: Any
    grid: tuple[int, int]
    pack: Callable[..., bytes]
    # The uniform block's values, as far as they are known, and the positions of the arguments that are not.
    values: list[Any]
    pointers: list[int]
    numbers: list[int]


class WebGpuDriver:
    target = gpu_target("wgsl", has_f64=False)

    def __init__(self, adapter: Any) -> None:
        self.description, self.is_software, self.limits = describe(adapter), is_software(adapter), limits_of(adapter)
        self.identity, self._spare_bytes = identify(adapter), memory_bytes(adapter)
        self._device = adapter.request_device_sync(required_limits=adapter.limits)
        self._queue, self._lock, self._process = self._device.queue, RLock(), os.getpid()
        self._alignment = adapter.limits["min-storage-buffer-offset-alignment"]
        self._block_alignment = adapter.limits["min-uniform-buffer-offset-alignment"]
        self._buffers: dict[int, Any] = {}
        self._numbers = count(1)
        self._layouts: dict[int, Any] = {}
        self._bindings: BoundedCache[Any] = BoundedCache("webgpu bindings", 1 << 14)
        self._uniforms = self._device.create_buffer(size=_UNIFORM_BYTES + _BLOCK_BYTES, usage="UNIFORM | COPY_DST")
        # What waits to be submitted: for each launch, its pipeline, bindings, place among the blocks, and grid.
        self._waiting: list[tuple[Any, Any, int, tuple[int, int]]] = []
        self._blocks = bytearray()
        self._unfinished = 0
        self.submissions = 0

    @contextmanager
    def _held(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise DeviceError("the webgpu device cannot be used after a fork; start processes with 'spawn'")
        with self._lock:
            yield

    # Memory

    def allocate(self, nbytes: int) -> int:
        if nbytes > self.limits.allocation:
            raise OutOfMemoryError(
                f"webgpu cannot allocate {nbytes:,} bytes: the adapter's largest buffer has {self.limits.allocation:,}"
            )
        with self._held():
            try:
                buffer = self._device.create_buffer(size=round_up(nbytes, 4), usage="STORAGE | COPY_SRC | COPY_DST")
            except wgpu.GPUError as error:
                raise OutOfMemoryError(f"not enough memory on webgpu to allocate {nbytes:,} bytes: {error}") from None
            self._buffers[number := next(self._numbers)] = buffer
            self._spare_bytes -= buffer.size
        return number << _OFFSET_BITS

    def spare_bytes(self) -> int:
        return self._spare_bytes

    def free(self, address: int) -> None:
        with self._held():
            self._submit()
            buffer = self._buffers.pop(address >> _OFFSET_BITS)
            self._spare_bytes += buffer.size
            buffer.destroy()

    def write(self, address: int, contents: Bytes) -> None:
        with self._held():
            self._submit()  # the queue puts a write before what has not been submitted
            for start in range(0, contents.size, _STAGED_BYTES):
                piece = contents[start : start + _STAGED_BYTES]
                piece = np.pad(piece, (0, -piece.size % 4)) if piece.size % 4 else np.ascontiguousarray(piece)
                self._queue.write_buffer(self._buffers[address >> _OFFSET_BITS], start, piece)
                if piece.size > _STAGED_BYTES // 16:
                    self._queue.submit([])  # which lets go of the staging memory

    def read(self, address: int, nbytes: int) -> Bytes:
        skip, start = address % 4, (address & _OFFSETS) - address % 4
        copy = np.empty(round_up(skip + nbytes, 4), np.uint8)
        with self._held():
            self._submit()
            for first in range(0, copy.size, _STAGED_BYTES):
                piece = copy[first : first + _STAGED_BYTES]
                piece[:] = self._queue.read_buffer(self._buffers[address >> _OFFSET_BITS], start + first, piece.size)
            self._unfinished = 0
        return copy[skip : skip + nbytes]

    # Kernels

    def source(self, kernel: GpuKernel) -> str:
        # Unrolled, a shader takes a software driver twice as long to compile, and runs no faster.
        return print_wgsl(kernel.function(self.target), unrolls=not self.is_software)

    def _layout(self, buffers: int) -> Any:
        if buffers not in self._layouts:
            kinds = [{"type": "uniform", "has_dynamic_offset": True}, *[{"type": "storage"}] * buffers]
            entries = [{"binding": n, "visibility": "COMPUTE", "buffer": kind} for n, kind in enumerate(kinds)]
            self._layouts[buffers] = self._device.create_bind_group_layout(entries=entries)
        return self._layouts[buffers]

    def _prepare(self, launch: GpuLaunch) -> _Prepared:
        kernel, groups, arguments = launch
        pointers = [n for n, x in enumerate(arguments) if x.type is ir.address]
        if self not in kernel.compiled:
            module = self._device.create_shader_module(label=kernel.name, code=self.source(kernel))
            layout = self._device.create_pipeline_layout(bind_group_layouts=[self._layout(len(pointers))])
            stage = {"module": module, "entry_point": "main"}
            kernel.compiled[self] = self._device.create_compute_pipeline(layout=layout, compute=stage)
        block = struct.Struct("<II" + "".join([_FORMATS[x.type] for x in arguments]))
        spare = -block.size % self._block_alignment
        return _Prepared(
            launch,
            kernel.compiled[self],
            (min(groups, GROUPS_IN_A_ROW), ceil_div(groups, GROUPS_IN_A_ROW)),
            partial(struct.Struct(f"{block.format}{spare}x").pack, groups, 0),
            [0 if x.slot is not None else x.number(()) for x in arguments],
            pointers,
            [n for n, x in enumerate(arguments) if x.slot is not None and x.type is not ir.address],
        )

    def link(self, launches: Sequence[GpuLaunch]) -> Callable[[Sequence[Any]], None]:
        with self._held():
            return partial(self._enqueue, list(map(self._prepare, launches)))

    # The queue

    def _window(self, address: int, span: tuple[int, int]) -> tuple[tuple[int, int, int], int]:
        """What to bind for a pointer, as a buffer, a start and a size; and the pointer's offset in that."""
        number, offset = address >> _OFFSET_BITS, address & _OFFSETS
        if span[0] == span[1]:  # it has no elements, and may point anywhere
            return (1, 0, 4), 0
        if (size := self._buffers[number].size) <= self.limits.reach:
            return (number, 0, size), offset
        start = (offset + span[0]) // self._alignment * self._alignment
        return (number, start, round_up(offset + span[1] - start, 4)), offset - start

    def _bind(self, windows: tuple[tuple[int, int, int], ...]) -> Any:
        resources = [{"buffer": self._uniforms, "offset": 0, "size": _BLOCK_BYTES}]
        resources += [{"buffer": self._buffers[n], "offset": start, "size": size} for n, start, size in windows]
        entries = [{"binding": n, "resource": resource} for n, resource in enumerate(resources)]
        group = self._device.create_bind_group(layout=self._layout(len(windows)), entries=entries)
        return self._bindings.put(windows, group)

    def _encode(self, step: _Prepared, slots: Sequence[Any]) -> tuple[Any, bytes]:
        arguments, values, windows = step.launch.arguments, step.values.copy(), []
        for n in step.pointers:
            _, slot, offset, span, _ = arguments[n]
            window, values[n] = self._window(slots[slot] + offset, span)  # type: ignore[index]
            windows.append(window)
        for n in step.numbers:
            values[n] = arguments[n].number(slots)
        return self._bindings.get(key := tuple(windows)) or self._bind(key), step.pack(*values)

    def _enqueue(self, steps: list[_Prepared], slots: Sequence[Any]) -> None:
        with self._held():
            encoded = [self._encode(step, slots) for step in steps]  # first, so that an error queues nothing
            for step, (bindings, block) in zip(steps, encoded):
                if len(self._blocks) >= _UNIFORM_BYTES:
                    self._submit()
                start = len(self._blocks)
                self._blocks += block
                self._waiting.append((step.pipeline, bindings, start, step.grid))
            if len(self._waiting) >= _LAUNCHES_TO_SUBMIT:
                self._submit()
                if self._unfinished >= _SUBMISSIONS_TO_WAIT:  # or the host could run ahead without bound
                    self.synchronize()

    def _submit(self) -> None:
        if not self._waiting:
            return
        with uninterrupted():
            waiting, blocks, self._waiting, self._blocks = self._waiting, self._blocks, [], bytearray()
            self._queue.write_buffer(self._uniforms, 0, blocks)
            encoder = self._device.create_command_encoder()
            computing = encoder.begin_compute_pass()
            for pipeline, bindings, start, grid in waiting:
                computing.set_pipeline(pipeline)
                computing.set_bind_group(0, bindings, [start])
                computing.dispatch_workgroups(*grid)
            computing.end()
            self._queue.submit([encoder.finish()])
            self._unfinished += 1
            self.submissions += 1

    def synchronize(self) -> None:
        self.read(1 << _OFFSET_BITS, 4)  # of the first buffer, which is the status
