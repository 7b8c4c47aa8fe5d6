"""Whole kernels that users write: a thread runs one item, and its vectors have one lane."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from lamina.devices.common.custom import Array, Job
from lamina.devices.gpu.runtime.arguments import Check, Operand, item
from lamina.devices.gpu.runtime.program import GpuProgram
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value


@dataclass(frozen=True)
class _Body:
    function: Callable[..., None]
    static: Any
    # It tells 1 from 1.0 among the static arguments.
    text: str


def _custom(k: Builder, items: Value, body: _Body, given: list[tuple[Operand, str, list[Value]]], check: Check) -> None:
    def fail(array: int) -> None:
        check.fail(k.constant(True, ir.boolean), number, array)
        k.finish()

    number = item(k, items).to(ir.i64)
    values = [x.load() if form != "array" else None for x, form, _ in given]
    k.index = ir.i64  # as on the CPU, so that one body serves both
    for array, (x, form, shape) in enumerate(given):
        if form == "array":
            values[array] = Array(x.pointer, [size.to(ir.i64) for size in shape], partial(fail, array))
    body.function(k, number, *values, **dict(body.static))


def launch_custom(program: GpuProgram, job: Job) -> None:
    given = [(x, form, list(map(operator.index, x.spec.shape))) for x, form in zip(job.places, job.forms)]
    check = program.check([(job.error, job.message(array)) for array in range(len(given))])
    program.for_each(_custom, job.items, _Body(job.body, job.static, repr(job.static)), given, check)
