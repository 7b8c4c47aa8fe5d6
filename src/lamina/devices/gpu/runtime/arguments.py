"""How a GPU kernel gets its arguments.

`program.launch(build, groups, *arguments)` runs `build(k, *arguments)`, in which an `int` has become a run-time index
and a `Place` an `Operand`. Tuples and lists are looked into. Anything else is compiled in, so it must be hashable.
So a kernel specializes on dtypes and ranks, and never on sizes or strides.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from lamina.base.bounded_cache import BoundedCache
from lamina.core import dtypes
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import POSITIONS, Place
from lamina.devices.common import elements
from lamina.devices.common.elements import Element
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.target import Target
from lamina.kernel.values import Pointer, Value

THREADS = 256

# Inside a kernel: `Dim`s, from outermost to innermost, whose sizes and strides are values.
Space: TypeAlias = Sequence[Any]

_NARROWED = {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}


def computed(target: Target, dtype: DType) -> DType:
    """What stands for a dtype in registers. Python's floats are float64, even where no tensor can be."""
    return dtype if target.has_f64 else _NARROWED.get(dtype, dtype)


def number_type(target: Target, dtype: DType) -> ir.Type:
    """How a Python number, or each part of a complex one, is passed."""
    return ir.i32 if dtype is dtypes.bool else elements.STORED[computed(target, dtype)]


@dataclass(frozen=True)
class _Source:
    kind: Literal["memory", "number", "position"]
    dtype: DType


class Operand:
    """A tensor or a number, inside a kernel. Offsets count its elements."""

    pointer: Pointer

    def __init__(self, k: Builder, source: _Source) -> None:
        self.k, self.dtype, self._kind = k, source.dtype, source.kind
        self._parts = range(2 if self.dtype.is_complex else 1)
        self.type = elements.held(computed(k.target, self.dtype))
        if source.kind == "memory":
            self.pointer = k.pointer(elements.STORED[self.dtype])
        else:
            self._words = [k.argument(number_type(k.target, self.dtype)) for _ in self._parts]

    def pointers(self, offset: Value | int) -> list[Pointer]:
        """Where each part of an element is."""
        return [self.pointer + (2 * offset + n) for n in (0, 1)] if self.dtype.is_complex else [self.pointer + offset]

    def load(self, offset: Value | int = 0) -> Any:
        if self._kind == "position":
            return self._words[0] + self.k.cast(offset, self.k.index).to(ir.i64)
        parts = self._words if self._kind == "number" else [each.load() for each in self.pointers(offset)]
        return elements.whole([part.to(self.type) for part in parts])

    def store(self, offset: Value | int, element: Element) -> None:
        for pointer, part in zip(self.pointers(offset), elements.parts(element), strict=True):
            pointer.store(part.to(pointer.type))


class Check(NamedTuple):
    """Where a kernel reports a failure, or learns of one. The first is kept, with its code and the value to blame."""

    status: Any
    codes: Sequence[Any]
    # For each of the kernel's results, whether writing it is an update: see `updates`.
    updates: Sequence[bool]

    def has_failed(self) -> Value:
        return self.status.pointer[0] != 0

    def skip_if_failed(self) -> None:
        """End this thread if its kernel makes an update, and an earlier one failed. No barrier may follow."""
        if any(self.updates):
            with self.status.k.when(self.has_failed()):
                self.status.k.finish()

    def fail(self, condition: Value, culprit: Value, number: int = 0) -> None:
        k, words = condition.k, self.status.pointer
        with k.when(condition), k.when(words.atomic_swap(1) == 0):
            words[1] = self.codes[number]
            (words + 2).cast(ir.i64).store(culprit.to(ir.i64))


def outline(argument: Any, leaves: list[int | Place]) -> Hashable:
    """The part of an argument that is compiled in. The rest is added to `leaves`."""
    if type(argument) is int:
        leaves.append(argument)
        return int
    if type(argument) is Place:
        leaves.append(argument)
        kind: Any = "number" if argument.spec.is_number else "position" if argument.buffer == POSITIONS else "memory"
        return _Source(kind, argument.spec.dtype)
    if isinstance(argument, tuple | list):
        return type(argument), *[outline(each, leaves) for each in argument]
    return argument


def _declared(k: Builder, outline: Any) -> Any:
    if outline is int:
        return k.argument()
    if isinstance(outline, _Source):
        return Operand(k, outline)
    if isinstance(outline, tuple):
        kind, *items = outline
        declared = [_declared(k, each) for each in items]
        return declared if kind in (tuple, list) else kind(*declared)
    return outline


class GpuKernel:
    """A kernel function with the outline of its arguments."""

    def __init__(self, build: Callable[..., None], outline: Hashable) -> None:
        self._build, self._outline = build, outline
        self.name = build.__name__.strip("_")
        # What each driver has made of it.
        self.compiled: dict[Any, Any] = {}

    def function(self, target: Target) -> ir.Function:
        k = Builder("lamina_" + self.name, target)
        self._build(k, *_declared(k, self._outline))
        return k.function


kernels: BoundedCache[GpuKernel] = BoundedCache("gpu kernels", 2048)


def kernel_for(build: Callable[..., None], outline: Hashable) -> GpuKernel:
    return kernels.get((build, outline)) or kernels.put((build, outline), GpuKernel(build, outline))


def item(k: Builder, count: Value) -> Value:
    """Give each thread one of `count` items. The threads that are left over end here, so no barrier may follow."""
    group, thread = k.workgroup(THREADS)
    number = group * THREADS + thread
    with k.when(number >= count):
        k.finish()
    return number


def divided(a: Value, b: Value | int) -> tuple[Value, Value]:
    """The quotient and the remainder of numbers that are not negative, for which dividing is cheaper."""
    k = a.k
    quotient = (a.to(ir.u32) // k.cast(b, k.index).to(ir.u32)).to(k.index)
    return quotient, a - quotient * b


def offsets(space: Space, position: Value, start: Sequence[Value] | None = None) -> list[Value]:
    """Each operand's offset at a position, which counts through the space in row-major order."""
    totals = start
    for number in reversed(range(len(space))):
        size, strides = space[number]
        position, index = divided(position, size) if number else (position, position)
        steps = [index * stride for stride in strides]
        totals = steps if totals is None else [a + b for a, b in zip(totals, steps)]
    assert totals is not None
    return list(totals)
