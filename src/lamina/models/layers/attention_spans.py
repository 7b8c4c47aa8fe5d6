"""Causal attention over a `Span` of tokens: a padded batch, packed sequences, or those that follow a KV cache.

A layer does not know whether it works on a batch of whole sequences or continues the one in a cache. It hands its
queries, keys and values, each (..., tokens, heads, head_dim), to the `Span`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from lamina.core.autocast import in_low_precision
from lamina.core.primitives.attention import Operands
from lamina.core.tensor import Tensor
from lamina.models.generation.kv_cache import KVCache
from lamina.ops.array.creation import ones_like, zeros_like
from lamina.ops.array.ranges import arange
from lamina.ops.nn.attention import attend
from lamina.utils.checkpoint import checkpoint


@in_low_precision
def attend_by_token(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    scale: float,
    dropout: float,
    *,
    is_causal: bool,
    **options: Any,
) -> Tensor:
    """Attention on (batch, tokens, heads, head_dim). The `options` are more of its `Operands`."""
    it = Operands(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), mask, scale, **options)
    return attend(it, is_causal=is_causal, dropout=dropout).transpose(1, 2)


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
        self._is_token = None if mask is None else mask != 0
        self._first: Tensor | None = None
        self.positions = (
            arange(self.length, device=ids.device) if mask is None else ((mask != 0).cumsum(1) - 1).clamp(min=0)
        )

    def lengths(self) -> Tensor | None:
        return None if self._is_token is None else self._is_token.sum(1, keepdim=True)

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
        mask = True if self._is_token is None else self._is_token[:, None, None, :]
        options = {"first": self._first, "window": window or None, "softcap": float(softcap) or None}
        return attend_by_token(query, key, value, mask, float(scale), dropout, is_causal=True, **options)


class Packed(Batch):
    """Whole sequences end to end in one row, (1, tokens). Each starts where `positions` is 0, and sees only itself."""

    _first: Tensor

    def __init__(self, positions: Tensor, context: int, needed: Tensor, last_layer: int, recomputes: bool) -> None:
        """Only the tokens at `needed` are wanted in the end. If it `recomputes`, backward runs each block again."""
        self.positions, self.length = positions, context
        self._needed, self._last_layer, self._recomputes = needed, last_layer, recomputes
        self._is_token, self._first = None, arange(len(positions), device=positions.device) - positions

    def lengths(self) -> Tensor:
        return zeros_like(self._first).index_add(0, self._first, ones_like(self._first))[self._first]

    def needed_after(self, layer: int, x: Tensor) -> Tensor:
        return x[:, self._needed] if layer == self._last_layer else x

    def through(self, block: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
        if not self._recomputes:
            return block(x, self, *arguments)
        return checkpoint(block, x, self, *arguments, use_reentrant=False)


class Continuation(Span):
    """Tokens of one sequence, (tokens,), that follow the first `start` in a cache."""

    def __init__(self, ids: Tensor, start: Tensor, cache: KVCache, last_layer: int | None) -> None:
        """After `last_layer` has attended, only the last token is wanted."""
        self.positions = start if len(ids) == 1 else start + arange(len(ids), device=ids.device)
        self.length = cache.context
        self._cache, self._last_layer = cache, last_layer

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
        return self._cache.attend(layer, query, key, value, self.positions, scale=scale, window=window, softcap=softcap)

    def needed_after(self, layer: int, x: Tensor) -> Tensor:
        return x[-1:] if layer == self._last_layer else x
