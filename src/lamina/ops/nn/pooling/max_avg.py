"""Max and average pooling, plain and adaptive: a reduction over a view of each window."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from itertools import product
from typing import Any, NamedTuple

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision, is_under_transform
from lamina.core.dispatch import state
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import shaped
from lamina.ops.array.gathering import take_along
from lamina.ops.chunking import Cut, in_blocks
from lamina.ops.nn.interpolation_filters import weighted_sum
from lamina.ops.nn.spatial import (
    PerDimension,
    is_batched,
    laid_out,
    laid_out_by_rank,
    per_dimension,
    with_gradient_laid_out,
)
from lamina.ops.registry import named
from lamina.transforms.staging.fused import fused

# A window of at most this many taps is compared tap by tap, in straight-line code.
_UNROLLED_TAPS = 9


class Window(NamedTuple):
    """A window along one dimension."""

    taps: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def reach(self) -> int:
        return self.dilation * (self.taps - 1) + 1

    def count(self, size: int) -> int:
        """How many fit. In ceil mode one may hang over the end, if it starts before the padding there."""
        count = (size + 2 * self.padding - self.reach + (self.stride - 1) * self.ceil_mode) // self.stride + 1
        return count - 1 if self.ceil_mode and (count - 1) * self.stride >= size + self.padding else count


Windows = tuple[Window, ...]


@lru_cache(maxsize=1024)
def _checked_windows(
    name: str, rank: int, taps: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Windows:
    windows = tuple(
        Window(*along, bool(ceil_mode))
        for along in zip(
            per_dimension(name, "kernel_size", taps, rank, 1),
            per_dimension(
                name,
                "stride",
                taps if stride is None or (isinstance(stride, tuple | list) and not stride) else stride,
                rank,
                1,
            ),
            per_dimension(name, "padding", padding, rank, 0),
            per_dimension(name, "dilation", dilation, rank, 1),
        )
    )
    if any(window.padding > window.taps // 2 for window in windows):
        raise ShapeError(f"{name}: padding {padding} is more than half of kernel_size {taps}")
    return windows


def _windows(name: str, rank: int, input: Tensor, *arguments: Any) -> Windows:
    is_batched(name, input, rank)
    return _checked_windows(name, rank, *[tuple(x) if type(x) is list else x for x in arguments])


def unfolded(input: Tensor, windows: Windows, pad: Primitive) -> Tensor:
    """A view with the dimensions (..., *windows, *taps), of a copy that `pad` padded if it had to."""
    leading, sizes = input._spec.shape[: -len(windows)], input._spec.shape[-len(windows) :]
    if any(size < 1 or window.count(size) < 1 for window, size in zip(windows, sizes)):
        raise ShapeError(f"pooling of {input._spec.shape}: a window of {[x.reach for x in windows]} does not fit")
    needed = [(window.count(size) - 1) * window.stride + window.reach for window, size in zip(windows, sizes)]
    if any(
        window.padding or (window.ceil_mode and length > size) for window, size, length in zip(windows, sizes, needed)
    ):
        kept = [min(size, length - window.padding) for window, size, length in zip(windows, sizes, needed)]
        index = (*[(0, size, 1) for size in leading], *[(window.padding, n, 1) for window, n in zip(windows, kept)])
        inside = p.slice(input, index=tuple([(0, size, 1) for size in (*leading, *kept)]))
        input = pad(inside, shape=(*leading, *needed), index=index)
    for dim, window in enumerate(windows, len(leading)):
        input = p.windows(input, dim=dim, size=window.reach, step=window.stride)
    if all(window.dilation == 1 for window in windows):  # backward would hold a slice's gradient for every tap
        return input
    return _at_taps(input, [(0, window.taps, window.dilation) for window in windows])


def _at_taps(view: Tensor, taps: Sequence[Any]) -> Tensor:
    return p.slice(view, index=(*[(0, size, 1) for size in view._spec.shape[: -len(taps)]], *taps))


def _starts(like: Tensor, windows: Windows) -> list[Tensor]:
    """Along each dimension, where in the input each window starts. `like` has the result's shape."""
    counts = like._spec.shape[-len(windows) :]
    shapes = [(count, *[1] * (len(windows) - 1 - dim)) for dim, count in enumerate(counts)]
    return [p.positions(shape=shape, device=like.device) * x.stride - x.padding for shape, x in zip(shapes, windows)]


def _largest(view: Tensor, taps: Shape) -> tuple[Tensor, Tensor]:
    """Each window's largest element, and the row-major number of its tap."""
    if math.prod(taps) > _UNROLLED_TAPS:
        axes, shape = tuple(range(view.ndim - len(taps), view.ndim)), view._spec.shape[: -len(taps)]
        values, numbers = (p.reshape(find(view, axes=axes), shape=shape) for find in (p.amax, p.argmax))
        return values, converted(numbers, dtypes.int32)
    best, *others = (_at_taps(view, tap) for tap in product(*map(range, taps)))
    winner = p.fill(0, dtype=dtypes.int32, shape=best._spec.shape, device=best.device)
    for number, value in enumerate(others, 1):
        wins = (value > best) | (value != value)
        best, winner = p.where(wins, value, best), p.where(wins, number, winner)
    return best, winner


