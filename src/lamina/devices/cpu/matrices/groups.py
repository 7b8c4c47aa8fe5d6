"""Moving a batch through scratch memory, a vector's worth of matrices at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lamina.core.dtypes import dtype as DType
from lamina.core.schedule import Place
from lamina.devices import elements
from lamina.devices.cpu.matrices.entries import Matrix
from lamina.devices.cpu.program import Program, ceil_div, items_per_chunk
from lamina.devices.cpu.task import Dim, Task, coalesce, count, space
from lamina.kernel.builder import Builder
from lamina.kernel.jit import Kernel
from lamina.kernel.target import host_target
from lamina.kernel.values import Pointer, Value


class _Operand(NamedTuple):
    memory: Pointer
    down: Value
    across: Value
    staged: Matrix


class Groups:
    """The operands of a kernel, as `matrices` in scratch memory. Integers are held there as floats.

    A loop over it copies in the first `read` operands before each turn, and copies out the others after it.
    """

    def __init__(self, k: Builder, *dtypes: DType, read: int = 1) -> None:
        self._task = task = Task(k)
        self._read, self._type = read, elements.STORED[dtypes[0]]
        self._batch, self._per_chunk = task.space(len(dtypes)), task.param()
        self._lanes, self._operands = k.target.lanes(self._type), []
        for dtype in dtypes:
            rows, columns, down, across = task.params(4)
            parts = 1 + dtype.is_complex
            start = task.scratch(self._type, rows * columns * parts * self._lanes)
            staged = Matrix(start, parts, rows, columns, columns, 1)
            self._operands.append(_Operand(task.pointer(elements.STORED[dtype]), down, across, staged))
        self.matrices = [operand.staged for operand in self._operands]

    def spare(self, like: Matrix) -> Matrix:
        """More scratch memory, which `launch` must be told of."""
        return replace(like, start=self._task.scratch(self._type, like.rows * like.columns * like.parts * self._lanes))

    def _pairs(self, position: Value, lane: Value, chosen: slice) -> Iterator[tuple[Pointer, Pointer]]:
        """Each number of one position's matrices, in memory and in its lane."""
        for (memory, down, across, staged), offset in list(zip(self._operands, self._batch.offsets(position)))[chosen]:
            for i, j in staged:
                for part in range(staged.parts):
                    yield memory + (offset + i * down + j * across) * staged.parts + part, staged.at(i, j, part) + lane

    def __iter__(self) -> Iterator[None]:
        task, k = self._task, self._task.k
        start, stop = task.share(task.chunk, self._per_chunk, self._batch.count)
        for first in k.loop(start, stop, self._lanes):
            for lane in k.loop(self._lanes):  # lanes past the end repeat the last matrix
                for memory, staged in self._pairs(k.min(first + lane, stop - 1), lane, slice(self._read)):
                    staged[0] = memory[0].to(staged.type)
            yield
            for lane in k.loop(k.min(self._lanes, stop - first)):
                for memory, staged in self._pairs(first + lane, lane, slice(self._read, None)):
                    memory[0] = staged[0].to(memory.type)
        task.done()


def launch(program: Program, kernel: Kernel, places: Sequence[Place], sweeps: int = 1, spares: int = 0) -> None:
    """Launch a kernel that has `Groups`, with room for `spares` like its first operand, which is matrices.

    Of the others, a vector becomes one row and a number one entry.
    """
    first = places[0].spec
    rank, type = len(first.shape) - 2, elements.STORED[first.dtype]
    batch = coalesce([Dim(first.shape[n], tuple([x.spec.strides[n] for x in places])) for n in range(rank)])
    shapes = [(1, 1, *x.spec.shape[rank:])[-2:] for x in places]
    steps = [(0, 0, *x.spec.strides[rank:])[-2:] for x in places]
    sizes = [m * n * (1 + x.spec.dtype.is_complex) for (m, n), x in zip(shapes, places)]
    numbers = sum(sizes) + spares * sizes[0]
    lanes = host_target().lanes(type)
    groups, work = ceil_div(count(batch), lanes), numbers * (2 * lanes + sweeps * min(shapes[0]))
    per_chunk = items_per_chunk(groups, work)
    program.launch(
        kernel,
        places,
        [space(batch, len(places)), per_chunk * lanes, *[n for pair in zip(shapes, steps) for x in pair for n in x]],
        chunks=ceil_div(groups, per_chunk),
        work=groups * work,
        scratch_bytes=numbers * lanes * type.size,
    )
