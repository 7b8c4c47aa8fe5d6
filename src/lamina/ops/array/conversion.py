"""Copies, and changes of dtype and device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, memory_formats
from lamina.core import primitives as p
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dispatch import overwrite
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import NoValues
from lamina.core.memory import numpy_views
from lamina.core.memory.storage import without_memory
from lamina.core.memory_formats import memory_format as MemoryFormat
from lamina.core.opaque import Opaque, Optionals
from lamina.core.recording.learning import warn
from lamina.core.recording.tracing import active_traces, note_used
from lamina.core.spec import intern
from lamina.core.tensor import Operand, Tensor, make_tensor
from lamina.ops.placement import copy_in_format, in_format, strictly_in_format
from lamina.ops.registry import method, op


def warn_unless_complex(dtype: DType) -> None:
    """For complex values that are about to take `dtype`. A boolean looks at both parts."""
    if dtype.category in (dtypes.INTEGER, dtypes.FLOATING):
        warn("Casting complex values to real discards the imaginary part")


def converted(input: Tensor, dtype: DType | None) -> Tensor:
    """`input` itself, unless `dtype` is given and differs."""
    if dtype is None or dtype is input._spec.dtype:
        return input
    dtype = dtypes.checked("to", dtype)
    if input._spec.dtype.is_complex:
        warn_unless_complex(dtype)
    return p.convert(input, dtype=dtype)


def widened(input: Tensor) -> Tensor:
    """`input` itself, or in float32 if it holds 16-bit floats."""
    return converted(input, dtypes.widened(input.dtype))


@op(out=False)
def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """A copy, in the same memory order unless a format says otherwise."""
    if memory_format is None or memory_format is memory_formats.preserve_format:
        return p.convert(input, dtype=input.dtype)
    return copy_in_format("clone", input, memory_format)


@method
@shortcut
def contiguous(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor itself if it has no gaps and is row-major, or in a format's order; otherwise a copy that is."""
    if memory_format is not None:
        return in_format("contiguous", input, memory_format)
    spec = input._spec
    is_traced = len(spec.strides) != len(spec.shape)
    return (
        input
        if is_traced or spec.is_contiguous
        else p.fill(input, dtype=spec.dtype, shape=spec.shape, device=spec.device)
    )