@fused(widen=False)
def _pooled_values(input: Tensor, windows: Windows) -> Tensor:
    return _largest(unfolded(input, windows, p.pad_with_lowest), tuple([window.taps for window in windows]))[0]


@fused(widen=False)
def _max_pool(input: Tensor, windows: Windows) -> tuple[Tensor, Tensor]:
    values, winner = _largest(unfolded(input, windows, p.pad_with_lowest), tuple([window.taps for window in windows]))
    index: Any = 0
    for dim, (window, start) in enumerate(zip(windows, _starts(values, windows))):
        tap = p.fmod(p.trunc_divide(winner, math.prod([later.taps for later in windows[dim + 1 :]])), window.taps)
        size, position = input.shape[dim - len(windows)], start + tap * window.dilation
        # Padding wins only where every element is -inf.
        index = index * size + (position.clamp(0, size - 1) if window.padding else position)
    return values, index


def _picked(input: Tensor, indices: Tensor, rank: int) -> Tensor:
    """The elements at row-major `indices` into the last `rank` dimensions."""
    picked = take_along("max_pool", input.flatten(-rank), input.ndim - rank, indices.flatten(input.ndim - rank))
    return p.reshape(picked, shape=indices._spec.shape)


def _by_channels(operands: Sequence[Tensor], rank: int) -> list[Cut]:
    return [Cut(dim, (dim,) * len(operands)) for dim in range(operands[0].ndim - rank)]


def largest_of(
    input: Tensor, counts: Shape, taps: int, candidates_for: Any, *per_channel: Tensor
) -> tuple[Tensor, Tensor]:
    """For each of `counts` windows, the largest of the elements at the row-major indices (..., taps, windows), and its
    index. `candidates_for` makes those from parts of the tensors in `per_channel`.
    """
    rank, leading = len(counts), input.shape[: -len(counts)]

    def winners(channels: Tensor, *parts: Tensor) -> Tensor:
        candidates = candidates_for(*parts).expand(*channels.shape[:-rank], -1, -1)
        return candidates.gather(-2, _picked(channels, candidates, rank).argmax(-2, keepdim=True))[..., 0, :]

    operands, working_bytes = (input.detach(), *per_channel), 24 * taps * math.prod((*leading, *counts))
    indices = in_blocks("max_pool", winners, operands, _by_channels(operands, rank), working_bytes)
    indices = indices.contiguous().view(*leading, *counts)
    return _picked(input, indices, rank), indices


@_max_pool.jvp
def _(results: tuple[Tensor, Tensor], input: Tensor, windows: Windows, dot: Tensor) -> tuple[Tensor, None]:
    return _picked(dot, results[1], len(windows)), None


@fused
def _avg_pool(input: Tensor, windows: Windows, counts_padding: bool, divisor: int | None) -> Tensor:
    if input.dtype is not dtypes.int64:
        dtypes.require("avg_pool", input.dtype, (dtypes.FLOATING,))
    divide = p.div if input.dtype.is_floating_point else p.trunc_divide
    view, rank = unfolded(input, windows, p.pad), len(windows)
    total = view.sum(tuple(range(-rank, 0)))
    if divisor or not any(window.ceil_mode or (window.padding and not counts_padding) for window in windows):
        return divide(total, divisor or math.prod([window.taps for window in windows]))
    counts = []
    for window, size, start in zip(windows, input.shape[-rank:], _starts(total, windows)):
        margin = window.padding if counts_padding else 0
        counts.append((start + window.taps).clamp(max=size + margin) - start.clamp(min=-margin))
    return divide(total, reduce(p.mul, counts))


