"""Choosing the scales and integer codes that stand for groups of weights.

Weights arrive as (place in group, group in block, block). With the short axes first, every reduction and broadcast runs
along contiguous memory, where NumPy is quick. A group's numbers have shape (group in block, block).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Of float32, float16 and uint8. NumPy's stubs would widen each of these wherever it meets a Python number.
Floats: TypeAlias = NDArray[Any]
Halves: TypeAlias = NDArray[Any]
Bytes: TypeAlias = NDArray[Any]
Margins = Sequence[tuple[float, float]]

LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Grid:
    """The integers from `low` to `high`, as the levels that a weight can take. The lowest has code 0."""

    low: int
    high: int

    def nearest(self, scaled: Floats) -> Floats:
        """The level nearest to each value. Overwrites `scaled`."""
        return np.rint(scaled, out=scaled).clip(self.low, self.high, out=scaled)

    def codes(self, scaled: Floats) -> Bytes:
        """The code of the level nearest to each value. Overwrites `scaled`."""
        levels = self.nearest(scaled)
        levels -= self.low
        return levels.astype(np.uint8)


class UnevenGrid(Grid):
    """Chosen integers as levels. Their midpoints are multiples of a half, so half steps index the nearest."""

    def __init__(self, *levels: int) -> None:
        super().__init__(levels[0], levels[-1])
        centres = np.arange(self.low, self.high + 0.5, 0.5) + 0.25
        self._codes = np.abs(centres[:, None] - levels).argmin(axis=1).astype(np.uint8)
        self._levels = np.array(levels, np.float32)[self._codes]

    def nearest(self, scaled: Floats) -> Floats:
        return self._levels.take(self._half_steps(scaled), out=scaled, mode="clip")

    def codes(self, scaled: Floats) -> Bytes:
        return self._codes.take(self._half_steps(scaled), mode="clip")

    def _half_steps(self, scaled: Floats) -> NDArray[np.intp]:
        scaled.clip(self.low, self.high, out=scaled)
        scaled -= self.low
        scaled *= 2
        return scaled.astype(np.intp)


def peak(values: Floats) -> Floats:
    """The value of greatest magnitude along the first axis, with its sign."""
    least, greatest = values.min(axis=0), values.max(axis=0)
    return np.where(greatest > -least, greatest, least)


def reciprocal(values: Floats | Halves) -> Floats:
    """One over each value, and zero for those so small that no float16 scale could tell them from zero."""
    wide = values.astype(np.float32, copy=False)
    return 1 / np.where(np.abs(wide) > 1e-15, wide, np.float32(np.inf))


def to_half(scales: Floats) -> Halves:
    """Round scales to float16. Subnormal ones are coarse, and round away from zero so as not to cut off the peaks."""
    step = np.float32(2.0**-24)
    outward = np.copysign(np.ceil(np.abs(scales) / step - np.float32(0.01)) * step, scales)
    return np.where(np.abs(scales) < 2.0**-14, outward, scales).clip(-LARGEST_HALF, LARGEST_HALF).astype(np.float16)


def search_scales(weights: Floats, grid: Grid, targets: Sequence[float]) -> Floats:
    """Each group's scale, such that scale * level is near its weights.

    A trial stretches the group until its peak lies at one of `targets`, rounds to the grid, and fits the scale to those
    levels by least squares. The trial that leaves the least error wins.
    """
    unit = reciprocal(peak(weights))
    best_scale, best_gain = np.zeros_like(unit), np.zeros_like(unit)
    scratch = np.empty_like(weights)
    for target in targets:
        levels = grid.nearest(np.multiply(weights, unit * target, out=scratch))
        overlap = _dot(levels, weights)
        scale = overlap / np.maximum(_dot(levels, levels), 1)
        gain = scale * overlap  # what the fit takes off the sum of squared errors
        best_scale = np.where(gain > best_gain, scale, best_scale)
        best_gain = np.maximum(gain, best_gain)
    return best_scale


def search_scales_and_mins(weights: Floats, grid: Grid, margins: Margins) -> tuple[Floats, Floats]:
    """Each group's scale and min, as ggml names them: neither is negative, and scale * level - min is near its weights.

    A trial stretches the group until it overhangs the two ends of the grid by one of `margins`, and goes on as above.
    """
    size = len(weights)
    least, greatest = np.minimum(weights.min(axis=0), 0), weights.max(axis=0)
    unit, mean = reciprocal(greatest - least), weights.mean(axis=0)
    fractions = (weights - least) * unit
    best_scale, best_min, best_gain = np.zeros_like(unit), -least, np.full_like(unit, -np.inf)
    scratch = np.empty_like(weights)
    for below, above in margins:
        np.multiply(fractions, below + grid.high + above, out=scratch)
        scratch -= below
        levels = grid.nearest(scratch)
        total, squares, overlap = levels.sum(axis=0), _dot(levels, levels), _dot(levels, weights)
        scale = np.maximum(overlap - total * mean, 0) / np.maximum(squares - total * total / size, 0.5)
        minimum = scale * total / size - mean
        # The formats cannot store a line that passes above the origin, so such a one is fitted through it.
        scale = np.where(minimum < 0, np.maximum(overlap, 0) / np.maximum(squares, 1), scale)
        minimum = np.maximum(minimum, 0)
        gain = scale * overlap - minimum * mean * size
        better = gain > best_gain
        best_scale, best_min = np.where(better, scale, best_scale), np.where(better, minimum, best_min)
        best_gain = np.maximum(gain, best_gain)
    return best_scale, best_min


def share_scale(scales: Floats, grid: Grid) -> tuple[Halves, Bytes, Floats]:
    """Quantize the groups' scales in their turn: the block's one float16, a code for each, and what that stands for."""
    shared = to_half(peak(scales) / (grid.low or grid.high))
    codes = grid.codes(scales * reciprocal(shared))
    return shared, codes, (codes.astype(np.float32) + grid.low) * shared.astype(np.float32)


def _dot(left: Floats, right: Floats) -> Floats:
    return np.einsum("i...,i...->...", left, right)
