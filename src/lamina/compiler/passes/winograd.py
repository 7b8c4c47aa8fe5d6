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

_BATCH, _ROW, _XI, _NU, _COLUMN, _IN, _OUT = range(7)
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


def _in_slices(padded: Any, outputs: int, tile: int) -> list[tuple[int, int, int]]:
    """Even ranges of the batch."""
    batch, count = padded.shape[0], decided(_count_slices, padded.shape, outputs, tile)
    bounds = [0, *[number * batch // count for number in range(1, count)], batch]
    return [(start, end - start, 1) for start, end in pairwise(bounds)]


def _images(x: Any, images: tuple[int, int, int]) -> Any:
    return p.slice(x, index=(images, *[(0, size, 1) for size in x.shape[1:]]))


def convolve(padded: Any, transformed: Any, tile: int) -> Any:
    """The convolution of an image that is padded to whole tiles, in whole tiles."""
    labels, parts = ((*_TILES, _IN), (_XI, _NU, _IN, _OUT), (*_TILES, _OUT)), []
    for images in _in_slices(padded, transformed.shape[3], tile):
        tiles = _transformed_tiles(_images(padded, images), TRANSFORMS[tile].image, tile)
        products = p.permute(
            p.contract(tiles, transformed, labels=labels, name="convolution"), order=(0, 1, 2, 4, 3, 5)
        )
        parts.append(_last_transform(products, TRANSFORMS[tile].result, (2, 4)))
    pixels = p.concatenate(*parts, dim=0) if len(parts) > 1 else parts[0]
    batch, rows, _, columns, _, channels = pixels.shape
    return p.permute(p.reshape(pixels, shape=(batch, rows * tile, columns * tile, channels)), order=(0, 3, 1, 2))


def filter_gradient(padded: Any, cotangent: Any, tile: int) -> Any:
    """The transpose of `convolve` in its filters, given a cotangent in whole tiles."""
    transforms = TRANSFORMS[tile]
    # The image's tiles are transformed again, with the sign turned twice so that they do not count as the forward's:
    # keeping those until now would take more than twice the image's memory.
    negated = tuple([tuple([-entry for entry in row]) for row in transforms.image])
    labels, parts = ((*_TILES, _IN), (*_TILES, _OUT), (_OUT, _XI, _NU, _IN)), []
    for images in _in_slices(padded, cotangent.shape[1], tile):
        tiles = _transformed_tiles(_images(padded, images), negated, tile)
        of_products = _transformed_tiles(_images(cotangent, images), _transposed(transforms.result), tile)
        parts.append(p.contract(tiles, of_products, labels=labels, name="convolution"))
    of_transformed = p.permute(reduce(p.add, parts), order=(0, 3, 1, 2))
    return _last_transform(of_transformed, _transposed(transforms.filters), (2, 3))
