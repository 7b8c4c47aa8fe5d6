"""Gather and scatter. A bad index stops the op, and before it writes if its result is a tensor that exists."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import gcd
from typing import Any, NamedTuple
from typing import Literal as Choice

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import IndexOutOfRange
from lamina.core.graphs.extent import computed
from lamina.core.graphs.schedule import Call, Place, following
from lamina.core.primitives.indexing import along, out_of_range, selected_shape
from lamina.core.primitives.region import Literal, Region, RegionStep
from lamina.devices.common import elements
from lamina.devices.common.lowered import number
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, count
from lamina.devices.cpu.elementwise.loops import run_region
from lamina.devices.cpu.runtime.program import CHUNK_WORK, CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task, space
from lamina.devices.cpu.runtime.threads import pool
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value

Mode = Choice["check", "take", "set", "add", "amax", "amin", "prod"]
_COMBINATIONS = {"add": p.add, "amax": p.maximum, "amin": p.minimum, "prod": p.mul}
_INDEXED, _DIRECT, _INDEX = range(3)
# Threads share a scatter of rows by columns, if each gets this many bytes of a row.
_SHARE_BYTES = 128


class _Index(NamedTuple):
    """What picks among `size` elements that lie `stride` apart. Without a `message`, it is checked offsets."""

    place: Place
    size: int = 0
    stride: int = 1
    wraps: bool = False
    message: str | None = None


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
    low, high = layout.span(indexed.spec.shape, indexed.spec.strides)
    dtype = dtypes.int32 if high - low < 1 << 31 else dtypes.int64
    offsets, so_far = program.temporary(dtype, shape, following(shape, [indices[0].spec])), number(0)
    for axis, index in zip(params["axes"], indices):
        size, stride = indexed.spec.shape[axis], indexed.spec.strides[axis]
        operands = [index, number(-size if params["wraps"] else 0), number(size), number(stride), so_far]
        message = out_of_range(params["name"], axis, size)
        run_region(program, _offset_region(index.spec.dtype, dtype), operands, [offsets], shape, message=message)
        so_far = offsets
    return offsets.restrided(whole, layout.broadcast_strides(shape, offsets.spec.strides, len(whole)))


def _index(
    program: CpuProgram, indexed: Place, indices: Sequence[Place], params: dict[str, Any], result: Place
) -> _Index:
    """Several indices are first made into offsets. One is read where it lies."""
    if len(indices) > 1:
        return _Index(_offsets(program, indexed, indices, params))
    (axis,), spec = params["axes"], indexed.spec
    message = out_of_range(params["name"], axis, spec.shape[axis])
    index = _Index(indices[0], spec.shape[axis], spec.strides[axis], params["wraps"], message)
    if result.buffer < len(program.schedule.given) or not spec.numel:
        own = _without_repeats(index.place).spec
        dims = coalesce([Dim(size, (0, 0, stride)) for size, stride in zip(own.shape, own.strides)])
        _run(program, "check", index.place, index.place, index, dims[:-1], [], dims[-1] if dims else Dim(1, (0, 0, 0)))
    return index


def _combined(
    mode: Mode, source: Pointer, target: Pointer, lanes: int, few: Value | None, step: int | None, zero: Value | int
) -> None:
    """Move a run of elements, from a source whose `step` is 0 or 1. With None it is one complex number."""
    held = ir.f32 if target.type in (ir.f16, ir.bf16) else target.type
    if step is None and mode == "prod":
        product = elements.apply(p.mul, *[elements.Complex(x[0], x[1]) for x in (source, target)])
        target[0], target[1] = elements.parts(product)
        return
    lanes = 2 if step is None else lanes
    value = source[0].spread(lanes) if step == 0 else source.load(lanes, few)
    if mode in _COMBINATIONS:
        total = elements.apply(_COMBINATIONS[mode], value.to(held), target.load(lanes, few).to(held))
        value = total.to(target.type)  # type: ignore[union-attr]
    (target + zero).store(value, few)


class _Variant(NamedTuple):
    mode: Mode
    # Of the indexed tensor, the direct one and the index.
    types: tuple[ir.Type, ir.Type, ir.Type]
    # If each index moves a whole contiguous row: the stride of the direct tensor along it, 0 or 1.
    run_step: int | None
    is_checked: bool
    wraps: bool
    # Whether each index moves the two parts of one complex number.
    moves_pairs: bool
    # If single elements are picked from a contiguous row by contiguous indices: each operand's stride along those.
    steps: tuple[int, ...] | None


@kernel
def _move(k: Builder, variant: _Variant) -> None:
    """Move elements between an indexed tensor and a direct one. A failure's status holds the bad index."""
    task, mode = Task(k), variant.mode
    (indexed, direct, index), parallel, serial = map(task.pointer, variant.types), task.space(3), task.space(3)
    (length, size, stride, per_chunk), steps = task.params(4), task.params(3)
    if variant.steps:  # with fewer strides to hold, the loop's state fits the registers
        stride, steps = k.constant(1), [k.constant(step) for step in variant.steps]
    # If LLVM saw that a maximum goes back where it came from, it would store under a mask, which is slow on AMD.
    zero = length >> 63 if mode in ("amax", "amin") else 0

    def offset_at(place: Value) -> Value:
        given = index[place].to(ir.i64)
        chosen = given + ((given >> 63) & size) if variant.wraps else given
        if variant.is_checked:
            with k.when(chosen.bits_as(ir.u64) >= size.bits_as(ir.u64)):
                k.finish((k.max(k.min(given, 1 << 61), -1 << 61) << 1) | 1)
        return chosen * stride

    def move(there: Pointer, here: Pointer, lanes: int, few: Value | None) -> None:
        step = None if variant.moves_pairs else 1 if variant.run_step is None else variant.run_step
        if mode != "check":
            _combined(mode, *((there, here) if mode == "take" else (here, there)), lanes, few, step, zero)

    for _, outer in parallel.walk(*task.share(task.chunk, per_chunk, parallel.count)):
        for _, inner in serial.walk():
            start = [a + b for a, b in zip(outer, inner)]
            if variant.run_step is not None:
                there, lanes = indexed + (start[_INDEXED] + offset_at(start[_INDEX])), k.target.lanes(indexed.type)
                for i, few in k.vectors(length, lanes):
                    move(there + i, direct + (start[_DIRECT] + i * variant.run_step), lanes, few)
                continue
            for first, few in k.vectors(length, 4):
                if variant.steps:  # the next row, which will be touched in no order
                    (indexed + (start[_INDEXED] + size + k.min(first, size))).prefetch()
                for group in [range(4)] if few is None else ([n] for n in k.loop(few)):
                    ats = [[origin + (first + n) * step for origin, step in zip(start, steps)] for n in group]
                    for at, offset in [(at, offset_at(at[_INDEX])) for at in ats]:
                        move(indexed + (at[_INDEXED] + offset), direct + at[_DIRECT], 1, None)
    task.done()


