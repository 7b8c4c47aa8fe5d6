"""Diagonals and triangles: reading them, and making matrices from them."""

from __future__ import annotations

from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import clone, contiguous
from lamina.ops.array.views import flatten, movedim
from lamina.ops.registry import method, op
from lamina.transforms.staging.fused import fused


def _two_dims(name: str, dim1: int, dim2: int, rank: int) -> tuple[int, int]:
    first, second = (layout.wrap_dim(name, dim, rank) for dim in (dim1, dim2))
    if first == second:
        raise ShapeError(f"{name}: dim1={dim1} and dim2={dim2} are the same one of {rank} dimensions")
    return first, second


@op(out=False)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of two dimensions, as a new last one. A positive `offset` is above the main diagonal."""
    dims, offset = _two_dims("diagonal", dim1, dim2, input.ndim), layout.as_size(offset)
    matrices = input if dims == (input.ndim - 2, input.ndim - 1) else movedim(input, dims, (-2, -1))
    *batch, rows, columns = matrices._spec.shape
    if offset or rows != columns:
        top, left = max(-offset, 0), max(offset, 0)
        size = max(min(rows - top, columns - left), 0)
        square = [(start if size else 0, size, 1) for start in (top, left)]
        matrices = p.slice(matrices, index=(*[(0, n, 1) for n in batch], *square))
    return p.diagonal(matrices)


def offsets(x: Tensor) -> Any:
    """For each element of a matrix, its column less its row."""
    rows, columns = x._spec.shape[-2:]
    return p.positions(shape=(columns,), device=x.device) - p.positions(shape=(rows, 1), device=x.device)


@fused(widen=False)
def on_diagonal(values: Tensor) -> Tensor:
    *batch, size = values._spec.shape
    rows, columns = (p.positions(shape=shape, device=values.device) for shape in ((size, 1), (size,)))
    return p.where(p.eq(rows, columns), p.reshape(values, shape=(*batch, 1, size)), False)


@fused(widen=False)
def _diag_embed(input: Tensor, offset: int) -> Tensor:
    *batch, size = input._spec.shape
    if not offset:
        return on_diagonal(input)
    index = (*[(0, n, 1) for n in batch], (max(-offset, 0), size, 1), (max(offset, 0), size, 1))
    return p.pad(on_diagonal(input), shape=(*batch, *[size + abs(offset)] * 2), index=index)


@op(out=False)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices in `dim1` and `dim2`, with the last dimension of `input` on a diagonal and zeros elsewhere."""
    dims = _two_dims("diag_embed", dim1, dim2, input.ndim + 1)
    matrices = _diag_embed(input, layout.as_size(offset))
    return matrices if dims == (input.ndim - 1, input.ndim) else movedim(matrices, (-2, -1), dims).contiguous()


@op
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix with a vector on one of its diagonals, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"diag: expected a vector or a matrix, got shape {input._spec.shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else clone(input.diagonal(diagonal))


@op(out=False)
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A matrix with all the elements on one of its diagonals."""
    return diag_embed(flatten(input), offset)


@method
@shortcut
@in_full_precision
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise ShapeError(f"trace: expected a matrix, got shape {input._spec.shape}")
    return diagonal(input).sum()


@method
@shortcut
def fill_diagonal_(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Overwrite the elements whose indices are all equal. With `wrap`, a tall matrix starts over after a row's gap."""
    if input.ndim < 2 or (input.ndim > 2 and input.shape[1:] != input.shape[:-1]):
        raise ShapeError(f"fill_diagonal_: expected a matrix or equal sizes, got shape {input._spec.shape}")
    for part in input.split(input.shape[1] + 1) if wrap else [input]:
        while part.ndim > 1:
            part = diagonal(part)
        part.fill_(fill_value)
    return input


@fused(widen=False)
def _triangle(input: Tensor, diagonal: Tensor | int, is_upper: bool) -> Tensor:
    if input.ndim < 2:
        raise ShapeError(
            f"{'triu' if is_upper else 'tril'}: expected at least 2 dimensions, got shape {input._spec.shape}"
        )
    offset = offsets(input)
    return p.where(offset >= diagonal if is_upper else offset <= diagonal, input, False)


@op(inplace=True)
def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Zero what lies above a diagonal of the last two dimensions."""
    return _triangle(contiguous(input) if out is None else input, diagonal, False, out=out)


@op(inplace=True)
def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Zero what lies below a diagonal of the last two dimensions."""
    return _triangle(contiguous(input) if out is None else input, diagonal, True, out=out)
