"""The backward of attention for a few queries: one pass over the keys for each, with the depth along the vectors."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from lamina.core.graphs.schedule import Place
from lamina.core.primitives.attention import Operands
from lamina.devices.common.attention import sizes_of
from lamina.devices.cpu.attention.operands import Given, Strided, Variant, arguments, variant_of
from lamina.devices.cpu.attention.rows import dot_each
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.ir import f32
from lamina.kernel.jit import kernel
from lamina.kernel.math.exponential import exp_of_negative
from lamina.kernel.values import Pointer, Value

# After each row in scratch memory, for its last vector.
_SLACK = 16


def _add_multiple(total: Pointer, factor: Value, x: Pointer, depth: Value) -> None:
    k, lanes = factor.k, factor.k.target.lanes(f32)
    for d, count in k.vectors(depth, lanes):
        (total + d).store(k.fma((x + d).load(lanes, count).to(f32), factor, (total + d).load(lanes, count)), count)


@kernel
def _attend_rows_backward(k: Builder, variant: Variant) -> None:
    """One key head, with every query head that shares it."""
    task, stored = Task(k), variant.types.query
    given = Given(task, variant)
    types = stored, stored, f32, stored, f32, f32
    cotangent, result, log_denominator, of_query, of_key, of_value = (Strided(task, type) for type in types)
    it, lanes, depth, value_depth = given.it, given.lanes, given.depth, given.value_depth
    batch, key_head = task.chunk // (given.heads // given.group), task.chunk % (given.heads // given.group)
    own_query, sums, own_cotangent = (task.scratch(f32, n + _SLACK) for n in (depth, depth, value_depth))
    weights, slopes = k.array(f32, lanes), k.array(f32, lanes)
    for gradient, length in (of_key, depth), (of_value, value_depth):
        given.clear(gradient, batch, key_head, length)

    for row in k.loop(given.group * given.queries):
        index = batch, key_head * given.group + row // given.queries, row % given.queries
        correction, (start, stop, _) = k.var(given.vector(0)), given.bounds(batch, index[2])
        for d, count in k.vectors(depth, lanes):
            (own_query + d).store((it.query.at(*index, 0) + d).load(lanes, count).to(f32))
            (sums + d).store(given.vector(0))
        for d, count in k.vectors(value_depth, lanes):
            x, y = ((each.at(*index, 0) + d).load(lanes, count).to(f32) for each in (cotangent, result))
            (own_cotangent + d).store(x)
            correction.set(k.fma(x, y, correction))
        offset = k.across(Value.__add__, correction)
        for first in k.loop(start, stop, lanes):
            numbers = [k.min(first + n, stop - 1) for n in range(lanes)]
            keys, values = ([x.at(batch, key_head, n, 0) for n in numbers] for x in (it.key, it.value))
            score, slope = given.score(dot_each(own_query, keys, depth), (*index, first), along=3)
            weights.store(weight := exp_of_negative(score - log_denominator.at(*index).load()))
            slopes.store(weight * (dot_each(own_cotangent, values, value_depth) - offset) * slope)
            for n in k.loop(k.min(lanes, stop - first)):
                place = batch, key_head, first + n, 0
                _add_multiple(of_value.at(*place), weights[n], own_cotangent, value_depth)
                _add_multiple(of_key.at(*place), slopes[n], own_query, depth)
                _add_multiple(sums, slopes[n], it.key.at(*place), depth)
        for d, count in k.vectors(depth, lanes):
            (of_query.at(*index, 0) + d).store((sums + d).load(lanes).to(stored), count)
    task.done()


def launch(program: CpuProgram, it: Operands, is_causal: bool, others: Sequence[Place]) -> None:
    """As `flash.launch_backward`. Every depth must have a stride of 1."""
    (*_, keys, depth, value_depth), (operands, params) = sizes_of(it), arguments(it, others)
    program.launch(
        _attend_rows_backward(variant_of(it, is_causal)),
        operands,
        params,
        chunks=prod(it.key.spec.shape[:2]),
        work=prod(it.query.spec.shape[:3]) * keys * (depth + value_depth),
        scratch_bytes=4 * (2 * depth + value_depth + 3 * _SLACK),
    )