def _adaptive(name: str, rank: int, input: Tensor, output_size: Any) -> tuple[Shape, Windows | None]:
    """The result's size, and the windows if they are all alike."""
    is_batched(name, input, rank)
    sizes = input._spec.shape[-rank:]
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        output_size = [size if wanted is None else wanted for size, wanted in zip(sizes, output_size)]
    counts = per_dimension(name, "output_size", output_size, rank, 0)
    if 0 in sizes:
        raise ShapeError(f"{name}: cannot pool over no elements, in shape {input._spec.shape}")
    if 0 in counts or any(size % count for size, count in zip(sizes, counts)):
        return counts, None
    return counts, tuple([Window(size // count, size // count, 0, 1, False) for size, count in zip(sizes, counts)])


@fused(widen=False)
def _uneven_windows(input: Tensor, counts: Shape) -> Tensor:
    """Row-major indices of shape (taps, windows) into the last dimensions. A short window repeats its last."""
    rank, indices = len(counts), []
    for dim, (size, count) in enumerate(zip(input.shape[-rank:], counts)):
        number = p.positions(shape=(count, *[1] * (rank - 1 - dim)), device=input.device)
        count = max(count, 1)
        taps = p.positions(shape=(-(-size // count) + 1, *[1] * (2 * rank - 1 - dim)), device=input.device)
        position, last = number * size // count + taps, ((number + 1) * size - 1) // count
        indices.append(position.minimum(last) * math.prod(input.shape[input.ndim - rank + dim + 1 :]))
    return reduce(p.add, indices).flatten(rank).flatten(0, rank - 1)


@fused(widen=False)
def _averaging(like: Tensor, size: Tensor | int) -> tuple[Tensor, Tensor]:
    """The indices and weights, in the shape (taps, windows) of `like`, of windows that cover a dimension."""
    taps, count = like._spec.shape
    number, tap = (p.positions(shape=shape, device=like.device) for shape in ((count,), (taps, 1)))
    first, last = number * size // count, ((number + 1) * size - 1) // count
    weights = 1 / converted(last - first + 1, like.dtype)
    return p.where(first + tap <= last, first + tap, -1), p.expand(weights, shape=(taps, count))


def _uneven_averages(input: Tensor, counts: Shape) -> Tensor:
    """One dimension at a time, from the first, whose lines lie side by side."""
    result = input
    for dim, count in enumerate(counts, input.ndim - len(counts)):
        size = input.shape[dim]
        like = shaped((-(-size // max(count, 1)) + 1, count), dtypes.widened(input.dtype), input.device)
        index, weights = _averaging(like, size)
        result = weighted_sum(result, index, weights, dim)
    return converted(result, input.dtype)


def _pools(rank: int) -> list[Callable[..., Any]]:
    def as_image(result: Tensor, input: Tensor) -> Tensor:
        """Of the pools of volumes, PyTorch keeps channels last only in `max_pool3d` and the global average."""
        return laid_out_by_rank(result, input, rank) if rank == 2 else laid_out(result)

    def as_operand(input: Tensor) -> Tensor:
        return with_gradient_laid_out(input, rank) if rank == 2 else input

    def max_pool(
        input: Tensor,
        kernel_size: PerDimension,
        stride: PerDimension | None = None,
        padding: PerDimension = 0,
        dilation: PerDimension = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest element of each window, and with `return_indices` its row-major position in its channel."""
        windows = _windows(max_pool.__name__, rank, input, kernel_size, stride, padding, dilation, ceil_mode)
        if not return_indices and not is_under_transform() and not (state.grad_enabled and input.requires_grad):
            return laid_out_by_rank(_pooled_values(input, windows), input, rank)
        values, indices = _max_pool(with_gradient_laid_out(input, rank), windows)
        values = laid_out_by_rank(values, input, rank)
        return (values, laid_out_by_rank(indices, input, rank)) if return_indices else values

    def avg_pool(
        input: Tensor,
        kernel_size: PerDimension,
        stride: PerDimension | None = None,
        padding: PerDimension = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The average of each window."""
        if divisor_override == 0:
            raise ShapeError(f"{avg_pool.__name__}: divisor_override must not be zero")
        windows = _windows(avg_pool.__name__, rank, input, kernel_size, stride, padding, 1, ceil_mode)
        input = as_operand(input)
        return as_image(_avg_pool(input, windows, count_include_pad, divisor_override), input)

    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """The largest element of each of `output_size` windows that cover the input."""
        counts, windows = _adaptive(adaptive_max_pool.__name__, rank, input, output_size)
        input = as_operand(input)
        if windows is not None:
            values, indices = _max_pool(input, windows)
        else:
            candidates = _uneven_windows(input.detach(), counts)
            values, indices = largest_of(input, counts, len(candidates), lambda: candidates)
        values = as_image(values, input)
        return (values, as_image(indices, input)) if return_indices else values

    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        """The average of each of `output_size` windows that cover the input."""
        counts, windows = _adaptive(adaptive_avg_pool.__name__, rank, input, output_size)
        if set(counts) == {1}:
            return laid_out_by_rank(input.mean(tuple(range(-rank, 0)), True), input, rank)
        dtypes.require(adaptive_avg_pool.__name__, input.dtype, (dtypes.FLOATING,))
        input = as_operand(input)
        if windows is not None:
            return as_image(_avg_pool(input, windows, True, None), input)
        pooled = _uneven_averages(input, counts)
        return as_image(pooled, input)

    functions: list[Callable[..., Any]] = [max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool]
    functions = [named(function, f"{function.__name__}{rank}d") for function in functions]
    return list(map(shortcut, map(in_full_precision, functions) if rank == 3 else functions))


max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d = _pools(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d = _pools(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d = _pools(3)
