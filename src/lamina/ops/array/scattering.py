"""Writing elements at indices that tensors hold, and combining those that meet."""

from __future__ import annotations

from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.autodiff.mutation import is_differentiated
from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dispatch import deliver
from lamina.core.errors import IndexOutOfRange, ShapeError
from lamina.core.spec import Spec
from lamina.core.tensor import Operand, Tensor
from lamina.ops.array.conversion import clone, contiguous, converted, widened
from lamina.ops.array.gathering import along_one, corner_of, with_a_dim
from lamina.ops.registry import method, op, with_numpy_names
from lamina.transforms.staging.fused import fused

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def _as_element(name: str, value: Operand, like: Tensor) -> Tensor:
    """A number, or a tensor without dimensions, with the dtype and device of `like`."""
    if isinstance(value, Tensor):
        if value.ndim:
            raise ShapeError(f"{name}: expected a number or a 0-d tensor, got shape {value._spec.shape}")
        return value.to(like)
    dtypes.require_holds(name, like.dtype, value)
    return p.fill(value, dtype=like.dtype, shape=(), device=like.device)


def _written(name: str, result: Tensor, input: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return contiguous(result)
    return out if out is result else deliver(name, result, out, may_resize=out is not input)


def put_along(name: str, base: Tensor, dim: int, index: Tensor, values: Tensor, adds: bool, out: Any = None) -> Tensor:
    return p.put(base, values, index, axes=(dim,), at=None, wraps=False, name=name, adds=adds, out=out)


def index_counts(name: str, like: Tensor, dim: int, index: Tensor) -> Tensor:
    """How often the index names each element. It has size 1 in the other dimensions where that is expanded."""
    if len(strides := index._spec.strides) == index.ndim:
        index = index[tuple([slice(None if stride or axis == dim else 1) for axis, stride in enumerate(strides)])]
    none = zeros(Spec(dtypes.int64, like.device, layout.replace_at(index._spec.shape, dim, like._spec.shape[dim])))
    return put_along(name, none, dim, index, index.new_ones((), dtype=dtypes.int64), True)


def _reduced(name: str, input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, with_self: bool) -> Tensor:
    """`scatter_reduce`, of tensors whose sizes differ only along `dim`."""
    dtypes.require_same(name, input.dtype, src.dtype)
    if reduce in ("prod", "mean") and dtypes.widened(input.dtype) is not input.dtype:
        return converted(_reduced(name, widened(input), dim, index, widened(src), reduce, with_self), input.dtype)
    if reduce in ("amax", "amin", "prod"):
        return p.scatter_reduce(input, index, src, dim=dim, combine=reduce, with_self=with_self, name=name)
    counts = index_counts(name, input, dim, index)
    total = put_along(name, input if with_self else p.where(counts == 0, input, False), dim, index, src, True)
    if reduce == "sum":
        return total
    divide = p.div if input.dtype.is_differentiable else p.floor_divide
    return converted(divide(total, p.maximum(counts + int(with_self), 1)), input.dtype)


def _scatter(
    name: str,
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand,
    out: Tensor | None,
    reduce: str | None = None,
    with_self: bool = True,
) -> Tensor:
    dim, index = layout.wrap_dim(name, dim, input.ndim), with_a_dim(index)
    if 0 in index._spec.shape:  # an index without elements fits any tensor
        return input if out is input else _written(name, clone(input), input, out)
    values = corner_of(name, with_a_dim(src), index, None) if isinstance(src, Tensor) else _as_element(name, src, input)

    def write(base: Tensor, out: Tensor | None) -> Tensor:
        if reduce is None or (reduce == "sum" and with_self):
            return put_along(name, base, dim, index, values, reduce is not None, out)
        operand = clone(base) if out is base else base  # backward may need the values that are about to be overwritten
        result = _reduced(name, operand, dim, index, values.expand_as(index), reduce, with_self)
        return _written(name, result, base, out)

    if corner_of(name, with_a_dim(input), index, dim) is input:
        return _written(name, write(input, out), input, out)
    result = input if out is input else clone(input)
    corner = corner_of(name, with_a_dim(result), index, dim)
    write(corner, corner)
    return _written(name, result, input, out)


@op(inplace=True)
@with_numpy_names
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """A copy with `src`, or one `value`, written where `gather` would read. `reduce` may be "add" or "multiply"."""
    reductions = {None: None, "add": "sum", "multiply": "prod"}
    if reduce not in reductions:
        raise RuntimeError(f"scatter: reduce must be 'add' or 'multiply', not {reduce!r}")
    if (src := value if src is None else src) is None:
        raise TypeError("scatter: expected src or value")
    return _scatter("scatter", input, dim, index, src, out, reductions[reduce])


@op(inplace=True)
@with_numpy_names
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A copy with `src` added where `gather` would read."""
    return _scatter("scatter_add", input, dim, index, src, out, "sum")


@op(inplace=True)
@with_numpy_names
def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """`scatter`, where the values that go to one place give their "sum", "prod", "mean", "amax" or "amin"."""
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if reduce not in _REDUCTIONS:
        raise RuntimeError(f"scatter_reduce: reduce must be one of {_REDUCTIONS}, not {reduce!r}")
    return _scatter("scatter_reduce", input, dim, index, src, out, reduce, bool(include_self))


def _write_slices(
    name: str,
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    out: Tensor | None,
    reduce: str | None = None,
    with_self: bool = True,
) -> Tensor:
    params, index, source = along_one(name, input, dim, index), with_a_dim(index), with_a_dim(source)
    shape = layout.replace_at(input._spec.shape, dim := params["at"], index.shape[0])
    if source._spec.shape != shape:
        raise IndexOutOfRange(f"{name}: expected a source of shape {shape}, got {source._spec.shape}")
    if input.ndim and reduce in (None, "sum"):
        return _written(name, p.put(input, source, index, adds=reduce is not None, out=out, **params), input, out)
    spread = p.expand(p.reshape(index, shape=(index.shape[0], *[1] * (source.ndim - dim - 1))), shape=shape)
    return _scatter(name, input, dim, spread, source, out, reduce, with_self)


@op(inplace=True)
@with_numpy_names
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """A copy with `alpha * source` added to the slices that `index_select` would read."""
    source = source if alpha == 1 else source * _as_element("index_add", alpha, source)
    return _write_slices("index_add", input, dim, index, source, out, "sum")


@op(inplace=True)
@with_numpy_names
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A copy with `source` in the slices that `index_select` would read."""
    return _write_slices("index_copy", input, dim, index, source, out)


@op(inplace=True)
@with_numpy_names
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """`index_copy`, where the slices that go to one place give their "prod", "mean", "amax" or "amin"."""
    if reduce not in _REDUCTIONS[1:]:
        raise RuntimeError(f"index_reduce: reduce must be one of {_REDUCTIONS[1:]}, not {reduce!r}")
    return _write_slices("index_reduce", input, dim, index, source, out, reduce, bool(include_self))


@method
@shortcut
@with_numpy_names
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Overwrite the slices along `dim` that a vector of indices names with one value."""
    params: dict[str, Any] = along_one("index_fill", input, dim, index) | {"wraps": True, "adds": False}
    whole, index, value = with_a_dim(input), with_a_dim(index), _as_element("index_fill", value, input)
    if is_differentiated(value):  # a slice that is named twice must add to the value's gradient once
        named = zeros(Spec(dtypes.bool, input.device, whole._spec.shape))
        p.where(p.put(named, named.new_ones(()), index, **params), value, whole, out=whole)
    else:
        p.put(whole, value, index, out=whole, **params)
    return input


@op(out=False)
@with_numpy_names
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`index_fill_` on a copy."""
    return index_fill_(clone(input), dim, index, value)


@method
@shortcut
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Write, or with `accumulate` add, the elements of `source` where `take` would read."""
    if index.numel() != source.numel():
        raise IndexError(f"put: there are {index.numel()} indices for {source.numel()} values")
    dense = contiguous(input)
    flat = dense.flatten()
    p.put(flat, source.flatten(), index.flatten(), axes=(0,), at=0, wraps=True, name="put", adds=accumulate, out=flat)
    return _written("put", dense, input, input)


@op(out=False)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put_` on a copy."""
    return put_(clone(input), index, source, accumulate)


@fused(widen=False)
def _where_masked(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The elements of the source that are left over go to a spare place at the end."""
    size, count = input.numel(), min(input.numel(), source.numel())
    places, values = p.nonzero(mask.flatten(), count=count)[0], p.slice(source.flatten(), index=((0, count, 1),))
    padded = p.pad(input.flatten(), shape=(size + 1,), index=((0, size, 1),))
    written = p.put(padded, values, places, axes=(0,), at=0, wraps=True, name="masked_scatter", adds=False)
    return p.reshape(p.slice(written, index=((0, size, 1),)), shape=input._spec.shape)


@op(inplace=True, out=False)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source`, in row-major order, in the places where `mask` holds."""
    dtypes.require("masked_scatter's mask", mask.dtype, (dtypes.BOOLEAN,))
    dtypes.require_same("masked_scatter", input.dtype, source.dtype)
    shape = layout.broadcast("masked_scatter", input._spec.shape, mask._spec.shape)
    input, mask = (p.expand(x, shape=shape) for x in (input, mask))
    message = f"masked_scatter: the mask asks for {{}} elements, and the source has {source.numel()}"
    wanted = p.checked(total := mask.sum(), total <= source.numel(), message=message)
    return _where_masked(input, mask & (wanted > 0), source)
