"""Flips, rolls, repeats, tiles and grids, and NumPy's ways to stack tensors."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.spec import Size, common_device
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import clone, contiguous, converted
from lamina.ops.array.creation import empty, tensor
from lamina.ops.array.gathering import index_select
from lamina.ops.array.joining import cat, listed_tensors, stack
from lamina.ops.array.scattering import index_add
from lamina.ops.array.views import existing_dim, flatten, movedim, reshape, transpose, view_op
from lamina.ops.checks import require_values
from lamina.ops.promotion import promoted
from lamina.ops.registry import method, op, with_numpy_names

concat = concatenate = cat


@view_op
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """`transpose`."""
    return transpose(input, axis0, axis1)


swapdims, moveaxis = method(transpose, "swapdims"), method(movedim, "moveaxis")


@view_op
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector, which is a view if it can be."""
    return flatten(contiguous(input))


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    given = [layout.as_shape([shape]) for shape in shapes]
    if any(size < 0 for shape in given for size in shape):
        raise ValueError(f"broadcast_shapes: a size cannot be negative, got {given}")
    return Size(layout.broadcast("broadcast_shapes", *given))


@method
@shortcut
def sum_to_size(input: Tensor, *sizes: int | Sequence[int], size: Sequence[int] | None = None) -> Tensor:
    """Sum over the dimensions along which a tensor of this size would broadcast to the input's."""
    shape, old = layout.as_shape(sizes if size is None else size), input._spec.shape
    new = len(old) - len(shape)
    if new < 0 or any(wanted not in (1, own) for wanted, own in zip(shape, old[new:])):
        raise ShapeError(f"sum_to_size: {shape} does not broadcast to {old}")
    dims = [dim for dim, own in enumerate(old) if dim < new or shape[dim - new] != own]
    return reshape(input.sum(dims, keepdim=True), shape) if dims or not shape else input


def _unpacked(name: str, tensors: Sequence[Any]) -> list[Tensor]:
    """The tensors of `f(a, b)` or of `f([a, b])`."""
    return listed_tensors(name, tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors)


