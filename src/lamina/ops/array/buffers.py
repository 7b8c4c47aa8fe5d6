"""New tensors on memory that exists, or with a layout of the caller's choice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Operand, Tensor
from lamina.ops.array.as_strided import checked_window
from lamina.ops.array.conversion import clone, to
from lamina.ops.array.creation import DeviceLike, as_tensor, dtype_or, empty, full, tensor, tracked
from lamina.ops.placement import placed
from lamina.ops.registry import method
from lamina.ops.tensor.dlpack import from_dlpack
from lamina.ops.tensor.storages import is_storage


@shortcut
@placed
def scalar_tensor(
    s: Operand, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A tensor without dimensions, of the default dtype whatever the number's type."""
    return full((), s, dtype=dtype_or("scalar_tensor", dtype), device=device, requires_grad=requires_grad)


@shortcut
@placed
def empty_strided(
    size: Sequence[int],
    stride: Sequence[int],
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`empty`, with these strides."""
    window = checked_window("empty_strided", size, stride, 0)
    return tracked(window.on(empty(window.span[1], dtype=dtype, device=device)).detach(), requires_grad)


@method
@shortcut
@placed
def new_empty_strided(
    input: Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`empty_strided`, with this tensor's dtype and device."""
    dtype, device = dtype or input.dtype, device or input.device
    return empty_strided(size, stride, dtype=dtype, device=device, requires_grad=requires_grad)


@shortcut
@placed
def empty_permuted(
    size: Sequence[int],
    physical_layout: Sequence[int],
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`empty`, whose dimensions lie in memory in this order, from outermost to innermost."""
    if sorted(physical_layout) != list(range(len(size))):
        raise ShapeError(f"empty_permuted: {physical_layout} is not an order of the dimensions of {size}")
    strides = layout.dense_strides(layout.as_shape(size), physical_layout)
    return empty_strided(size, strides, dtype=dtype, device=device, requires_grad=requires_grad)


def frombuffer(buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """A vector on the memory of a Python buffer, from `offset` bytes in: `count` elements, or all that are left.

    A buffer that is read-only is copied.
    """
    dtype = dtypes.checked("frombuffer", dtype)
    try:
        array = np.frombuffer(buffer, dtype.numpy, count, offset)
    except (TypeError, ValueError) as error:
        raise ValueError(f"frombuffer: cannot read {dtype} with {count=} and {offset=}: {error}") from None
    if not array.size:
        raise ValueError(f"frombuffer: there are no elements to read with {count=} and {offset=}")
    return tracked(as_tensor(array, device="cpu"), requires_grad)


def _on_own_memory(obj: Any, dtype: DType | None) -> Tensor | None:
    """An object that has memory, as a tensor that shows it. A buffer's bytes are read as `dtype`."""
    if isinstance(obj, Tensor):
        return obj
    if is_storage(obj):
        return obj._flat.detach()
    if isinstance(obj, np.ndarray):
        return as_tensor(obj, device="cpu")
    if hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        return from_dlpack(obj)
    try:
        buffer = None if isinstance(obj, np.generic) else memoryview(obj)
    except TypeError:
        return None
    return None if buffer is None else frombuffer(buffer, dtype=dtype_or("asarray", dtype))


def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor from a tensor, an array, a DLPack capsule, a buffer, or numbers.

    It shares their memory if it can, unless `copy` is True. If that is False, it must.
    """
    source = _on_own_memory(obj, dtype)
    result = tensor(obj, dtype=dtype, device=device) if source is None else to(source, device=device, dtype=dtype)
    if copy is False and result is not source:
        raise ValueError(f"asarray: a {type(obj).__name__} cannot become {result._spec} without a copy")
    if copy and result is source:
        result = clone(result)
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return (result if result.is_leaf else result.detach()).requires_grad_(requires_grad)