class _Move(Opaque):
    """A copy on another device, in the same memory order. Unless it `waits`, an accelerator's is fetched when read."""

    name = "To"

    def __init__(self, source: Device, target: Device, waits: bool) -> None:
        self.source, self.target, self.waits = source, target, waits

    def forward(self, *operands: Tensor) -> tuple[Tensor, ...]:
        (x,) = operands
        if self.target.type != "meta" and (self.source.is_accelerator or self.target.is_accelerator):
            self.target.require("to", x.dtype)
            if not self.waits and not self.target.is_accelerator:
                return (numpy_views.fetched_when_read(clone(x), self.target),)
            dense = x if x._spec.lies_like(x._spec.dense) else clone(x)
            return (numpy_views.wrap_array(numpy_views.as_array(dense), self.target, is_exposed=False),)
        if active_traces:
            note_used(x)
        storage = without_memory(x._storage.nbytes) if self.target.type == "meta" else x._storage
        return (clone(make_tensor(storage, x._offset, intern(x.dtype, self.target, x._spec.shape, x._spec.strides))),)

    def backward(self, values: Optionals, cotangents: Any, wanted: Sequence[bool]) -> Optionals:
        return [_moved(cotangents[0], self.source)]

    def jvp(self, values: Optionals, tangents: Any) -> Optionals:
        return [_moved(tangents[0], self.target)]

    def batch(self, vmap: Any, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return (vmap.wrap(self(vmap.items(operands[0]))[0]),)


def _moved(input: Tensor, device: Device, waits: bool = True) -> Tensor:
    if input.is_meta:
        raise NoValues(f"to: a tensor on the meta device has no values to copy to {device}")
    return _Move(input.device, device, waits)(input)[0]


@method
@shortcut
def to(
    input: Tensor,
    *args: Any,
    device: str | Device | None = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """The tensor with another dtype, device, or both, or with those of another tensor; itself if nothing changes."""
    flags = []
    for argument in args:
        if isinstance(argument, Tensor):
            device, dtype = argument.device, argument.dtype
        elif isinstance(argument, str | Device):
            device = argument
        elif isinstance(argument, bool):
            flags.append(argument)
        elif isinstance(argument, int):
            device = Device("cuda", argument)
        elif argument is not None:
            dtype = dtypes.checked("to", argument)
    if device is None or (target := resolve(device)) is input.device:
        result = converted(input, dtype)
    else:  # the conversion happens on a device that has both dtypes
        result = converted(input, dtype) if dtype is not None and input.device.has(dtype) else input
        result = converted(_moved(result, target, waits=not (non_blocking or flags[:1] == [True])), dtype)
    if memory_format is not None:
        result = strictly_in_format("to", result, memory_format)
    return clone(input) if result is input and (copy or flags[1:] == [True]) else result


@method
def cpu(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """The tensor on the `cpu` device."""
    return to(input, "cpu", memory_format=memory_format)


@method
def cuda(
    input: Tensor,
    device: int | str | Device | None = None,
    non_blocking: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """The tensor on a CUDA device."""
    target = Device(device) if isinstance(device, str | Device) else Device("cuda", device)
    if target.type != "cuda":
        raise RuntimeError(f"cuda: expected a CUDA device, got {target}")
    return to(input, target, memory_format=memory_format)


@method
@shortcut
def type_as(input: Tensor, tensor: Tensor) -> Tensor:
    """The tensor with the dtype and device of another."""
    return to(input, tensor)


def _converter(name: str, dtype: DType) -> Callable[[Tensor], Tensor]:
    def convert(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
        return converted(input, dtype) if memory_format is None else to(input, dtype, memory_format=memory_format)

    convert.__name__, convert.__doc__ = name, f"The tensor as {dtype.name}."
    return shortcut(convert)


_SHORT_NAMES = {"byte": "uint8", "char": "int8", "short": "int16", "int": "int32", "long": "int64", "bool": "bool"}
_SHORT_NAMES |= {"half": "float16", "bfloat16": "bfloat16", "float": "float32", "double": "float64"}
_SHORT_NAMES |= {"cfloat": "complex64", "cdouble": "complex128"}
for _name, _dtype in _SHORT_NAMES.items():
    method(_converter(_name, dtypes.DTYPES[_dtype]))


@method
@shortcut
def copy_(input: Tensor, other: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite with another tensor's elements, broadcast and converted, from any device."""
    if isinstance(other, Tensor) and other.device is not input.device:
        other = to(other, input.device, None if input.device.has(other.dtype) else input.dtype)
    if other._spec.dtype.is_complex if isinstance(other, Tensor) else isinstance(other, complex) and other.imag:
        warn_unless_complex(input.dtype)
    return overwrite(input, other)


@method
@shortcut
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Overwrite every element with one value."""
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill_: expected a number or a 0-d tensor, got shape {tuple(value.shape)}")
    dtypes.require_holds("fill_", input.dtype, value)
    return copy_(input, value)


@shortcut
def fill(input: Tensor, value: Operand) -> Tensor:
    """A tensor like `input` with one value everywhere, whose derivative by `input` is zero."""
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill: expected a number or a 0-d tensor, got shape {tuple(value.shape)}")
    dtypes.require_holds("fill", input.dtype, value)
    value = converted(value, input.dtype) if isinstance(value, Tensor) else value
    return p.where(False, input, p.fill(value, dtype=input.dtype, shape=(), device=input.device))


@method
@shortcut
def zero_(input: Tensor) -> Tensor:
    """Overwrite every element with zero."""
    return overwrite(input, 0)
