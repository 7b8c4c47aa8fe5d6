"""Each view as a copy, and copies of a tensor with one of its views overwritten."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array import as_strided, diagonals, splitting, views
from lamina.ops.array.conversion import clone
from lamina.ops.elementwise import complex_numbers
from lamina.ops.registry import named, op


@shortcut
def _copied(x: Tensor) -> Tensor:
    return p.fill(x, dtype=x.dtype, shape=x._spec.shape, device=x.device)


def _copying(name: str, view: Callable[..., Any], is_method: bool = False) -> Callable[..., Any]:
    @wraps(view)
    def copy(*args: Any, **kwargs: Any) -> Any:
        shown = view(*args, **kwargs)
        return _copied(shown) if isinstance(shown, Tensor) else tuple(map(_copied, shown))

    return op(is_method=is_method)(named(copy, f"{name}_copy", f"`{name}`, as a contiguous copy."))


def _alias(input: Tensor) -> Tensor:
    return input


def _slice(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    if step < 1:
        raise ShapeError(f"slice: the step must be positive, got {step}")
    return input[(slice(None),) * views.existing_dim("slice", input, dim) + (slice(start, end, step),)]


def _view(input: Tensor, size: Any = None, *, dtype: Any = None) -> Tensor:
    return input.contiguous().view(dtype if size is None else size)


alias_copy = _copying("alias", _alias)
as_strided_copy = _copying("as_strided", as_strided.as_strided)
detach_copy = _copying("detach", views.detach)
diagonal_copy = _copying("diagonal", diagonals.diagonal)
expand_copy = _copying("expand", views.broadcast_to)
narrow_copy = _copying("narrow", views.narrow, is_method=True)
permute_copy = _copying("permute", views.permute)
select_copy = _copying("select", views.select)
slice_copy = _copying("slice", _slice)
split_copy = _copying("split", splitting.unsafe_split)
split_with_sizes_copy = _copying("split_with_sizes", splitting.split_with_sizes)
squeeze_copy = _copying("squeeze", views.squeeze)
t_copy = _copying("t", views.t)
transpose_copy = _copying("transpose", views.transpose)
unbind_copy = _copying("unbind", splitting.unbind)
unfold_copy = _copying("unfold", views.unfold)
unsqueeze_copy = _copying("unsqueeze", views.unsqueeze)
view_as_complex_copy = _copying("view_as_complex", complex_numbers.view_as_complex)
view_as_real_copy = _copying("view_as_real", complex_numbers.view_as_real)
view_copy = _copying("view", _view)


def _with_view(name: str, input: Tensor, src: Tensor, view: Callable[..., Tensor], *arguments: Any) -> Tensor:
    result = clone(input)
    if (part := view(result, *arguments)).shape != src.shape:
        raise ShapeError(f"{name}: expected a source of shape {part._spec.shape}, got {src._spec.shape}")
    part.copy_(src)
    return result


@op(out=False)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` where `select` would read."""
    return _with_view("select_scatter", input, src, views.select, dim, index)


@op
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with `src` in the slice `start:end:step` along `dim`."""
    return _with_view("slice_scatter", input, src, _slice, dim, start, end, step)


@op(out=False)
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` where `diagonal` would read."""
    return _with_view("diagonal_scatter", input, src, diagonals.diagonal, offset, dim1, dim2)
