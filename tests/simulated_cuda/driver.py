"""A stand-in for NVIDIA's driver, beneath NVIDIA's real bindings. It is no GPU, and proves nothing about one.

The bindings call the driver through a table of C functions, whose entries name their C signatures. Replacing those
leaves all the bindings' conversions and checks in place. Each method here holds a call to the rules that NVIDIA
documents for it; a broken rule is an `AssertionError`, which is kept in `violations`.
"""

import ctypes
import mmap
import re
import sys
import threading
import traceback
from bisect import bisect_right, insort
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from simulated_cuda.kernels import MOST_THREADS, SHARED_BYTES, HostKernel

LEGACY, PER_THREAD, PRIMARY = 1, 2, 0x1000
OUT_OF_MEMORY, NOT_READY, UNKNOWN = 2, 600, 999
_NON_BLOCKING, _DISABLE_TIMING = 1, 2
_ATTRIBUTES = {75: 8, 76: 0, 16: 108, 39: 2048, 10: 32, 38: 40 << 20}
_NEED_NO_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtxPush", "cuGetError", "cublasGetProperty")
_ERROR = ctypes.create_string_buffer(b"the simulated driver refuses")


class _KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_uint64),
        ("sizes", ctypes.c_uint * 7),
        ("table", ctypes.c_uint64),
        ("extra", ctypes.c_uint64),
    )


@dataclass
class Stream:
    is_blocking: bool
    captured: list | None = None


@dataclass
class Module:
    ptx: str
    name: str
    # Each parameter's size, as the PTX declares it.
    sizes: list
    threads: int
    kernel: HostKernel


@dataclass
class Graph:
    nodes: dict = field(default_factory=dict)


@dataclass
class Executable:
    graph: int
    nodes: dict


@dataclass
class Event:
    is_timed: bool
    time: int | None = None


def put(pointer, value, type=ctypes.c_uint64):
    type.from_address(pointer).value = value


