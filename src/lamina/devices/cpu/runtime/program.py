"""A schedule as a list of kernel launches, and the table that the launcher runs them from."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from lamina.core.device import device as Device
from lamina.core.graphs import launches
from lamina.core.graphs.extent import computed
from lamina.core.graphs.schedule import CONSTANT, POSITIONS, Call, Place, Schedule
from lamina.core.memory import numpy_views
from lamina.core.memory.pool import ALIGNMENT, host_pool
from lamina.core.tensor import Tensor
from lamina.devices.common.arena import plan_memory
from lamina.devices.common.lowered import Lowered
from lamina.devices.common.spaces import ceil_div, round_up
from lamina.devices.cpu.runtime.host_steps import HostStep
from lamina.devices.cpu.runtime.launcher import (
    ARENA_SLOT,
    FIRST_ARGUMENT_SLOT,
    GIVEN,
    MAX_OPERANDS,
    ON_STACK,
    STACK_ARENA_BYTES,
    ZERO_SLOT,
    Entry,
    launcher,
)
from lamina.devices.cpu.runtime.threads import MAX_CHUNKS, pool
from lamina.devices.scipy import routine_for
from lamina.kernel.jit import Kernel
from lamina.kernel.target import host_target

# Work is counted in elements of a simple elementwise op. Less than this is not worth sharing out.
CHUNK_WORK = 1 << 14

Params = Sequence[int | list[int]]


class CpuLaunch(NamedTuple):
    kernel: Kernel
    operands: Sequence[Place]
    params: Params
    chunks: int
    threads: int
    scratch: int | None
    scratch_bytes: int
    # Turns a status other than 0 into the error to raise.
    failure: Callable[[int], Exception] | None
    # The kernels whose addresses are among the parameters.
    callees: Sequence[Kernel]

    def assembly(self) -> str:
        target = host_target()
        kernels = [x for each in (self.kernel, *self.callees) for x in each.with_callees(target)]
        return "\n".join(each.assembly(target) for each in kernels)


def flattened(params: Params) -> list[int]:
    """Parameters as a kernel gets them: each list moves to the end, and leaves its position behind."""
    words: list[Any] = [*params]
    for position, param in enumerate(params):
        if type(param) is list:
            words[position] = len(words)
            words += param
    return words


def items_per_chunk(items: int, work_per_item: int) -> int:
    """Enough to be worth a claim, and never so few that a job has more than some thousands of chunks."""
    return computed(max, ceil_div(CHUNK_WORK, work_per_item or 1), items >> 12, 1)


class CpuProgram(Lowered):
    def __init__(self, schedule: Schedule, run_region: Callable[..., None]) -> None:
        super().__init__(schedule, run_region)
        self.launches: list[CpuLaunch | HostStep] = []
        self._slots = {buffer: slot for slot, buffer in enumerate(schedule.arguments, FIRST_ARGUMENT_SLOT)}
        self._work = 0

    def launch(
        self,
        kernel: Kernel,
        operands: Sequence[Place],
        params: Params,
        *,
        chunks: int,
        work: int,
        scratch_bytes: int = 0,
        failure: Callable[[int], Exception] | None = None,
        callees: Sequence[Kernel] = (),
    ) -> None:
        """Add a launch of a kernel that begins with `Task(k)`. A list among the `params` is read with `Task.table`."""
        assert len(operands) <= MAX_OPERANDS
        threads = computed(min, pool.count, chunks) if work >= 2 * CHUNK_WORK and chunks <= MAX_CHUNKS else 1
        scratch_bytes = round_up(scratch_bytes, ALIGNMENT)
        scratch = self._reserve(scratch_bytes * threads) if scratch_bytes else None
        self.launches.append(
            CpuLaunch(kernel, operands, params, chunks, threads, scratch, scratch_bytes, failure, callees)
        )
        self._work += work

    def run_on_host(self, call: Call) -> None:
        """Add a step that runs a host primitive's routine."""
        self.launches.append(HostStep("scipy", routine_for(call, pool.count), [*call.inputs, *call.outputs]))

    def _locate(self, place: Place, offsets: dict[int, int]) -> tuple[int, int]:
        """The slot that an operand is found from, and what to add to it."""
        if place.buffer in offsets:
            return ARENA_SLOT, offsets[place.buffer] + place.offset
        if place.buffer == CONSTANT:
            return ZERO_SLOT, computed(_bits, place.constant)
        if place.buffer == POSITIONS:
            return ZERO_SLOT, place.offset // place.spec.dtype.itemsize
        return self._slots[place.buffer], place.offset

    def _entry(self, launch: CpuLaunch, offsets: dict[int, int]) -> list[int]:
        body = [word for place in launch.operands for word in self._locate(place, offsets)]
        body += flattened(launch.params)
        scratch = 0 if launch.scratch is None else offsets[launch.scratch]
        job = launch.kernel.address, launch.chunks, launch.threads, scratch, launch.scratch_bytes
        return [Entry.WORDS + len(body), *job, len(launch.operands), *body]

    def _words(self, launches: Sequence[CpuLaunch], offsets: dict[int, int]) -> list[int]:
        words = [len(launches), self._work >= 2 * CHUNK_WORK]
        for launch in launches:
            words += self._entry(launch, offsets)
        return words

    def arena(self) -> tuple[dict[int, int], int]:
        """Where each temporary buffer lies in the arena, and the arena's size."""
        if not self._temporaries:
            return {}, 0
        uses = [
            [n for n in (launch.scratch, *[place.buffer for place in launch.operands]) if n in self._temporaries]
            for launch in self.launches
        ]
        steps = tuple(map(tuple, uses if self.schedule.shares_memory else [[n for step in uses for n in step]]))
        *offsets, size = computed(_packed, tuple(self._temporaries.items()), steps)
        return dict(zip(self._temporaries, offsets)), size

    def _described(self, steps: Sequence[Any], offsets: dict[int, int]) -> tuple[list[Any], Callable[..., Any]]:
        failures, kernels = [each.failure for each in steps], [(each.kernel, each.callees) for each in steps]
        threads = computed(max, 1, 1, *[each.threads for each in steps])
        return [self._words(steps, offsets), threads], partial(_launcher, partial(_fail, failures), kernels)

    def describe(self) -> tuple[list[Any], Callable[..., Any]] | None:
        """As a back end's. None unless the program is one table of launches."""
        if not self.schedule.runs_natively or self._has_complex_numbers() or HostStep in map(type, self.launches):
            return None
        offsets, arena_bytes = self.arena()
        numbers, link = self._described(self.launches, offsets)
        return [*numbers, arena_bytes] if self.launches else [], link

    def _has_complex_numbers(self) -> bool:
        return any(x.spec.is_number and x.spec.dtype.is_complex for x in self.schedule.given)

    def _stretch(self, steps: Sequence[CpuLaunch | HostStep], offsets: dict[int, int]) -> Callable[..., None]:
        """A function of the arena's address and the arguments, which runs one host step or any number of launches."""
        if isinstance(first := steps[0], HostStep):
            locations = [self._locate(place, offsets) for place in first.operands]
            return first.linked([(slot - ARENA_SLOT, offset) for slot, offset in locations])
        numbers, link = self._described(steps, offsets)
        return link(*numbers, None)

    def _stretches(self, offsets: dict[int, int], *, is_joined: bool) -> list[Callable[..., None]]:
        """Those to run in turn. If `is_joined`, the table is cut at host steps only."""
        stretches: list[Callable[..., None]] = []
        for kind, same in groupby(self.launches, type):
            steps = list(same)
            groups = [steps] if is_joined and kind is CpuLaunch else [[each] for each in steps]
            stretches += [self._stretch(group, offsets) for group in groups]
        return stretches

    def link(self) -> Callable[..., Any]:
        """A function of the schedule's arguments."""
        if self.launches and (described := self.describe()) is not None:
            return described[1](*described[0])
        (offsets, arena_bytes), schedule, has_complex_numbers = self.arena(), self.schedule, self._has_complex_numbers()
        stretches = self._stretches(offsets, is_joined=schedule.runs_natively)
        allocate, device = host_pool.allocator(arena_bytes), schedule.device

        def run(*arguments: Any) -> None:
            if has_complex_numbers:
                arguments = tuple([_boxed(x, device) for x in arguments])
            arena = allocate()
            for stretch in stretches:
                stretch(arena.address, *arguments)

        return run

    def itemize(self) -> launches.Itemized:
        """As `link`, with a table for each launch."""
        offsets, arena_bytes = self.arena()
        stretches = self._stretches(offsets, is_joined=False)
        allocate, device = host_pool.allocator(arena_bytes), self.schedule.device

        def steps(*arguments: Any) -> Iterator[Callable[[], None]]:
            arena, boxed = allocate(), [_boxed(x, device) for x in arguments]
            # Tensors become addresses once, or every launch would pay for reading all of the program's arguments.
            slots = [arena.address, *[x._storage.address + x._offset if isinstance(x, Tensor) else x for x in boxed]]
            for stretch in stretches:
                yield partial(stretch, *slots)

        described = [
            launches.Launch(each.name, calls)
            if isinstance(each, HostStep)
            else launches.Launch(each.kernel.name, calls, each.threads, each.assembly)
            for each, calls in zip(self.launches, self.origins, strict=True)
        ]
        return launches.Itemized(described, arena_bytes, steps)


def _packed(sizes: tuple[tuple[int, int], ...], uses: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """Each buffer's offset, and then the arena's size."""
    offsets, total = plan_memory(dict(sizes), uses)
    return *[offsets.get(buffer, 0) for buffer, _ in sizes], total


def _launcher(fail: Any, kernels: Any, words: list[int], threads: int, arena_bytes: int | None) -> Callable[..., None]:
    """It holds the kernels, which keeps their code loaded. Without `arena_bytes`, it takes the arena first."""
    pool.start(threads)
    arena = GIVEN if arena_bytes is None else ON_STACK if arena_bytes <= STACK_ARENA_BYTES else None
    return launcher(array("q", words).tobytes(), fail, arena or host_pool.allocator(arena_bytes), kernels)


def _fail(failures: list[Any], number: int, status: int) -> None:
    raise failures[number](status)


def _boxed(x: Any, device: Device) -> Any:
    """A complex number does not fit a slot, so kernels read it from memory."""
    return numpy_views.wrap_array(np.array(x), device, is_exposed=False) if type(x) is complex else x


def _bits(value: int | float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else value
