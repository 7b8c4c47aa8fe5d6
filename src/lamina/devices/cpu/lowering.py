"""Which code lowers which primitive."""

from __future__ import annotations

from collections.abc import Callable

from lamina.core import primitives as p
from lamina.core.primitive import Primitive
from lamina.core.primitives.host import HostPrimitive
from lamina.core.schedule import Call, Schedule
from lamina.devices.cpu import attention, convolution, copies, indexing, loops, ordering, sandwich
from lamina.devices.cpu.custom import lower_custom
from lamina.devices.cpu.inference import matmul, panels, recall
from lamina.devices.cpu.matrices import lowering as matrices
from lamina.devices.cpu.program import Epilogue, Program

LOWERINGS: dict[Primitive, Callable[[Program, Call], None]] = {
    p.fusion: loops.lower_fusion,
    p.embed: copies.lower_embed,
    p.embed_in_lowest: copies.lower_embed,
    p.overlay: copies.lower_overlay,
    p.sandwich: sandwich.lower_sandwich,
    p.concatenate: copies.lower_concatenate,
    p.stack: copies.lower_stack,
    p.overlap_add: copies.lower_overlap_add,
    p.take: indexing.lower_take,
    p.put: indexing.lower_put,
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
    program = Program(schedule)
    calls, number = schedule.calls, 0
    last_use = {place.buffer: n for n, call in enumerate(calls) for place in (*call.inputs, *call.outputs)}
    while number < len(calls):
        first, call, number = number, calls[number], number + 1
        offered = call.hints.has_epilogue and number < len(calls) and calls[number].primitive is p.fusion
        program.epilogue = Epilogue(calls[number], last_use[call.outputs[0].buffer] == number) if offered else None
        if not lower_custom(program, call):
            default = Program.run_on_host if isinstance(call.primitive, HostPrimitive) else loops.lower_single
            LOWERINGS.get(call.primitive, default)(program, call)
        number += offered and program.epilogue is None
        program.origins += [calls[first:number]] * (len(program.launches) - len(program.origins))
    return program
