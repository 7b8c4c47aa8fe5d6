"""Choosing each convolution's algorithm: an implicit product, direct sums, or Winograd's with tiles of 2 or 4.

Winograd's is for the layers that `layers.py` finds.
Padding becomes a node of its own, so that the forward pass and the filters' gradient can share one padded image.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from lamina.compiler import tuning
from lamina.compiler.passes import winograd
from lamina.compiler.passes.layouts import CONVOLUTIONS, MANY_CHANNELS
from lamina.compiler.rewriting import Context, Rewriter
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.device import multiplies_in_pairs
from lamina.core.graphs.extent import decided
from lamina.core.graphs.graph import Graph, Node
from lamina.core.layout import Shape
from lamina.core.primitives.products import Sliding

PRODUCT, DIRECT = 0, 1  # any other choice is the size of a Winograd tile

# What one transformed element costs, in multiply-adds: of an image or a result, of fixed filters, and of changing ones.
_TILE_COST, _FIXED_FILTER_COST, _FILTER_COST = 40, 12, 70


class _Shape(NamedTuple):
    batch: int
    inputs: int
    outputs: int
    size: Shape
    taps: Shape
    has_fixed_filters: bool

    def cost(self, choice: int) -> float:
        pairs = self.inputs * self.outputs
        if choice in (PRODUCT, DIRECT):
            per_product = 1 if choice == PRODUCT else 8
            per_filter = self.batch * math.prod(self.size) * per_product + (
                0 if self.has_fixed_filters else _FILTER_COST // 2
            )
            return per_filter * math.prod(self.taps) * pairs
        tiles = self.batch * math.prod([-(-size // choice) for size in self.size])
        per_pair = max(tiles, _FIXED_FILTER_COST) + 2 if self.has_fixed_filters else tiles + _FILTER_COST
        return (choice + 2) ** 2 * (per_pair * pairs + _TILE_COST * tiles * (self.inputs + self.outputs))

    def cheapest(self, *choices: int) -> int:
        return min(choices, key=self.cost)


def _padded(x: Any, padding: Sequence[tuple[int, int]]) -> Any:
    if not any(before or after for before, after in padding):
        return x
    margins = [(0, 0), (0, 0), *padding]
    shape = tuple([size + sum(margin) for size, margin in zip(x.shape, margins)])
    return p.pad(x, shape=shape, index=tuple([(before, size, 1) for size, (before, _) in zip(x.shape, margins)]))


def _in_whole_tiles(x: Any, padding: Sequence[tuple[int, int]], size: Shape, tile: int) -> Any:
    return _padded(x, [(before, after + -n % tile) for n, (before, after) in zip(size, padding)])


def _cropped(x: Any, start: int, size: Sequence[int]) -> Any:
    return p.slice(x, index=((0, x.shape[0], 1), (0, x.shape[1], 1), *[(start, n, 1) for n in size]))


def _unpadded(sliding: Sliding) -> Sliding:
    return sliding._replace(padding=((0, 0),) * len(sliding.padding))


def _windows(padded: Any, taps: Shape, sliding: Sliding) -> Any:
    """A view of shape (batch, channels, *positions, *taps)."""
    for dim, (size, stride, dilation) in enumerate(zip(taps, sliding.stride, sliding.dilation), 2):
        padded = p.windows(padded, dim=dim, size=dilation * (size - 1) + 1, step=stride)
    whole = [(0, size, 1) for size in padded.shape[: -len(taps)]]
    return p.slice(padded, index=(*whole, *[(0, size, dilation) for size, dilation in zip(taps, sliding.dilation)]))


def _direct(windows: Any, filters: Any) -> Any:
    """A multiplication and a sum, which the fuser makes one loop nest."""
    rank = filters.ndim - 2
    spread = p.reshape(filters, shape=(*filters.shape[:2], *[1] * rank, *filters.shape[2:]))
    windows = p.reshape(windows, shape=(windows.shape[0], 1, *windows.shape[1:]))
    total = p.sum(p.mul(windows, spread), axes=(2, *range(3 + rank, 3 + 2 * rank)))
    return p.reshape(total, shape=(*total.shape[:2], *total.shape[3 : 3 + rank]))


def _as_product(windows: Any, filters: Any, **rounding: Any) -> Any:
    """The implicit product spelled out, so that its filters are packed as any weight is. Channels come last."""
    rank, out = filters.ndim - 2, windows.ndim
    pixels, taps = tuple(range(2, 2 + rank)), tuple(range(2 + rank, windows.ndim))
    order = (0, *pixels, *taps, 1) if filters.shape[1] >= MANY_CHANNELS else (0, *pixels, 1, *taps)
    labels = order, (out, 1, *taps), (0, *pixels, out)
    product = p.contract(p.permute(windows, order=order), filters, labels=labels, name="convolution", **rounding)
    return p.permute(product, order=(0, rank + 1, *range(1, rank + 1)))


def _convolve(
    image: Any, filters: Any, choice: int, *, sliding: Sliding, is_fixed: bool, is_turned: bool, **rounding: Any
) -> Any:
    if choice in winograd.TRANSFORMS:
        size = sliding.output_size(image.shape[2:], (3, 3))
        padded = _in_whole_tiles(image, sliding.padding, size, choice)
        if is_fixed and winograd.is_better_in_blocks(padded, filters.shape[0], choice):
            return _cropped(winograd.convolve_in_blocks(padded, filters, choice), 0, size)
        transformed = winograd.transformed_filters(filters, choice, is_turned=is_turned)
        result = winograd.convolve(padded, p.frozen(transformed) if is_fixed else transformed, choice)
        if image.device.is_accelerator:
            result = p.convolution(padded, filters, result, sliding=_unpadded(sliding))
        return _cropped(result, 0, size)
    padded = _padded(image, sliding.padding)
    if choice == DIRECT:
        return _direct(_windows(padded, filters.shape[2:], sliding), filters)
    if is_fixed and sliding.groups == 1:
        return _as_product(_windows(padded, filters.shape[2:], sliding), filters, **rounding)
    return p.convolution(padded, filters, sliding=_unpadded(sliding), **rounding)


def _filter_gradient(image: Any, cotangent: Any, choice: int, *, sliding: Sliding, taps: Shape) -> Any:
    if choice == PRODUCT:
        return p.convolution_to_filters(
            _padded(image, sliding.padding), cotangent, sliding=_unpadded(sliding), taps=taps
        )
    size = cotangent.shape[2:]
    # Padded as the image's gradient usually pads it, so that one copy serves both.
    surrounded = _in_whole_tiles(cotangent, [(1, 1), (1, 1)], size, choice)
    in_tiles = _cropped(surrounded, 1, [n - 2 for n in surrounded.shape[2:]])
    padded = _in_whole_tiles(image, sliding.padding, size, choice)
    result = winograd.filter_gradient(padded, in_tiles, choice)
    if image.device.is_accelerator:
        operands = _cropped(padded, 0, [n + 2 for n in size]), _cropped(surrounded, 1, size), result
        return p.convolution_to_filters(*operands, sliding=_unpadded(sliding), taps=taps)
    return result


def _as_convolution(node: Node, filters: Any) -> tuple[Any, Sliding] | None:
    """With a stride of 1, the image's gradient is a convolution with the filters turned round."""
    sliding, taps, size = node.params["sliding"], filters.shape[2:], node.outputs[0].spec.shape[2:]
    reaches = [dilation * (n - 1) for n, dilation in zip(taps, sliding.dilation)]
    padding = [
        (reach - before, n + before - positions)
        for reach, (before, _), n, positions in zip(reaches, sliding.padding, size, node.inputs[0].spec.shape[2:])
    ]
    if sliding.groups > 1 or max(sliding.stride) > 1 or min(map(min, padding)) < 0:
        return None
    flipped = p.slice(filters, index=(*[(0, n, 1) for n in filters.shape[:2]], *[(n - 1, n, -1) for n in taps]))
    return p.permute(flipped, order=(1, 0, *range(2, filters.ndim))), sliding._replace(padding=tuple(padding))


