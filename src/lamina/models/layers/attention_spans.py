"""Causal attention over a `Span` of tokens: a padded batch, packed sequences, or those that follow a KV cache.

A layer does not know whether it works on a batch of whole sequences or continues the one in a cache. It hands its
queries, keys and values, each (..., tokens, heads, head_dim), to the `Span`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.models.generation.kv_cache import KVCache
from lamina.nn import functional as F
from lamina.ops.array.ranges import arange
from lamina.transforms.staging.fused import fused
from lamina.utils.checkpoint import checkpoint


@fused
def soft_capped(x: Tensor, cap: float) -> Tensor:
    """`x` where it is small, and never beyond ±`cap`."""
    return (x / cap).tanh() * cap


class Span(Protocol):
    """Where the tokens of one call lie, and so what each of them attends to."""

    # Each token's place in its sequence, (..., tokens), and the most tokens that a sequence may come to hold.
    positions: Tensor
    length: int

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        scale: float,
        window: int = 0,
        softcap: float = 0.0,
        dropout: float = 0.0,
    ) -> Tensor:
        """Causal attention, within the last `window` tokens if that is not 0."""

    def lengths(self) -> Tensor | None:
        """The length of each token's sequence, broadcasting to `positions`, or None if that is `length` for all."""
        return None

    def needed_after(self, layer: int, x: Tensor) -> Tensor:
        """The tokens of `x` that still matter once `layer` has attended."""
        return x

    def through(self, block: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
        """What a block makes of `x`."""
        return block(x, self, *arguments)


class Batch(Span):
    """Whole sequences, (batch, tokens). Padding, where `mask` is 0, takes up no position and is never attended to."""

    def __init__(self, ids: Tensor, mask: Tensor | None) -> None:
        self.length = ids.shape[1]
        self._indices = arange(self.length, device=ids.device)
        self._is_token = None if mask is None else mask != 0
        self.positions = self._indices if mask is None else ((mask != 0).cumsum(1) - 1).clamp(min=0)
        self._masks: dict[int, Tensor] = {}

    def lengths(self) -> Tensor | None:
        return None if self._is_token is None else self._is_token.sum(1, keepdim=True)

    def _visible(self, window: int) -> Tensor:
        """Which keys each query sees, as something that broadcasts to (batch, heads, queries, keys)."""
        if window not in self._masks:
            distance = self._indices[:, None] - self._indices
            self._masks[window] = (distance >= 0) & (distance < window) & self._unhidden(distance)
        return self._masks[window]

    def _unhidden(self, distance: Tensor) -> Tensor | bool:
        """Which keys belong to each query's sequence, given how far they lie behind it."""
        return self._is_token is None or self._is_token[:, None, None, :]

    def _is_plain(self, window: int) -> bool:
        """Whether each query sees all keys up to its own."""
        return window == self.length and self._is_token is None

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        scale: float,
        window: int = 0,
        softcap: float = 0.0,
        dropout: float = 0.0,
    ) -> Tensor:
        window = min(window or self.length, self.length)
        query, key, value = (x.transpose(1, 2) for x in (query, key, value))
        if softcap:
            return _capped_attention(query, key, value, self._visible(window), scale, softcap, dropout).transpose(1, 2)
        is_causal = self._is_plain(window)
        mask = None if is_causal else self._visible(window)
        mixed = F.scaled_dot_product_attention(
            query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=True
        )
        return mixed.transpose(1, 2)


class Packed(Batch):
    """Whole sequences end to end in one row, (1, tokens). Each starts where `positions` is 0, and sees only itself."""

    def __init__(self, positions: Tensor, context: int, needed: Tensor, last_layer: int, recomputes: bool) -> None:
        """Only the tokens at `needed` are wanted in the end. If it `recomputes`, backward runs each block again."""
        self.positions, self.length = positions, context
        self._needed, self._last_layer, self._recomputes = needed, last_layer, recomputes
        self._indices = arange(len(positions), device=positions.device)
        self._masks = {}

    def lengths(self) -> Tensor:
        starts = self._indices - self.positions
        return (starts[:, None] == starts).sum(1)

    def _is_plain(self, window: int) -> bool:
        return False

    def _unhidden(self, distance: Tensor) -> Tensor | bool:
        return distance <= self.positions[:, None]

    def needed_after(self, layer: int, x: Tensor) -> Tensor:
        return x[:, self._needed] if layer == self._last_layer else x

    def through(self, block: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
        if not self._recomputes:
            return block(x, self, *arguments)
        return checkpoint(block, x, self, *arguments, use_reentrant=False)


def _capped_attention(
    query: Tensor, key: Tensor, value: Tensor, visible: Tensor, scale: float, cap: float, dropout: float
) -> Tensor:
    """Attention with its scores in memory, since `scaled_dot_product_attention` cannot cap them."""
    batch, heads, tokens, head_dim = query.shape
    grouped = query.reshape(batch, key.shape[1], -1, head_dim)
    scores = soft_capped((grouped @ key.mT).view(batch, heads, tokens, tokens).float() * scale, cap)
    # Not minus infinity, which would make NaN of the padding that sees no key at all.
    weights = F.dropout(scores.masked_fill(~visible, -1e30).softmax(-1), dropout).to(value.dtype)
    return (weights.reshape(batch, key.shape[1], -1, tokens) @ value).view(batch, heads, tokens, head_dim)


class Continuation(Span):
    """Tokens of one sequence, (tokens,), that follow the first `start` in a cache."""

    def __init__(self, ids: Tensor, start: Tensor, cache: KVCache, last_layer: int | None) -> None:
        """After `last_layer` has attended, only the last token is wanted."""
        self.positions = start if len(ids) == 1 else start + arange(len(ids), device=ids.device)
        self.length = cache.context
        self._start, self._cache, self._last_layer = start, cache, last_layer

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        scale: float,
        window: int = 0,
        softcap: float = 0.0,
        dropout: float = 0.0,
    ) -> Tensor:
        dtype = query.dtype
        if dtype is not dtypes.float32:
            query, key, value = query.float(), key.float(), value.float()
        mixed = self._cache.attend(layer, query, key, value, self._start, scale=scale, window=window, softcap=softcap)
        return mixed.to(dtype)

    def needed_after(self, layer: int, x: Tensor) -> Tensor:
        return x[-1:] if layer == self._last_layer else x
