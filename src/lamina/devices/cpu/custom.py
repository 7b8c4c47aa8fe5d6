"""Whole kernels that users write: each is given row-major arrays, and is run for a range of items in each chunk."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lamina.core.errors import IndexOutOfRange
from lamina.core.primitives.custom import CustomKernel, Implementation, describe, replacements
from lamina.core.schedule import Call, Place
from lamina.devices import elements
from lamina.devices.cpu.launcher import MAX_OPERANDS
from lamina.devices.cpu.program import Program, items_per_chunk
from lamina.devices.cpu.task import Task
from lamina.devices.regions import copy
from lamina.devices.spaces import ceil_div
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.values import Operand, Pointer, Value

# A user's loop is taken to cost this many simple elementwise ops for each element of the largest array.
_WORK_PER_ELEMENT = 8


class Array:
    """A tensor inside a kernel, row-major without gaps.

    `x[i, j]` reads or writes one element, and raises `IndexError` from the op if an index is out of range. `x.pointer`
    is the first element's address, and nothing checks what is done with it. `shape` holds run-time values.
    """

    def __init__(self, pointer: Pointer, shape: Sequence[Value], number: int) -> None:
        self.pointer, self.type, self.shape, self._number = pointer, pointer.type, tuple(shape), number

    def _offset(self, key: Any) -> Value:
        k, indices = self.pointer.k, key if isinstance(key, tuple) else (key,)
        if len(indices) != len(self.shape):
            raise TypeError(f"an array of {len(self.shape)} dimensions takes as many indices, not {len(indices)}")
        offset = k.constant(0)
        for index, size in zip(indices, self.shape):
            if isinstance(index, Value) and (index.lanes > 1 or index.type.kind == "float"):
                raise TypeError(f"an index must be one integer, not {index.lanes} of {index.type}")
            index = index.to(ir.i64) if isinstance(index, Value) else k.constant(operator.index(index))
            with k.when(index.bits_as(ir.u64) >= size.bits_as(ir.u64)):
                k.finish(k.constant(self._number + 1))
            offset = offset * size + index
        return offset

    def __getitem__(self, key: Any) -> Value:
        return self.pointer[self._offset(key)]

    def __setitem__(self, key: Any, value: Operand) -> None:
        if isinstance(value, Value) and value.lanes > 1:
            raise TypeError(f"an element takes one value, not {value.lanes}; store vectors through `pointer`")
        self.pointer[self._offset(key)] = value


def _read(task: Task, number: int, type: ir.Type, rank: int, form: str) -> Array | Value:
    if form == "word":
        return task.operand().bits_as(type) if type is ir.f64 else task.operand().to(type)
    array = Array(task.pointer(type), task.params(rank), number)
    return array[()] if form == "number" else array


@kernel
def _custom(k: Builder, body: Callable[..., None], kinds: Any, static: Any, text: str) -> None:
    task = Task(k)
    per_chunk, items = task.params(2)
    operands = [_read(task, number, *kind) for number, kind in enumerate(kinds)]
    for item in k.loop(*task.share(task.chunk, per_chunk, items)):
        body(k, item, *operands, **dict(static))
    task.done()


def _failure(name: str, shapes: list[Any], error: type[Exception], status: int) -> Exception:
    return error(
        f"{name}: the kernel's index is out of range for its array {status - 1}, of shape {shapes[status - 1]}"
    )


def _row_major(program: Program, place: Place) -> Place:
    spec = place.spec
    return place if spec.is_number or spec.is_contiguous else program.temporary(spec.dtype, spec.shape)


def _lower(
    program: Program, call: Call, it: Implementation, static: Any, numbers: Sequence[bool], error: type[Exception]
) -> bool:
    name, given = call.primitive.name, [*call.inputs, *call.outputs]
    items = it.items(*describe([x.spec for x in call.inputs]), **dict(static)) if it.items else 1
    if items is NotImplemented:
        return False
    if (items := operator.index(items)) < 0 or len(given) > MAX_OPERANDS:
        raise ValueError(f"{name}: cannot run {items} items on {len(given)} arrays; the most is {MAX_OPERANDS} arrays")
    places = [_row_major(program, place) for place in given]
    for source, staged in zip(call.inputs, places):
        copy(program, source, staged)
    kinds = [
        (elements.STORED[x.spec.dtype], len(x.spec.shape), "word" if x.spec.is_number else "number" if was else "array")
        for x, was in zip(places, [*numbers, *[False] * len(call.outputs)])
    ]
    work = _WORK_PER_ELEMENT * max([place.spec.numel for place in places])
    per_chunk = items_per_chunk(items, work // (items or 1))
    if items:
        program.launch(
            _custom(it.body, tuple(kinds), static, repr(static)),
            places,
            [per_chunk, items, *[operator.index(size) for place in places for size in place.spec.shape]],
            chunks=ceil_div(items, per_chunk),
            work=work,
            failure=partial(_failure, name, [place.spec.shape for place in places], error),
        )
    for staged, result in zip(places[len(call.inputs) :], call.outputs):
        copy(program, staged, result)
    return True


def lower_custom(program: Program, call: Call) -> bool:
    """Lower a call if its kernel is a user's, and say whether it is."""
    primitive, params = call.primitive, call.params
    if isinstance(primitive, CustomKernel):
        if not _lower(program, call, primitive.implementation, params["static"], params["numbers"], IndexOutOfRange):
            raise NotImplementedError(f"{primitive.name} does not take {', '.join(str(x.spec) for x in call.inputs)}")
        return True
    if primitive.is_fusable or primitive not in replacements or call.inputs[0].spec.dtype.is_complex:
        return False
    static = tuple([pair for pair in params.items() if pair[0] != "name"])
    # Not an `IndexError`: the compiler takes that to mean that nothing has been written yet, and runs the ops again.
    return _lower(program, call, replacements[primitive][-1], static, [False] * len(call.inputs), RuntimeError)