def choose_convolutions(graph: Graph, context: Context, optimize: tuning.Optimize) -> Graph:
    rewriter = Rewriter()

    def best(build: Callable[..., Any], a: Any, b: Any, shape: _Shape, sliding: Sliding, choices: list[int]) -> Any:
        is_plain = shape.taps == (3, 3) and max(*sliding.stride, *sliding.dilation, sliding.groups) == 1
        is_exact = a.dtype is dtypes.float32 and not multiplies_in_pairs(context.device, a.dtype)
        if is_plain and sliding.is_layer and is_exact and context.device.backend.fusion_limit:
            choices = [*choices, *winograd.TRANSFORMS]
        if not context.options.autotunes:
            return build(a, b, decided(_Shape.cheapest, shape, *choices))
        choices = sorted(choices, key=shape.cost)
        plausible = [choice for choice in choices if shape.cost(choice) <= 10 * shape.cost(choices[0])]
        fastest = tuning.fastest(context, optimize, (shape, sliding), build, [a, b], plausible, shape.has_fixed_filters)
        return build(a, b, fastest)

    def rule(node: Node, a: Any = None, b: Any = None, *_: Any) -> Any:
        if node.primitive not in CONVOLUTIONS:
            return None
        result, sliding = node.outputs[0].spec, node.params["sliding"]
        if not (result.numel and a.numel() and result.dtype.is_floating_point):
            return None
        is_to_filters = node.primitive is p.convolution_to_filters
        if sliding.is_narrow(a.shape[1], (b if is_to_filters else result).shape[1]):
            return None  # its kernel pads as it reads
        if is_to_filters:
            shape = _Shape(a.shape[0], a.shape[1], b.shape[1], tuple(b.shape[2:]), result.shape[2:], False)
            return best(partial(_filter_gradient, **node.params), a, b, shape, sliding, [PRODUCT])
        is_fixed = b.value in context.fixed or rewriter.made_by(b, p.frozen) is not None
        if node.primitive is p.convolution_to_image:
            if (turned := _as_convolution(node, b)) is None:
                return None
            b, sliding = turned
        shape = _Shape(a.shape[0], a.shape[1], result.shape[1], result.shape[2:], tuple(b.shape[2:]), is_fixed)
        build = partial(_convolve, sliding=sliding, is_fixed=is_fixed, is_turned=node.primitive is not p.convolution)
        build = partial(build, unrounded=True) if result.dtype is not a.dtype else build
        can_be_direct = sliding.groups == 1 and a.dtype.itemsize > 2
        return best(build, a, b, shape, sliding, [PRODUCT, DIRECT] if can_be_direct else [PRODUCT])

    return rewriter.rewrite(graph, rule) if any(node.primitive in CONVOLUTIONS for node in graph.nodes) else graph
