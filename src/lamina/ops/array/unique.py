"""The distinct elements or slices of a tensor."""

from __future__ import annotations

from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.gathering import coordinates, count_of, index_select
from lamina.ops.array.joining import cat
from lamina.ops.array.sorting import sort
from lamina.ops.array.views import existing_dim
from lamina.ops.chunking import by_rows
from lamina.ops.registry import op


def run_starts(x: Tensor) -> Tensor:
    """Whether each element differs from the one before it in the last dimension. The first does, and so does NaN."""
    return cat([x.new_ones(x[..., :1].shape, dtype=dtypes.bool), x[..., 1:] != x[..., :-1]], -1)


def _ranks(x: Tensor) -> Tensor:
    """How many distinct values of its row each element is at least as large as."""
    values, order = sort(x)
    return order.scatter(-1, order, run_starts(values).cumsum(-1))


def _keys(rows: Tensor) -> Tensor:
    """A number for each row of a matrix, such that they compare as the rows do, element by element.

    The ranks in two neighbouring columns make one number, so each round halves the columns.
    """
    columns, base = rows.T, len(rows) + 1
    while (count := len(columns)) > 1:
        ranks = by_rows("unique", _ranks, columns, 64)
        columns = cat([ranks[: count - 1 : 2] * base + ranks[1::2], ranks[count - count % 2 :]])
    return columns[0]


def _slices(name: str, input: Tensor, dim: int | None) -> tuple[Tensor, int]:
    """A view with what is to be compared along its first dimension, and where that came from."""
    source, axis = (input.flatten(), 0) if dim is None else (input, existing_dim(name, input, dim))
    return source.movedim(axis, 0), axis


@shortcut
def _runs(name: str, input: Tensor, dim: int | None, sorts: bool) -> tuple[Tensor, Tensor | None]:
    """Where each run of equal slices starts, and with `sorts` the order that makes those runs."""
    source, _ = _slices(name, input, dim)
    if (length := len(source)) and not source.numel():
        raise ShapeError(f"{name}: the slices of shape {input._spec.shape} along dimension {dim} have no elements")
    rows = source.detach().reshape(length, -1 if length else 1)
    if sorts:
        keys, order = sort(_keys(rows))
        return run_starts(keys), order
    return run_starts(rows[:, 0]) if rows.shape[1] == 1 else run_starts(rows.T).any(0), None


@shortcut
def _of_runs(
    input: Tensor, dim: int | None, is_start: Tensor, order: Any, count: int, with_inverse: bool, with_counts: bool
) -> Any:
    (source, axis), (starts,) = _slices("unique", input, dim), coordinates(is_start, count)
    results = [index_select(source, 0, starts if order is None else order[starts]).movedim(0, axis)]
    if with_inverse:
        runs = is_start.cumsum(0).sub_(1)
        inverse = runs if order is None else runs.scatter(0, order, runs)
        results.append(inverse.reshape(input.shape) if dim is None else inverse)
    if with_counts:
        results.append(starts.diff(append=starts.new_full((1,), len(source))))
    return tuple(results) if len(results) > 1 else results[0]


def _distinct(name: str, input: Tensor, dim: int | None, sorts: bool, with_inverse: bool, with_counts: bool) -> Any:
    is_start, order = _runs(name, input, dim, sorts)
    return _of_runs(input, dim, is_start, order, count_of(name, is_start), with_inverse, with_counts)


@op(out=False)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, always in order.

    With them may come the index among those of each element or slice of the input, and how often each appears.
    """
    return _distinct("unique", input, dim, True, return_inverse, return_counts)


@op(out=False)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """`unique`, which merges only neighbours that are equal, and keeps the order."""
    return _distinct("unique_consecutive", input, dim, False, return_inverse, return_counts)
