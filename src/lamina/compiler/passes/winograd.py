"""Winograd's convolution with 3×3 filters, written with primitives.

For a tile of m×m results, `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A` takes (m + 2)² products in place of 9 m², and the sum over
channels makes each of those a matrix product. The matrices interpolate at 0, ±1, ±2 and infinity; larger tiles would
lose more than float32's usual tolerance. Tiles are laid out as (batch, tile row, ξ, ν, tile column, channel).

An infinity or a NaN spreads over its tile, but never turns finite. So on `cpu` the last transform fails on meeting one,
and the program is run again op by op. A GPU cannot be waited for; there the caller has such elements computed again.
"""

from __future__ import annotations

from functools import reduce
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from lamina.core import primitives as p
from lamina.core.graphs.extent import decided
from lamina.core.layout import Shape
from lamina.core.primitives.compiled import Matrix


class Transforms(NamedTuple):
    image: Matrix  # Bᵀ
    filters: Matrix  # G
    result: Matrix  # Aᵀ


TRANSFORMS = {
    2: Transforms(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
    ),
    4: Transforms(
        (
            (4, 0, -5, 0, 1, 0),
            (0, -4, -4, 1, 1, 0),
            (0, 4, -4, -1, 1, 0),
            (0, -2, -1, 2, 1, 0),
            (0, 2, -1, -2, 1, 0),
            (0, 4, 0, -5, 0, 1),
        ),
        (
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ),
        ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
    ),
}

_SLICE_BYTES = 9 << 20
# Transformed filters of up to this size are always kept. Others may be made in blocks that stay in the last cache.
_KEPT_BYTES, _BLOCK_BYTES = 1 << 20, 5 << 19
# Transforming a filter takes about as long as multiplying a quarter of this many tiles by it.
_MANY_TILES = 32

_BATCH, _ROW, _XI, _NU, _COLUMN, _IN, _OUT, _PANEL = range(8)
_TILES = (_BATCH, _ROW, _XI, _NU, _COLUMN)


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix))


def _last_transform(x: Any, matrix: Matrix, dims: tuple[int, int]) -> Any:
    check: dict[str, Any] = {} if x.device.is_accelerator else {"must_be_finite": True}
    return p.winograd_transform(x, matrix=matrix, dims=dims, **check)


def _transformed_tiles(padded: Any, matrix: Matrix, step: int) -> Any:
    size = len(matrix[0])
    windows = p.windows(p.windows(padded, dim=2, size=size, step=step), dim=3, size=size, step=step)
    return p.winograd_transform(p.permute(windows, order=(0, 2, 4, 5, 3, 1)), matrix=matrix, dims=(2, 3))


def transformed_filters(filters: Any, tile: int, *, is_turned: bool) -> Any:
    """From (out, in, 3, 3) to (ξ, ν, in, out), read in the order that it lies in memory."""
    order = (1, 2, 3, 0) if is_turned else (0, 2, 3, 1)
    transformed = p.winograd_transform(p.permute(filters, order=order), matrix=TRANSFORMS[tile].filters, dims=(1, 2))
    return p.permute(transformed, order=(1, 2, 0, 3) if is_turned else (1, 2, 3, 0))


