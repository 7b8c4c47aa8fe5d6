"""Which schedule runs which primitive."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lamina.core import primitives as p
from lamina.core.primitive import Primitive
from lamina.core.schedule import Call, Schedule
from lamina.devices import accumulation, copies, regions
from lamina.devices.custom import lower_custom
from lamina.devices.gpu import (
    attention,
    compaction,
    contraction,
    convolution,
    extremes,
    fourier,
    indexing,
    loops,
    ordering,
    quantized,
    recall,
)
from lamina.devices.gpu.custom import launch_custom
from lamina.devices.gpu.memory import Memory
from lamina.devices.gpu.program import Program

LOWERINGS: dict[Primitive, Callable[[Program, Call], None]] = {
    **copies.LOWERINGS,
    **fourier.LOWERINGS,
    p.fusion: regions.lower_fusion,
    p.take: indexing.lower_take,
    p.put: partial(accumulation.lower_put, indexing.lower_take, indexing.lower_put),
    p.scatter_extreme: extremes.lower_scatter_extreme,
    p.nonzero: compaction.lower_nonzero,
    p.argsort: ordering.lower_argsort,
    p.scan: ordering.lower_scan,
    p.contract: contraction.lower_contract,
    p.convolution: convolution.lower_convolution,
    p.convolution_to_image: convolution.lower_convolution_to_image,
    p.convolution_to_filters: convolution.lower_convolution_to_filters,
    p.sandwich: convolution.lower_sandwich,
    p.attention: attention.lower_attention,
    p.attention_backward: attention.lower_attention_backward,
    p.dequantize: quantized.lower_dequantize,
    p.quantized_matmul: quantized.lower_quantized_matmul,
    p.remember: recall.lower_remember,
    p.recall: recall.lower_recall,
}


def lower(schedule: Schedule, memory: Memory, multiply: Callable[..., None] = contraction.multiply) -> Program:
    program = Program(schedule, memory, loops.run_region, multiply)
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
