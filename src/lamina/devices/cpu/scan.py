"""Scans. Each line is taken in order, and a vector of lines at once."""

from __future__ import annotations

from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call
from lamina.devices.common import elements
from lamina.devices.common.scans import Running
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count, dims_of
from lamina.devices.cpu.lines import Lie, Lines, lanes_for, lie_of, take_lanes, widths
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import AHEAD_BYTES, Task, space
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.target import host_target
from lamina.kernel.values import Value

# Lines that lie along memory are transposed in blocks of this many positions.
_BLOCK = 64


class _Operand:
    """The parts of an operand's elements, in one block of some lines."""

    def __init__(self, parts: list[Lines], dtype: DType) -> None:
        self.parts, self.lines, self.type = parts, parts[0], elements.held(dtype)
        is_staged = self.lines.lie == "along"
        self.buffer = self.lines.k.array(self.type, _BLOCK * self.lines.lanes) if is_staged else None

    def load(self, first: Value, step: Value) -> elements.Element:
        if self.buffer is not None:
            return (self.buffer + step * self.lines.lanes).load(self.lines.lanes)
        if self.lines.lie == "abreast":
            ((self.lines.start + (first + step) * self.lines.along).cast(ir.u8) + AHEAD_BYTES).prefetch()
        return elements.whole([lines.load(first + step).to(self.type) for lines in self.parts])

    def store(self, first: Value, step: Value, element: elements.Element) -> None:
        for lines, part in zip(self.parts, elements.parts(element)):
            if self.buffer is None:
                lines.store(first + step, part)
            else:
                (self.buffer + step * lines.lanes).store(part.to(self.type))


@kernel
def _scan(
    k: Builder, combine: str, is_reversed: bool, dtypes: tuple[DType, ...], lies: tuple[Lie, ...], lanes: int
) -> None:
    task, count = Task(k), len(dtypes)
    pointers, tiles = [task.pointer(elements.STORED[dtype]) for dtype in dtypes], task.space(count + 1)
    (length, size, per_chunk), alongs, acrosses = task.params(3), task.params(count), task.params(count)
    for _, (*offsets, first_line) in tiles.walk(*task.share(task.chunk, per_chunk, tiles.count)):
        for width in widths(k.min(size - first_line, lanes), lanes):
            *sources, result = [
                _Operand(
                    [Lines(x + (at * n + part), across * n, along * n, lie, lanes, width) for part in range(n)], dtype
                )
                for x, at, across, along, lie, dtype in zip(pointers, offsets, acrosses, alongs, lies, dtypes)
                for n in [1 + dtype.is_complex]
            ]
            running = Running(k, combine, dtypes[0], lanes)
            for done in k.loop(0, length, _BLOCK):
                steps = k.min(length - done, _BLOCK)
                first = length - done - steps if is_reversed else done
                for source in sources:
                    if source.buffer is not None:
                        source.lines.read(first, steps, source.buffer)
                for number in k.loop(steps):
                    step = steps - 1 - number if is_reversed else number
                    running.take([source.load(first, step) for source in sources], first + step)
                    result.store(first, step, running.result())
                if result.buffer is not None:
                    result.lines.write(first, steps, result.buffer)
    task.done()


def lower_scan(program: CpuProgram, call: Call) -> None:
    places, dim, combine = [*call.inputs, *call.outputs], call.params["dim"], call.params["combine"]
    dims, dtypes = dims_of(places, places[0].spec.shape), tuple([x.spec.dtype for x in places])
    length, alongs = dims.pop(dim)
    outer = coalesce(sorted(dims, key=lambda each: -abs(each.strides[-1])))
    size, acrosses = take_lanes(outer, len(places), range(len(outer)))
    lanes = lanes_for(size if size > 2 else 1, host_target().vector_bits // (64 if dtypes[0].is_complex else 16))
    lies = ["apart" if dtypes[0].is_complex else lie_of(*steps, lanes) for steps in zip(acrosses, alongs)]
    tiles = [each._replace(strides=(*each.strides, 0)) for each in outer]
    tiles.append(Dim(ceil_div(size, lanes), tuple([lanes * step for step in (*acrosses, 1)])))
    work = length * max(lanes, 4) * (8 if combine == "logsumexp" else 2)
    per_chunk = items_per_chunk(count(tiles), work)
    program.launch(
        _scan(combine, bool(call.params.get("is_reversed")), dtypes, tuple(lies), lanes),
        places,
        [space(tiles, len(places) + 1), length, size, per_chunk, *alongs, *acrosses],
        chunks=ceil_div(count(tiles), per_chunk),
        work=count(tiles) * work,
    )
