"""Functions whose work is to count out indices: repeats of elements, triangles, and positions in a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import DeviceLike, dtype_or, factory
from lamina.ops.array.gathering import index_select
from lamina.ops.array.ranges import arange
from lamina.ops.array.scattering import index_add
from lamina.ops.array.views import existing_dim
from lamina.ops.checks import require_values
from lamina.ops.registry import op, with_numpy_names


def owners(name: str, counts: Tensor, total: int | None = None) -> Tensor:
    """Each index of a vector as often as its count says. Their `total` is read from the values unless it is given."""
    dtypes.require(name, counts.dtype, (dtypes.INTEGER,))
    if counts.ndim != 1:
        raise ShapeError(f"{name}: expected a vector of counts, got shape {counts._spec.shape}")
    ends = p.checked(counts, counts >= 0, message=f"{name}: a count cannot be negative, got {{}}").cumsum(0)
    found = ends[-1:].sum()
    if total is None:
        require_values(name, counts)
        total = int(found)
    found = p.checked(found, found == total, message=f"{name}: the counts add up to {{}}, and not to {total}")
    # An element belongs to the run after all those that have ended.
    ended = index_add(ends.new_zeros(total + 1), 0, p.minimum(ends, found), ends.new_ones(()).expand_as(ends))
    return ended[:total].cumsum(0)


@op(out=False)
@with_numpy_names
def repeat_interleave(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each slice along `dim`, or each element, as many times over as `repeats` says.

    Given only a vector of counts, each of its indices that many times. `output_size` saves reading their sum.
    """
    if repeats is None:
        return converted(owners("repeat_interleave", input, output_size), input.dtype)
    if dim is None:
        input, dim = input.flatten(), 0
    shape = input._spec.shape
    size = shape[dim := existing_dim("repeat_interleave", input, dim)]
    if isinstance(repeats, Tensor):
        if repeats._spec.shape not in ((), (1,), (size,)):
            raise ShapeError(f"repeat_interleave: counts of shape {repeats._spec.shape} do not fit {size} slices")
        return index_select(input, dim, owners("repeat_interleave", repeats.expand(size), output_size))
    if (count := layout.as_size(repeats)) < 0 or output_size not in (None, size * count):
        raise ShapeError(f"repeat_interleave: cannot repeat {size} slices {count} times, with {output_size=}")
    spread = layout.replace_at(shape, dim, size, count)
    copies = p.fill(input.unsqueeze(dim + 1), dtype=input.dtype, shape=spread, device=input.device)
    return p.reshape(copies, shape=layout.replace_at(shape, dim, size * count))


def _elements_below(rows: int, columns: int, offset: int) -> int:
    """How many elements lie on and below a diagonal."""

    def in_first(count: int) -> int:
        side = min(max(count, 0), columns)
        return side * (side + 1) // 2 + max(count - columns, 0) * columns

    return in_first(rows + offset) - in_first(offset)


def _triangle(name: str, row: int, col: int, offset: int, dtype: DType | None, device: DeviceLike) -> Tensor:
    row, col, offset = layout.as_shape([row, col, offset - 1 if (is_upper := name == "triu_indices") else offset])
    if row < 0 or col < 0:
        raise ShapeError(f"{name}: a matrix cannot have a negative size: {(row, col)}")
    counts, total = (arange(row, device=device) + (offset + 1)).clamp(0, col), _elements_below(row, col, offset)
    if is_upper:
        counts, total = col - counts, row * col - total
    begins, rows = counts.cumsum(0) - counts, arange(row, device=device)
    origins = begins - (col - counts) if is_upper else begins  # where each row's first column is, or would be
    # Both indices are running sums. The column rises by one, and where a row begins, the row does and the column jumps.
    jumps = p.stack(rows.clamp(max=1), p.where(rows == 0, -1, origins.roll(1)) - origins, dim=0)
    steps = arange(2, device=device)[:, None].repeat(1, total + 1).index_add_(1, begins, jumps)
    return converted(steps[:, :total].cumsum(1), dtype_or(name, dtype, dtypes.int64))


@factory
def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """The rows, and under them the columns, of the elements that `tril` keeps."""
    return _triangle("tril_indices", row, col, offset, dtype, device)


@factory
def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """The rows, and under them the columns, of the elements that `triu` keeps."""
    return _triangle("triu_indices", row, col, offset, dtype, device)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """For each dimension of `shape`, the indices of some row-major positions, which wrap around."""
    if indices.dtype.category != dtypes.INTEGER:
        raise TypeError(f"unravel_index: expected integer indices, got {indices.dtype}")
    if min(sizes := layout.as_shape([shape]), default=0) < 0:
        raise ValueError(f"unravel_index: a size cannot be negative, got {sizes}")
    flat = indices.long() % math.prod(sizes)
    return tuple([flat // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes)])
