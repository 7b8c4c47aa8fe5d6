"""Products with packed weights, and their derivatives in the input."""

from __future__ import annotations

import math
from typing import Any

from lamina.core import dtypes, rules
from lamina.core import primitives as p
from lamina.core.block_formats import BlockFormat
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.rules.batching import one_by_one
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


def _batch(operands: list[Tensor], is_batched: list[bool], **params: Any) -> Tensor:
    if len(operands) > 2 or is_batched[1]:
        return one_by_one(p.quantized_matmul, operands, is_batched, **params)
    return p.quantized_matmul(operands[0].flatten(0, 1), operands[1], **params).unflatten(0, operands[0].shape[:2])


rules.batching[p.quantized_matmul] = _batch


def quantized_linear(x: Tensor, packed: Tensor, format: BlockFormat, features: int) -> Tensor:
    """`x @ weight.T`, computed in float32 and given in the dtype of `x`."""
    shape, dtype = x._spec.shape, x._spec.dtype
    if len(shape) == 2 and dtype is dtypes.float32:
        return p.quantized_matmul(x, packed, format=format, features=features)
    dtypes.require("quantized_matmul", dtype, (dtypes.FLOATING,))
    if not shape:
        raise ShapeError("quantized_matmul: the input needs at least one dimension")
    rows = converted(x, dtypes.float32).reshape(math.prod(shape[:-1]), shape[-1])
    return converted(quantized_linear(rows, packed, format, features), dtype).reshape(*shape[:-1], features)
