"""Products with packed weights, in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from lamina.core import primitives as p
from lamina.core.block_formats import PANEL, BlockFormat
from lamina.core.layout import Shape
from lamina.core.memory.numpy_views import Array
from lamina.core.primitive import Primitive
from lamina.core.primitives.products import Sliding


class _Blocks(NamedTuple):
    """Every block of a packed matrix. A field has the shape (panels, blocks, PANEL)."""

    packed: Array

    def field(self, at: int, dtype: Any) -> Array:
        return self.packed[..., PANEL * at : PANEL * (at + np.dtype(dtype).itemsize)].copy().view(dtype)

    def word(self, at: int) -> Array:
        return self.field(at, np.int32)

    def short(self, at: int) -> Array:
        return self.field(at, np.uint16).astype(np.int32)

    def half(self, at: int) -> Array:
        return self.field(at, np.float16).astype(np.float32)


def _four_weights(blocks: _Blocks, format: BlockFormat, i: int) -> Array:
    assert format.codes is not None
    codes = format.codes(blocks, i)[..., None].view(np.int8)
    scale = blocks.half(format.halves[0]) * np.float32(format.factor(blocks, i) if format.factor else 1)
    weights = (np.float32(np.take(format.table, codes) if format.table else codes) - format.zero) * scale[..., None]
    return weights + format.offset(blocks, i)[..., None] if format.offset else weights


def _dequantize(packed: Array, rows: Array, format: BlockFormat) -> Array:
    blocks = _Blocks(packed)
    if format.codes is None:
        weights = blocks.field(0, ml_dtypes.bfloat16 if format.name == "BF16" else np.float16).astype(np.float32)
    else:
        weights = np.concatenate([_four_weights(blocks, format, i) for i in range(0, format.size, 4)], -1)
    matrix = weights.swapaxes(1, 2).reshape(len(packed) * PANEL, -1)
    return np.where(((rows >= 0) & (rows < len(matrix)))[..., None], matrix.take(rows, 0, mode="clip"), np.nan)


def _quantized_matmul(x: Array, packed: Array, *first_panels: Array, format: BlockFormat, features: int) -> Array:
    if format.codes is not None:
        blocks = x.reshape(len(x), -1, format.size)
        largest = np.abs(blocks).max(-1, keepdims=True)
        x = (np.rint(blocks * np.where(largest > 1e-30, 127 / largest, 0)) * (largest / 127)).reshape(x.shape)
    if not first_panels:
        return x.astype(np.float64) @ _dequantize(packed, np.arange(features), format).T
    weights = _dequantize(packed, first_panels[0].clip(-1, len(packed))[:, None] * PANEL + np.arange(features), format)
    result = (weights @ x.astype(np.float64)[..., None])[..., 0]
    return np.where(np.isnan(result).any(1, keepdims=True), np.nan, result)


def _int8_weights(packed: Array, features: int, taps: Shape, inputs: int) -> Array:
    return packed.swapaxes(1, 2).reshape(len(packed) * PANEL, *taps, -1)[:features, ..., :inputs].astype(np.float64)


def _int8_linear(codes: Array, packed: Array, features: int) -> Array:
    return codes @ _int8_weights(packed, features, (), codes.shape[-1]).T


def _int8_convolution(codes: Array, packed: Array, zero: Array, features: int, taps: Shape, sliding: Sliding) -> Array:
    padded, dims = (
        np.pad(codes - zero.astype(np.float64), [(0, 0), (0, 0), *sliding.padding]) + zero,
        range(2, codes.ndim),
    )
    reaches = [(size - 1) * gap + 1 for size, gap in zip(taps, sliding.dilation)]
    windows: Any = np.lib.stride_tricks.sliding_window_view(padded, reaches, tuple(dims))
    windows = windows[..., *[slice(None, None, step) for step in (*sliding.stride, *sliding.dilation)]]
    filters = np.moveaxis(_int8_weights(packed, features, taps, codes.shape[1]), 0, -1)
    return np.moveaxis(np.tensordot(np.moveaxis(windows, 1, -1), filters, len(taps) + 1), -1, 1)


RULES: dict[Primitive, Callable[..., Any]] = {
    p.dequantize: _dequantize,
    p.quantized_matmul: _quantized_matmul,
    p.int8_linear: _int8_linear,
    p.int8_convolution: _int8_convolution,
}