class Driver:
    def __init__(self):
        self.total = 1 << 30
        # The LLVM module that each PTX text was made from, and the texts that were loaded.
        self.sources, self.loaded = {}, []
        self.calls, self.violations = Counter(), []
        self.objects, self._handles = {LEGACY: Stream(True), PER_THREAD: Stream(True)}, count(0x2000, 16)
        self._starts, self.allocations = [], {}
        self._thread, self._lock, self._kept = threading.local(), threading.RLock(), []
        # Work runs at once, but counts as under way until it has been waited for.
        self.clock = self._finished = 0

    def install(self):
        assert "cuda.bindings.driver" not in sys.modules, "the bindings have taken their functions already"
        from cuda.bindings import cydriver

        name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
        capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        for name in [name for name in dir(self) if re.match("cu[A-Z]", name)]:
            signature = name_of(cydriver.__pyx_capi__[name])
            parameters = re.sub(r"__pyx_t_\w+cydriver_", "", signature.decode()).partition("(")[2][:-1].split(", ")
            narrow = ("int", "unsigned int", "CUdevice", "CUdevice_attribute", "CUresult", "CUstreamCaptureMode")
            types = [ctypes.c_uint if each in narrow else ctypes.c_uint64 for each in parameters]
            function = self.c_function(getattr(self, name), types)
            cydriver.__pyx_capi__[name] = capsule(("PyCapsule_New", ctypes.pythonapi))(function, signature, None)
            self._kept.append(signature)

    def c_function(self, method, types):
        def checked(*arguments):
            with self._lock:
                self.calls[method.__name__] += 1
                try:
                    assert method.__name__.startswith(_NEED_NO_CONTEXT) or self.contexts[-1:] == [PRIMARY], "no context"
                    return method(*arguments) or 0
                except Exception:
                    self.violations.append(traceback.format_exc())
                    return UNKNOWN

        self._kept.append(ctypes.CFUNCTYPE(ctypes.c_int, *types)(checked))
        return ctypes.cast(self._kept[-1], ctypes.c_void_p).value

    @property
    def contexts(self):
        return self._thread.__dict__.setdefault("contexts", [])

    def new(self, pointer, thing):
        self.objects[handle := next(self._handles)] = thing
        put(pointer, handle)
        return handle

    def get(self, handle, kind):
        assert isinstance(self.objects.get(handle), kind), f"{handle:#x} is no live {kind.__name__}"
        return self.objects[handle]

    def destroy(self, handle, kind):
        self.get(handle, kind)
        del self.objects[handle]

    def live(self, kind):
        return sum(isinstance(each, kind) for each in self.objects.values())

    def queue(self, stream, work):
        if (captured := self.get(stream, Stream).captured) is not None:
            return captured.append(work)
        assert stream == LEGACY, "nothing orders this stream with the rest"
        self.clock += 1
        work()

    # The device and its context

    def cuInit(self, flags):
        assert flags == 0

    def cuGetErrorString(self, error, words):
        put(words, ctypes.addressof(_ERROR))

    def cuDriverGetVersion(self, version):
        put(version, 13000, ctypes.c_int)

    def cuDeviceGet(self, device, ordinal):
        assert self.calls["cuInit"] and ordinal == 0
        put(device, 0, ctypes.c_int)

    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Simulated GPU\0".ljust(length, b"?"), length)

    def cuDeviceGetAttribute(self, value, attribute, device):
        put(value, _ATTRIBUTES[attribute], ctypes.c_int)

    def cuDeviceTotalMem(self, total, device):
        put(total, self.total)

    def cuDevicePrimaryCtxRetain(self, context, device):
        put(context, PRIMARY)

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self, context):
        put(context, self.contexts.pop())

    # Memory

    def bounds(self, address):
        """Of the allocation that an address is in, or just past."""
        start = self._starts[bisect_right(self._starts, address) - 1]
        stop = start + len(self.allocations[start])
        return (start, stop) if start <= address <= stop else (0, 0)

    def check(self, address, nbytes):
        start, stop = self.bounds(address)
        assert start <= address and address + nbytes <= stop, f"{nbytes} bytes at {address:#x} are not device memory"

    def _free_bytes(self):
        return self.total - sum(map(len, self.allocations.values()))

    def cuMemGetInfo(self, free, total):
        put(free, self._free_bytes())
        put(total, self.total)

    def cuMemAlloc(self, pointer, nbytes):
        assert nbytes
        if nbytes > self._free_bytes():
            return OUT_OF_MEMORY
        memory = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        ctypes.memset(start, 255, min(nbytes, 1 << 20))  # a GPU's new memory is not zeros
        self.allocations[start] = memory
        insort(self._starts, start)
        put(pointer, start)

    def cuMemFree(self, address):
        assert self._finished == self.clock, "work that is under way may use this memory"
        self._starts.remove(address)
        self.allocations.pop(address).close()

    def cuMemcpyHtoD(self, destination, source, nbytes):
        self.check(destination, nbytes)
        ctypes.memmove(destination, source, nbytes)

    def cuMemcpyDtoH(self, destination, source, nbytes):
        self.check(source, nbytes)
        ctypes.memmove(destination, source, nbytes)
        self._finished = self.clock

    def cuMemcpyDtoDAsync(self, destination, source, nbytes, stream):
        self.check(destination, nbytes)
        self.check(source, nbytes)
        self.queue(stream, partial(ctypes.memmove, destination, source, nbytes))

    # Kernels

    def cuModuleLoadData(self, module, image):
        self.loaded.append(ptx := ctypes.string_at(image).decode())
        name, parameters = re.search(r"\.entry (\w+)\((.*?)\)", ptx, re.DOTALL).groups()
        sizes = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", parameters)]
        threads, kernel = int(re.search(r"\.maxntid (\d+)", ptx)[1]), HostKernel(self.sources[ptx])
        assert kernel.shared_bytes <= SHARED_BYTES and sum(sizes) <= 4096 and threads <= MOST_THREADS
        self.new(module, Module(ptx, name, sizes, threads, kernel))

    def cuModuleGetFunction(self, function, module, name):
        assert ctypes.string_at(name).decode() == self.get(module, Module).name
        put(function, module + 1)

    def cuModuleUnload(self, module):
        self.destroy(module, Module)

    def _launch(self, function, sizes, table, extra):
        """The arguments are copied now, and the kernel runs when the result is called."""
        module, (groups, *grid, threads, height, depth, shared_bytes) = self.get(function - 1, Module), sizes
        assert 0 < groups < 1 << 31 and threads == module.threads
        assert (*grid, height, depth, shared_bytes, extra) == (1, 1, 1, 1, 0, 0)
        places = (ctypes.c_uint64 * len(module.sizes)).from_address(table)
        arguments = [int.from_bytes(ctypes.string_at(x, size), "little") for x, size in zip(places, module.sizes)]

        def run():
            bounds = [self.bounds(x) if size == 8 else (0, 0) for x, size in zip(arguments, module.sizes)]
            fault = self.get(function - 1, Module).kernel.run(groups, threads, arguments, bounds)
            assert fault is None, f"{module.name}: {fault}"

        return run

    def cuLaunchKernel(self, function, *arguments):
        *sizes, stream, table, extra = arguments
        self.queue(stream, self._launch(function, sizes, table, extra))

    # Streams and events

    def cuStreamCreate(self, stream, flags):
        self.new(stream, Stream(is_blocking=flags != _NON_BLOCKING))

    def cuStreamSynchronize(self, stream):
        assert stream == LEGACY
        self._finished = self.clock

    def cuStreamQuery(self, stream):
        return NOT_READY if self._finished < self.clock else 0

    def cuStreamWaitEvent(self, stream, event, flags):
        assert self.get(stream, Stream) and self.get(event, Event).time == self.clock and flags == 0

    def cuEventCreate(self, event, flags):
        self.new(event, Event(is_timed=not flags & _DISABLE_TIMING))

    def cuEventRecord(self, event, stream):
        assert stream == LEGACY
        self.get(event, Event).time = self.clock

    def cuEventQuery(self, event):
        return NOT_READY if self._finished < self.get(event, Event).time else 0

    def cuEventSynchronize(self, event):
        self._finished = max(self._finished, self.get(event, Event).time)

    def cuEventElapsedTime(self, milliseconds, *events):
        start, end = (self.get(event, Event) for event in events)
        assert start.is_timed and end.is_timed and max(start.time, end.time) <= self._finished
        put(milliseconds, end.time - start.time, ctypes.c_float)

    def cuEventDestroy(self, event):
        self.destroy(event, Event)

    # Graphs

    def cuStreamBeginCapture(self, stream, mode):
        # While a blocking stream is captured, no thread may use the legacy one.
        assert not self.get(stream, Stream).is_blocking and self.objects[stream].captured is None
        self.objects[stream].captured = []

    def cuStreamEndCapture(self, stream, graph):
        captured, self.objects[stream].captured = self.get(stream, Stream).captured, None
        self.new(graph, Graph(dict(enumerate(captured))))

    def cuGraphCreate(self, graph, flags):
        assert flags == 0
        self.new(graph, Graph())

    def _add(self, node, graph, dependencies, number, work):
        nodes, given = self.get(graph, Graph).nodes, (ctypes.c_uint64 * number).from_address(dependencies)
        assert list(given) == list(nodes)[-1:], "a node could run before the one that it follows"
        nodes[handle := next(self._handles)] = work
        put(node, handle)

    def _node_launch(self, parameters):
        node = _KernelNode.from_address(parameters)
        return self._launch(node.function, list(node.sizes), node.table, node.extra)

    def cuGraphAddKernelNode(self, node, graph, dependencies, number, parameters):
        self._add(node, graph, dependencies, number, self._node_launch(parameters))

    def cuGraphAddChildGraphNode(self, node, graph, dependencies, number, child):
        self._add(node, graph, dependencies, number, list(self.get(child, Graph).nodes.values()))

    def cuGraphInstantiate(self, executable, graph, flags):
        assert flags == 0
        self.new(executable, Executable(graph, dict(self.get(graph, Graph).nodes)))

    def cuGraphExecKernelNodeSetParams(self, handle, node, parameters):
        executable = self.get(handle, Executable)
        assert callable(self.get(executable.graph, Graph).nodes[node]), "it is no kernel's node"
        executable.nodes[node] = self._node_launch(parameters)

    def cuGraphExecChildGraphNodeSetParams(self, handle, node, child):
        executable, works = self.get(handle, Executable), list(self.get(child, Graph).nodes.values())
        assert len(self.get(executable.graph, Graph).nodes[node]) == len(works), "the topology differs"
        executable.nodes[node] = works

    def cuGraphLaunch(self, executable, stream):
        for node in self.get(executable, Executable).nodes.values():
            for work in [node] if callable(node) else node:
                self.queue(stream, work)

    def cuGraphDestroy(self, graph):
        self.destroy(graph, Graph)

    def cuGraphExecDestroy(self, executable):
        self.destroy(executable, Executable)
