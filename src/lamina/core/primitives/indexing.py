"""Primitives that move elements to places that depend on data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.core import dtypes, layout
from lamina.core.dtypes import BOOLEAN, FLOATING, INTEGER
from lamina.core.errors import DTypeError, IndexOutOfRange, ShapeError
from lamina.core.graphs.schedule import following
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive, primitive
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec


def out_of_range(name: str, axis: int, size: int) -> str:
    """The error for a bad index, with a place for it."""
    return f"{name}: index {{}} is out of range for dimension {axis} with size {size}"


def along(dim: int, name: str) -> dict[str, Any]:
    """The params of a `take` or a `put` whose one index lines up with the tensor."""
    return {"axes": (dim,), "at": None, "wraps": False, "name": name}


def selected_shape(name: str, source: Shape, indices: Sequence[Spec], axes: tuple[int, ...], at: int | None) -> Shape:
    for index in indices:
        dtypes.require(f"{name}'s index", index.dtype, (INTEGER,))
    if at is None:
        shape = indices[0].shape
        if len(shape) != len(source) or layout.replace_at(shape, axes[0]) != layout.replace_at(source, axes[0]):
            raise ShapeError(f"{name}: an index of shape {shape} does not line up with {source} along {axes[0]}")
        return shape
    try:
        picked = layout.broadcast(f"{name} with indices", *[index.shape for index in indices])
    except ShapeError as error:
        raise IndexOutOfRange(str(error)) from None
    rest = [size for axis, size in enumerate(source) if axis not in axes]
    return (*rest[:at], *picked, *rest[at:])


@primitive
def take(source: Spec, *indices: Spec, axes: tuple[int, ...], at: int | None, wraps: bool, name: str) -> Type:
    """Index `axes` with tensors that broadcast together. Their shape goes after the first `at` other dimensions.

    If `at` is None there is one index, of the source's shape but along its axis, and it picks along that axis alone.
    Negative indices count from the end if `wraps`. `name` is the function to blame for an index out of range.
    """
    return source.dtype, selected_shape(name, source.shape, indices, axes, at)


def _put(base: Spec, values: Spec, *indices: Spec, axes: tuple[int, ...], at: int | None, name: str, **_: Any) -> Type:
    """A copy of `base` with `values` at what `take` would select. They are added if `adds`; else the last one wins."""
    selected = selected_shape(name, base.shape, indices, axes, at)
    if 0 in base.shape and 0 not in selected:  # no device would look at the indices, since there is nothing to write
        raise IndexOutOfRange(f"{name}: every index is out of range for dimension {base.shape.index(0)} with size 0")
    if values.dtype is not base.dtype:
        raise DTypeError(f"{name}: cannot write values of {values.dtype} to a tensor of {base.dtype}")
    if layout.broadcast(name, selected, values.shape) != selected:
        raise ShapeError(f"{name}: values of shape {values.shape} do not broadcast to the selected {selected}")
    return base.dtype, base.shape


class _Put(Primitive):
    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        return following(shape, operands[::2] if params["at"] is None else operands[:1])

    def can_overwrite(self, position: int, params: dict[str, Any]) -> bool:
        return position == 0


put = _Put("put", _put)


@primitive
def scatter_reduce(base: Spec, index: Spec, src: Spec, *, dim: int, combine: str, with_self: bool, name: str) -> Type:
    """`put` along `dim`, where the values that meet give their "amax", "amin" or "prod". `base` may take part."""
    if combine != "prod":
        dtypes.require(name, base.dtype, (BOOLEAN, INTEGER, FLOATING))
    if src.shape != index.shape:
        raise ShapeError(f"{name}: values of shape {src.shape} do not line up with an index of {index.shape}")
    return _put(base, src, index, **along(dim, name))


@primitive
def nonzero(mask: Spec, *, count: int) -> Type:
    """For each dimension, a row of indices: the first `count` places where a mask holds, and -1 for any missing."""
    dtypes.require("nonzero", mask.dtype, (BOOLEAN,))
    if not mask.shape:
        raise ShapeError("nonzero: the mask needs at least one dimension")
    return dtypes.int64, (len(mask.shape), count)


@primitive
def argsort(x: Spec, *, dim: int, descending: bool, count: int | None = None) -> Type:
    """The order that sorts along `dim`, or the first `count` of that. It is stable, and NaN is the largest value."""
    dtypes.require("sort", x.dtype, (BOOLEAN, INTEGER, FLOATING))
    return dtypes.int64, x.shape if count is None else layout.replace_at(x.shape, dim, min(count, x.shape[dim]))


@primitive
def select(x: Spec, ranks: Spec, *, dim: int) -> Type:
    """What `argsort` has at some places along `dim`. A place out of range counts as the nearest end."""
    dtypes.require("sort", x.dtype, (BOOLEAN, INTEGER, FLOATING))
    if ranks.dtype is not dtypes.int64 or not x.shape[dim]:
        raise ShapeError(f"select: cannot find ranks of {ranks} in {x} along {dim}")
    return dtypes.int64, selected_shape("select", x.shape, [ranks], (dim,), None)


@primitive
def search(rows: Spec, values: Spec, *, is_right: bool) -> Type:
    """The first place, or the last, at which each value could go into a sorted row. Its first dimensions say which."""
    dtypes.require_same("searchsorted", rows.dtype, values.dtype)
    if not rows.shape[-1] or values.shape[: len(rows.shape) - 1] != rows.shape[:-1]:
        raise ShapeError(f"searchsorted: cannot look for values of shape {values.shape} in rows of {rows.shape}")
    return dtypes.int64, values.shape
