"""New tensors: from data, or filled with one value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lamina.autodiff.mutation import handed_out
from lamina.autodiff.shortcuts import shortcut
from lamina.base.bounded_cache import BoundedCache
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import is_under_transform
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dispatch import as_operand, flush_recorded, forget_plans
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.graphs.schedule import following
from lamina.core.layout import Shape
from lamina.core.memory import numpy_views
from lamina.core.recording.symbols import KINDS
from lamina.core.spec import intern, number_spec
from lamina.core.tensor import Number, Operand, Tensor, allocate
from lamina.ops.array.conversion import to
from lamina.ops.array.nested_data import as_new_array
from lamina.ops.placement import placed
from lamina.ops.registry import F, method, named, op
from lamina.transforms.staging.fused import fused

DeviceLike: TypeAlias = str | Device | None
Sizes: TypeAlias = int | Sequence[int]


def factory(function: F) -> F:
    """Define a function that makes a tensor. It gets `out=`, and the keywords that say how the tensor lies."""
    return op(is_method=False)(placed(function))


def set_default_dtype(d: DType, /) -> None:
    """Set the dtype of tensors made from Python floats, and of true division of integers."""
    flush_recorded()  # the compiler derives the recorded ops' dtypes again
    dtypes.set_default(d)
    forget_plans()
    BoundedCache.named["recipes"].clear()


def dtype_or(name: str, dtype: DType | None, default: DType | None = None) -> DType:
    return default or dtypes.get_default_dtype() if dtype is None else dtypes.checked(name, dtype)


def tracked(tensor: Tensor, requires_grad: bool) -> Tensor:
    return tensor.requires_grad_() if requires_grad else tensor


@placed
def tensor(data: Any, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """A copy of a number, a tensor, anything with `__array__` such as a pandas Series, or nested sequences of those."""
    if type(data) in KINDS:  # it has another value on each call of a traced function
        default = dtypes.int64 if isinstance(data, int) else None
        return tracked(_filled((), data, dtype_or("tensor", dtype, default), device), requires_grad)
    array = as_new_array(data, None if dtype is None else dtypes.checked("tensor", dtype))
    if device is None and isinstance(data, Tensor):
        device = data.device
    return tracked(handed_out(numpy_views.wrap_array(array, resolve(device), is_exposed=False)), requires_grad)


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """`tensor`, but sharing the memory of an array, and the history of a tensor, where it can."""
    if (
        isinstance(data, np.ndarray)
        and data.dtype.name in dtypes.DTYPES
        and data.dtype.isnative
        and data.flags.writeable
    ):
        data = numpy_views.wrap_array(data, resolve("cpu"), is_exposed=True)
        device = resolve(device)
    return (
        to(data, device=device, dtype=dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)
    )


def uninitialized(shape: Shape, dtype: DType, device: DeviceLike, like: Tensor | None = None) -> Tensor:
    """Row-major, or in the memory order of `like`. A transform must see it made, to let it be written."""
    if is_under_transform():
        return _filled(shape, 0, dtype, device)
    return allocate(intern(dtype, resolve(device), shape, None if like is None else following(shape, [like._spec])))


def _filled(shape: Shape, value: Operand, dtype: DType, device: DeviceLike) -> Tensor:
    if any(size < 0 for size in shape):
        raise ShapeError(f"a tensor cannot have a negative size: {shape}")
    return p.fill(value, dtype=dtype, shape=shape, device=resolve(device))


def _factory(name: str, value: int | None, doc: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """A function such as `zeros`, its `zeros_like`, and its method `new_zeros`."""

    def make(
        *sizes: Sizes,
        size: Sequence[int] | None = None,
        dtype: DType | None = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        shape, dtype = layout.as_shape(sizes if size is None else size), dtype_or(name, dtype)
        return tracked(
            uninitialized(shape, dtype, device) if value is None else _filled(shape, value, dtype, device),
            requires_grad,
        )

    def like(
        input: Tensor, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
    ) -> Tensor:
        return full_like(input, value, dtype=dtype, device=device, requires_grad=requires_grad)

    def new(
        input: Tensor, *sizes: Sizes, dtype: DType | None = None, device: DeviceLike = None, **options: Any
    ) -> Tensor:
        return make(*sizes, dtype=dtype or input.dtype, device=device or input.device, **options)

    for function, full_name, tail in (
        (make, name, ""),
        (like, f"{name}_like", ", with another's shape, memory order, dtype and device"),
        (new, f"new_{name}", ", with this one's dtype and device"),
    ):
        named(function, full_name, f"{doc}{tail}.")
    method(shortcut(placed(new)))
    return factory(make), shortcut(placed(like))


empty, empty_like = _factory("empty", None, "A tensor whose memory is not initialised")
zeros, zeros_like = _factory("zeros", 0, "A tensor of zeros")
ones, ones_like = _factory("ones", 1, "A tensor of ones")


@factory
def full(
    size: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with one value everywhere."""
    value = fill_value.item() if isinstance(fill_value, Tensor) else as_operand("full", fill_value)
    dtype = dtype_or("full", dtype, dtypes.default_for(number_spec(value).dtype.category))
    dtypes.require_holds("full", dtype, value)
    return tracked(_filled(layout.as_shape(size), value, dtype, device), requires_grad)


@shortcut
@placed
def full_like(
    input: Tensor,
    fill_value: Number | None,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full`, with another tensor's shape, memory order, dtype and device."""
    shape, dtype, device = input._spec.shape, dtype_or("full_like", dtype, input.dtype), device or input.device
    dtypes.require_holds("full_like", dtype, fill_value)
    if is_under_transform():
        return tracked(_filled(shape, fill_value or 0, dtype, device), requires_grad)
    if fill_value is None:
        return tracked(uninitialized(shape, dtype, device, like=input), requires_grad)
    # Made by an op and not by a write, which a compiled step would skip after a failed check.
    result = _filled(shape, fill_value, dtype, device)
    result._spec = intern(dtype, result._spec.device, shape, following(shape, [input._spec]))
    return tracked(result, requires_grad)


@method
@shortcut
@placed
def new_full(
    input: Tensor,
    size: Sequence[int],
    fill_value: Operand,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`full`, with this tensor's dtype and device."""
    return full(
        size, fill_value, dtype=dtype or input.dtype, device=device or input.device, requires_grad=requires_grad
    )


@method
@placed
def new_tensor(
    input: Tensor, data: Any, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """`tensor`, with this tensor's dtype and device."""
    return tensor(data, dtype=dtype or input.dtype, device=device or input.device, requires_grad=requires_grad)


def shaped(shape: Shape, dtype: DType, device: DeviceLike) -> Tensor:
    """A stand-in that gives a fused function a shape without its sizes being static. It has no elements to read."""
    if any(size < 0 for size in shape):
        raise ShapeError(f"a tensor cannot have a negative size: {shape}")
    if is_under_transform():
        return p.expand(_filled((), 0, dtype, device), shape=shape)
    return allocate(intern(dtype, resolve(device), shape, (0,) * len(shape)))


def positions_in(like: Tensor) -> Tensor:
    """Each element's row-major position."""
    return p.positions(shape=like._spec.shape, device=like.device)


@fused(widen=False)
def _eye(like: Tensor) -> Tensor:
    rows, columns = (p.positions(shape=shape, device=like.device) for shape in ((like.shape[0], 1), (like.shape[1],)))
    return p.convert(rows == columns, dtype=like.dtype)


@factory
def eye(
    n: int, m: int | None = None, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    return tracked(
        _eye(shaped(layout.as_shape([n, n if m is None else m]), dtype_or("eye", dtype), device)), requires_grad
    )
