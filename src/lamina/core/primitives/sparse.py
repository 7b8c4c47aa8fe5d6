"""Products with a sparse matrix that is given by rows. Resizing, sampling and bags of embeddings are such products.

Each entry of the matrix has a column and a value, and one whose column is out of range is passed over. Without
`starts`, those have the shape (*batch, rows, entries). With it they have the shape (*batch, entries), and row r has the
entries from `starts[r]` to `starts[r + 1]`. The batch is the first dimensions of the dense operands.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.core import dtypes, layout
from lamina.core.dtypes import FLOATING, INTEGER
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.graphs.schedule import following
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive, primitive
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec


def batch_rank(columns: Spec, starts: Sequence[Any]) -> int:
    return len(columns.shape) - (1 if starts else 2)


def _rows(dense: Spec, sums: Spec, columns: Spec, starts: Sequence[Spec], dim: int) -> int:
    """The number of rows, once the operands are checked."""
    for index in (columns, *starts):
        dtypes.require("a sparse matrix's index", index.dtype, (INTEGER,))
    dtypes.require("a sparse product", sums.dtype, (INTEGER, FLOATING))
    if sums.dtype.itemsize < 4 or dtypes.promote_types(dense.dtype, sums.dtype) is not sums.dtype:
        raise DTypeError(f"a sparse product cannot sum values of {dense.dtype} in {sums.dtype}")
    if not 0 <= (rank := batch_rank(columns, starts)) <= dim or columns.shape[:rank] != dense.shape[:rank]:
        raise ShapeError(f"sparse matrices of shape {columns.shape} do not line up with {dense.shape} along {dim}")
    return starts[0].shape[0] - 1 if starts else columns.shape[-2]


def _sparse_product(dense: Spec, values: Spec, columns: Spec, *starts: Spec, dim: int, length: int | None) -> Type:
    """The matrix times each line along `dim`, in the values' dtype. Given its `length`, the transpose's product."""
    rows = _rows(dense, values, columns, starts, dim)
    if values.shape != columns.shape or (length is not None and dense.shape[dim] != rows):
        raise ShapeError(f"values of shape {values.shape} do not fit columns of {columns.shape} and {dense.shape}")
    return values.dtype, layout.replace_at(dense.shape, dim, rows if length is None else length)


class _SparseProduct(Primitive):
    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        return following(shape, operands[:1])


sparse_product = _SparseProduct("sparse_product", _sparse_product)


@primitive
def sampled_product(by_column: Spec, by_row: Spec, columns: Spec, *starts: Spec, dim: int) -> Type:
    """For each entry, the sum over all lines of its column's element times its row's. That is the values' gradient."""
    if by_row.shape != layout.replace_at(by_column.shape, dim, _rows(by_column, by_row, columns, starts, dim)):
        raise ShapeError(f"tensors of shapes {by_column.shape} and {by_row.shape} do not fit {columns.shape}")
    return by_row.dtype, columns.shape
