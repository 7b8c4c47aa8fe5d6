"""Lowering the products whose weights were packed beforehand, in panels that are the same on every processor."""

from __future__ import annotations

from lamina.core import dtypes, layout
from lamina.core.block_formats import PANEL
from lamina.core.errors import DTypeError
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.spaces import Dim, ceil_div, coalesce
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
        groups = [[dim] for dim in dims]
        Product([x, packed, result], [], *groups, micro, types, panel_step=blocks * steps[1]).launch(program)


def lower_int8_contract(program: CpuProgram, call: Call) -> None:
    (codes, packed), summed, features = call.inputs, call.params["summed"], call.params["features"]
    if codes.spec.dtype is not micro_kernels.byte_dtype():
        raise DTypeError(
            f"int8_contract: this processor multiplies {micro_kernels.byte_dtype()}, not {codes.spec.dtype}"
        )
    if not codes.spec.numel:
        return
    shape, (*outer, last) = codes.spec.shape, codes.spec.strides
    if last != 1 or any(stride % 4 and size > 1 for size, stride in zip(shape, outer)):
        codes = dense(program, codes)
    sizes, strides = (*shape[:-1], shape[-1] // 4), [*[stride // 4 for stride in codes.spec.strides[:-1]], 1]
    in_weights = layout.dense_strides((*sizes[-summed:], PANEL))
    depth = coalesce([Dim(size, (a, b, 0)) for size, a, b in zip(sizes[-summed:], strides[-summed:], in_weights)])
    is_two_by_two = host_target().has("i8mm") and sizes[-1] % 2 == 0
    micro = micro_kernels.BYTES_TWO_BY_TWO if is_two_by_two else micro_kernels.BYTES
    for result in writing_densely(program, call.outputs[0]):
        rows = coalesce([Dim(size, (a, 0, c)) for size, a, c in zip(sizes[:-summed], strides, result.spec.strides)])
        groups = rows or [Dim(1, (0, 0, features))], [Dim(features, (0, 1, 1))], depth or [Dim(1, (1, PANEL, 0))]
        places, panel_step = [codes, dense(program, packed), result], packed.spec.shape[1] * PANEL
        Product(places, [], *groups, micro, (u32, u32), panel_step=panel_step).launch(program)
