"""Primitives on packed weights, which may be quantized: reading rows of them, and multiplying by them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lamina.core import dtypes, layout
from lamina.core.block_formats import PANEL, BlockFormat
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive, primitive
from lamina.core.primitives.products import Sliding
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


def _check_bytes(name: str, codes: Spec, packed: Spec, features: int, depth: int) -> None:
    require_dtype(name, codes, dtypes.uint8, dtypes.int8)
    require_dtype(f"{name}'s weights", packed, dtypes.int8)
    if packed.shape != (-(-features // PANEL), depth, PANEL, 4) or 0 in packed.shape:
        raise ShapeError(f"{name} of {codes.shape} with weights packed as {packed.shape}: the sizes do not match")


@primitive
def int8_linear(codes: Spec, packed: Spec, *, features: int) -> Type:
    """Bytes of the device's `byte_dtype`, times the transpose of the first `features` rows of int8 weights, in int32.

    Those are packed as (panels, depth / 4, PANEL, 4), with zeros to fill a row's last four. Each weight at an even
    depth must keep to `PAIR_LIMIT` with the next.
    """
    _check_bytes("int8_linear", codes, packed, features, (codes.shape[-1] + 3) // 4)
    return dtypes.int32, (*codes.shape[:-1], features)


def _int8_convolution(codes: Spec, packed: Spec, zero: Spec, *, features: int, taps: Shape, sliding: Sliding) -> Type:
    """`int8_linear` over the channels at each tap in turn. The images' padding is `zero`, which broadcasts to them."""
    _check_bytes("int8_convolution", codes, packed, features, math.prod(taps) * ((codes.shape[1] + 3) // 4))
    size = sliding.output_size(codes.shape[2:], taps)
    if any(extent < 1 for extent in size):
        raise ShapeError(f"int8_convolution of {codes.shape}: a filter of {taps} must fit in the padded input")
    return dtypes.int32, (codes.shape[0], features, *size)


class _ChannelsLast(Primitive):
    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        return layout.dense_strides(shape, (0, *range(2, len(shape)), 1))


int8_convolution = _ChannelsLast("int8_convolution", _int8_convolution)
