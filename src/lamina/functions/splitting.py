"""More ways to cut a tensor into views, under NumPy's names."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Tensor
from lamina.functions.registry import op, with_numpy_names
from lamina.functions.views import chunk, existing_dim, narrow, split, view_op


@view_op
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into pieces of the listed sizes."""
    return split(input, tuple(split_sizes), dim)


@view_op
def unsafe_split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """`split_with_sizes`. Writes to the pieces are tracked all the same."""
    return split_with_sizes(input, split_sizes, dim)


@view_op
def unsafe_split(input: Tensor, split_size: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split`. Writes to the pieces are tracked all the same."""
    return split(input, split_size, dim)


@view_op
def unsafe_chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`chunk`. Writes to the pieces are tracked all the same."""
    return chunk(input, chunks, dim)


@op(out=False)
@with_numpy_names
def tensor_split(
    input: Tensor,
    indices_or_sections: int | Sequence[int] | Tensor | None = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """Cut along `dim` before each of some indices, or into a number of pieces whose sizes differ by one at most."""
    size = input._spec.shape[dim := existing_dim("tensor_split", input, dim)]
    cuts = next((x for x in (indices_or_sections, sections, indices) if x is not None), None)
    if isinstance(cuts, Tensor):
        if cuts.dtype is not dtypes.int64 or cuts.ndim > 1:
            raise DTypeError(f"tensor_split: expected an int64 number or vector to cut at, got {cuts._spec}")
        cuts = cuts.tolist()
    if isinstance(cuts, Sequence):
        parts = [range(size)[start:stop] for start, stop in pairwise([0, *layout.as_shape(cuts), size])]
        return tuple([narrow(input, dim, part.start, len(part)) for part in parts])
    if (count := layout.as_size(cuts)) < 1:
        raise ShapeError(f"tensor_split: expected at least one section, got {count}")
    least, larger = divmod(size, count)
    return p.split(input, sizes=(least + 1,) * larger + (least,) * (count - larger), dim=dim)


def _split_evenly(name: str, input: Tensor, cuts: int | Sequence[int], dim: int, rank: int) -> tuple[Tensor, ...]:
    if input.ndim < rank:
        raise ShapeError(f"{name}: expected at least {rank} dimensions, got shape {input._spec.shape}")
    if isinstance(cuts, int) and (not cuts or input._spec.shape[dim] % cuts):
        raise ShapeError(f"{name}: dimension {dim} of shape {input._spec.shape} does not divide into {cuts} sections")
    return tensor_split(input, cuts, dim)


@view_op
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` of the rows. Sections must be equal."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, rank=2)


@view_op
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` of the columns, or of a vector. Sections must be equal."""
    return _split_evenly("hsplit", input, indices_or_sections, 1 if input.ndim > 1 else 0, rank=1)


@view_op
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`tensor_split` of the third dimension. Sections must be equal."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, rank=3)
