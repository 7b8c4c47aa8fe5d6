"""How well a language model predicts a text, measured as llama.cpp's `llama-perplexity` does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lamina.core.memory.numpy_views import Array, as_array
from lamina.core.tensor import Tensor
from lamina.models.eval_mode import in_eval_mode
from lamina.models.generation.fingerprint import fingerprint
from lamina.models.generation.kv_cache import KVCache
from lamina.models.generation.language_model import LanguageModel
from lamina.ops.array.creation import tensor
from lamina.ops.nn.losses.classification import cross_entropy

__all__ = ["Perplexity", "perplexity"]

_BATCH = 256  # tokens read at a time
_LOGITS = 1 << 24  # and no more than give this many logits


class Perplexity(NamedTuple):
    """A perplexity, its standard error, and how many tokens were scored."""

    value: float
    error: float
    tokens: int


def perplexity(
    model: LanguageModel,
    text: str | Sequence[int],
    *,
    context: int = 512,
    progress: Callable[[int, int], None] | None = None,
) -> Perplexity:
    """The exponential of the mean negative log-likelihood of a token of `text`, which may be given as ids.

    The text is cut into chunks of `context` tokens, and what is left over is dropped. Each chunk is read from an empty
    cache, and only its second half is scored. `progress(done, total)` counts chunks.
    """
    if not isinstance(model, LanguageModel):
        raise TypeError(f"perplexity needs a language model, got a {type(model).__name__}")
    if not isinstance(context, int) or not 4 <= context <= model.context:
        raise ValueError(f"context must be from 4 to the model's {model.context:,} tokens, got {context!r}")
    chunks = _chunks(model, text, context)
    cache, count, total, squares = model.new_cache(), 0, 0.0, 0.0
    cache.context = model._context_for(context)
    cache.reserve(context)
    device = fingerprint(model).device
    for done, chunk in enumerate(chunks):
        if progress:
            progress(done, len(chunks))
        losses = in_eval_mode(model, _token_losses, model, cache, tensor(chunk, device=device))
        count, total, squares = count + len(losses), total + losses.sum(), squares + losses @ losses
    if progress:
        progress(len(chunks), len(chunks))
    mean = float(total) / count
    value = math.inf if mean > 709 else math.exp(mean)
    variance = max(float(squares) / count - mean * mean, 0.0)
    return Perplexity(value, value * math.sqrt(variance / (count - 1)) if count > 1 else math.inf, count)


def _chunks(model: LanguageModel, text: str | Sequence[int], context: int) -> Array:
    """The ids as (chunks, context). For a tokenizer that begins a text with a token, each chunk begins with it too."""
    ids = np.array(model.tokenizer.encode(text) if isinstance(text, str) else text)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(f"perplexity takes one string or one sequence of token ids, got {type(text).__name__}")
    if len(ids) < context:
        raise ValueError(
            f"the text has {len(ids):,} tokens, fewer than one chunk of {context:,}: give more text or less context"
        )
    for token in ids.min(), ids.max():
        if not 0 <= token < model.vocab_size:
            raise ValueError(f"the text holds the id {token}, but the model's ids are 0 to {model.vocab_size - 1}")
    chunks = ids[: len(ids) // context * context].astype(np.int64).reshape(-1, context)
    if isinstance(text, str) and (first := model.tokenizer.encode("")[:1]) == [model.tokenizer.bos_id]:
        chunks[:, 0] = first
    return chunks


def _token_losses(model: LanguageModel, cache: KVCache, chunk: Tensor) -> Array:
    """Minus the log probabilities of the tokens past the middle of `chunk`."""

    def read(start: int, stop: int, *, every: bool) -> Tensor:
        cache.length = start
        return model.logits_after(chunk[start:stop], tensor([start], device=chunk.device), cache, every=every)

    middle, last = len(chunk) // 2, len(chunk) - 1
    for start in range(0, middle, _BATCH):
        read(start, min(start + _BATCH, middle), every=False)
    batch, losses = max(1, min(_BATCH, _LOGITS // model.vocab_size)), np.empty(last - middle)
    for start in range(middle, last, batch):
        stop = min(start + batch, last)
        scored = cross_entropy(read(start, stop, every=True).float(), chunk[start + 1 : stop + 1], reduction="none")
        losses[start - middle : stop - middle] = as_array(scored)
    return losses
