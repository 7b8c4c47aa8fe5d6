"""Gather and scatter. Indices are first checked and turned into offsets, so a bad one stops the op before it writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from typing import Literal as Choice

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call, Place, following
from lamina.core.primitives.indexing import along, out_of_range, selected_shape
from lamina.core.primitives.region import Literal, Region, RegionStep
from lamina.devices.common import elements
from lamina.devices.common.lowered import number
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count
from lamina.devices.cpu.elementwise.loops import run_region
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel

Mode = Choice["take", "set", "add", "max", "min"]
_COMBINATIONS = {"add": p.add, "max": p.maximum, "min": p.minimum}
_INDEXED, _DIRECT, _OFFSETS = range(3)


def _offset_region(index_dtype: DType, dtype: DType) -> Region:
    """(index, lowest, size, stride, offset) -> offset + stride * the checked index, counted from the front."""
    integers, flags, zero = (dtypes.int64,) * 2, (dtypes.bool,) * 2, Literal("0", 0)
    steps = (
        RegionStep(p.le, (1, 0), integers, dtypes.bool),
        RegionStep(p.lt, (0, 2), integers, dtypes.bool),
        RegionStep(p.bitwise_and, (5, 6), flags, dtypes.bool),
        RegionStep(p.checked, (0, 7), (dtypes.int64, dtypes.bool), dtypes.int64),
        RegionStep(p.lt, (8, zero), integers, dtypes.bool),
        RegionStep(p.where, (9, 2, zero), (dtypes.bool, *integers), dtypes.int64),
        RegionStep(p.add, (8, 10), integers, dtypes.int64),
        RegionStep(p.mul, (11, 3), integers, dtypes.int64),
        RegionStep(p.add, (12, 4), integers, dtypes.int64),
        RegionStep(p.convert, (13,), (dtype,), dtype),
    )
    return Region((index_dtype, *(dtypes.int64,) * 3, dtype), steps, (14,))


def _without_repeats(index: Place) -> Place:
    shape, strides = index.spec.shape, index.spec.strides
    return index.restrided([size if stride else min(size, 1) for size, stride in zip(shape, strides)], strides)


def _offsets(program: CpuProgram, indexed: Place, indices: Sequence[Place], params: dict[str, Any]) -> Place:
    """They take 32 bits each where that reaches every element, and are held once where the indices are expanded."""
    whole = layout.broadcast(params["name"], *[index.spec.shape for index in indices])
    indices = [_without_repeats(index) for index in indices]
    shape = layout.broadcast(params["name"], *[index.spec.shape for index in indices])
    parts, (low, high) = (
        2 if indexed.spec.dtype.is_complex else 1,
        layout.span(indexed.spec.shape, indexed.spec.strides),
    )
    dtype = dtypes.int32 if (high - low) * parts < 1 << 31 else dtypes.int64
    offsets, so_far = program.temporary(dtype, shape, following(shape, [indices[0].spec])), number(0)
    for axis, index in zip(params["axes"], indices):
        size, stride = indexed.spec.shape[axis], indexed.spec.strides[axis] * parts
        operands = [index, number(-size if params["wraps"] else 0), number(size), number(stride), so_far]
        message = out_of_range(params["name"], axis, size)
        run_region(program, _offset_region(index.spec.dtype, dtype), operands, [offsets], shape, message=message)
        so_far = offsets
    return offsets.restrided(whole, layout.broadcast_strides(shape, offsets.spec.strides, len(whole)))


@kernel
def _move(k: Builder, type: ir.Type, direct_type: ir.Type, offset_type: ir.Type, mode: Mode, in_runs: bool) -> None:
    """Move elements between an indexed tensor and a direct one. With `in_runs`, whole contiguous rows move at once."""
    task = Task(k)
    indexed, direct, offsets = task.pointer(type), task.pointer(direct_type), task.pointer(offset_type)
    parallel, serial, length, steps, per_chunk = (
        task.space(3),
        task.space(3),
        task.param(),
        task.params(3),
        task.param(),
    )
    held, lanes = ir.f32 if type in (ir.f16, ir.bf16) else type, k.target.lanes(type) if in_runs else 1
    for _, outer in parallel.walk(*task.share(task.chunk, per_chunk, parallel.count)):
        for _, inner in serial.walk():
            start = [a + b for a, b in zip(outer, inner)]
            run_offset = offsets[start[_OFFSETS]].to(ir.i64)
            for i, partial in k.vectors(length, lanes):
                at = [first + (i if in_runs else i * step) for first, step in zip(start, steps)]
                there = indexed + at[_INDEXED] + (run_offset if in_runs else offsets[at[_OFFSETS]].to(ir.i64))
                source, target = (there, direct + at[_DIRECT]) if mode == "take" else (direct + at[_DIRECT], there)
                value = source.load(lanes, partial)
                if mode in _COMBINATIONS:
                    total = elements.apply(_COMBINATIONS[mode], value.to(held), target.load(lanes, partial).to(held))
                    value = total.to(type)  # type: ignore[union-attr]
                target.store(value, partial)
    task.done()


def _launch(program: CpuProgram, mode: Mode, indexed: Place, direct: Place, offsets: Place, call: Call) -> None:
    axes, at, dtype = call.params["axes"], call.params["at"], indexed.spec.dtype
    shape = selected_shape(call.params["name"], indexed.spec.shape, [offsets.spec], axes, at)
    if at is None:
        picked, indexed_strides = axes, layout.replace_at(indexed.spec.strides, axes[0], 0)
        offset_strides = offsets.spec.strides
    else:
        picked = range(at, at + len(offsets.spec.shape))
        rest = [stride for axis, stride in enumerate(indexed.spec.strides) if axis not in axes]
        indexed_strides = (*rest[:at], *[0] * len(picked), *rest[at:])
        offset_strides = (*[0] * at, *offsets.spec.strides, *[0] * (len(rest) - at))
    direct_strides = layout.broadcast_strides(direct.spec.shape, direct.spec.strides, len(shape))
    dims = [Dim(*pair) for pair in zip(shape, zip(indexed_strides, direct_strides, offset_strides))]
    if dtype.is_complex:  # each element is a run of two parts
        dims = [Dim(size, (2 * a, 2 * b, c)) for size, (a, b, c) in dims] + [Dim(2, (1, 1, 0))]
    if not count(dims):
        return
    # Writes along the indexed dimensions may collide, so one thread makes them, in order.
    serial_axes = () if mode == "take" else picked
    order = list(range(len(dims)))
    if at is None:  # with one indexed dimension, any order of the loops keeps colliding writes in theirs
        order = layout.memory_order(len(dims), [tuple([dim.strides[n] for dim in dims]) for n in (_OFFSETS, _DIRECT)])
    parallel = coalesce([dims[axis] for axis in order if axis not in serial_axes])
    serial = coalesce([dims[axis] for axis in order if axis in serial_axes])
    innermost = next((axis for axis in reversed(order) if dims[axis].size > 1), None)
    row = Dim(1, (0, 0, 0)) if innermost is None else (serial if innermost in serial_axes else parallel).pop()

    type = elements.STORED[dtype]
    type = type if mode in _COMBINATIONS else {1: ir.u8, 2: ir.u16, 4: ir.u32, 8: ir.u64}[type.size]
    direct_type = elements.STORED[direct.spec.dtype] if mode == "add" else type  # sums can be wider than their terms
    in_runs, work = row.strides == (1, 1, 0), count(serial) * row.size
    per_chunk = items_per_chunk(count(parallel), work * (1 if in_runs else 4))
    program.launch(
        _move(type, direct_type, elements.STORED[offsets.spec.dtype], mode, in_runs),
        [indexed, direct, offsets],
        [space(parallel, 3), space(serial, 3), row.size, *row.strides, per_chunk],
        chunks=ceil_div(count(parallel), per_chunk),
        work=count(parallel) * work * (1 if in_runs else 4),
    )


def lower_take(program: CpuProgram, call: Call) -> None:
    source, *indices = call.inputs
    _launch(program, "take", source, call.outputs[0], _offsets(program, source, indices, call.params), call)


def lower_put(program: CpuProgram, call: Call) -> None:
    (base, values, *indices), (result,) = call.inputs, call.outputs
    offsets = _offsets(program, result, indices, call.params)
    copy(program, base, result)
    _launch(program, "add" if call.params["adds"] else "set", result, values, offsets, call)


def lower_scatter_extreme(program: CpuProgram, call: Call) -> None:
    (base, index, src), (result,), params = call.inputs, call.outputs, call.params
    selection = call._replace(params=along(params["dim"], params["name"]))
    offsets = _offsets(program, result, [index], selection.params)
    copy(program, base, result)
    if not params["with_self"]:
        _launch(program, "set", result, src, offsets, selection)
    _launch(program, "max" if params["is_max"] else "min", result, src, offsets, selection)
