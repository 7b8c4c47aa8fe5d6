"""The rules of products with packed weights, which have a derivative in the input alone."""

from __future__ import annotations

from typing import Any

from lamina.core import primitives as p
from lamina.core.block_formats import BlockFormat
from lamina.core.primitive import Primitive
from lamina.core.tensor import Tensor
from lamina.ops.rules.batching import (
    Marks,
    batching,
    one_by_one,
)
from lamina.ops.rules.define import partials, transposes

# Backward dequantizes this many weights at a time.
_SLAB = 1 << 22


def _transpose(cotangent: Tensor, x: Tensor, packed: Tensor, *, format: BlockFormat, features: int) -> Tensor:
    rows, step = p.positions(shape=(features,), device=packed.device), max(_SLAB // (packed.shape[1] * format.size), 1)
    parts = (
        cotangent[:, first : first + step] @ p.dequantize(packed, rows[first : first + step], format=format)
        for first in range(0, features, step)
    )
    return sum(parts, next(parts))


# The rounding of the input counts as the identity.
partials(p.quantized_matmul, lambda y, x, packed, dot, **params: p.quantized_matmul(dot, packed, **params), None)
transposes(p.quantized_matmul, _transpose, None)


def _batch(op: Primitive, operands: list[Tensor], is_batched: Marks, **params: Any) -> Tensor:
    if len(operands) > 2 or is_batched[1]:
        return one_by_one(op, operands, is_batched, **params)
    return op(operands[0].flatten(0, 1), operands[1], **params).unflatten(0, operands[0].shape[:2])


batching(_batch, p.quantized_matmul)
batching(one_by_one, p.dequantize, p.int8_linear, p.int8_convolution)
