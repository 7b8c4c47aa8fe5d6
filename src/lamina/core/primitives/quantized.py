"""Primitives on packed weights, which may be quantized: reading rows of them, and multiplying by them."""

from __future__ import annotations

import math

from lamina.core import dtypes
from lamina.core.block_formats import PANEL, BlockFormat
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.primitive import primitive
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec


def require_dtype(name: str, spec: Spec, *allowed: dtypes.dtype) -> None:
    if spec.dtype not in allowed:
        raise DTypeError(f"{name}: expected {' or '.join(map(str, allowed))}, got {spec.dtype}")


def _columns(name: str, packed: Spec, format: BlockFormat) -> int:
    """Packed weights are bytes of shape (panels, blocks, bytes in one block of a panel)."""
    require_dtype(name, packed, dtypes.uint8)
    if len(packed.shape) != 3 or packed.shape[2] != PANEL * format.nbytes or 0 in packed.shape:
        raise ShapeError(f"{name}: bytes of shape {packed.shape} are no packed {format} matrix")
    return packed.shape[1] * format.size


@primitive
def dequantize(packed: Spec, rows: Spec, *, format: BlockFormat) -> Type:
    """The rows of a packed matrix that a vector of indices names. One that is out of range is NaN."""
    require_dtype("dequantize's rows", rows, dtypes.int64)
    return dtypes.float32, (rows.shape[0], _columns("dequantize", packed, format))


@primitive
def quantized_matmul(x: Spec, packed: Spec, *first_panels: Spec, format: BlockFormat, features: int) -> Type:
    """A matrix times the transpose of the first `features` rows of a packed one.

    Unless the format is a float, each block of `x` is first rounded to multiples of 1/127 of its largest magnitude.
    Given `first_panels`, each row of `x` takes the rows from its own panel on, and is NaN if there are too few.
    """
    require_dtype("quantized_matmul", x, dtypes.float32)
    columns = _columns("quantized_matmul", packed, format)
    if len(x.shape) != 2 or x.shape[1] != columns or features > PANEL * packed.shape[0]:
        raise ShapeError(f"quantized_matmul of {x.shape} with weight {(features, columns)}: the sizes do not match")
    for each in first_panels:
        require_dtype("quantized_matmul's choice", each, dtypes.int64)
        if each.shape != x.shape[:1]:
            raise ShapeError(f"quantized_matmul: {each.shape} choices for {x.shape[0]} rows")
    return dtypes.float32, (x.shape[0], features)


# Two neighbours among int8 weights add up to at most this, so that x86 can sum their products with bytes in 16 bits.
PAIR_LIMIT = 128


@primitive
def int8_contract(codes: Spec, packed: Spec, *, summed: int, features: int) -> Type:
    """The int32 sums of bytes times the first `features` columns of int8 weights, over the last `summed` dimensions.

    `codes` have the device's `byte_dtype`, and their last size is a multiple of four. The weights are packed as
    (panels, depth / 4, PANEL, 4), and each one at an even depth must keep to `PAIR_LIMIT` with the next.
    """
    require_dtype("int8_contract", codes, dtypes.uint8, dtypes.int8)
    require_dtype("int8_contract's weights", packed, dtypes.int8)
    depth = math.prod(codes.shape[-summed:])
    if packed.shape != (-(-features // PANEL), depth // 4, PANEL, 4) or codes.shape[-1] % 4 or 0 in packed.shape:
        raise ShapeError(
            f"int8_contract of {codes.shape} with weights packed as {packed.shape}: the sizes do not match"
        )
    return dtypes.int32, (*codes.shape[:-summed], features)
