"""`M X Mᵀ` for many small squares X, a vector of them at a time: the transforms of Winograd's convolution."""

from __future__ import annotations

from lamina.core.errors import LinAlgError
from lamina.core.graphs.schedule import Call
from lamina.core.primitives.compiled import Matrix
from lamina.devices.common import elements
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import AHEAD_BYTES, Task, space
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, i64
from lamina.kernel.jit import kernel


@kernel
def _winograd_transform(
    k: Builder, type: Type, matrix: Matrix, must_be_finite: bool, reads_runs: bool, writes_runs: bool
) -> None:
    """The half-transformed square waits on the stack, so that each half is a short loop that fits the registers.

    Each element of a square lies in a stream of its own, which are more than a processor follows, so they are fetched.
    """
    task, lanes, size = Task(k), k.target.lanes(type), len(matrix[0])
    source, result, squares = task.pointer(type), task.pointer(type), task.space(2)
    length, per_chunk = task.params(2)
    down, across, along = (task.params(2) for _ in range(3))
    half, ahead = k.array(type, len(matrix) * size * lanes), AHEAD_BYTES // type.size
    zero_if_finite = k.var(k.constant(0, type, lanes))
    for _, offsets in squares.walk(*task.share(task.chunk, per_chunk, squares.count)):
        for first, partial in k.vectors(length, lanes):
            x, y = (start + offset + first * step for start, offset, step in zip((source, result), offsets, along))
            for j in k.loop(size):
                places = [x + j * across[0] + i * down[0] for i in range(size)]
                for place in places:
                    (place + ahead).prefetch()
                column = [place.load(lanes, partial, None if reads_runs else along[0]) for place in places]
                for i, value in enumerate(elements.times_matrix(matrix, column)):
                    (half + (j + i * size) * lanes).store(value)
            for row in k.loop(len(matrix)):
                values = elements.times_matrix(
                    matrix, [(half + (row * size + n) * lanes).load(lanes) for n in range(size)]
                )
                if must_be_finite:
                    zero_if_finite.set(k.fma(sum(values[1:], values[0]), 0, zero_if_finite))
                for n, value in enumerate(values):
                    place = y + row * down[1] + n * across[1]
                    (place + ahead).prefetch()
                    place.store(value, partial, None if writes_runs else along[1])
    k.finish(k.any(zero_if_finite != 0).to(i64))


def lower_winograd_transform(program: CpuProgram, call: Call) -> None:
    (source,), (result,), matrix, pair = call.inputs, call.outputs, call.params["matrix"], call.params["dims"]
    dims = [Dim(*dim) for dim in zip(result.spec.shape, zip(source.spec.strides, result.spec.strides))]
    others = [dim for number, dim in enumerate(dims) if number not in pair]
    larger = int(result.spec.numel > source.spec.numel)  # the vectors go along the runs of the larger side
    along = others.pop(min(range(len(others)), key=lambda n: (others[n].size == 1, abs(others[n].strides[larger]))))
    squares = coalesce(others)
    work = 2 * along.size * max(len(matrix), len(matrix[0])) ** 2
    per_chunk = items_per_chunk(count(squares), work)
    must_be_finite = call.params.get("must_be_finite", False)
    program.launch(
        _winograd_transform(
            elements.STORED[source.spec.dtype], matrix, must_be_finite, *[stride == 1 for stride in along.strides]
        ),
        [source, result],
        [space(squares, 2), along.size, per_chunk, *dims[pair[0]].strides, *dims[pair[1]].strides, *along.strides],
        chunks=ceil_div(count(squares), per_chunk),
        work=count(squares) * work,
        failure=(lambda _: LinAlgError("winograd_transform: the result is not finite")) if must_be_finite else None,
    )
