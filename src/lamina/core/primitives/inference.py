"""The primitives that run pretrained models: products with packed weights, and attention over a cache."""

from __future__ import annotations

from typing import Any

from lamina.core import dtypes
from lamina.core.block_formats import PANEL, BlockFormat
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.primitive import Primitive, primitive
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec

# A cache keeps this many positions together.
PAGE = 64


def _require(name: str, spec: Spec, *allowed: dtypes.dtype) -> None:
    if spec.dtype not in allowed:
        raise DTypeError(f"{name}: expected {' or '.join(map(str, allowed))}, got {spec.dtype}")


def _columns(name: str, packed: Spec, format: BlockFormat) -> int:
    """Packed weights are bytes of shape (panels, blocks, bytes in one block of a panel)."""
    _require(name, packed, dtypes.uint8)
    if len(packed.shape) != 3 or packed.shape[2] != PANEL * format.nbytes or 0 in packed.shape:
        raise ShapeError(f"{name}: bytes of shape {packed.shape} are no packed {format} matrix")
    return packed.shape[1] * format.size


@primitive
def dequantize(packed: Spec, rows: Spec, *, format: BlockFormat) -> Type:
    """The rows of a packed matrix that a vector of indices names. One that is out of range is NaN."""
    _require("dequantize's rows", rows, dtypes.int64)
    return dtypes.float32, (rows.shape[0], _columns("dequantize", packed, format))


@primitive
def quantized_matmul(x: Spec, packed: Spec, *first_panels: Spec, format: BlockFormat, features: int) -> Type:
    """A matrix times the transpose of the first `features` rows of a packed one.

    Unless the format is a float, each block of `x` is first rounded to multiples of 1/127 of its largest magnitude.
    Given `first_panels`, each row of `x` takes the rows from its own panel on, and is NaN if there are too few.
    """
    _require("quantized_matmul", x, dtypes.float32)
    columns = _columns("quantized_matmul", packed, format)
    if len(x.shape) != 2 or x.shape[1] != columns or features > PANEL * packed.shape[0]:
        raise ShapeError(f"quantized_matmul of {x.shape} with weight {(features, columns)}: the sizes do not match")
    for each in first_panels:
        _require("quantized_matmul's choice", each, dtypes.int64)
        if each.shape != x.shape[:1]:
            raise ShapeError(f"quantized_matmul: {each.shape} choices for {x.shape[0]} rows")
    return dtypes.float32, (x.shape[0], features)


def page_size(depth: int) -> int:
    """The elements that the keys, or the values, of one head take in a page."""
    return PAGE * (depth + -depth % PANEL)


def _check_cache(name: str, cache: Spec, start: Spec, x: Spec) -> None:
    """A cache is (pages, key heads, 2, page size), in panels for the two products that read it.

    A page's keys lie as (PAGE / PANEL, padded depth, PANEL), and its values as (padded depth / PANEL, PAGE, PANEL).
    """
    _require(name, cache, dtypes.float16, dtypes.float32)
    _require(name, x, dtypes.float32)
    _require(f"{name}'s start", start, dtypes.int64)
    fits = len(x.shape) == 3 and cache.shape[2:] == (2, page_size(x.shape[2])) and 0 not in cache.shape
    if not fits or x.shape[1] % cache.shape[1] or start.shape != (1,):
        raise ShapeError(f"{name}: {x.shape} starting at {start.shape} does not fit a cache of {cache.shape}")


def _cache_write(cache: Spec, key: Spec, value: Spec, start: Spec) -> Type:
    """The cache, with keys and values of shape (tokens, key heads, depth) from `start` on, as far as they fit."""
    for x in (key, value):
        _check_cache("cache_write", cache, start, x)
    if key.shape != value.shape or key.shape[1] != cache.shape[1]:
        raise ShapeError(f"cache_write: keys {key.shape} and values {value.shape} do not fit a cache of {cache.shape}")
    return cache.dtype, cache.shape


class _CacheWrite(Primitive):
    def can_overwrite(self, position: int, params: dict[str, Any]) -> bool:
        return position == 0


cache_write = _CacheWrite("cache_write", _cache_write)


@primitive
def cached_attention(
    query: Spec, cache: Spec, start: Spec, scale: Spec, softcap: Spec, *, window: int, is_capped: bool
) -> Type:
    """Causal attention of queries (tokens, heads, depth), the first at position `start`, over a cache.

    Each sees its last `window` keys, or all if that is 0. If `is_capped`, a score is `softcap * tanh(score / softcap)`.
    The result is NaN unless every position is inside the cache.
    """
    _check_cache("cached_attention", cache, start, query)
    return query.dtype, query.shape
