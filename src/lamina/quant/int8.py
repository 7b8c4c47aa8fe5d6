"""Weights in int8, with a scale for each output channel."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np

from lamina.core.block_formats import PANEL
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.memory.numpy_views import Array, wrap_array
from lamina.core.memory.weight_memory import cut
from lamina.core.primitives.quantized import PAIR_LIMIT
from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.ops.array.creation import empty
from lamina.ops.array.joining import stack
from lamina.ops.products.int8 import Int8Weights, int8_linear
from lamina.quant.matrix import QuantizedMatrix

INT8 = "int8"
# So much in all, times bytes, fits an int32.
_LARGEST_SUM = (1 << 31) // 256
_SLAB_WEIGHTS = 1 << 17
# A channel that calibration found quieter than this share of the loudest may only have been idle.
_QUIETEST = 1 / 16


class Ranges(NamedTuple):
    """The least and the greatest value of each input channel."""

    low: Array
    high: Array


def _balanced(exact: Array) -> Array:
    """Round (outputs, taps, inputs) so that the errors cancel over each filter's taps, and nearly over each output.

    Inputs have a mean, and neighbouring pixels are alike, so errors that shared a sign would add up.
    """
    codes = np.rint(exact + (exact - np.rint(exact)).mean((1, 2), keepdims=True))
    if exact.shape[1] == 1:
        return codes
    excess = np.rint((codes - exact).sum(1, keepdims=True))
    places = ((exact - codes) * np.sign(excess)).argsort(1).argsort(1)  # those that were rounded furthest come first
    return codes - np.sign(excess) * (places < np.abs(excess))


def _encode(weights: Array) -> tuple[Array, Array]:
    """Codes and scales. Besides each weight, they bound the sum of each pair, and that of each sign in a row."""
    rows = weights.reshape(len(weights), -1)
    magnitudes, pairs = np.abs(rows), np.abs(rows[:, ::2] + rows[:, 1::2])
    of_one_sign = (magnitudes.sum(1, np.float64) + np.abs(rows.sum(1, np.float64))) / 2
    # A code may be up to 1 from the exact value.
    bounds = magnitudes.max(1) / 126.9, pairs.max(1) / (PAIR_LIMIT - 1.1), of_one_sign / (_LARGEST_SUM - rows.shape[1])
    scales = np.maximum.reduce(bounds).astype(np.float32)
    is_usable = np.isfinite(scales) & (scales >= np.finfo(np.float32).tiny)
    exact = (rows / scales[:, None]).reshape(len(rows), -1, weights.shape[-1])
    return np.where(is_usable[:, None], _balanced(exact).reshape(rows.shape), 0).astype(np.int8), scales


def _input_scales(weights: Array, ranges: Ranges) -> Array:
    """Move half of each channel's excess, on a log scale, from the input to the weights, as SmoothQuant does."""
    sizes = np.maximum(ranges.high, -ranges.low), np.abs(weights).max(tuple(range(weights.ndim - 1)))
    of_input, of_weights = (np.maximum(x / x.max(), _QUIETEST**n) for n, x in zip((2, 1), sizes))
    return np.nan_to_num(np.sqrt(of_weights / of_input), nan=1).astype(np.float32)


