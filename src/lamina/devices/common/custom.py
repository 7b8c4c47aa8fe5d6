"""Whole kernels that users write: each is given row-major arrays, and is run once for each of its items."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lamina.core.errors import IndexOutOfRange
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.custom import CustomKernel, describe
from lamina.core.replacements import Implementation, replacements
from lamina.devices.common.copies import dense
from lamina.devices.common.lowered import Lowered
from lamina.devices.common.regions import copy
from lamina.kernel import ir
from lamina.kernel.values import Operand, Pointer, Value


class Array:
    """A tensor inside a kernel, row-major without gaps.

    `x[i, j]` reads or writes one element, and raises `IndexError` from the op if an index is out of range. `x.pointer`
    is the first element's address, and nothing checks what is done with it. `shape` holds run-time values.
    """

    def __init__(self, pointer: Pointer, shape: Sequence[Value], fail: Callable[[], None]) -> None:
        self.pointer, self.type, self.shape, self._fail = pointer, pointer.type, tuple(shape), fail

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
                self._fail()
            offset = offset * size + index
        return offset

    def __getitem__(self, key: Any) -> Value:
        return self.pointer[self._offset(key)]

    def __setitem__(self, key: Any, value: Operand) -> None:
        if isinstance(value, Value) and value.lanes > 1:
            raise TypeError(f"an element takes one value, not {value.lanes}; store vectors through `pointer`")
        self.pointer[self._offset(key)] = value


class Job(NamedTuple):
    name: str
    body: Callable[..., None]
    static: Any
    items: int
    places: list[Place]
    # For each place: "array", "word" for a Python number, or "number" for one that lies in memory.
    forms: list[str]
    error: type[Exception]

    def message(self, array: int) -> str:
        shape = self.places[array].spec.shape
        return f"{self.name}: the kernel's index is out of range for its array {array}, of shape {shape}"


def _lower(
    program: Lowered,
    launch: Callable[..., None],
    call: Call,
    it: Implementation,
    static: Any,
    numbers: Sequence[bool],
    error: type[Exception],
) -> bool:
    items = it.items(*describe([x.spec for x in call.inputs]), **dict(static)) if it.items else 1
    if items is NotImplemented:
        return False
    if (items := operator.index(items)) < 0:
        raise ValueError(f"{call.primitive.name}: cannot run {items} items")
    results = [x if x.spec.is_contiguous else program.temporary(x.spec.dtype, x.spec.shape) for x in call.outputs]
    inputs = [dense(program, x) for x in call.inputs]
    forms = ["word" if x.spec.is_number else "number" if was else "array" for x, was in zip(inputs, numbers)]
    if items:
        places, forms = [*inputs, *results], forms + ["array"] * len(results)
        launch(program, Job(call.primitive.name, it.body, static, items, places, forms, error))
    for staged, result in zip(results, call.outputs):
        copy(program, staged, result)
    return True


def lower_custom(program: Lowered, call: Call, launch: Callable[..., None]) -> bool:
    """Lower a call if its kernel is a user's, and say whether it is. `launch` takes the program and a `Job`."""
    primitive, params = call.primitive, call.params
    if isinstance(primitive, CustomKernel):
        if not _lower(
            program, launch, call, primitive.implementation, params["static"], params["numbers"], IndexOutOfRange
        ):
            raise NotImplementedError(f"{primitive.name} does not take {', '.join(str(x.spec) for x in call.inputs)}")
        return True
    if primitive.is_fusable or primitive not in replacements or call.inputs[0].spec.dtype.is_complex:
        return False
    if params.keys() & {"count", "is_reversed"} or params.get("combine", "sum") not in ("sum", "prod"):
        return False  # a replacement sorts whole rows, and scans sums and products forwards
    static = tuple([pair for pair in params.items() if pair[0] not in ("name", "unrounded")])
    # Not an `IndexError`: the compiler takes that to mean that nothing has been written yet, and runs the ops again.
    return _lower(program, launch, call, replacements[primitive][-1], static, [False] * len(call.inputs), RuntimeError)
