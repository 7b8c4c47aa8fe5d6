"""The rules of products with a sparse matrix. The derivative of each of the three is the other two."""

from __future__ import annotations

from typing import Any

from lamina.core import primitives as p
from lamina.core.primitive import Primitive
from lamina.core.tensor import Tensor
from lamina.ops.rules.batching import Marks, all_batched, batching, one_by_one
from lamina.ops.rules.define import jvp_rule, transposes


def _bilinear(op: Primitive) -> None:
    @jvp_rule(op)
    def _(result: Tensor, *arguments: Any, **params: Any) -> Tensor:
        (a, b, *indices), dots = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
        terms = [
            op(x, y, *indices, **params) for x, y in ((dots[0], b), (a, dots[1])) if x is not None and y is not None
        ]
        return terms[0] if len(terms) == 1 else p.add(*terms)


def _of_dense(ct: Tensor, dense: Tensor, values: Tensor, *indices: Tensor, dim: int, length: int | None) -> Tensor:
    return p.sparse_product(ct, values, *indices, dim=dim, length=dense._spec.shape[dim] if length is None else None)


def _of_values(ct: Tensor, dense: Tensor, values: Tensor, *indices: Tensor, dim: int, length: int | None) -> Tensor:
    if length is None:
        return p.sampled_product(dense, ct, *indices, dim=dim)
    return p.sampled_product(ct, dense.to(ct.dtype), *indices, dim=dim)


_bilinear(p.sparse_product)
_bilinear(p.sampled_product)
transposes(p.sparse_product, _of_dense, _of_values)
transposes(
    p.sampled_product,
    lambda ct, x, y, *indices, dim: p.sparse_product(y, ct, *indices, dim=dim, length=x._spec.shape[dim]),
    lambda ct, x, y, *indices, dim: p.sparse_product(x, ct, *indices, dim=dim, length=None),
)


def _batch(primitive: Primitive, operands: list[Tensor], is_batched: Marks, dim: int, **params: Any) -> Tensor:
    if any(is_batched[3:]):  # the matrices of a batch share their starts
        return one_by_one(primitive, operands, is_batched, dim=dim, **params)
    return primitive(*all_batched(operands[:3], is_batched[:3]), *operands[3:], dim=dim + 1, **params)


batching(_batch, p.sparse_product, p.sampled_product)
