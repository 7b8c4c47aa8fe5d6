"""A schedule as a list of launches, and the function that queues them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from lamina.core import dtypes, layout
from lamina.core.errors import DeviceError, OutOfMemoryError
from lamina.core.graphs import launches
from lamina.core.graphs.schedule import CONSTANT, POSITIONS, Place, Schedule
from lamina.core.memory.storage import Storage
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor
from lamina.devices.common.arena import plan_memory
from lamina.devices.common.lowered import Lowered
from lamina.devices.common.spaces import ceil_div
from lamina.devices.gpu.runtime.arguments import THREADS, Check, GpuKernel, kernel_for, number_type, outline
from lamina.devices.gpu.runtime.driver import FIRST_ARENA_SLOT, STATUS_SLOT, Argument, GpuLaunch
from lamina.devices.gpu.runtime.guarded_writes import is_update, with_guardable_updates
from lamina.devices.gpu.runtime.memory import Memory
from lamina.kernel import ir

_STATUS_BUFFER = -3
# Indices have 32 bits. This leaves room for the threads that a last group has to spare.
_MOST_ELEMENTS = (1 << 31) - (1 << 16)


class _Step(NamedTuple):
    kernel: GpuKernel
    groups: int
    leaves: list[int | Place]


class GpuProgram(Lowered):
    def __init__(
        self, schedule: Schedule, memory: Memory, run_region: Callable[..., None], multiply: Callable[..., None]
    ) -> None:
        super().__init__(with_guardable_updates(schedule), run_region)
        self.memory, self.driver = memory, memory.driver
        self.launches: list[_Step] = []
        # Takes the program and a `contraction.Product`.
        self.multiply = multiply
        # The op that is being lowered, for errors to name.
        self.name = ""
        self._can_fail = False

    def launch(self, build: Callable[..., None], groups: int, *arguments: Any, iterations: int = 0) -> None:
        """Add a launch of `build`: see `kernels`. `iterations` is about how often a thread goes round its loops."""
        if not groups:
            return
        leaves: list[int | Place] = []
        kernel, limits = kernel_for(build, outline(arguments, leaves)), self.driver.limits
        tensors = [x for x in leaves if isinstance(x, Place) and not x.spec.is_number and x.buffer != POSITIONS]
        spans = [
            (high - low, x.spec.dtype) for x in tensors for low, high in [layout.span(x.spec.shape, x.spec.strides)]
        ]
        sizes = [abs(x) for x in leaves if isinstance(x, int)] + [n * (1 + dtype.is_complex) for n, dtype in spans]
        nbytes = max([n * dtype.itemsize for n, dtype in spans], default=0)
        for needed, most, what, error in (
            (len(tensors), limits.buffers, "buffers in one kernel", DeviceError),
            (nbytes, limits.reach, "bytes of one tensor in a kernel", OutOfMemoryError),
            (max(sizes, default=0), _MOST_ELEMENTS, "elements in one kernel", DeviceError),
            (iterations, limits.iterations, "loop iterations in one thread", DeviceError),
        ):
            if needed > most:
                raise error(f"{self.name}: it needs {needed:,} {what}, and {self.schedule.device} allows {most:,}")
        self.append(kernel, groups, leaves)

    def append(self, kernel: GpuKernel, groups: int, leaves: list[int | Place]) -> None:
        """Add a launch as it is. A driver's own kernels, such as a library's, come in here."""
        self.launches.append(_Step(kernel, groups, leaves))

    def for_each(self, build: Callable[..., None], count: int, *arguments: Any, iterations: int = 0) -> None:
        """Launch `build(k, count, *arguments)` with a thread for each of `count` items."""
        self.launch(build, ceil_div(count, THREADS), count, *arguments, iterations=iterations)

    def check(self, errors: Sequence[tuple[type[Exception], str]], results: Sequence[Place] = ()) -> Check | None:
        """The argument with which a kernel can raise each of `errors` at the next read, and guard its updates."""
        updates = [is_update(self.schedule, place) for place in results]
        if not errors and not any(updates):
            return None
        self._can_fail |= bool(errors)
        status = Place(_STATUS_BUFFER, 0, Spec(dtypes.int32, self.schedule.device, (4,), (1,)))
        return Check(status, [self.memory.code_for(*error) for error in errors], updates)

    def _arenas(self) -> tuple[dict[int, tuple[int, int]], list[int]]:
        """The arena and the offset of each temporary, and each arena's size. A GPU limits how large one can be."""
        uses = [
            [x.buffer for x in step.leaves if isinstance(x, Place) and x.buffer in self._temporaries]
            for step in self.launches
        ]
        uses = uses if self.schedule.shares_memory else [[n for step in uses for n in step]]
        groups, sizes = [list({n: None for step in uses for n in step})], list[int]()
        placed: dict[int, tuple[int, int]] = {}
        while groups and groups[0]:
            group = groups.pop()
            members = set(group)
            offsets, size = plan_memory(self._temporaries, [[n for n in step if n in members] for step in uses])
            if size > self.driver.limits.allocation // 2 and len(group) > 1:
                groups += group[::2], group[1::2]
            else:
                placed |= {n: (len(sizes), offset) for n, offset in offsets.items()}
                sizes.append(size)
        return placed, sizes

    def _arguments(self, leaf: int | Place, homes: dict[int, tuple[int, int]]) -> list[Argument]:
        if isinstance(leaf, int):
            return [Argument(self.driver.target.index, None, leaf)]
        spec = leaf.spec
        if leaf.buffer == POSITIONS:
            return [Argument(ir.i64, None, leaf.offset // spec.dtype.itemsize)]
        if spec.is_number:
            type = number_type(self.driver.target, spec.dtype)
            slot = None if leaf.buffer == CONSTANT else homes[leaf.buffer][0]
            parts = ("real", "imag") if spec.dtype.is_complex else (None,)
            return [Argument(type, slot, leaf.constant, part=part) for part in parts]
        (slot, start), (low, high) = homes[leaf.buffer], layout.span(spec.shape, spec.strides)
        return [
            Argument(ir.address, slot, start + leaf.offset, (low * spec.dtype.itemsize, high * spec.dtype.itemsize))
        ]

    def finished(self) -> tuple[list[GpuLaunch], list[int]]:
        """The launches as a driver takes them, and the size of each arena."""
        placed, sizes = self._arenas()
        homes = {n: (FIRST_ARENA_SLOT + arena, offset) for n, (arena, offset) in placed.items()}
        homes |= {n: (slot, 0) for slot, n in enumerate(self.schedule.arguments, FIRST_ARENA_SLOT + len(sizes))}
        homes[_STATUS_BUFFER] = STATUS_SLOT, 0
        return [
            GpuLaunch(kernel, groups, [argument for leaf in leaves for argument in self._arguments(leaf, homes)])
            for kernel, groups, leaves in self.launches
        ], sizes

    def _slots(self) -> Callable[[list[Storage], Sequence[Any]], list[Any]]:
        """A function that gives a run's slots from its arenas and arguments, and notes what the run will write."""
        schedule, memory, can_fail = self.schedule, self.memory, self._can_fail
        results = {place.buffer: place for call in schedule.calls for place in call.outputs}
        written = [n for n, buffer in enumerate(schedule.arguments) if buffer in results]
        updated = [buffer for buffer, place in results.items() if is_update(schedule, place)]

        def slots(arenas: list[Storage], arguments: Sequence[Any]) -> list[Any]:
            given = [x._storage.address + x._offset if isinstance(x, Tensor) else x for x in arguments]
            # Skipping the first write to an `empty` tensor would protect nothing, and leave it without values.
            is_exempt = updated and not can_fail and all(arguments[n]._storage.address in memory.blank for n in updated)
            for n in written:
                memory.blank.discard(arguments[n]._storage.address)
            return [memory.clear_status if is_exempt else memory.status, *[x.address for x in arenas], *given]

        return slots

    def link(self) -> Callable[..., None]:
        """A function of the schedule's arguments."""
        steps, sizes = self.finished()
        memory, can_fail, queue, slots = self.memory, self._can_fail, self.driver.link(steps), self._slots()
        allocators = [memory.allocator(size) for size in sizes]

        def run(*arguments: Any) -> None:
            arenas = [allocate() for allocate in allocators]
            queue(slots(arenas, arguments))
            if can_fail:
                memory.is_unchecked = True

        return run

    def itemize(self) -> launches.Itemized:
        """As `link`, but each launch is waited for."""
        steps, sizes = self.finished()
        memory, queues = self.memory, [self.driver.link([step]) for step in steps]

        def run(queue: Callable[..., None], slots: list[Any]) -> None:
            queue(slots)
            memory.is_unchecked |= self._can_fail
            self.driver.synchronize()

        def each(*arguments: Any) -> Iterator[Callable[[], None]]:
            arenas = [memory.allocator(size)() for size in sizes]
            slots = self._slots()(arenas, arguments)
            self.driver.synchronize()
            for queue in queues:
                yield partial(run, queue, slots)

        described = [
            launches.Launch(step.kernel.name, calls, assembly=partial(self.driver.source, step.kernel))
            for step, calls in zip(steps, self.origins, strict=True)
        ]
        return launches.Itemized(described, sum(sizes), each)
