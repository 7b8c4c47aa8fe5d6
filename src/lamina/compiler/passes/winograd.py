"""Winograd's convolution with 3×3 filters, written with primitives.

For a tile of m×m results, `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A` takes (m + 2)² products in place of 9 m², and the sum over
channels makes each of those a matrix product. The matrices interpolate at 0, ±1, ±2 and infinity; larger tiles would
lose more than float32's usual tolerance. Tiles are laid out as (batch, tile row, ξ, ν, tile column, channel).
"""

from __future__ import annotations

from typing import Any, NamedTuple

from lamina.core import primitives as p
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

_BATCH, _ROW, _XI, _NU, _COLUMN, _IN, _OUT = range(7)
_TILES = (_BATCH, _ROW, _XI, _NU, _COLUMN)


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix))


def _transformed_tiles(padded: Any, matrix: Matrix, step: int) -> Any:
    size = len(matrix[0])
    windows = p.windows(p.windows(padded, dim=2, size=size, step=step), dim=3, size=size, step=step)
    return p.sandwich(p.permute(windows, order=(0, 2, 4, 5, 3, 1)), matrix=matrix, dims=(2, 3))


def transformed_filters(filters: Any, tile: int) -> Any:
    """From (out, in, 3, 3) to (ξ, ν, in, out)."""
    return p.sandwich(p.permute(filters, order=(2, 3, 1, 0)), matrix=TRANSFORMS[tile].filters, dims=(0, 1))


def convolve(padded: Any, transformed: Any, tile: int) -> Any:
    """The convolution of an image that is padded to whole tiles, in whole tiles."""
    tiles = _transformed_tiles(padded, TRANSFORMS[tile].image, tile)
    labels = (*_TILES, _IN), (_XI, _NU, _IN, _OUT), (*_TILES, _OUT)
    products = p.contract(tiles, transformed, labels=labels, name="convolution")
    pixels = p.sandwich(p.permute(products, order=(0, 1, 2, 4, 3, 5)), matrix=TRANSFORMS[tile].result, dims=(2, 4))
    batch, rows, _, columns, _, channels = pixels.shape
    return p.permute(p.reshape(pixels, shape=(batch, rows * tile, columns * tile, channels)), order=(0, 3, 1, 2))


def filter_gradient(padded: Any, cotangent: Any, tile: int) -> Any:
    """The transpose of `convolve` in its filters, given a cotangent in whole tiles."""
    transforms = TRANSFORMS[tile]
    # The image's tiles are transformed again, with the sign turned twice so that they do not count as the forward's:
    # keeping those until now would take more than twice the image's memory.
    negated = tuple([tuple([-entry for entry in row]) for row in transforms.image])
    tiles = _transformed_tiles(padded, negated, tile)
    of_products = _transformed_tiles(cotangent, _transposed(transforms.result), tile)
    labels = (*_TILES, _IN), (*_TILES, _OUT), (_OUT, _XI, _NU, _IN)
    of_transformed = p.contract(tiles, of_products, labels=labels, name="convolution")
    of_filters = p.sandwich(of_transformed, matrix=_transposed(transforms.filters), dims=(1, 2))
    return p.permute(of_filters, order=(0, 3, 1, 2))
