"""Writing a paged cache of keys and values, and attending over it."""

from __future__ import annotations

import math

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.block_formats import PANEL
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.attention import PAGE
from lamina.devices.common.accumulators import Accumulator
from lamina.devices.common.attention import Page, code, shift_for
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.regions import copy
from lamina.devices.common.spaces import ceil_div
from lamina.devices.gpu.attention.operands import Given, Strided, strided
from lamina.devices.gpu.elementwise.loops import Team
from lamina.devices.gpu.runtime.arguments import THREADS, Operand, divided, item
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.math import exp, log
from lamina.kernel.values import Pointer, Value


def _half(cache: Strided, page: Value, head: Value, half: int) -> Pointer:
    return cache.memory.pointer + (page * cache.strides[0] + head * cache.strides[1] + half * cache.strides[2])


def _cache_write(
    k: Builder, size: Value, cache: Strided, shape: tuple[Value, ...], key: Operand, value: Operand, slots: Operand
) -> None:
    element, (pages, heads, depth) = item(k, size), shape
    vector, d = divided(element, depth)
    token, head = divided(vector, heads)
    with k.when((slots.load(token) >= 0) & (slots.load(token) < (pages * PAGE).to(ir.i64))):
        (number, slot), page = divided(slots.load(token).to(k.index), PAGE), Page(depth)
        for half, source in enumerate((key, value)):
            start, x = _half(cache, number, head, half), source.load(element)
            if start.type is ir.i8:
                largest = k.var(k.constant(0, ir.i32))  # compared by their bits, so that NaN is the largest
                for i in k.loop(depth):
                    largest.set(k.max(abs(source.load(vector * depth + i)).bits_as(ir.i32), largest))
                scale = largest.bits_as(ir.f32) / 127
                with k.when(d == 0):
                    (start + page.scale(slot)).cast(ir.f32).store(scale)
                x = code(x, scale)
            start[page.value(slot, d) if half else page.key(slot) + d * PANEL] = x.to(start.type)


def lower_cache_write(program: GpuProgram, call: Call) -> None:
    key, value, slots = (dense(program, place) for place in call.inputs[1:])
    for cache in writing_densely(program, call.outputs[0]):
        copy(program, call.inputs[0], cache)
        shape = cache.spec.shape[0], *key.spec.shape[1:]
        program.for_each(_cache_write, key.spec.numel, strided(cache), shape, key, value, slots)


def _attend_paged(
    k: Builder, given: Given, pages: Value, width: Value, result: Strided, log_denominator: Strided
) -> None:
    """A group gives `width` elements of one result. Its threads score a key each, and then share out the depth."""
    (group, thread), it, page = k.workgroup(THREADS), given.it, Page(given.depth)
    row, chunk = divided(group, (given.depth + width - 1) // width)
    row, query = divided(row, given.queries)
    batch, head = divided(row, given.heads)
    member, d = divided(thread, width)
    members, d, (start, stop, is_inside) = THREADS // width, d + chunk * width, given.bounds(batch, query)
    everyone, weights = Team(thread, thread, THREADS, 1), k.shared(ir.f32, THREADS)
    largest = Accumulator(k, p.amax, dtypes.float32, 1)
    denominator, total = (Accumulator(k, p.sum, dtypes.float32, 1) for _ in range(2))
    peak, sink_weight = given.start_of_softmax(head, ir.f32)
    largest.state[0].set(peak)
    denominator.state[0].set(k.select(thread == 0, sink_weight, 0))

    def locate(key: Value, half: int) -> tuple[Pointer, Value, Value]:
        """A key's page, its slot there, and the factor of what it holds: NaN if there is no such page."""
        entry, slot = divided(key, PAGE)
        number = it.pages.at(batch, entry)
        exists = (number >= 0) & (number < pages.to(ir.i64))
        held = _half(it[1 + half], k.select(exists, number, 0).to(k.index), head // given.sharing, half)
        scale = (held + page.scale(slot)).cast(ir.f32).load() if held.type is ir.i8 else k.constant(1, ir.f32)
        return held, slot, k.select(exists, scale, math.nan)

    for first in k.loop(start, stop, THREADS):
        score, old = k.var(k.constant(-math.inf, ir.f32)), largest.state[0].get()
        with k.when(first + thread < stop):
            product, (keys, slot, scale) = k.var(k.constant(0, ir.f32)), locate(first + thread, 0)
            for i in k.loop(given.depth):
                element = keys[page.key(slot) + i * PANEL].to(ir.f32)
                product.set(k.fma(it.query.at(batch, head, query, i), element, product))
            score.set(given.score(product * scale, batch, head, query, first + thread)[0])
        largest.update(score, thread, None)
        everyone.join(largest)
        weight, shrink = (exp(x - shift_for(largest.state[0])) for x in (score, old))
        weights[thread] = weight
        denominator.state[0].set(k.fma(denominator.state[0], shrink, weight))
        total.state[0].set(total.state[0] * shrink)
        k.barrier()
        for i in k.loop(member, k.min(stop - first, THREADS), members):
            values, slot, scale = locate(first + i, 1)
            total.update(weights[i] * scale * values[page.value(slot, k.min(d, given.depth - 1))].to(ir.f32), i, None)

    everyone.join(denominator)
    Team(thread, member, members, width).join(total)
    whole = k.select(is_inside, denominator.state[0], math.nan)
    with k.when((member == 0) & (d < given.depth)):
        result.memory.store(result.offset(batch, head, query, d), k.select(whole == 0, 0, total.state[0] / whole))
    with k.when((member == 0) & (d == 0)):
        logarithm = k.select(whole == 0, math.inf, largest.state[0] + log(whole))
        log_denominator.memory.store(log_denominator.offset(batch, head, query), logarithm)


def launch(program: GpuProgram, given: Given, result: Place, log_denominator: Place) -> None:
    key, value = (strided(dense(program, x.memory)) for x in given.it[1:3])
    width = min(1 << (given.depth - 1).bit_length(), THREADS)
    program.launch(
        _attend_paged,
        log_denominator.spec.numel * ceil_div(given.depth, width),
        given._replace(it=given.it._replace(key=key, value=value)),
        key.memory.spec.shape[0],
        width,
        strided(result),
        strided(log_denominator),
        iterations=ceil_div(given.keys, THREADS) * (given.depth + width + 16),
    )
