"""Which code lowers which primitive."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lamina.core import primitives as p
from lamina.core.graphs.schedule import Call, Schedule
from lamina.core.primitive import Primitive
from lamina.core.primitives.host import HostPrimitive
from lamina.devices.common import copies, index_sums, regions
from lamina.devices.common.custom import lower_custom
from lamina.devices.cpu import indexing, nonzero, sort_scan
from lamina.devices.cpu.attention import flash, kv_cache
from lamina.devices.cpu.custom import launch_custom
from lamina.devices.cpu.elementwise import loops
from lamina.devices.cpu.products import convolution, packed_weights, quantized_matmul, winograd
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.small_linalg import batches as matrices

LOWERINGS: dict[Primitive, Callable[[CpuProgram, Call], None]] = {
    **copies.LOWERINGS,
    p.fusion: regions.lower_fusion,
    p.winograd_transform: winograd.lower_winograd_transform,
    p.take: indexing.lower_take,
    p.put: partial(index_sums.lower_put, indexing.lower_take, indexing.lower_put),
    p.scatter_extreme: indexing.lower_scatter_extreme,
    p.nonzero: nonzero.lower_nonzero,
    p.argsort: sort_scan.lower_argsort,
    p.scan: sort_scan.lower_scan,
    p.convolution: convolution.lower_convolution,
    p.convolution_to_image: convolution.lower_convolution_to_image,
    p.convolution_to_filters: convolution.lower_convolution_to_filters,
    p.attention: flash.lower_attention,
    p.attention_backward: flash.lower_attention_backward,
    p.dequantize: packed_weights.lower_dequantize,
    p.quantized_matmul: quantized_matmul.lower_quantized_matmul,
    p.cache_write: kv_cache.lower_cache_write,
    p.cached_attention: kv_cache.lower_cached_attention,
    **matrices.LOWERINGS,
}


def lower(schedule: Schedule) -> CpuProgram:
    program = CpuProgram(schedule, loops.run_region)
    for call in program.calls():
        if not lower_custom(program, call, launch_custom):
            default = CpuProgram.run_on_host if isinstance(call.primitive, HostPrimitive) else regions.lower_single
            LOWERINGS.get(call.primitive, default)(program, call)
    return program
