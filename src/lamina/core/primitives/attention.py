"""Attention with its backward, and the paged KV cache that it can read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lamina.core import dtypes, layout
from lamina.core.block_formats import PANEL
from lamina.core.dtypes import BOOLEAN, FLOATING
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive
from lamina.core.primitives.products import require_one_dtype
from lamina.core.primitives.quantized import require_dtype
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec

_NAME = "scaled_dot_product_attention"
# A cache keeps this many positions together.
PAGE = 64
CACHE_DTYPES = dtypes.float32, dtypes.float16, dtypes.int8


class Operands(NamedTuple):
    """What `attention` takes. An operand that is None here is passed as False, or left out at the end."""

    # (batch, heads, queries, depth), and twice (batch, key heads, keys, depth). Consecutive heads share a key head.
    query: Any
    key: Any
    value: Any
    # True, or what broadcasts to (batch, heads, queries, keys). False hides a key, and a float is a bias of the score.
    mask: Any
    scale: Any
    # The last key that each query sees, as int64 that broadcasts to (batch, queries).
    last: Any = None
    # A page table, (batch, pages of a sequence). Then `key` and `value` are both the cache, and there is no backward.
    pages: Any = None
    # The first key that each query sees: where its sequence starts, if several lie end to end.
    first: Any = None
    # A number: each query sees at most so many keys, counted back from its last.
    window: Any = None
    # A number: before the bias, a score becomes `softcap * tanh(score / softcap)`.
    softcap: Any = None
    # For each head, a score that takes its share of the softmax and has no value.
    sinks: Any = None
    # A number: the score of a key that a boolean mask hides, if that is not minus infinity. There is no backward then.
    fill: Any = None
    # Dropout: a weight is dropped where `random.uniform` at `offset` plus its row-major position is below this.
    probability: Any = None
    seed: Any = None
    offset: Any = None

    @classmethod
    def of(cls, passed: Sequence[Any], is_false: Callable[[Any], bool]) -> Operands:
        return cls(*passed[:5], *[None if is_false(x) else x for x in passed[5:]])

    def passed(self) -> list[Any]:
        passed = [False if x is None else x for x in self]
        while passed[-1] is False:
            passed.pop()
        return passed


def page_size(depth: int, dtype: DType) -> int:
    """The elements that the keys, or the values, of one head take in a page.

    A cache is (pages, key heads, 2, page size), in panels for the two products that read it. A page's keys lie as
    (PAGE / PANEL, padded depth, PANEL), and its values as (padded depth / PANEL, PAGE, PANEL). In a cache of int8, each
    of the two is followed by a float32 scale for each position.
    """
    return PAGE * (depth + -depth % PANEL + (4 if dtype is dtypes.int8 else 0))


def _check_cache(name: str, cache: Spec, depth: int) -> None:
    require_dtype(f"{name}'s cache", cache, *CACHE_DTYPES)
    if cache.shape[2:] != (2, page_size(depth, cache.dtype)) or 0 in cache.shape:
        raise ShapeError(f"{name}: a depth of {depth} does not fit a cache of {cache.shape}")


def _sizes_of_keys(it: Operands) -> tuple[int, int]:
    """How many keys a sequence has, and the depth of their values."""
    (batch, _, _, depth), key, value = it.query.shape, it.key, it.value
    if it.pages is None:
        require_one_dtype(_NAME, (FLOATING,), it.query, key, value)
        if key.shape[3] != depth or key.shape[:3] != value.shape[:3] or key.shape[0] != batch:
            raise ShapeError(f"{_described(it)}: the sizes do not match")
        return value.shape[2:]
    _check_cache(_NAME, key, depth)
    require_dtype(f"{_NAME} over a cache", it.query, dtypes.float32, dtypes.float16, dtypes.bfloat16)
    require_dtype(f"{_NAME}'s page table", it.pages, dtypes.int64)
    if (value.dtype, value.shape) != (key.dtype, key.shape) or it.pages.shape[:-1] != (batch,):
        raise ShapeError(f"{_described(it)}: a page table of {it.pages.shape} does not fit")
    if it.probability is not None:
        raise ValueError(f"{_NAME} over a cache has no dropout")
    return PAGE * it.pages.shape[1], depth


def _described(it: Operands) -> str:
    return f"{_NAME} of query {it.query.shape}, key {it.key.shape} and value {it.value.shape}"


class _Attention(Primitive):
    """Results keep the query's order of heads and positions, so that merging the heads again needs no copy."""

    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        query = operands[0 if self is attention else 3]
        heads_are_inner = len(shape) == 4 and 0 < query.strides[1] < query.strides[2]
        return layout.dense_strides(shape, (0, 2, 1, 3) if heads_are_inner else None)


