"""Writing keys and values to a paged cache."""

from __future__ import annotations

from lamina.core.block_formats import PANEL
from lamina.core.graphs.schedule import Call
from lamina.core.primitives.attention import PAGE
from lamina.devices.common import elements
from lamina.devices.common.attention import Page, code
from lamina.devices.common.copies import dense, writing_densely
from lamina.devices.common.regions import copy
from lamina.devices.cpu.runtime.program import CpuProgram
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Type, f32, i8, i32, i64
from lamina.kernel.jit import kernel
from lamina.kernel.values import Pointer, Value


def _scale(vector: Pointer, depth: Value) -> Value:
    """Magnitudes are compared by their bits, so that NaN is the largest."""
    k = depth.k
    largest = k.var(k.constant(0, i32, PANEL))
    for first, count in k.vectors(depth, PANEL):
        largest.set(k.max(abs((vector + first).load(PANEL, count)).bits_as(i32), largest))
    return k.across(k.max, largest).bits_as(f32) / 127


@kernel
def _cache_write(k: Builder, type: Type) -> None:
    task = Task(k)
    cache, keys, values, slots = (task.pointer(each) for each in (type, f32, f32, i64))
    (tokens, heads, depth, pages, page_size), head = task.params(5), task.chunk
    for token in k.loop(tokens):
        with k.when((slots[token] >= 0) & (slots[token] < pages * PAGE)):
            page, slot = Page(depth), slots[token] % PAGE
            for half, source in enumerate((keys, values)):
                start = cache + ((slots[token] // PAGE * heads + head) * 2 + half) * page_size
                vector = source + (token * heads + head) * depth
                if type is i8:
                    (start + page.scale(slot)).cast(f32).store(scale := _scale(vector, depth))
                for first, count in k.vectors(depth, PANEL):
                    x = (vector + first).load(PANEL, count)
                    place = start + (page.value(slot, first) if half else page.key(slot) + first * PANEL)
                    place.store(code(x, scale) if type is i8 else x.to(type), stride=None if half else PANEL)
    task.done()


def lower_cache_write(program: CpuProgram, call: Call) -> None:
    key, value, slots = (dense(program, place) for place in call.inputs[1:])
    for cache in writing_densely(program, call.outputs[0]):
        copy(program, call.inputs[0], cache)
        pages, heads, _, page_size = cache.spec.shape
        program.launch(
            _cache_write(elements.STORED[cache.spec.dtype]),
            [cache, key, value, slots],
            [*key.spec.shape, pages, page_size],
            chunks=heads,
            work=4 * key.spec.numel,
        )
