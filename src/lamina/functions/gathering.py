"""Reading and writing elements at indices that tensors hold."""

from __future__ import annotations

import math
from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.autodiff.rules import linear
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dispatch import overwrite
from lamina.core.errors import ShapeError
from lamina.core.spec import Spec
from lamina.core.tensor import Operand, Tensor
from lamina.functions.conversion import contiguous, converted, require_values
from lamina.functions.registry import op


def _untake(cotangent: Tensor, source: Tensor, *indices: Tensor, **params: Any) -> Tensor:
    return p.put(zeros(source._spec), cotangent, *indices, adds=True, **params)


def _unput_base(cotangent: Tensor, base: Tensor, values: Tensor, *indices: Tensor, adds: bool, **params: Any) -> Tensor:
    return (
        cotangent
        if adds
        else p.put(cotangent, zeros(Spec(base.dtype, base.device, ())), *indices, adds=False, **params)
    )


linear(p.take, _untake)
linear(p.put, _unput_base, lambda ct, base, values, *indices, adds, **params: p.take(ct, *indices, **params))


def take_along(name: str, input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`gather`, with an index that has the input's sizes in every other dimension."""
    return p.take(input, index, axes=(dim,), at=None, wraps=False, name=name)


def _corner(name: str, input: Tensor, index: Tensor, whole_dim: int | None) -> Tensor:
    """The part of `input` that an index lines up with."""
    sizes = list(zip(input._spec.shape, index._spec.shape))
    if input.ndim != index.ndim or any(own < wanted for dim, (own, wanted) in enumerate(sizes) if dim != whole_dim):
        raise ShapeError(
            f"{name}: an index of shape {index._spec.shape} does not fit a tensor of shape {input._spec.shape}"
        )
    shape = tuple([own if dim == whole_dim else wanted for dim, (own, wanted) in enumerate(sizes)])
    return input if shape == input._spec.shape else p.slice(input, index=tuple([(0, size, 1) for size in shape]))


def _at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else p.reshape(x, shape=(1,))


@op
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`result[i][j] = input[index[i][j]][j]` for `dim` 0, and likewise for the others."""
    dim, lined_up = layout.wrap_dim("gather", dim, input.ndim), _at_least_1d(index)
    result = take_along("gather", _corner("gather", _at_least_1d(input), lined_up, dim), dim, lined_up)
    return result if index.ndim else p.reshape(result, shape=())


def _scatter(name: str, input: Tensor, dim: int, index: Tensor, src: Operand, adds: bool, out: Tensor | None) -> Tensor:
    params = {"axes": (layout.wrap_dim(name, dim, input.ndim),), "at": None, "wraps": False, "name": name, "adds": adds}
    index = _at_least_1d(index)
    if isinstance(src, Tensor):
        values = _corner(name, _at_least_1d(src), index, None)
    else:
        values = p.fill(src, dtype=input.dtype, shape=(), device=input.device)
    if _corner(name, _at_least_1d(input), index, *params["axes"]) is input:  # type: ignore[misc]
        return p.put(input, values, index, out=out, **params)
    result = input if out is input else input.clone()
    corner = _corner(name, _at_least_1d(result), index, *params["axes"])  # type: ignore[misc]
    p.put(corner, values, index, out=corner, **params)
    return result if out is None or out is input else overwrite(out, result)


@op(inplace=True)
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """A copy with `src`, or one `value`, written where `gather` would read."""
    return _scatter("scatter", input, dim, index, value if src is None else src, False, out)  # type: ignore[arg-type]


@op(inplace=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A copy with `src` added where `gather` would read."""
    return _scatter("scatter_add", input, dim, index, src, True, out)


def _along_one(name: str, input: Tensor, dim: int, index: Tensor) -> dict[str, Any]:
    if index.ndim > 1:
        raise IndexError(f"{name}: the index must be a vector, not of shape {index._spec.shape}")
    dim = layout.wrap_dim(name, dim, input.ndim)
    return {"axes": (dim,), "at": dim, "wraps": False, "name": name}


@op
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    result = p.take(_at_least_1d(input), _at_least_1d(index), **_along_one("index_select", input, dim, index))
    return result if input.ndim else p.reshape(result, shape=())


@op(inplace=True)
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """A copy with `alpha * source` added to the slices that `index_select` would read."""
    params, index = _along_one("index_add", input, dim, index), _at_least_1d(index)
    if _at_least_1d(source).shape != (shape := layout.replace_at(input._spec.shape, params["at"], index.shape[0])):
        raise ShapeError(f"index_add: expected a source of shape {shape}, got {source._spec.shape}")
    source = source if alpha == 1 else source * alpha
    if not input.ndim:
        return _scatter("index_add", input, 0, index, source, True, out)
    return p.put(input, source, index, adds=True, out=out, **params)


def flat_nonzero(mask: Tensor) -> Tensor:
    """The row-major positions where a boolean tensor holds. Each goes to its rank among them; the rest to a spare."""
    flat = p.reshape(mask, shape=(mask.numel(),))
    ranks = p.scan(converted(flat, dtypes.int64), dim=0, combine="sum")
    count = int(ranks[-1]) if len(flat) else 0
    room = zeros(Spec(dtypes.int64, mask.device, (count + 1,)))
    positions = p.positions(shape=flat._spec.shape, device=mask.device)
    found = p.put(room, positions, p.where(flat, ranks, 0), axes=(0,), at=0, wraps=False, name="nonzero", adds=False)
    return p.slice(found, index=((1, count, 1),))


def coordinates(mask: Tensor) -> tuple[Tensor, ...]:
    """For each dimension, the indices where a boolean tensor holds."""
    flat, shape = flat_nonzero(mask), mask._spec.shape
    if len(shape) < 2:
        return (flat,)
    return tuple([flat // (math.prod(shape[dim + 1 :]) or 1) % (size or 1) for dim, size in enumerate(shape)])


@op(out=False)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements other than zero: a row for each, or a vector for each dimension."""
    require_values("nonzero", input)
    found = coordinates(input != 0)
    if as_tuple:
        return found
    return contiguous(p.concatenate(*[x[:, None] for x in found], dim=1)[:, : input.ndim])


@op
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` holds, as a vector."""
    dtypes.require("masked_select's mask", mask.dtype, (dtypes.BOOLEAN,))
    require_values("masked_select", mask)
    shape = layout.broadcast("masked_select", input._spec.shape, mask._spec.shape)
    return _at_least_1d(p.expand(input, shape=shape))[_at_least_1d(p.expand(mask, shape=shape))]