def _with_rank(name: str, rank: int, tensors: Sequence[Any], padded: Callable[[Shape], Shape]) -> Any:
    if not tensors or (len(tensors) == 1 and isinstance(tensors[0], tuple | list) and not tensors[0]):
        return ()
    results = [x if x.ndim >= rank else p.reshape(x, shape=padded(x._spec.shape)) for x in _unpacked(name, tensors)]
    return results[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else tuple(results)


@shortcut
def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, with a number as a vector."""
    return _with_rank("atleast_1d", 1, tensors, lambda shape: (1,))


@shortcut
def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, with a number or a vector as a row."""
    return _with_rank("atleast_2d", 2, tensors, lambda shape: (1, 1, *shape)[-2:])


@shortcut
def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, with what `atleast_2d` would make a matrix given a last dimension of size 1."""
    return _with_rank("atleast_3d", 3, tensors, lambda shape: (1, 1, *shape, 1)[-3:])


@op(is_method=False)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join side by side: vectors end to end, and others along the second dimension."""
    parts = atleast_1d(listed_tensors("hstack", tensors))
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


@op(is_method=False)
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the first dimension, with vectors as rows."""
    return cat(atleast_2d(listed_tensors("vstack", tensors)))


row_stack = vstack


@op(is_method=False)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the third dimension, after `atleast_3d`."""
    return cat(atleast_3d(listed_tensors("dstack", tensors)), 2)


@op(is_method=False)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the second dimension, with vectors as columns."""
    return cat([x if x.ndim > 1 else reshape(x, x.numel(), 1) for x in listed_tensors("column_stack", tensors)], 1)


@shortcut
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these blocks down its diagonal, and zeros elsewhere. A vector is a row."""
    if not tensors:
        return empty(1, 0)
    blocks = atleast_2d(promoted(*listed_tensors("block_diag", tensors)))
    if any(x.ndim > 2 for x in blocks):
        raise ShapeError(f"block_diag: expected at most 2 dimensions, got shapes {[x._spec.shape for x in tensors]}")
    *starts, width = itertools.accumulate([x.shape[1] for x in blocks], initial=0)
    return cat(
        [
            p.pad(x, shape=(len(x), width), index=((0, len(x), 1), (start, x.shape[1], 1)))
            for x, start in zip(blocks, starts)
        ]
    )


@view_op
def tile(input: Tensor, *counts: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """`repeat`, where leading dimensions without a count have one copy."""
    repeats = layout.as_shape(counts if dims is None else dims)
    return repeat(input, (1,) * (input.ndim - len(repeats)) + repeats)


def _flipped(name: str, input: Tensor, dim: int) -> Tensor:
    if input.ndim <= dim:
        raise ShapeError(f"{name}: expected at least {dim + 1} dimensions, got shape {input._spec.shape}")
    return flip(input, dim)


@view_op
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return _flipped("flipud", input, 0)


@view_op
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return _flipped("fliplr", input, 1)


@view_op
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by `k` right angles, from the first of two dimensions towards the second."""
    rank = input.ndim
    if len(dims) != 2 or not all(-rank <= dim < rank for dim in dims) or (dims[0] - dims[1]) % rank == 0:
        raise ShapeError(f"rot90: expected two different dimensions of shape {input._spec.shape}, got {dims}")
    turns = layout.as_size(k) % 4
    if turns % 2:
        return transpose(flip(input, dims[1] if turns == 1 else dims[0]), *dims)
    return (
        flip(input, dims) if turns else p.fill(input, dtype=input.dtype, shape=input._spec.shape, device=input.device)
    )


@shortcut
def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    """Views of vectors on the grid that they span, one dimension each. With "xy", the first two swap dimensions."""
    vectors = _unpacked("meshgrid", tensors)
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    if any(x.ndim > 1 for x in vectors):
        raise ShapeError(f"meshgrid: expected numbers or vectors, got shapes {[x._spec.shape for x in vectors]}")
    dtypes.require_same("meshgrid", *[x.dtype for x in vectors])
    common_device("meshgrid", [x._spec for x in vectors])
    dims = list(range(len(vectors)))
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    shape = tuple([vectors[dim].numel() for dim in dims])
    lines = [reshape(x, layout.replace_at([1] * len(dims), dim, x.numel())) for x, dim in zip(vectors, dims)]
    return tuple([p.expand(line, shape=shape) for line in lines])


@shortcut
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from every vector."""
    if any(x.ndim != 1 for x in listed_tensors("cartesian_prod", tensors)):
        raise ShapeError(f"cartesian_prod: expected vectors, got shapes {[x._spec.shape for x in tensors]}")
    return tensors[0] if len(tensors) == 1 else flatten(stack(meshgrid(tensors), -1), 0, -2)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` of a vector's elements, in the order of `itertools`."""
    if input.ndim != 1 or r < 0:
        raise ShapeError(f"combinations: expected a vector and r >= 0, got shape {input._spec.shape} and r={r}")
    if not r:
        return clone(input[:0])
    n, gap = len(input), int(not with_replacement)
    chosen = np.arange(max(n - gap * (r - 1), 0))[:, None]
    for left in reversed(range(r - 1)):  # each row goes on in every way that leaves room for the rest
        counts = n - gap * (left + 1) - chosen[:, -1]
        following = np.arange(counts.sum()) + np.repeat(chosen[:, -1] + gap + counts - counts.cumsum(), counts)
        chosen = np.column_stack([np.repeat(chosen, counts, 0), following])
    return input[tensor(chosen, device=input.device)]


@op(out=False)
def flip(input: Tensor, *order: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the elements reversed along some dimensions."""
    flipped = layout.wrap_dims("flip", layout.as_shape(order if dims is None else dims), input.ndim)
    index = [
        (size - 1, size, -1) if dim in flipped and size else (0, size, 1) for dim, size in enumerate(input._spec.shape)
    ]
    return p.convert(p.slice(input, index=tuple(index)), dtype=input.dtype)


@op(out=False)
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """A copy with the elements moved on along `dims`, or in row-major order; those that leave come back in front."""
    if dims is None or dims in ((), []):
        return p.reshape(roll(input.flatten(), shifts, 0), shape=input._spec.shape)
    steps, axes = layout.as_shape([shifts]), layout.as_shape([dims])
    if len(steps) != len(axes):
        raise ShapeError(f"roll: shifts {shifts} and dims {dims} are not as many")
    for step, dim in zip(steps, axes):
        size = input._spec.shape[dim := existing_dim("roll", input, dim)]
        moved = step % size if size else 0
        input = cat(p.split(input, sizes=(size - moved, moved), dim=dim)[::-1], dim)
    return input


@method
@shortcut
def repeat(input: Tensor, *counts: int | Sequence[int], repeats: Sequence[int] | None = None) -> Tensor:
    """Copies of the whole tensor, this many along each dimension."""
    times = layout.as_shape(counts if repeats is None else repeats)
    if len(times) < input.ndim or any(count < 0 for count in times):
        raise ShapeError(f"repeat of {input._spec.shape} by {times}: expected a count for every dimension")
    sizes = (1,) * (len(times) - input.ndim) + input._spec.shape
    spaced = p.reshape(input, shape=tuple([n for size in sizes for n in (1, size)]))
    copies = p.fill(
        spaced, dtype=input.dtype, shape=tuple([n for pair in zip(times, sizes) for n in pair]), device=input.device
    )
    return p.reshape(copies, shape=tuple([count * size for count, size in zip(times, sizes)]))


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
