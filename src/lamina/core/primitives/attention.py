"""Attention: over whole sequences with its backward, and over a KV cache with the write to that cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.core import dtypes, layout
from lamina.core.block_formats import PANEL
from lamina.core.dtypes import BOOLEAN, FLOATING
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive, primitive
from lamina.core.primitives.products import require_one_dtype
from lamina.core.primitives.quantized import require_dtype
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec


class _Attention(Primitive):
    """Results keep the query's order of heads and positions, so that merging the heads again needs no copy."""

    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        query = operands[0 if self is attention else 3]
        heads_are_inner = len(shape) == 4 and 0 < query.strides[1] < query.strides[2]
        return layout.dense_strides(shape, (0, 2, 1, 3) if heads_are_inner else None)


def _attention(shape_rule: Callable[..., list[Type]]) -> Primitive:
    return _Attention(shape_rule.__name__, shape_rule, has_many_results=True)


@_attention
def attention(
    query: Spec, key: Spec, value: Spec, mask: Spec, scale: Spec, *dropout: Spec, is_causal: bool
) -> list[Type]:
    """Softmax attention without the matrix of scores, and the log of each query's softmax denominator.

    `query` is (batch, heads, queries, depth); `key` and `value` are (batch, key heads, keys, depth), and consecutive
    heads share a key head. All three are float32 or float64. `mask` is the number True, or a tensor that broadcasts to
    (batch, heads, queries, keys): False hides a key, and a float is added to the score. A query that sees no key gives
    zeros, and a log-denominator of infinity.

    `dropout` is nothing, or the numbers (probability, seed, offset): a weight is dropped where `random.uniform` at
    `offset` plus its row-major position is below the probability.
    """
    require_one_dtype("scaled_dot_product_attention", (FLOATING,), query, key, value)
    batch, heads, queries, depth = query.shape
    described = f"scaled_dot_product_attention of query {query.shape}, key {key.shape} and value {value.shape}"
    if key.shape[3] != depth or key.shape[:3] != value.shape[:3] or key.shape[0] != batch:
        raise ShapeError(f"{described}: the sizes do not match")
    if 0 in (*query.shape, *key.shape, *value.shape):
        raise ShapeError(f"{described}: the fused kernel needs operands with elements")
    if heads % key.shape[1]:
        raise ShapeError(f"{described}: the key heads must divide the query heads")
    if mask.dtype.category != BOOLEAN and mask.dtype is not query.dtype:
        raise DTypeError(f"scaled_dot_product_attention: the mask must be boolean or {query.dtype}, not {mask.dtype}")
    scores = (batch, heads, queries, key.shape[2])
    if layout.broadcast("scaled_dot_product_attention's scores and mask", scores, mask.shape) != scores:
        raise ShapeError(f"{described}: a mask of shape {mask.shape} does not broadcast to {scores}")
    return [(query.dtype, (batch, heads, queries, value.shape[3])), (query.dtype, (batch, heads, queries))]


@_attention
def attention_backward(
    cotangent: Spec, result: Spec, log_denominator: Spec, query: Spec, key: Spec, value: Spec, *rest: Spec, **_: Any
) -> list[Type]:
    """The cotangents of `attention`'s query, key and value, given that of its result, its results and its operands."""
    return [(x.dtype, x.shape) for x in (query, key, value)]


attention_backward.is_backward = True


# A cache keeps this many positions together.
PAGE = 64


def page_size(depth: int) -> int:
    """The elements that the keys, or the values, of one head take in a page."""
    return PAGE * (depth + -depth % PANEL)


def _check_cache(name: str, cache: Spec, start: Spec, x: Spec) -> None:
    """A cache is (pages, key heads, 2, page size), in panels for the two products that read it.

    A page's keys lie as (PAGE / PANEL, padded depth, PANEL), and its values as (padded depth / PANEL, PAGE, PANEL).
    """
    require_dtype(name, cache, dtypes.float16, dtypes.float32)
    require_dtype(name, x, dtypes.float32)
    require_dtype(f"{name}'s start", start, dtypes.int64)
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
