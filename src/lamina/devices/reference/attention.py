"""Attention and the KV cache, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.core import primitives as p
from lamina.core.block_formats import PANEL
from lamina.core.layout import Shape
from lamina.core.memory.numpy_views import Array
from lamina.core.primitive import Primitive
from lamina.core.primitives.attention import PAGE, Operands
from lamina.devices.reference.threefry import threefry


def _places(cache: Array, slots: Array, depth: int, half: int) -> list[tuple[Any, ...]]:
    """The indices of the keys (half 0) or the values in some slots, as (slots, heads, depth), and of their scales."""
    position, head, d = np.ix_(slots, np.arange(cache.shape[1]), np.arange(depth))
    (page, slot), padded = np.divmod(position, PAGE), depth + -depth % PANEL
    of_key, of_value = (
        (slot // PANEL * padded + d) * PANEL + slot % PANEL,
        (d // PANEL * PAGE + slot) * PANEL + d % PANEL,
    )
    return [(page, head, half, x) for x in (of_value if half else of_key, PAGE * padded + 4 * slot + np.arange(4))]


def _cache_write(cache: Array, key: Array, value: Array, slots: Array) -> Array:
    cache, fits = cache.copy(), (slots >= 0) & (slots < len(cache) * PAGE)
    for half, x in enumerate([key[fits], value[fits]]):
        elements, scales = _places(cache, slots[fits], x.shape[2], half)
        if cache.dtype == np.int8:
            scale = np.ascontiguousarray(np.abs(x).max(-1, keepdims=True) / np.float32(127))
            x, cache[scales] = np.rint(x / np.maximum(scale, np.float32(1e-30))), scale.view(np.int8)
        cache[elements] = x
    return cache


def _read(cache: Array, pages: Array, depth: int, half: int) -> Array:
    """The keys or the values of one sequence, (key heads, keys, depth). Those of a page that is not there are NaN."""
    slots = (pages.clip(0, len(cache) - 1)[:, None] * PAGE + np.arange(PAGE)).ravel()
    elements, scales = _places(cache, slots, depth, half)
    x = cache[elements].astype(np.float64)
    x = x * np.ascontiguousarray(cache[scales]).view(np.float32) if cache.dtype == np.int8 else x
    return np.where(((pages >= 0) & (pages < len(cache))).repeat(PAGE)[:, None], x.swapaxes(0, 1), np.nan)


class _Attention:
    """The operands in float64, with keys and values for each query head, and the scores."""

    def __init__(self, operands: tuple[Array, ...], is_causal: bool) -> None:
        self.it = it = Operands.of(operands, lambda x: x.dtype == np.bool_)
        self.query, stored = it.query.astype(np.float64), [it.key, it.value]
        batch, heads, queries, depth = it.query.shape
        if it.pages is not None:
            stored = [np.stack([_read(x, row, depth, half) for row in it.pages]) for half, x in enumerate(stored)]
        self.key, self.value = (x.astype(np.float64).repeat(heads // x.shape[1], 1) for x in stored)
        keys = np.arange(self.key.shape[2])

        def per_query(x: Any, default: int) -> Array:
            return np.broadcast_to(default if x is None else x, (batch, queries))[:, None, :, None]

        last = per_query(it.last, queries - 1 if is_causal else len(keys) - 1)
        self.last = np.minimum(last, np.arange(queries)[:, None]) if is_causal else last
        self.is_within = (keys >= per_query(it.first, 0)) & (keys <= self.last)
        self.is_within &= it.window is None or self.last - keys < it.window
        scores = self.query @ self.key.mT * it.scale
        self.slopes = it.scale * (1 if it.softcap is None else 1 - np.tanh(scores / it.softcap) ** 2)
        scores = scores if it.softcap is None else np.tanh(scores / it.softcap) * it.softcap
        fill = -np.inf if it.fill is None else it.fill
        scores = np.where(it.mask, scores, fill) if it.mask.dtype == np.bool_ else scores + it.mask.astype(float)
        self.scores = np.where(self.is_within, scores, -np.inf)

    def dropout_factors(self, shape: Shape) -> Any:
        if self.it.probability is None:
            return 1
        bits = threefry(self.it.seed, self.it.offset + np.arange(math.prod(shape)).reshape(shape))
        uniform = (bits & (2**24 - 1)).astype(np.float32) * 2**-24
        return np.where(uniform < np.float32(self.it.probability), 0, 1 / (1 - self.it.probability))


def _attention(*operands: Array, is_causal: bool) -> list[Array]:
    at = _Attention(operands, is_causal)
    log_denominator = np.logaddexp.reduce(at.scores, -1, initial=-np.inf)
    if at.it.sinks is not None:
        log_denominator = np.logaddexp(log_denominator, at.it.sinks.astype(float)[..., None])
    log_denominator[log_denominator == -np.inf] = np.inf
    if at.it.pages is not None:
        log_denominator = np.where((at.last >= 0) & (at.last < at.key.shape[2]), log_denominator[..., None], np.nan)[
            ..., 0
        ]
    weights = np.exp(at.scores - log_denominator[..., None]) * at.dropout_factors(at.scores.shape)
    # A value that is not finite spoils only the queries within whose bounds it is. A cache holds anything past them.
    is_finite = np.isfinite(at.value)
    is_spoiled = at.is_within.astype(np.float32) @ ~is_finite > 0
    return [np.where(is_spoiled, weights @ at.value, weights @ np.where(is_finite, at.value, 0)), log_denominator]


def _attention_backward(
    cotangent: Array, result: Array, log_denominator: Array, *operands: Array, is_causal: bool
) -> list[Array]:
    at, cotangent = _Attention(operands, is_causal), cotangent.astype(np.float64)
    weights, factors = np.exp(at.scores - log_denominator[..., None]), at.dropout_factors(at.scores.shape)
    of_weights = cotangent @ at.value.mT * factors
    of_scores = weights * (of_weights - (cotangent * result.astype(float)).sum(-1, keepdims=True)) * at.slopes
    per_head = of_scores.mT @ at.query, (weights * factors).mT @ cotangent
    return [of_scores @ at.key, *[x.reshape(*at.it.key.shape[:2], -1, *x.shape[2:]).sum(2) for x in per_head]]


RULES: dict[Primitive, Callable[..., Any]] = {
    p.attention: _attention,
    p.attention_backward: _attention_backward,
    p.cache_write: _cache_write,
}
