"""Moving a batch through scratch memory, a vector's worth of matrices at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Place
from lamina.devices.common import elements
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.devices.cpu.small_linalg.entries import Matrix
from lamina.kernel import ir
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

    def _numbers(self, number: int, offsets: Pointer) -> Iterator[tuple[list[Pointer], Pointer]]:
        """For each number of an operand's matrices: where every lane has it in memory, and where their vector lies."""
        memory, down, across, staged = self._operands[number]
        starts = [memory + offsets[number * self._lanes + lane] * staged.parts for lane in range(self._lanes)]
        for i, j in staged:
            for part in self._task.k.loop(2) if staged.parts == 2 else [0]:
                offset = (i * down + j * across) * staged.parts + part
                yield [start + offset for start in starts], staged.at(i, j, part)

    def __iter__(self) -> Iterator[None]:
        task, k, lanes = self._task, self._task.k, self._lanes
        start, stop = task.share(task.chunk, self._per_chunk, self._batch.count)
        offsets = k.array(ir.i64, len(self._operands) * lanes)
        for first in k.loop(start, stop, lanes):
            for lane in k.loop(lanes):  # lanes past the end repeat the last matrix, and write the same results again
                for number, offset in enumerate(self._batch.offsets(k.min(first + lane, stop - 1))):
                    offsets[number * lanes + lane] = offset
            for number in range(self._read):
                for places, staged in self._numbers(number, offsets):
                    staged.store(k.vector([place[0] for place in places]).to(self._type))
            yield
            for number in range(self._read, len(self._operands)):
                for places, staged in self._numbers(number, offsets):
                    vector = staged.load(lanes).to(places[0].type)
                    for n, place in enumerate(places):
                        place[0] = vector[n]
        task.done()


def launch(program: CpuProgram, kernel: Kernel, places: Sequence[Place], sweeps: int = 1, spares: int = 0) -> None:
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
