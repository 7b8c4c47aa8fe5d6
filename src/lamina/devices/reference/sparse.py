"""Products with a sparse matrix, entry by entry."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.core import primitives as p
from lamina.core.memory.numpy_views import Array
from lamina.core.primitive import Primitive


def _entries(columns: Array, starts: tuple[Array, ...], length: int) -> tuple[tuple[Array, ...], ...]:
    """For the entries that count: their indices in the matrices, and with their batch, their columns and their rows."""
    index = np.nonzero((columns >= 0) & (columns < length))
    if not starts:
        return index, (*index[:-2], columns[index]), index[:-1]
    rows = np.searchsorted(starts[0], index[-1], "right") - 1
    is_in_a_row = (rows >= 0) & (rows < len(starts[0]) - 1)
    index = tuple([x[is_in_a_row] for x in index])
    return index, (*index[:-1], columns[index]), (*index[:-1], rows[is_in_a_row])


def _wide(x: Array, like: Array) -> Array:
    return x.astype(np.int64 if like.dtype.kind == "i" else np.float64)


def _sparse_product(dense: Array, values: Array, columns: Array, *starts: Array, dim: int, length: int | None) -> Array:
    index, by_column, by_row = _entries(columns, starts, dense.shape[dim] if length is None else length)
    source, target = (by_column, by_row) if length is None else (by_row, by_column)
    if length is None:
        length = len(starts[0]) - 1 if starts else columns.shape[-2]
    lines = np.moveaxis(_wide(dense, values), dim, rank := len(source) - 1)
    result = np.zeros((*lines.shape[:rank], length, *lines.shape[rank + 1 :]), lines.dtype)
    np.add.at(result, target, lines[source] * values[index].reshape(-1, *[1] * (lines.ndim - rank - 1)))
    return np.moveaxis(result, rank, dim)


def _sampled_product(x: Array, y: Array, columns: Array, *starts: Array, dim: int) -> Array:
    index, by_column, by_row = _entries(columns, starts, x.shape[dim])
    a, b = (np.moveaxis(_wide(each, y), dim, len(by_row) - 1) for each in (x, y))
    terms, result = a[by_column] * b[by_row], np.zeros(columns.shape, a.dtype)
    result[index] = terms.sum(tuple(range(1, terms.ndim)))
    return result


RULES: dict[Primitive, Callable[..., Any]] = {p.sparse_product: _sparse_product, p.sampled_product: _sampled_product}
