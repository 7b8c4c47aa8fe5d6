"""Which code lowers which primitive on a GPU. An elementwise op or a reduction runs as a region of one step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Schedule
from lamina.core.primitive import Primitive
from lamina.core.primitives import fft as fourier
from lamina.devices.common import copies, index_sums, regions
from lamina.devices.common.custom import lower_custom
from lamina.devices.gpu import fft, indexing, nonzero, scan, scatter_reduce, sorting, sparse
from lamina.devices.gpu.attention import flash, paged
from lamina.devices.gpu.custom import launch_custom
from lamina.devices.gpu.elementwise import loops
from lamina.devices.gpu.products import contraction, convolution, quantized_matmul
from lamina.devices.gpu.runtime.memory import Memory
from lamina.devices.gpu.runtime.program import GpuProgram

LOWERINGS: dict[Primitive, Callable[[GpuProgram, Call], None]] = {
    p.pad: copies.lower_pad,
    p.pad_with_lowest: copies.lower_pad,
    p.pad_from_inside: copies.lower_pad_from_inside,
    p.fold_margins: copies.lower_fold_margins,
    p.overlay: copies.lower_overlay,
    p.concatenate: copies.lower_concatenate,
    p.stack: copies.lower_stack,
    p.overlap_add: copies.lower_overlap_add,
    **dict.fromkeys((fourier.fft, fourier.rfft, fourier.irfft), fft.lower_transform),
    fourier.checked_cover: fft.lower_checked_cover,
    p.fusion: regions.lower_fusion,
    p.take: indexing.lower_take,
    p.put: partial(index_sums.lower_put, indexing.lower_take, indexing.lower_put),
    p.scatter_reduce: scatter_reduce.lower_scatter_reduce,
    p.nonzero: nonzero.lower_nonzero,
    p.argsort: sorting.lower_argsort,
    p.select: sorting.lower_select,
    p.search: sorting.lower_search,
    p.scan: scan.lower_scan,
    p.sparse_product: sparse.lower_sparse,
    p.sampled_product: sparse.lower_sparse,
    p.contract: contraction.lower_contract,
    p.convolution: convolution.lower_convolution,
    p.convolution_to_image: convolution.lower_convolution_to_image,
    p.convolution_to_filters: convolution.lower_convolution_to_filters,
    p.winograd_transform: convolution.lower_winograd_transform,
    p.attention: flash.lower_attention,
    p.attention_backward: flash.lower_attention_backward,
    p.dequantize: quantized_matmul.lower_dequantize,
    p.quantized_matmul: quantized_matmul.lower_quantized_matmul,
    p.cache_write: paged.lower_cache_write,
}


def lower(schedule: Schedule, memory: Memory, multiply: Callable[..., None] = contraction.multiply) -> GpuProgram:
    program = GpuProgram(schedule, memory, loops.run_region, multiply)
    for call in program.calls():
        primitive = call.primitive
        program.name = call.params.get("name") or str(call.params.get("region", primitive.name))
        if lower_custom(program, call, launch_custom):
            continue
        if primitive not in LOWERINGS and not primitive.is_fusable:
            raise NotImplementedError(
                f"{program.name}: Lamina lacks a kernel for {primitive.name} on the {schedule.device} device; "
                "move the operands with .cpu()"
            )
        LOWERINGS.get(primitive, regions.lower_single)(program, call)
    return program