def _failure(message: str, status: int) -> Exception:
    return IndexOutOfRange(message.format(status >> 1))


def _run(
    program: CpuProgram,
    mode: Mode,
    indexed: Place,
    direct: Place,
    index: _Index,
    parallel: list[Dim],
    serial: list[Dim],
    row: Dim,
) -> None:
    dtype, types = indexed.spec.dtype, [elements.STORED[x.spec.dtype] for x in (indexed, direct, index.place)]
    if mode not in _COMBINATIONS:
        types[:2] = [elements.WORDS[types[0].size]] * 2
    in_runs = row.strides == (1, 1, 0) or (row.strides == (1, 0, 0) and mode != "take")
    work = count(serial) * row.size * (1 if in_runs else 4)
    if in_runs and count(parallel) < pool.count and work >= 2 * CHUNK_WORK:
        parts = computed(_shares, row.size, row.size * types[0].size // _SHARE_BYTES, pool.count)
        row, work = Dim(row.size // parts, row.strides), work // parts
        parallel = [*parallel, Dim(parts, tuple([row.size * step for step in row.strides]))]
    per_chunk, step = items_per_chunk(count(parallel), work), int(row.strides[_DIRECT] == 1) if in_runs else None
    moves_pairs = dtype.is_complex and not in_runs
    is_plain = index.stride == 1 and not dtype.is_complex
    steps = next((each for each in ((0, 1, 1), (0, 0, 1)) if is_plain and each == row.strides), None)
    program.launch(
        _move(_Variant(mode, tuple(types), step, index.message is not None, index.wraps, moves_pairs, steps)),  # type: ignore[arg-type]
        [indexed, direct, index.place],
        [
            space(parallel, 3),
            space(serial, 3),
            row.size,
            index.size,
            index.stride * (1 + dtype.is_complex),
            per_chunk,
            *row.strides,
        ],
        chunks=ceil_div(count(parallel), per_chunk),
        work=count(parallel) * work,
        failure=index.message and partial(_failure, index.message),  # type: ignore[arg-type]
    )


def _shares(size: int, *limits: int) -> int:
    """The most equal parts, a power of two, that no limit rules out."""
    return gcd(size, 1 << max(min(limits), 1).bit_length() - 1)


def _launch(program: CpuProgram, mode: Mode, indexed: Place, direct: Place, index: _Index, params: Any) -> None:
    axes, at, own = params["axes"], params["at"], index.place.spec
    shape = selected_shape(params["name"], indexed.spec.shape, [own], axes, at)
    if at is None:
        picked, indexed_strides, index_strides = axes, layout.replace_at(indexed.spec.strides, axes[0], 0), own.strides
    else:
        picked = range(at, at + len(own.shape))
        rest = [stride for axis, stride in enumerate(indexed.spec.strides) if axis not in axes]
        indexed_strides = (*rest[:at], *[0] * len(picked), *rest[at:])
        index_strides = (*[0] * at, *own.strides, *[0] * (len(rest) - at))
    direct_strides = layout.broadcast_strides(direct.spec.shape, direct.spec.strides, len(shape))
    dims = [Dim(*pair) for pair in zip(shape, zip(indexed_strides, direct_strides, index_strides))]
    if is_complex := indexed.spec.dtype.is_complex:  # strides count its parts
        dims = [Dim(size, (2 * a, 2 * b, c)) for size, (a, b, c) in dims]
    if not count(dims):
        return
    # Writes along the indexed dimensions may collide, so one thread makes them, in order.
    serial_axes = () if mode == "take" else picked
    order = list(range(len(dims)))
    if at is None:  # with one indexed dimension, any order of the loops keeps colliding writes in theirs
        order = layout.memory_order(len(dims), [tuple([dim.strides[n] for dim in dims]) for n in (_INDEX, _DIRECT)])
    parallel = coalesce([dims[axis] for axis in order if axis not in serial_axes])
    serial = coalesce([dims[axis] for axis in order if axis in serial_axes])
    innermost = next((axis for axis in reversed(order) if dims[axis].size > 1), None)
    row = Dim(1, (0, 0, 0)) if innermost is None else (serial if innermost in serial_axes else parallel).pop()
    if is_complex and mode != "prod" and row.strides == (2, 2, 0):
        row = Dim(2 * row.size, (1, 1, 0))
    if mode == "take" and count(parallel) < pool.count and row.size >= CHUNK_WORK:
        return _take_in_pieces(program, indexed, direct, index, parallel, row)
    _run(program, mode, indexed, direct, index, parallel, serial, row)


def _take_in_pieces(
    program: CpuProgram, source: Place, result: Place, index: _Index, outer: list[Dim], row: Dim
) -> None:
    """Cut a few long rows, so that threads can share them."""
    pieces, rest = divmod(row.size, piece := CHUNK_WORK // 4)
    across = Dim(pieces, tuple([piece * step for step in row.strides]))
    _run(program, "take", source, result, index, [*outer, across], [], Dim(piece, row.strides))
    source, result, place = (
        x._replace(offset=x.offset + pieces * step * elements.STORED[x.spec.dtype].size)
        for x, step in zip((source, result, index.place), across.strides)
    )
    _run(program, "take", source, result, index._replace(place=place), outer, [], Dim(rest, row.strides))


def lower_take(program: CpuProgram, call: Call) -> None:
    (source, *indices), (result,) = call.inputs, call.outputs
    _launch(program, "take", source, result, _index(program, source, indices, call.params, result), call.params)


def lower_put(program: CpuProgram, call: Call) -> None:
    (base, values, *indices), (result,) = call.inputs, call.outputs
    index = _index(program, result, indices, call.params, result)
    copy(program, base, result)
    _launch(program, "add" if call.params["adds"] else "set", result, values, index, call.params)


def lower_scatter_reduce(program: CpuProgram, call: Call) -> None:
    (base, given, src), (result,), combine = call.inputs, call.outputs, call.params["combine"]
    index = _index(program, result, [given], params := along(call.params["dim"], call.params["name"]), result)
    copy(program, base, result)
    if not call.params["with_self"]:
        start = 1 if combine == "prod" else elements.extreme(elements.held(result.spec.dtype), lowest=combine == "amax")
        copy(program, number(start), identity := program.temporary(result.spec.dtype, ()))
        _launch(program, "set", result, identity, index, params)
    _launch(program, combine, result, src, index, params)
