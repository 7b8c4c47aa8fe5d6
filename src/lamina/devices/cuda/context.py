"""The first GPU's primary context, which Lamina shares with every other CUDA library in the process."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from threading import RLock
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from lamina.core.errors import DeviceError, OutOfMemoryError

# All work goes to the legacy default stream. So it is in order with that of any library that uses its default stream.
STREAM = cu.CUstream(cu.CU_STREAM_LEGACY)

_SUCCESS = cu.CUresult.CUDA_SUCCESS
_OLDEST_CAPABILITY, _OLDEST_DRIVER = (7, 0), (12, 0)


class Properties(NamedTuple):
    """What `cuda.get_device_properties` gives."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    warp_size: int
    L2_cache_size: int


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the driver, and raise its error or give its first result."""
    status, *results = function(*arguments)
    if status != _SUCCESS:
        raise error_for(function, status)
    return results[0] if results else None


def error_for(function: Callable[..., Any], status: Any) -> Exception:
    error = OutOfMemoryError if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
    words = (cu.cuGetErrorString(status)[1] or b"unknown error").decode()
    return error(f"cuda: {function.__name__} failed with {status.name}: {words}")


def is_done(query: Callable[..., Any], handle: Any) -> bool:
    """Ask after a stream or an event."""
    (status,) = query(handle)
    if status not in (_SUCCESS, cu.CUresult.CUDA_ERROR_NOT_READY):
        raise error_for(query, status)
    return bool(status == _SUCCESS)


def _properties(device: Any) -> Properties:
    def attribute(name: str) -> int:
        key = getattr(cu.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_" + name)
        return int(call(cu.cuDeviceGetAttribute, key, device))

    return Properties(
        call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode(),
        attribute("COMPUTE_CAPABILITY_MAJOR"),
        attribute("COMPUTE_CAPABILITY_MINOR"),
        int(call(cu.cuDeviceTotalMem, device)),
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        attribute("WARP_SIZE"),
        attribute("L2_CACHE_SIZE"),
    )


class Context:
    """The driver is called inside `with context`, on any thread. The thread's own context is current again after."""

    def __init__(self) -> None:
        try:
            call(cu.cuInit, 0)
            device, version = call(cu.cuDeviceGet, 0), call(cu.cuDriverGetVersion)
            self.properties, self.version = _properties(device), (version // 1000, version % 1000 // 10)
            self._check_age()
            self._handle = call(cu.cuDevicePrimaryCtxRetain, device)
        except RuntimeError as error:  # the bindings raise this too, where a driver lacks a function
            raise DeviceError(
                f"the cuda device cannot be opened ({error}). Check that nvidia-smi lists a GPU with free memory, "
                "that CUDA_VISIBLE_DEVICES does not hide it, and that this process is no fork of one that used it"
            ) from None
        self._process = os.getpid()
        # Held while work is queued, since that fills buffers of arguments and sets up cuBLAS.
        self.lock = RLock()
        self._abandoned: list[tuple[Callable[..., Any], Any]] = []

    def _check_age(self) -> None:
        if (capability := self.properties[1:3]) < _OLDEST_CAPABILITY:
            raise DeviceError(f"Lamina needs compute capability {_OLDEST_CAPABILITY}, and the GPU has {capability}")
        if self.version < _OLDEST_DRIVER:
            raise DeviceError(f"the driver is for CUDA {self.version[0]}; install version 580 or later")

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError("the cuda device cannot be used after a fork; start processes with 'spawn'")
        call(cu.cuCtxPushCurrent, self._handle)

    def __exit__(self, *exception: object) -> None:
        cu.cuCtxPopCurrent()

    def own(self, owner: object, destroy: Callable[..., Any], handle: Any) -> Any:
        """Have a handle destroyed some time after its owner goes, which may be on any thread and at any moment."""
        weakref.finalize(owner, self._abandoned.append, (destroy, handle)).atexit = False
        return handle

    def synchronize(self) -> None:
        """Wait for the stream, and destroy what was abandoned before, since no work can be using that now."""
        with self:
            with self.lock:
                abandoned = self._abandoned[:]
                del self._abandoned[: len(abandoned)]
            call(cu.cuStreamSynchronize, STREAM)
            with self.lock:
                for destroy, handle in abandoned:
                    call(destroy, handle)

    def tidy(self) -> None:
        """For whoever makes handles, so that they do not pile up in a program that never waits."""
        if len(self._abandoned) >= 256:
            self.synchronize()


class Event:
    """A mark in the stream, which the GPU stamps with the time as it passes."""

    def __init__(self, context: Context, is_timed: bool, blocks: bool = False) -> None:
        flags = cu.CUevent_flags
        chosen = int(flags.CU_EVENT_DISABLE_TIMING) * (not is_timed) | int(flags.CU_EVENT_BLOCKING_SYNC) * bool(blocks)
        context.tidy()
        with context:
            self._context, self.handle = context, context.own(self, cu.cuEventDestroy, call(cu.cuEventCreate, chosen))

    def record(self) -> None:
        with self._context:
            call(cu.cuEventRecord, self.handle, STREAM)

    def query(self) -> bool:
        with self._context:
            return is_done(cu.cuEventQuery, self.handle)

    def synchronize(self) -> None:
        with self._context:
            call(cu.cuEventSynchronize, self.handle)

    def milliseconds_to(self, later: Event) -> float:
        with self._context:
            return float(call(cu.cuEventElapsedTime, self.handle, later.handle))

    def hold_up(self, stream: int) -> None:
        """Have another library's stream wait for this mark."""
        with self._context:
            call(cu.cuStreamWaitEvent, cu.CUstream(stream), self.handle, 0)
