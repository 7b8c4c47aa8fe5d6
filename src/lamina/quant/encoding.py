"""Encoding float weights as GGUF's blocks.

A block holds 32 or 256 weights of a row. Each encoder takes weights as `encoding_scales` arranges them, and returns the
fields of its blocks in order, each as (byte, block).
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from lamina.quant.encoding_scales import (
    LARGEST_HALF,
    Bytes,
    Floats,
    Grid,
    Halves,
    Margins,
    UnevenGrid,
    peak,
    reciprocal,
    search_scales,
    search_scales_and_mins,
    share_scale,
    to_half,
)

_CHUNK = 1 << 16  # weights encoded at a time, so that a search stays in the second-level cache

_IQ4 = UnevenGrid(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)

# The trials of the searches. On trained weights, twice as many take about one percent off the error.
_Q2_MARGINS = ((0, 0), (0.3, 0.3), (0.6, 0), (0, 0.6))
_Q4_MARGINS = ((0, 0), (0.3, 0.3), (-0.3, 0.3), (0.3, -0.3), (0.3, -0.6))
_IQ4_TARGETS = (-139, -131, -127, -123, -116, -108, 105, 113, 121)


def encode(values: ArrayLike, type: str) -> Bytes:
    """Encode a (rows, columns) matrix in a GGUF type, as (rows, bytes per row).

    Weights too small for the type become zero. Those too large for it are clipped, with a warning.
    """
    if type not in _FORMATS:
        raise ValueError(f"cannot encode weights as {type!r}: the types are {', '.join(_FORMATS)}")
    form, matrix = _FORMATS[type], np.asarray(values)
    if matrix.ndim != 2 or not np.can_cast(matrix.dtype, np.float32, "same_kind"):
        raise ValueError(f"only a matrix of real numbers can be encoded, not {matrix.dtype} of shape {matrix.shape}")
    rows, columns = matrix.shape
    if columns % form.weights:
        raise ValueError(f"{type} needs rows of a multiple of {form.weights} weights, and these have {columns}")

    blocks = matrix.reshape(-1, form.weights)
    encoded = np.empty((len(blocks), form.bytes), np.uint8)
    step, largest = _CHUNK // form.weights, 0.0
    with np.errstate(under="ignore"):
        for start in range(0, len(blocks), step):
            chunk = blocks[start : start + step]
            chunk = chunk.astype(np.float32, copy=False) if chunk.itemsize <= 4 else chunk
            magnitude = max(float(chunk.max()), -float(chunk.min()))
            if not np.isfinite(magnitude):
                place = start * form.weights + int(np.isfinite(chunk).argmin())
                name = "NaN" if np.isnan(matrix.flat[place]) else "infinity"
                raise ValueError(f"cannot encode {name} (row {place // columns}, column {place % columns}) as {type}")
            if magnitude > form.limit:
                chunk, largest = chunk.clip(-form.limit, form.limit), max(largest, magnitude)
            encoded[start : start + step] = form.encode(chunk.astype(np.float32, copy=False))
    if largest:
        warnings.warn(f"weights as large as {largest:.3g} were clipped to {type}'s {form.limit:.3g}", stacklevel=2)
    return encoded.reshape(rows, columns // form.weights * form.bytes)


def _pack(codes: Bytes, bits: int, run: int) -> Bytes:
    """Pack the low `bits` of each code. `run` codes in a row go to as many bytes, and the next run goes above them."""
    runs = (codes & (1 << bits) - 1).reshape(-1, 8 // bits, run, codes.shape[-1])
    packed = runs[:, 0]
    for index in range(1, 8 // bits):
        packed = packed | runs[:, index] * np.uint8(1 << index * bits)
    return packed.reshape(-1, codes.shape[-1])


def _half(scales: Halves) -> Bytes:
    return scales.reshape(-1, 1).view(np.uint8).T


def _in_order(codes: Bytes) -> Bytes:
    """(place in group, group, block) -> (place in block, block)"""
    return codes.swapaxes(0, 1).reshape(-1, codes.shape[-1])


# Blocks of 32. All but IQ4_NL simply span their weights' range, which is quick and keeps the largest weights exact.


def _q8_0(weights: Floats) -> list[Bytes]:
    scale = to_half(np.abs(peak(weights)) / 127)
    levels = Grid(-127, 127).nearest(weights * reciprocal(scale))
    return [_half(scale), _in_order(levels.astype(np.int8).view(np.uint8))]


def _nibbles(codes: Bytes, bits: int) -> list[Bytes]:
    codes = _in_order(codes)
    return [_pack(codes >> 4, 1, 1), _pack(codes, 4, 16)] if bits == 5 else [_pack(codes, 4, 16)]


def _about_zero(weights: Floats, bits: int) -> list[Bytes]:
    grid = Grid(-(1 << bits - 1), (1 << bits - 1) - 1)
    scale = to_half(peak(weights) / grid.low)
    return [_half(scale), *_nibbles(grid.codes(weights * reciprocal(scale)), bits)]


def _from_least(weights: Floats, bits: int) -> list[Bytes]:
    grid = Grid(0, (1 << bits) - 1)
    least = to_half(weights.min(axis=0))
    raised = weights - least.astype(np.float32)
    scale = to_half(np.maximum(raised.max(axis=0), 0) / grid.high)
    return [_half(scale), _half(least), *_nibbles(grid.codes(raised * reciprocal(scale)), bits)]


def _iq4_nl(weights: Floats) -> list[Bytes]:
    scale = to_half(search_scales(weights, _IQ4, _IQ4_TARGETS))
    return [_half(scale), *_nibbles(_IQ4.codes(weights * reciprocal(scale)), 4)]


# Blocks of 256, in groups of 16 or 32 whose scales are small integers times the block's own.


def _scaled_groups(weights: Floats, grid: Grid, targets: tuple[float, ...], scale_grid: Grid) -> tuple[Bytes, ...]:
    """The block's scale, the codes of its groups' scales, and the codes of its weights."""
    shared, scale_codes, scales = share_scale(search_scales(weights, grid, targets), scale_grid)
    return _half(shared), scale_codes, _in_order(grid.codes(weights * reciprocal(scales)))


def _shifted_groups(weights: Floats, grid: Grid, margins: Margins, scale_grid: Grid) -> tuple[Bytes, ...]:
    """The block's two scales, the codes of its groups' scales and mins, and the codes of its weights."""
    scales, mins = search_scales_and_mins(weights, grid, margins)
    shared_scale, scale_codes, scales = share_scale(scales, scale_grid)
    shared_min, min_codes, mins = share_scale(mins, scale_grid)
    codes = _in_order(grid.codes((weights + mins) * reciprocal(scales)))
    return np.concatenate([_half(shared_scale), _half(shared_min)]), scale_codes, min_codes, codes


def _q2_k(weights: Floats) -> list[Bytes]:
    shared, scales, mins, codes = _shifted_groups(weights, Grid(0, 3), _Q2_MARGINS, Grid(0, 15))
    return [scales | mins << 4, _pack(codes, 2, 32), shared]


def _q3_k(weights: Floats) -> list[Bytes]:
    shared, scales, codes = _scaled_groups(weights, Grid(-4, 3), (-4.4, -4, -3.6), Grid(-32, 31))
    return [_pack(codes >> 2, 1, 32), _pack(codes, 2, 32), _pack(scales, 4, 8), _pack(scales >> 4, 2, 4), shared]


def _q4_k_or_q5_k(weights: Floats, bits: int) -> list[Bytes]:
    shared, scales, mins, codes = _shifted_groups(weights, Grid(0, (1 << bits) - 1), _Q4_MARGINS, Grid(0, 63))
    # The first four of each have a byte; the last four lend those bytes their top two bits, and share four more.
    six_bits = [numbers[:4] | numbers[4:] >> 4 << 6 for numbers in (scales, mins)]
    fifth_bits = [_pack(codes >> 4, 1, 32)] if bits == 5 else []
    return [shared, *six_bits, scales[4:] & 15 | mins[4:] << 4, *fifth_bits, _pack(codes, 4, 32)]


def _q6_k(weights: Floats) -> list[Bytes]:
    shared, scales, codes = _scaled_groups(
        weights, Grid(-32, 31), (-32.4, -32, -31.5, -31, -30.5, -30), Grid(-128, 127)
    )
    return [_pack(codes, 4, 64), _pack(codes >> 4, 2, 32), scales ^ 128, shared]  # the scales are signed bytes


def _iq4_xs(weights: Floats) -> list[Bytes]:
    shared, scales, codes = _scaled_groups(weights, _IQ4, _IQ4_TARGETS, Grid(-32, 31))
    return [shared, _pack(scales >> 4, 2, 1), _pack(scales, 4, 1), _pack(codes, 4, 16)]


class _Format(NamedTuple):
    weights: int  # in a block
    bytes: int
    limit: float  # the largest magnitude that it holds
    encode: Callable[[Floats], Bytes]  # (block, weight) -> (block, byte)


def _blocks(groups: int, size: int, bytes: int, reach: int, fields: Callable[[Floats], list[Bytes]]) -> _Format:
    """A format of `groups` groups of `size` weights, which go up to `reach` times a float16."""

    def encode_blocks(blocks: Floats) -> Bytes:
        return np.concatenate(fields(np.ascontiguousarray(blocks.reshape(-1, groups, size).T))).T

    return _Format(groups * size, bytes, reach * LARGEST_HALF, encode_blocks)


def _floats(dtype: type) -> _Format:
    limits = ml_dtypes.finfo(dtype)
    return _Format(1, limits.bits // 8, float(limits.max), lambda weights: weights.astype(dtype).view(np.uint8))


_FORMATS = {
    "F32": _floats(np.float32),
    "F16": _floats(np.float16),
    "BF16": _floats(ml_dtypes.bfloat16),
    "Q4_0": _blocks(1, 32, 18, 8, partial(_about_zero, bits=4)),
    "Q4_1": _blocks(1, 32, 20, 1, partial(_from_least, bits=4)),
    "Q5_0": _blocks(1, 32, 22, 16, partial(_about_zero, bits=5)),
    "Q5_1": _blocks(1, 32, 24, 1, partial(_from_least, bits=5)),
    "Q8_0": _blocks(1, 32, 34, 127, _q8_0),
    "Q2_K": _blocks(16, 16, 84, 15, _q2_k),
    "Q3_K": _blocks(16, 16, 110, 4 * 32, _q3_k),
    "Q4_K": _blocks(8, 32, 144, 63, partial(_q4_k_or_q5_k, bits=4)),
    "Q5_K": _blocks(8, 32, 176, 63, partial(_q4_k_or_q5_k, bits=5)),
    "Q6_K": _blocks(16, 16, 210, 32 * 128, _q6_k),
    "IQ4_NL": _blocks(1, 32, 18, 127, _iq4_nl),
    "IQ4_XS": _blocks(8, 32, 136, 127 * 32, _iq4_xs),
}
