"""Which attention kernel a call gets, and its operands as that kernel needs them."""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.attention import Operands
from lamina.devices.common.attention import named
from lamina.devices.common.regions import copy
from lamina.devices.cpu.attention import flash, rows, rows_backward
from lamina.devices.cpu.products.micro_kernels import for_dtype
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.kernel.ir import f32
from lamina.kernel.target import host_target


def _has_runs(place: Place) -> bool:
    return place.spec.strides[3] == 1


def _room(program: CpuProgram, place: Place, dtype: DType) -> Place:
    """The place if it has this dtype and its depth is a run, or else another of its shape."""
    return place if place.spec.dtype is dtype and _has_runs(place) else program.temporary(dtype, place.spec.shape)


def _copied(program: CpuProgram, place: Place, dtype: DType) -> Place:
    copy(program, place, room := _room(program, place, dtype))
    return room


def _has_few_queries(it: Operands) -> bool:
    """Whether `flash`, which has the queries along the vectors, would leave more than half of the lanes empty."""
    lanes, query, value = host_target().lanes(f32), it.query.spec, it.value.spec
    is_plain = query.dtype is not dtypes.float64 and it.probability is None and it.first is None
    return is_plain and 2 * query.shape[2] < lanes <= value.shape[3] and _has_runs(it.key) and _has_runs(it.value)


def _for_flash(program: CpuProgram, it: Operands) -> Operands:
    """Float32's tiles read keys and values where they lie, so narrower ones are widened once."""
    dtype, wide = it.query.spec.dtype, dtypes.widened(it.query.spec.dtype)
    if dtype is wide or for_dtype(dtype).step > 1:
        return it
    return it._replace(key=_copied(program, it.key, wide), value=_copied(program, it.value, wide))


def lower_attention(program: CpuProgram, call: Call) -> None:
    it, is_causal, (result, log_denominator) = named(call.inputs), call.params["is_causal"], call.outputs
    if it.pages is None and not _has_few_queries(it):
        return flash.launch(program, _for_flash(program, it), is_causal, call.outputs)
    query, key, value = (_copied(program, x, x.spec.dtype) for x in it[:3])
    room = _room(program, result, result.spec.dtype)
    rows.launch(program, it._replace(query=query, key=key, value=value), is_causal, [room, log_denominator])
    copy(program, room, result)


def lower_attention_backward(program: CpuProgram, call: Call) -> None:
    it, is_causal, (cotangent, result, log_denominator) = (
        named(call.inputs[3:]),
        call.params["is_causal"],
        call.inputs[:3],
    )
    dtype = it.query.spec.dtype
    # The kernels add to the keys' and the values' a vector at a time.
    gradients = [_room(program, x, dtypes.widened(dtype) if n else dtype) for n, x in enumerate(call.outputs)]
    if _has_few_queries(it):
        query, cotangent, result = (_copied(program, x, dtype) for x in (it.query, cotangent, result))
        rows_backward.launch(
            program, it._replace(query=query), is_causal, [cotangent, result, log_denominator, *gradients]
        )
    else:
        flash.launch_backward(program, _for_flash(program, it), is_causal, [*call.inputs[:3], *gradients])
    for place, output in zip(gradients, call.outputs):
        copy(program, place, output)
