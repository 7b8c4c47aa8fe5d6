"""A schedule as a list of kernel launches, and the table that the launcher runs them from."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lamina.core import dtypes, host, launches
from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.layout import Shape, dense_strides
from lamina.core.pool import ALIGNMENT, host_pool
from lamina.core.schedule import CONSTANT, POSITIONS, Call, Place, Schedule
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor
from lamina.devices.arena import plan_memory
from lamina.devices.cpu.launcher import ARENA_SLOT, FIRST_ARGUMENT_SLOT, MAX_OPERANDS, ZERO_SLOT, Entry, launcher
from lamina.devices.cpu.threads import MAX_CHUNKS, pool
from lamina.kernel.jit import Kernel
from lamina.kernel.target import host_target

# Work is counted in elements of a simple elementwise op. Less than this is not worth sharing out.
CHUNK_WORK = 1 << 14

Params = Sequence[int | list[int]]


class Launch(NamedTuple):
    kernel: Kernel
    operands: Sequence[Place]
    params: Params
    chunks: int
    threads: int
    scratch: int | None
    scratch_bytes: int
    # Turns a status other than 0 into the error to raise.
    failure: Callable[[int], Exception] | None
    # A kernel whose address is among the parameters.
    callee: Kernel | None

    def assembly(self) -> str:
        return "\n".join(each.assembly(host_target()) for each in (self.kernel, self.callee) if each is not None)


class Epilogue(NamedTuple):
    """A fused elementwise call that reads the product before it, and whether it is the last to."""

    call: Call
    is_last_reader: bool


def flattened(params: Params) -> list[int]:
    """Parameters as a kernel gets them: each list moves to the end, and leaves its position behind."""
    words: list[int] = []
    tables: list[int] = []
    for param in params:
        words.append(len(params) + len(tables) if isinstance(param, list) else param)
        tables += param if isinstance(param, list) else ()
    return words + tables


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return -(-a // multiple) * multiple


def items_per_chunk(items: int, work_per_item: int) -> int:
    """Enough to be worth a claim, and never so few that a job has more than some thousands of chunks."""
    return max(ceil_div(CHUNK_WORK, work_per_item or 1), items >> 12, 1)


def number(value: int | float) -> Place:
    """An operand that is known when planning."""
    return Place(CONSTANT, 0, Spec(dtypes.float64 if isinstance(value, float) else dtypes.int64, None, ()), value)


class Program:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.launches: list[Launch] = []
        # For each launch, the calls that it was lowered from.
        self.origins: list[Sequence[Call]] = []
        # While a product is lowered: the call after it. A product that runs it itself sets this to None.
        self.epilogue: Epilogue | None = None
        self._slots = {buffer: slot for slot, buffer in enumerate(schedule.arguments, FIRST_ARGUMENT_SLOT)}
        self._temporaries = {n: spec.nbytes for n, spec in schedule.created.items() if n not in self._slots}
        self._next_buffer = len(schedule.given) + len(schedule.created)
        self._work = 0

    def _reserve(self, nbytes: int) -> int:
        self._temporaries[self._next_buffer] = nbytes
        self._next_buffer += 1
        return self._next_buffer - 1

    def temporary(self, dtype: DType, shape: Sequence[int], strides: Shape | None = None) -> Place:
        spec = Spec(dtype, self.schedule.device, tuple(shape), strides or dense_strides(tuple(shape)))
        return Place(self._reserve(spec.nbytes), 0, spec)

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
        callee: Kernel | None = None,
    ) -> None:
        """Add a launch of a kernel that begins with `Task(k)`. A list among the `params` is read with `Task.table`."""
        assert len(operands) <= MAX_OPERANDS
        threads = min(pool.count, chunks) if work >= 2 * CHUNK_WORK and chunks <= MAX_CHUNKS else 1
        scratch_bytes = round_up(scratch_bytes, ALIGNMENT)
        scratch = self._reserve(scratch_bytes * threads) if scratch_bytes else None
        self.launches.append(Launch(kernel, operands, params, chunks, threads, scratch, scratch_bytes, failure, callee))
        self._work += work

    def is_temporary(self, place: Place) -> bool:
        return place.buffer in self._temporaries

    def _entry(self, launch: Launch, offsets: dict[int, int]) -> list[int]:
        body: list[int] = []
        for place in launch.operands:
            if place.buffer in offsets:
                body += ARENA_SLOT, offsets[place.buffer] + place.offset
            elif place.buffer == CONSTANT:
                body += ZERO_SLOT, _bits(place.constant)
            elif place.buffer == POSITIONS:
                body += ZERO_SLOT, place.offset // place.spec.dtype.itemsize
            else:
                body += self._slots[place.buffer], place.offset
        body += flattened(launch.params)
        scratch = 0 if launch.scratch is None else offsets[launch.scratch]
        job = launch.kernel.address, launch.chunks, launch.threads, scratch, launch.scratch_bytes
        return [Entry.WORDS + len(body), *job, len(launch.operands), *body]

    def _table(self, launches: Sequence[Launch], offsets: dict[int, int]) -> bytes:
        words = [len(launches), self._work >= 2 * CHUNK_WORK]
        for launch in launches:
            words += self._entry(launch, offsets)
        return array("q", words).tobytes()

    def arena(self) -> tuple[dict[int, int], int]:
        """Where each temporary buffer lies in the arena, and the arena's size."""
        if not self._temporaries:
            return {}, 0
        uses = [
            [n for n in (launch.scratch, *[place.buffer for place in launch.operands]) if n in self._temporaries]
            for launch in self.launches
        ]
        return plan_memory(
            self._temporaries, uses if self.schedule.shares_memory else [[n for step in uses for n in step]]
        )

    def link(self) -> Callable[..., Any]:
        """A function of the schedule's arguments. It holds the kernels, which keeps their code loaded."""
        offsets, arena_bytes = self.arena()
        pool.start(max([each.threads for each in self.launches], default=1))
        batches = [self.launches] if self.schedule.runs_natively else [[each] for each in self.launches]
        tables = [(self._table(batch, offsets), [each.failure for each in batch]) for batch in batches]
        has_complex_numbers = any(x.spec.is_number and x.spec.dtype.is_complex for x in self.schedule.given)
        launch, allocate, device = launcher(), host_pool.allocator(arena_bytes), self.schedule.device

        def run(*arguments: Any) -> None:
            if has_complex_numbers:
                arguments = tuple([_boxed(x, device) for x in arguments])
            arena = allocate()
            for table, failures in tables:
                if failed := launch(table, arena.address, *arguments):
                    raise failures[failed[0]](failed[1])  # type: ignore[misc]

        is_simple = len(tables) == 1 and not (arena_bytes or any(tables[0][1]) or has_complex_numbers)
        linked: Any = partial(launch, tables[0][0], 0) if is_simple else run
        linked.kernels = [(each.kernel, each.callee) for each in self.launches]
        return linked

    def itemize(self) -> launches.Itemized:
        """As `link`, with a table for each launch."""
        offsets, arena_bytes = self.arena()
        pool.start(max([each.threads for each in self.launches], default=1))
        tables = [(self._table([each], offsets), each) for each in self.launches]
        launch, allocate, device = launcher(), host_pool.allocator(arena_bytes), self.schedule.device

        def run(table: bytes, each: Launch, slots: list[Any]) -> None:
            if failed := launch(table, *slots):
                raise each.failure(failed[1])  # type: ignore[misc]

        def steps(*arguments: Any) -> Iterator[Callable[[], None]]:
            arena, boxed = allocate(), [_boxed(x, device) for x in arguments]
            # Tensors become addresses once, or every launch would pay for reading all of the program's arguments.
            slots = [arena.address, *[x._storage.address + x._offset if isinstance(x, Tensor) else x for x in boxed]]
            for table, each in tables:
                yield partial(run, table, each, slots)

        pairs = zip(self.launches, self.origins, strict=True)
        described = [launches.Launch(each.kernel.name, calls, each.threads, each.assembly) for each, calls in pairs]
        return launches.Itemized(described, arena_bytes, steps)


def _boxed(x: Any, device: Device) -> Any:
    """A complex number does not fit a slot, so kernels read it from memory."""
    return host.wrap_array(np.array(x), device, is_shared=False) if type(x) is complex else x


def _bits(value: int | float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else value
