"""`CausalModel`: the forward pass that the language models share, over a batch or with a KV cache."""

from __future__ import annotations

from typing import Any

from lamina import nn, quant
from lamina.core import dtypes
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Tensor
from lamina.models.generation.kv_cache import KVCache, checked_cache_dtype
from lamina.models.layers.attention_spans import Batch, Continuation, Span
from lamina.models.pretrained import Pretrained
from lamina.ops.array.creation import DeviceLike, as_tensor


class CausalModel(Pretrained):
    """A stack of causal attention. Families derive from `LanguageModel`, which adds generation."""

    lm_head: nn.Module
    _cache_dtype: DType | None = None

    def __init__(self, config: Any, *, layers: int, key_heads: int, head_dim: int, longest: int) -> None:
        super().__init__(config)
        self.vocab_size, self.longest, self.depth = config.vocab_size, longest, layers
        self._cache_shape, self._context = (layers, key_heads, head_dim), longest

    def _add_lm_head(self, embedding: nn.Embedding, device: DeviceLike) -> None:
        is_tied = self.config.tie_word_embeddings
        self.lm_head = nn.Linear(embedding.embedding_dim, self.vocab_size, False, "meta" if is_tied else device)
        if is_tied:
            self.lm_head.weight = embedding.weight

    @property
    def context(self) -> int:
        """How many tokens a prompt and its continuation may have together. It can be set to at most `longest`."""
        return self._context

    @context.setter
    def context(self, tokens: int) -> None:
        if not 1 <= tokens <= self.longest:
            raise ValueError(f"cannot use a context of {tokens:,} tokens: this model's is 1 to {self.longest:,}")
        self._context = tokens

    @property
    def cache_dtype(self) -> DType:
        """What the KV cache holds: float32, float16 or int8. Until it is set, float16 if the weights are quantized."""
        if self._cache_dtype is not None:
            return self._cache_dtype
        return dtypes.float16 if any(isinstance(x, quant.QuantizedMatrix) for x in self.modules()) else dtypes.float32

    @cache_dtype.setter
    def cache_dtype(self, dtype: DType) -> None:
        self._cache_dtype = checked_cache_dtype(dtype)

    def _context_for(self, length: int) -> int:
        """The `context` with which a cache computes what `forward` does for a sequence of this length."""
        return self.context

    def hidden_states(self, ids: Tensor, span: Span) -> Tensor:
        """What the last layer makes of the tokens that `span` still needs, normalized: (..., tokens, width)."""
        raise NotImplementedError(f"{type(self).__name__} defines no hidden_states method")

    def logits(self, hidden: Tensor) -> Tensor:
        return self.lm_head(hidden)

    def forward(self, ids: Any, attention_mask: Any = None) -> Tensor:
        """The logits of each token's successor, (batch, tokens, vocabulary), for ids of shape (batch, tokens).

        `attention_mask` is 0 at padding, on either side. A padded sequence gets the logits that it would get alone.
        """
        name, device = type(self).__name__, self._any_parameter().device
        if isinstance(ids, str):
            raise TypeError(f"{name}: expected token ids and got text; model.tokenizer.encode(text) gives its ids")
        ids = as_tensor(ids, device=device)
        mask = None if attention_mask is None else as_tensor(attention_mask, device=device)
        if ids.ndim not in (1, 2) or not ids.numel():
            raise ShapeError(f"{name}: expected ids of shape (batch, tokens), got {tuple(ids.shape)}")
        if ids.dtype not in (dtypes.int64, dtypes.int32):
            raise DTypeError(f"{name}: ids must be int64 or int32, not {ids.dtype}")
        if mask is not None and mask.shape != ids.shape:
            raise ShapeError(f"{name}: the ids are {tuple(ids.shape)}, but attention_mask is {tuple(mask.shape)}")
        if ids.shape[-1] > self.longest:
            raise ValueError(f"{name}: got {ids.shape[-1]:,} tokens, but the model's context holds {self.longest:,}")
        if ids.ndim == 1:
            return self.forward(ids[None], None if mask is None else mask[None])[0]
        return self.logits(self.hidden_states(ids, Batch(ids, mask)))

    def new_cache(self) -> KVCache:
        """An empty cache for one sequence."""
        device = self._any_parameter().device
        return KVCache(*self._cache_shape, context=self.context, dtype=self.cache_dtype, device=device)

    def logits_after(self, ids: Tensor, start: Tensor, cache: KVCache, *, every: bool = False) -> Tensor:
        """Put `ids` in the cache from position `start` on, and return the logits after the last, or after every one."""
        span = Continuation(ids, start, cache, last_layer=None if every else self.depth - 1)
        return self.logits(self.hidden_states(ids, span)).float()

    def _any_parameter(self) -> Tensor:
        return next(self.parameters())

    def initialize(self, std: float = 0.02) -> None:
        """Draw the matrices from a normal distribution, and zero their biases."""
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding) and module.weight.device.type != "meta":
                nn.init.normal_(module.weight, std=std)
                if isinstance(module, nn.Linear) and module.bias is not None:
                    nn.init.zeros_(module.bias)