def _attention(shape_rule: Callable[..., list[Type]]) -> Primitive:
    return _Attention(shape_rule.__name__, shape_rule, has_many_results=True)


@_attention
def attention(*operands: Spec, is_causal: bool) -> list[Type]:
    """Softmax attention of `Operands` without the matrix of scores, and the log of each query's softmax denominator.

    If it `is_causal`, no query sees a key of a higher number than its own. A query that sees no key gives zeros, and a
    log-denominator of infinity. One whose `last` is outside its page table, or that sees a page outside the cache,
    gives NaN.
    """
    it = Operands.of(operands, lambda x: x.dtype is dtypes.bool)
    (batch, heads, queries, _), (keys, value_depth) = it.query.shape, _sizes_of_keys(it)
    dtype, wide = it.query.dtype, dtypes.widened(it.query.dtype)
    if 0 in (*it.query.shape, *it.key.shape, keys, value_depth):
        raise ShapeError(f"{_described(it)}: the fused kernel needs operands with elements")
    if heads % it.key.shape[1]:
        raise ShapeError(f"{_described(it)}: the key heads must divide the query heads")
    if it.mask.dtype.category != BOOLEAN and it.mask.dtype not in (dtype, wide):
        raise DTypeError(f"{_NAME}: the mask must be boolean or {dtype}, not {it.mask.dtype}")
    for name, x, whole, allowed in (
        ("a mask", it.mask, (batch, heads, queries, keys), (it.mask.dtype,)),
        ("`first`", it.first, (batch, queries), (dtypes.int64,)),
        ("`last`", it.last, (batch, queries), (dtypes.int64,)),
        ("`sinks`", it.sinks, (heads,), (dtype, wide)),
    ):
        if x is not None:
            require_dtype(f"{_NAME}: {name}", x, *allowed)
            if layout.broadcast(f"{_NAME}'s scores and {name.removeprefix('a ')}", whole, x.shape) != whole:
                raise ShapeError(f"{_described(it)}: {name} of shape {x.shape} does not broadcast to {whole}")
    return [(dtype, (batch, heads, queries, value_depth)), (wide, (batch, heads, queries))]


@_attention
def attention_backward(
    cotangent: Spec, result: Spec, log_denominator: Spec, query: Spec, key: Spec, value: Spec, *rest: Spec, **_: Any
) -> list[Type]:
    """The cotangents of `attention`'s query, key and value, given that of its result, its results and its operands."""
    return [(x.dtype, x.shape) for x in (query, key, value)]


attention_backward.is_backward = True


def _cache_write(cache: Spec, key: Spec, value: Spec, slots: Spec) -> Type:
    """The cache, with keys and values of shape (tokens, key heads, depth) in distinct slots, where it has those.

    A slot is a page's number times `PAGE`, plus a position in it. For int8, a vector's largest element becomes ±127.
    """
    require_dtype("cache_write's slots", slots, dtypes.int64)
    for x in (key, value):
        require_dtype("cache_write", x, dtypes.float32)
    if key.shape != value.shape or key.shape[:-1] != (*slots.shape, *cache.shape[1:2]) or len(slots.shape) != 1:
        raise ShapeError(
            f"cache_write: keys {key.shape}, values {value.shape} and slots {slots.shape} "
            f"do not fit a cache of {cache.shape}"
        )
    _check_cache("cache_write", cache, key.shape[2])
    return cache.dtype, cache.shape


class _CacheWrite(Primitive):
    def can_overwrite(self, position: int, params: dict[str, Any]) -> bool:
        return position == 0


cache_write = _CacheWrite("cache_write", _cache_write)
