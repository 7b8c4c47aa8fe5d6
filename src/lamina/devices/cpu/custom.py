"""Whole kernels that users write: each chunk runs a range of items."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from lamina.devices.common import elements
from lamina.devices.common.custom import Array, Job
from lamina.devices.common.spaces import ceil_div
from lamina.devices.cpu.runtime.launcher import MAX_OPERANDS
from lamina.devices.cpu.runtime.program import CpuProgram, items_per_chunk
from lamina.devices.cpu.runtime.task import Task
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.values import Value

# A user's loop is taken to cost this many simple elementwise ops for each element of the largest array.
_WORK_PER_ELEMENT = 8


def _read(task: Task, number: int, type: ir.Type, rank: int, form: str) -> Array | Value:
    if form == "word":
        return task.operand().bits_as(type) if type is ir.f64 else task.operand().to(type)
    array = Array(task.pointer(type), task.params(rank), lambda: task.k.finish(task.k.constant(number + 1)))
    return array[()] if form == "number" else array


@kernel
def _custom(k: Builder, body: Callable[..., None], kinds: Any, static: Any, text: str) -> None:
    task = Task(k)
    per_chunk, items = task.params(2)
    operands = [_read(task, number, *kind) for number, kind in enumerate(kinds)]
    for item in k.loop(*task.share(task.chunk, per_chunk, items)):
        body(k, item, *operands, **dict(static))
    task.done()


def launch_custom(program: CpuProgram, job: Job) -> None:
    places = job.places
    if len(places) > MAX_OPERANDS:
        raise ValueError(f"{job.name}: cannot run on {len(places)} arrays; the most is {MAX_OPERANDS} arrays")
    kinds = [(elements.STORED[x.spec.dtype], len(x.spec.shape), form) for x, form in zip(places, job.forms)]
    work = _WORK_PER_ELEMENT * max([place.spec.numel for place in places])
    per_chunk = items_per_chunk(job.items, work // job.items)
    program.launch(
        _custom(job.body, tuple(kinds), job.static, repr(job.static)),
        places,
        [per_chunk, job.items, *[operator.index(size) for place in places for size in place.spec.shape]],
        chunks=ceil_div(job.items, per_chunk),
        work=work,
        failure=lambda status: job.error(job.message(status - 1)),
    )
