"""Lowering the products whose weights were packed beforehand, in panels that are the same on every processor."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.core import dtypes, layout
from lamina.core.block_formats import PANEL
from lamina.core.errors import DTypeError
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import Dim, ceil_div, coalesce, round_up
from lamina.devices.cpu.products import block_tile, micro_kernels
from lamina.devices.cpu.products.packed_vector import times_rows
from lamina.devices.cpu.products.packed_weights import float_type
from lamina.devices.cpu.products.product import Product
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.kernel.ir import f32, i32, u8, u32
from lamina.kernel.target import host_target

_FEW_ROWS = 2


def _records(program: CpuProgram, x: Place, scheme: block_tile.Scheme) -> Place:
    blocks = x.spec.numel // scheme.size
    records, per_chunk = (
        program.temporary(dtypes.int32, (blocks, scheme.record_words)),
        items_per_chunk(blocks, scheme.size),
    )
    program.launch(
        block_tile.round_activations(scheme),
        [x, records],
        [blocks, per_chunk],
        chunks=ceil_div(blocks, per_chunk),
        work=x.spec.numel,
    )
    return records


def lower_quantized_matmul(program: CpuProgram, call: Call) -> None:
    x, packed, *choices = (dense(program, place) for place in call.inputs)
    format, (rows, features), blocks = call.params["format"], call.outputs[0].spec.shape, packed.spec.shape[1]
    if not rows * features:
        return
    is_few = rows <= _FEW_ROWS or bool(choices)
    if format.codes is None:
        micro, types, steps = micro_kernels.WIDENING[float_type(format)], (f32, float_type(format)), (1, PANEL)
    else:
        scheme = block_tile.scheme_for(format, host_target(), is_few)
        x, micro = _records(program, x, scheme), block_tile.micro_kernel_for(format, host_target())
        types, steps = (i32, u8), (scheme.record_words, PANEL * format.nbytes)
    for result in writing_densely(program, call.outputs[0]):
        if is_few:
            times_rows(program, format, x, packed, result, *choices)
            continue
        dims = Dim(rows, (blocks * steps[0], 0, features)), Dim(features, (0, 1, 1)), Dim(blocks, (*steps, 0))
        groups = [dims[0]], [dims[1]], [dims[2]]
        Product([x, packed, result], [], *groups, micro, types, panel_step=blocks * steps[1]).launch(program)


def _in_words(program: CpuProgram, codes: Place, padding: Sequence[tuple[int, int]], zero: Place | None) -> Place:
    """Codes whose last dimension is contiguous and fills whole words, with `zero` around the dimensions before it."""
    if codes.spec.dtype is not (wanted := micro_kernels.byte_dtype()):
        raise DTypeError(f"int8 products on this processor take codes of {wanted}, not {codes.spec.dtype}")
    (*outer, channels), is_padded = codes.spec.shape, any(map(any, padding))
    if channels % 4 == 0 and not is_padded:
        return dense(program, codes)
    margins = [*[(0, 0)] * (len(outer) - len(padding)), *padding]
    words = program.temporary(
        wanted, [*[size + sum(ends) for size, ends in zip(outer, margins)], round_up(channels, 4)]
    )
    if zero and is_padded:
        copy(program, zero, words)
    skip = sum([before * stride for (before, _), stride in zip(margins, words.spec.strides)])
    copy(program, codes, words.restrided(codes.spec.shape, words.spec.strides, skip))  # the weights of the rest are 0
    return words


def _multiply_bytes(program: CpuProgram, places: list[Place], rows: list[Dim], taps: list[tuple[int, int]]) -> None:
    """`rows` have strides in the codes' bytes and in the result, and `taps` are sizes with strides in the codes."""
    codes, packed, result = places
    features, words = result.spec.shape[-1], codes.spec.shape[-1] // 4
    sizes, strides = zip(*taps, (words, 4))
    in_weights = layout.dense_strides((*sizes, PANEL))
    depth = coalesce([Dim(size, (a // 4, b, 0)) for size, a, b in zip(sizes, strides, in_weights)])
    rows = coalesce([Dim(size, (a // 4, 0, c)) for size, (a, c) in rows])
    groups = rows or [Dim(1, (0, 0, features))], [Dim(features, (0, 1, 1))], depth or [Dim(1, (1, PANEL, 0))]
    micro = micro_kernels.BYTES_TWO_BY_TWO if host_target().has("i8mm") and words % 2 == 0 else micro_kernels.BYTES
    Product(places, [], *groups, micro, (u32, u32), panel_step=packed.spec.shape[1] * PANEL).launch(program)


def lower_int8_linear(program: CpuProgram, call: Call) -> None:
    codes, packed = _in_words(program, call.inputs[0], (), None), dense(program, call.inputs[1])
    for result in writing_densely(program, call.outputs[0]):
        rows = Dim(result.spec.numel // result.spec.shape[-1], (codes.spec.shape[-1], result.spec.shape[-1]))
        if rows.size:
            _multiply_bytes(program, [codes, packed, result], [rows], [])


def _channels_last(place: Place) -> Place:
    shape, strides = ((*x[:1], *x[2:], *x[1:2]) for x in (place.spec.shape, place.spec.strides))
    return place.restrided(shape, strides)


def lower_int8_convolution(program: CpuProgram, call: Call) -> None:
    (codes, packed, zero), sliding = call.inputs, call.params["sliding"]
    codes, packed = _in_words(program, _channels_last(codes), sliding.padding, zero), dense(program, packed)
    of_batch, *of_pixels, _ = layout.dense_strides(codes.spec.shape)
    steps = of_batch, *[step * stride for step, stride in zip(of_pixels, sliding.stride)]
    taps = [(size, step * gap) for size, step, gap in zip(call.params["taps"], of_pixels, sliding.dilation)]
    for result in writing_densely(program, _channels_last(call.outputs[0])):
        shape = result.spec.shape
        rows = [Dim(size, (a, c)) for size, a, c in zip(shape, steps, layout.dense_strides(shape))]
        if result.spec.numel:
            _multiply_bytes(program, [codes, packed, result], rows, taps)
