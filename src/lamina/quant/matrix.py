"""A weight matrix in one of GGUF's formats, packed for the kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Self

import numpy as np

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.block_formats import FORMATS, PANEL, BlockFormat
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dispatch import state
from lamina.core.errors import ShapeError
from lamina.core.memory.numpy_views import Array, as_array, wrap_array
from lamina.core.memory.weight_memory import cut
from lamina.core.primitives.indexing import out_of_range
from lamina.core.tensor import Tensor
from lamina.devices.cpu.runtime.threads import get_num_threads
from lamina.nn.module import Module
from lamina.ops.array.conversion import converted
from lamina.ops.products.quantized_linear import quantized_linear

_SLAB_BYTES = 1 << 18


def format_named(type: str) -> BlockFormat:
    if not isinstance(type, str) or type.upper() not in FORMATS:
        raise ValueError(f"Lamina has no quantized type {type!r}; it has {', '.join(FORMATS)}, and for layers int8")
    return FORMATS[type.upper()]


def _fields(blocks: Array, packed: Array, format: BlockFormat) -> Iterator[tuple[Array, Array]]:
    """Views that show the same fields in whole panels of a file's blocks, and in packed memory."""
    panels, count, _ = packed.shape
    edges = sorted({0, format.nbytes, *format.halves, *[at + 2 for at in format.halves]})
    for start, end in pairwise(edges):
        unit = 2 if start in format.halves else 4
        shape, row = (panels, count, (end - start) // unit, PANEL), count * format.nbytes
        yield (
            np.ndarray(shape, f"u{unit}", blocks, start, (PANEL * row, format.nbytes, unit, row)),
            np.ndarray(shape, f"u{unit}", packed, PANEL * start, (*packed.strides[:2], PANEL * unit, unit)),
        )


def _pack(blocks: Array, packed: Array, format: BlockFormat) -> None:
    """On all threads, in slabs that stay in cache from one field to the next."""
    step = max(_SLAB_BYTES // packed[0].size, 1)

    def pack_slabs(firsts: Array) -> None:
        for first in firsts:
            for source, destination in _fields(blocks[first * PANEL :], packed[first : first + step], format):
                destination[...] = source

    firsts = np.arange(0, len(packed), step)
    own, *others = np.array_split(firsts, min(get_num_threads(), max(len(firsts) // 4, 1)))
    with ThreadPoolExecutor(len(others) or 1) as threads:
        finished = threads.map(pack_slabs, others)
        pack_slabs(own)
        list(finished)


class QuantizedMatrix(Module):
    """A constant matrix of shape `(rows, columns)`. Its buffer `packed` has a file's bytes, in the kernels' order."""

    packed: Tensor
    type: str  # type: ignore[assignment]  # it hides the method that converts a module

    def __init__(self, packed: Tensor, type: str, rows: int) -> None:
        super().__init__()
        self.type = format_named(type).name
        self.shape = rows, packed.shape[1] * FORMATS[self.type].size
        self.register_buffer("packed", packed)

    @classmethod
    def from_blocks(cls, blocks: Array, type: str, device: Device | str | None = None) -> QuantizedMatrix:
        """From bytes of shape (rows, bytes in a row), as a GGUF file has them."""
        format = format_named(type)
        if blocks.dtype != np.uint8 or blocks.ndim != 2 or not blocks.size or blocks.shape[1] % format.nbytes:
            raise ShapeError(f"{blocks.dtype} of shape {blocks.shape} are not rows of {format} blocks")
        rows = len(blocks)
        blocks = np.pad(blocks, ((0, -rows % PANEL), (0, 0))) if rows % PANEL else np.ascontiguousarray(blocks)
        packed = cut(blocks.size).reshape(len(blocks) // PANEL, -1, PANEL * format.nbytes)
        _pack(blocks, packed, format)
        return cls(wrap_array(packed, resolve(device), is_exposed=False), type, rows)

    def blocks(self) -> Array:
        """The bytes that `from_blocks` was given."""
        packed = np.ascontiguousarray(as_array(self.packed))
        blocks = np.empty((len(packed) * PANEL, packed[0].size // PANEL), np.uint8)
        for destination, source in _fields(blocks, packed, FORMATS[self.type]):
            destination[...] = source
        return blocks[: self.shape[0]]

    def dequantize(self, rows: Tensor | None = None) -> Tensor:
        """The matrix in float32, or the rows that a tensor of indices names."""
        if rows is None:
            rows = p.positions(shape=self.shape[:1], device=self.packed.device)
        else:
            dtypes.require("a quantized matrix's index", rows.dtype, (dtypes.INTEGER,))
            is_valid = (rows >= 0) & (rows < self.shape[0])
            rows = p.checked(rows, is_valid, message=out_of_range("embedding", 0, self.shape[0]))
        flat = self._rows(rows.reshape(rows.numel()))
        return flat.reshape(*rows.shape, *flat.shape[1:])

    def _rows(self, rows: Tensor) -> Tensor:
        return p.dequantize(self.packed, rows, format=FORMATS[self.type])

    def linear(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        """`x @ matrix.T + bias`. Unless the type is a float, `x` is rounded to int8 block by block."""
        product = quantized_linear(x, self.packed, FORMATS[self.type], self.shape[0])
        return product if bias is None else product + bias

    def parts(self, count: int) -> list[QuantizedMatrix]:
        """So many matrices that are stacked along the rows, each in whole panels. They share this one's memory."""
        return [QuantizedMatrix(part, self.type, self.shape[0] // count) for part in self.packed.chunk(count)]

    def linear_of_parts(self, x: Tensor, parts: int, chosen: Tensor) -> Tensor:
        """For `parts` matrices stacked along the rows: row `i` of `x`, or its only one, times part `chosen[i]`."""
        features, left_over = divmod(self.shape[0], parts)
        if left_over:
            raise ShapeError(f"a matrix of {self.shape[0]} rows is not {parts} equal parts")
        x = x.expand(len(chosen), -1)
        if features % PANEL or self.type not in FORMATS or (x.requires_grad and state.grad_enabled):
            rows = chosen[:, None] * features + p.positions(shape=(features,), device=x.device)
            return (converted(self.dequantize(rows), x.dtype) @ x[..., None])[..., 0]
        params: dict[str, Any] = {"format": FORMATS[self.type], "features": features}
        first_panels = chosen * (features // PANEL)
        return converted(p.quantized_matmul(converted(x, dtypes.float32), self.packed, first_panels, **params), x.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """It follows a module to a device, but not to a dtype, which would spoil its codes and round its scales."""
        return super()._apply(lambda x: new if (new := fn(x)).dtype is x.dtype else x.to(new.device), recurse)

    def extra_repr(self) -> str:
        return f"{self.type}, shape={self.shape}"
