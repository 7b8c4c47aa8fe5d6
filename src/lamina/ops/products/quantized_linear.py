"""Products with packed weights, and their derivatives in the input."""

from __future__ import annotations

import math

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.block_formats import BlockFormat
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted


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