def _count_slices(shape: Shape, outputs: int, tile: int) -> int:
    """Enough that the transformed tiles of each stay in the last cache from one step to the next.

    Each goes through all the transformed filters, so it is not made smaller than twice those. The batch size is rounded
    down to one of two in each doubling, so that near sizes share a template.
    """
    batch, inputs, height, width = shape
    batch -= batch % (1 << max(batch.bit_length() - 2, 0))
    per_image = 4 * height * width * (inputs + outputs) * (tile + 2) ** 2 // tile**2
    most = max(_SLICE_BYTES, 2 * 4 * inputs * outputs * (tile + 2) ** 2)
    step = -(-batch // -(-batch * per_image // most))
    return -(-batch // step)


def _in_slices(padded: Any, outputs: int, tile: int) -> list[tuple[int, int]]:
    """Even ranges of the batch."""
    batch, count = padded.shape[0], decided(_count_slices, padded.shape, outputs, tile)
    bounds = [0, *[number * batch // count for number in range(1, count)], batch]
    return [(start, end - start) for start, end in pairwise(bounds)]


def _whole(x: Any) -> tuple[Any, ...]:
    return tuple([(0, size, 1) for size in x.shape])


def _part(x: Any, dim: int, start: int, count: int) -> Any:
    return p.slice(x, index=(*_whole(x)[:dim], (start, count, 1), *_whole(x)[dim + 1 :]))


def convolve(padded: Any, transformed: Any, tile: int) -> Any:
    """The convolution of an image that is padded to whole tiles, in whole tiles."""
    labels, parts = ((*_TILES, _IN), (_XI, _NU, _IN, _OUT), (*_TILES, _OUT)), []
    for images in _in_slices(padded, transformed.shape[3], tile):
        tiles = _transformed_tiles(_part(padded, 0, *images), TRANSFORMS[tile].image, tile)
        parts.append(_pixels(p.contract(tiles, transformed, labels=labels, name="convolution"), tile))
    return _joined(parts, 0)


def _panel_width(x: Any) -> int:
    return wanted.width if (wanted := x.device.backend.weight_layout(x.dtype)) else 0


def is_better_in_blocks(padded: Any, outputs: int, tile: int) -> bool:
    """Whether fixed filters are large, and serve enough tiles to hide their transform.

    That then takes little longer than fetching a kept copy, which would be up to four times their size.
    """
    batch, inputs, *sides = padded.shape
    width, nbytes = _panel_width(padded), 4 * inputs * outputs * (tile + 2) ** 2
    if not width or outputs % width or nbytes <= _KEPT_BYTES:
        return False
    if batch * prod([(side - 2) // tile for side in sides]) < _MANY_TILES:
        return False
    return len(_blocks(inputs, outputs, width, tile)) == 1 or len(_in_slices(padded, outputs, tile)) == 1


def _blocks(inputs: int, outputs: int, width: int, tile: int) -> list[tuple[int, int]]:
    """Ranges of the filters' panels."""
    panels, step = outputs // width, max(_BLOCK_BYTES // (4 * inputs * width * (tile + 2) ** 2), 1)
    return [(start, min(step, panels - start)) for start in range(0, panels, step)]


def convolve_in_blocks(padded: Any, filters: Any, tile: int) -> Any:
    """`convolve`, which keeps fixed filters in panels, and transforms a few of those at a time."""
    (outputs, inputs, _, _), width = filters.shape, _panel_width(padded)
    cut = p.permute(p.reshape(filters, shape=(outputs // width, width, inputs, 3, 3)), order=(0, 3, 4, 2, 1))
    # With one more row, the elements of a square are no power of two apart, and do not evict each other.
    kept = p.frozen(p.pad(cut, shape=(*cut.shape[:3], inputs + 1, width), index=_whole(cut)))
    labels, parts = ((*_TILES, _IN), (_PANEL, _XI, _NU, _IN, _OUT), (*_TILES, _PANEL, _OUT)), []
    slices = _in_slices(padded, outputs, tile)
    for first, panels in _blocks(inputs, outputs, width, tile):
        transformed = p.winograd_transform(_part(kept, 0, first, panels), matrix=TRANSFORMS[tile].filters, dims=(1, 2))
        for images in slices:
            tiles = _transformed_tiles(_part(padded, 0, *images), TRANSFORMS[tile].image, tile)
            products = p.contract(tiles, _part(transformed, 3, 0, inputs), labels=labels, name="convolution")
            parts.append(_pixels(p.reshape(products, shape=(*products.shape[:5], panels * width)), tile))
    return _joined(parts, 0 if len(slices) > 1 else 5)


def _pixels(products: Any, tile: int) -> Any:
    """From transformed tiles to (batch, tile row, row, tile column, column, channel)."""
    return _last_transform(p.permute(products, order=(0, 1, 2, 4, 3, 5)), TRANSFORMS[tile].result, (2, 4))


def _joined(parts: list[Any], dim: int) -> Any:
    """An image, from parts of its pixels."""
    pixels = p.concatenate(*parts, dim=dim) if len(parts) > 1 else parts[0]
    batch, rows, tile, columns, _, channels = pixels.shape
    return p.permute(p.reshape(pixels, shape=(batch, rows * tile, columns * tile, channels)), order=(0, 3, 1, 2))


def filter_gradient(padded: Any, cotangent: Any, tile: int) -> Any:
    """The transpose of `convolve` in its filters, given a cotangent in whole tiles."""
    transforms = TRANSFORMS[tile]
    # The image's tiles are transformed again, with the sign turned twice so that they do not count as the forward's:
    # keeping those until now would take more than twice the image's memory.
    negated = tuple([tuple([-entry for entry in row]) for row in transforms.image])
    labels, parts = ((*_TILES, _IN), (*_TILES, _OUT), (_OUT, _XI, _NU, _IN)), []
    for images in _in_slices(padded, cotangent.shape[1], tile):
        tiles = _transformed_tiles(_part(padded, 0, *images), negated, tile)
        of_products = _transformed_tiles(_part(cotangent, 0, *images), _transposed(transforms.result), tile)
        parts.append(p.contract(tiles, of_products, labels=labels, name="convolution"))
    of_transformed = p.permute(reduce(p.add, parts), order=(0, 3, 1, 2))
    return _last_transform(of_transformed, _transposed(transforms.filters), (2, 3))