class Int8Matrix(QuantizedMatrix):
    """A constant matrix of any shape, or with `taps` a convolution's filters, as codes of one byte."""

    scales: Tensor
    sums: Tensor
    input_scales: Tensor | None
    input_range: Tensor | None

    def __init__(self, weights: Int8Weights, inputs: int, taps: Shape = ()) -> None:
        Module.__init__(self)
        self.type, self.shape, self.taps = INT8, (len(weights.scales), inputs), taps
        for name, buffer in zip(weights._fields, weights):
            self.register_buffer(name, buffer)

    @classmethod
    def from_floats(cls, weights: Array, device: Device | str | None = None, ranges: Ranges | None = None) -> Self:
        """From (outputs, inputs, *taps). `ranges` are what calibration measured of the input."""
        if weights.ndim < 2 or not 0 < weights[:1].size < _LARGEST_SUM // 2:
            raise ShapeError(f"int8 takes from 1 to {_LARGEST_SUM // 2 - 1:,} weights an output, not {weights.shape}")
        (outputs, inputs, *taps), weights = weights.shape, np.moveaxis(weights, 1, -1)
        depth, step = (
            weights[0].size // inputs * (inputs + -inputs % 4),
            max(_SLAB_WEIGHTS // weights[0].size // PANEL, 1),
        )
        packed = cut((outputs + -outputs % PANEL) * depth).view(np.int8).reshape(-1, depth // 4, PANEL, 4)
        scales, sums = np.empty((2, outputs), np.float32)
        with np.errstate(all="ignore"):  # what is not finite spoils its own output's scale, and no more
            input_scales = ranges and _input_scales(weights, ranges)
            for panel in range(0, len(packed), step):
                rows = slice(panel * PANEL, (panel + step) * PANEL)
                slab = weights[rows].astype(np.float32) / (1 if input_scales is None else input_scales)
                slab = np.pad(slab, [*[(0, 0)] * (slab.ndim - 1), (0, -inputs % 4)]) if inputs % 4 else slab
                codes, scales[rows] = _encode(slab)
                sums[rows], codes = codes.sum(1, np.int64), np.pad(codes, ((0, -len(codes) % PANEL), (0, 0)))
                packed[panel : panel + step] = codes.reshape(-1, PANEL, depth // 4, 4).swapaxes(1, 2)
        input_range = None
        if ranges and taps:
            input_range = np.array(
                [min((ranges.low * input_scales).min(), 0), max((ranges.high * input_scales).max(), 0)]
            )
        buffers = (
            packed,
            scales.copy(),
            sums.copy(),
            input_scales,
            None if input_range is None else input_range.astype(np.float32),
        )
        tensors: Any = [x if x is None else wrap_array(x, resolve(device), is_exposed=False) for x in buffers]
        return cls(Int8Weights(*tensors), inputs, tuple(taps))

    @property
    def weights(self) -> Int8Weights:
        return Int8Weights(self.packed, self.scales, self.sums, self.input_scales, self.input_range)

    def blocks(self) -> Array:
        raise TypeError("int8 is no type of GGUF's, and has no blocks; see dequantize")

    def _rows(self, rows: Tensor) -> Tensor:
        return self.weights.dequantized(self.shape[1], self.taps, rows)

    def linear(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """`x @ matrix.T + bias`, with each row of `x` rounded to bytes in its own range."""
        return int8_linear(x, self.weights, self.shape[1], bias)

    def linear_of_parts(self, x: Tensor, parts: int, chosen: Tensor) -> Tensor:
        if self.shape[0] % (parts * PANEL) or len(chosen) not in range(1, parts + 1):
            return super().linear_of_parts(x, parts, chosen)
        taken = zip(*[each.unflatten(0, (parts, -1))[chosen].unbind() for each in self.weights[:3]])
        weights = [Int8Weights(packed, scales, sums, self.input_scales, None) for packed, scales, sums in taken]
        return stack(
            [int8_linear(row, each, self.shape[1]) for row, each in zip(x.expand(len(chosen), -1).unbind(), weights)]
        )

    def parts(self, count: int) -> list[QuantizedMatrix]:
        cuts = zip(*[x.chunk(count) for x in self.weights[:3]])
        return [Int8Matrix(Int8Weights(*each, self.input_scales, None), self.shape[1]) for each in cuts]  # type: ignore[call-arg]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        """It becomes calibrated, or not, as the stored one was, unless that has other sizes and will be refused."""
        shapes = {"packed": self.packed.shape, "scales": self.scales.shape}
        stored = {name: getattr(state_dict.get(prefix + name), "shape", None) for name in Int8Weights._fields}
        calibrated = {"input_scales": self.shape[1:], "input_range": (2,)}
        if all(stored[name] in (None, shape) for name, shape in calibrated.items()) and shapes.items() < stored.items():
            for name, shape in calibrated.items():
                if stored[name] is None:
                    setattr(self, name, None)
                elif getattr(self, name) is None:
                    setattr(self, name, empty(shape, dtype=self.scales.dtype, device=self.scales.device))
        super()._load_from_state_dict(state_dict, prefix, *others)
