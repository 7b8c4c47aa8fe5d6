"""Which code lowers which primitive."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lamina.core import primitives as p
from lamina.core.primitive import Primitive
from lamina.core.primitives.host import HostPrimitive
from lamina.core.schedule import Call, Schedule
from lamina.devices import accumulation, copies, regions
from lamina.devices.cpu import attention, compaction, convolution, indexing, loops, ordering, sandwich
from lamina.devices.cpu.custom import launch_custom
from lamina.devices.cpu.inference import matmul, panels, recall
from lamina.devices.cpu.matrices import lowering as matrices
from lamina.devices.cpu.program import Program
from lamina.devices.custom import lower_custom

LOWERINGS: dict[Primitive, Callable[[Program, Call], None]] = {
    **copies.LOWERINGS,
    p.fusion: regions.lower_fusion,
    p.sandwich: sandwich.lower_sandwich,
    p.take: indexing.lower_take,
    p.put: partial(accumulation.lower_put, indexing.lower_take, indexing.lower_put),
    p.scatter_extreme: indexing.lower_scatter_extreme,
    p.nonzero: compaction.lower_nonzero,
    p.argsort: ordering.lower_argsort,
    p.scan: ordering.lower_scan,
    p.convolution: convolution.lower_convolution,
    p.convolution_to_image: convolution.lower_convolution_to_image,
    p.convolution_to_filters: convolution.lower_convolution_to_filters,
    p.attention: attention.lower_attention,
    p.attention_backward: attention.lower_attention_backward,
    p.dequantize: panels.lower_dequantize,
    p.quantized_matmul: matmul.lower_quantized_matmul,
    p.remember: recall.lower_remember,
    p.recall: recall.lower_recall,
    **matrices.LOWERINGS,
}


def lower(schedule: Schedule) -> Program:
    program = Program(schedule, loops.run_region)
    for call in program.calls():
        if not lower_custom(program, call, launch_custom):
            default = Program.run_on_host if isinstance(call.primitive, HostPrimitive) else regions.lower_single
            LOWERINGS.get(call.primitive, default)(program, call)
    return program
