"""Reading elements at indices that tensors hold."""

from __future__ import annotations

from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.primitives.indexing import along
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import contiguous, converted, to
from lamina.ops.array.views import existing_dim
from lamina.ops.checks import require_values
from lamina.ops.registry import op


def take_along(name: str, input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`gather`, with an index that has the input's sizes in every other dimension."""
    return p.take(input, index, **along(dim, name))


def corner_of(name: str, input: Tensor, index: Tensor, whole_dim: int | None) -> Tensor:
    """The part of `input` that an index lines up with."""
    sizes = list(zip(input._spec.shape, index._spec.shape))
    if input.ndim != index.ndim or any(own < wanted for dim, (own, wanted) in enumerate(sizes) if dim != whole_dim):
        raise ShapeError(
            f"{name}: an index of shape {index._spec.shape} does not fit a tensor of shape {input._spec.shape}"
        )
    shape = tuple([own if dim == whole_dim else wanted for dim, (own, wanted) in enumerate(sizes)])
    return input if shape == input._spec.shape else p.slice(input, index=tuple([(0, size, 1) for size in shape]))


def with_a_dim(x: Tensor) -> Tensor:
    return x if x.ndim else p.reshape(x, shape=(1,))


@op
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """`result[i][j] = input[index[i][j]][j]` for `dim` 0, and likewise for the others."""
    if sparse_grad:
        raise NotImplementedError("gather: Lamina lacks sparse gradients")
    dim, lined_up = layout.wrap_dim("gather", dim, input.ndim), with_a_dim(index)
    if 0 in index._spec.shape:  # an index without elements fits any tensor
        return p.reshape(input.flatten()[:0].clone(), shape=index._spec.shape)
    result = take_along("gather", corner_of("gather", with_a_dim(input), lined_up, dim), dim, lined_up)
    return result if index.ndim else p.reshape(result, shape=())


def along_one(name: str, input: Tensor, dim: int, index: Tensor) -> dict[str, Any]:
    if index.ndim > 1:
        raise IndexError(f"{name}: the index must be a vector, not of shape {index._spec.shape}")
    dim = layout.wrap_dim(name, dim, input.ndim)
    return {"axes": (dim,), "at": dim, "wraps": False, "name": name}


@op
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    result = p.take(with_a_dim(input), with_a_dim(index), **along_one("index_select", input, dim, index))
    return result if input.ndim else p.reshape(result, shape=())


@op
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at some row-major positions, in the shape of those."""
    return p.take(input.flatten(), index, axes=(0,), at=0, wraps=True, name="take")


@op
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, where the other dimensions broadcast. Without `dim`, both tensors are flattened."""
    if dim is None:
        input, indices, dim = input.flatten(), indices.flatten(), 0
    if input.ndim != indices.ndim:
        raise ShapeError(f"take_along_dim: shapes {input._spec.shape} and {indices._spec.shape} differ in rank")
    dim = existing_dim("take_along_dim", input, dim)
    shape = layout.broadcast("take_along_dim", *[layout.replace_at(x._spec.shape, dim, 1) for x in (input, indices)])
    source, index = (p.expand(x, shape=layout.replace_at(shape, dim, x._spec.shape[dim])) for x in (input, indices))
    return p.take(source, index, axes=(dim,), at=None, wraps=True, name="take_along_dim")


def count_of(name: str, mask: Tensor) -> int:
    """How many elements of a boolean tensor hold.

    An op that reads this has no shortcut. So what it does afterwards is a function of the count that has one.
    """
    require_values(name, mask)
    return mask.sum().item()


def coordinates(mask: Tensor, count: int) -> tuple[Tensor, ...]:
    """For each dimension, the indices of the `count` places where a mask holds. One without dimensions has one."""
    return p.unbind(p.nonzero(with_a_dim(mask), count=count), dim=0)


@shortcut
def _nonzero(mask: Tensor, count: int, as_tuple: bool) -> Any:
    return coordinates(mask, count) if as_tuple else p.nonzero(with_a_dim(mask), count=count)[: mask.ndim].T


@op
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements other than zero: a row for each, or a vector for each dimension."""
    mask = converted(input, dtypes.bool)
    return _nonzero(mask, count_of("nonzero", mask), as_tuple)


@op(out=False)
def argwhere(input: Tensor) -> Tensor:
    """A row of indices for each element other than zero."""
    return nonzero(input)


@op
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut or filled up to `size` rows, so that no shape depends on values."""
    if size < 0:
        raise ShapeError(f"nonzero_static: the size cannot be negative, got {size}")
    rows = p.nonzero(with_a_dim(converted(input, dtypes.bool)), count=layout.as_size(size))[: input.ndim].T
    return contiguous(rows if fill_value == -1 else p.where(rows < 0, fill_value, rows))


def with_flat_mask(input: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """If the dimensions that a mask covers can be viewed as one, then one index does for them all."""
    if mask.ndim > 1 and type(input) is Tensor and input._spec.is_row_major:
        return input.flatten(0, mask.ndim - 1), mask.flatten()
    return input, mask


@shortcut
def selected(input: Tensor, mask: Tensor, count: int) -> Tensor:
    """`input[mask]`, for a mask of the first dimensions that holds in `count` places."""
    mask = to(mask, input.device)
    input, mask = with_flat_mask(input, mask) if mask.ndim else (input[None], mask[None])
    return p.take(input, *coordinates(mask, count), axes=tuple(range(mask.ndim)), at=0, wraps=True, name="index")


@op
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The elements where `mask` holds, as a vector."""
    dtypes.require("masked_select's mask", mask.dtype, (dtypes.BOOLEAN,))
    if input._spec.shape != mask._spec.shape:
        shape = layout.broadcast("masked_select", input._spec.shape, mask._spec.shape)
        input, mask = p.expand(input, shape=shape), p.expand(mask, shape=shape)
    return selected(input, mask, count_of("masked_select", mask))
