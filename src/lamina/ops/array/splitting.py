"""Cutting a tensor into several views."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.views import existing_dim, narrow, view_op
from lamina.ops.registry import method, op, with_numpy_names


@op(out=False, is_method=False)
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into pieces of one size, the last perhaps smaller, or into pieces of the listed sizes."""
    size = tensor._spec.shape[dim := existing_dim("split", tensor, dim)]
    if isinstance(split_size_or_sections, Sequence):
        return p.split(tensor, sizes=layout.as_shape(split_size_or_sections), dim=dim)
    step = layout.as_size(split_size_or_sections)
    if step < 0 or (step == 0 and size > 0):
        raise ShapeError(f"split: pieces of size {step} cannot cover dimension {dim} with size {size}")
    whole = (size - 1) // step if size else 0
    return p.split(tensor, sizes=(*[step] * whole, size - whole * step), dim=dim)


@partial(method, name="split")
@shortcut
def _split(input: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into pieces of one size, the last perhaps smaller, or into pieces of the listed sizes."""
    return split(input, split_size, dim)


@view_op
@with_numpy_names
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut along `dim` into at most `chunks` pieces of one size, the last perhaps smaller."""
    if chunks < 1:
        raise ShapeError(f"chunk: expected at least one chunk, got {chunks}")
    size = input._spec.shape[existing_dim("chunk", input, dim)]
    step = (size + chunks - 1) // chunks
    # Listed where there are as many as were asked for, since their number then does not depend on a dynamic size.
    last = size - step * (chunks - 1)
    return split(input, [*[step] * (chunks - 1), last] if last > 0 or not size else step, dim)


@view_op
@with_numpy_names
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Every slice along `dim`, without that dimension."""
    dim = existing_dim("unbind", input, dim)
    return p.unbind(input, dim=dim) if input._spec.shape[dim] else ()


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
        starts = layout.as_shape(cuts)
    elif (count := layout.as_size(cuts)) < 1:
        raise ShapeError(f"tensor_split: expected at least one section, got {count}")
    else:
        starts = tuple([n * (size // count) + min(n, size % count) for n in range(1, count)])
    # As in PyTorch, each piece has a node of its own, so the hooks of an unused one are not called.
    parts = [range(size)[start:stop] for start, stop in pairwise([0, *starts, size])]
    return tuple([narrow(input, dim, part.start, len(part)) for part in parts])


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
