"""Prefill and decode for one sequence, and the state that is kept for the next: its KV cache and traced step."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.base.user_code import LAMINA, package_of
from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.memory.numpy_views import Array, as_array, assign
from lamina.core.tensor import Tensor
from lamina.models.causal_model import CausalModel
from lamina.models.eval_mode import in_eval_mode
from lamina.models.generation.fingerprint import Fingerprint, fingerprint
from lamina.models.generation.kv_cache import KVCache
from lamina.ops.array.creation import tensor
from lamina.transforms.staging.trace import Traced, trace

# A prompt is prefilled in pieces of this many tokens, which bounds the memory that activations take.
PREFILL_TOKENS = 512


def _logits(model: CausalModel, cache: KVCache, ids: Tensor, start: Tensor) -> Tensor:
    return model.logits_after(ids, start, cache).float()


class DecodeState:
    """A KV cache, the ids whose keys and values it holds, and the traced program that adds one more.

    `ids` shrinks before the cache is written and grows after, so an interruption leaves nothing wrong in it.
    """

    def __init__(self, model: CausalModel, made_for: Fingerprint) -> None:
        self.made_for = made_for
        self.ids: list[int] = []
        self._cache = model.new_cache()
        self._step: Traced | None = None
        self._token, self._position = self._tensor([0]), self._tensor([0])

    def _tensor(self, numbers: Sequence[int]) -> Tensor:
        return tensor(numbers, dtype=dtypes.int64, device=self.made_for.device)

    def keep_prefix_of(self, model: CausalModel, prompt: Sequence[int]) -> int:
        """Forget all but what the prompt starts with, short of its last token. Says how many tokens are left."""
        if (context := model._context_for(len(prompt))) != self._cache.context:  # as with LongRoPE's other divisors
            self.ids.clear()
            self._step, self._cache.context = None, context
        shared = min(len(self.ids), len(prompt) - 1)
        del self.ids[next((index for index in range(shared) if self.ids[index] != prompt[index]), shared) :]
        return len(self.ids)

    def _make_room(self, count: int) -> None:
        step, self._step = self._step, None
        self._cache.length = len(self.ids)
        if not self._cache.reserve(len(self.ids) + count):
            self._step = step

    def prefill(self, model: CausalModel, ids: Sequence[int]) -> Array:
        """Append tokens, eagerly, and return the logits after the last."""
        self._make_room(len(ids))
        for first in range(0, len(ids), PREFILL_TOKENS):
            piece = ids[first : first + PREFILL_TOKENS]
            logits = in_eval_mode(
                model, _logits, model, self._cache, self._tensor(piece), self._tensor([len(self.ids)])
            )
            self.ids += piece
        return as_array(logits)[0]

    def step(self, model: CausalModel, token: int) -> Array:
        """Append one token by the traced program, and return the logits after it."""
        if len(self.ids) == self._cache.context:
            ids = [*self.ids, token]
            return self.prefill(model, ids[self.keep_prefix_of(model, ids) :])
        if self.made_for.has_hooks:
            return self.prefill(model, [token])
        self._make_room(1)
        if self._step is None:
            # A trace keeps its function, which must not close a cycle through the model or this state.
            weak_model: Any = weakref.proxy(model)
            cache = self._cache

            def decode_step(ids: Tensor, start: Tensor) -> Tensor:
                return _logits(weak_model, cache, ids, start)

            self._step = in_eval_mode(model, lambda: trace(decode_step, self._token, self._position))
        assign(self._token, token)
        assign(self._position, len(self.ids))
        logits = as_array(in_grad_mode(False, self._step, self._token, self._position))[0]
        self.ids.append(token)
        return logits


class UncachedState:
    """For a model whose own call was changed. That call takes no cache, so it gets the whole text each time."""

    def __init__(self, device: Device | None) -> None:
        self._ids: list[int] = []
        self._device = device

    def keep_prefix_of(self, model: CausalModel, prompt: Sequence[int]) -> int:
        return 0

    def prefill(self, model: CausalModel, ids: Sequence[int]) -> Array:
        self._ids += ids
        logits = in_eval_mode(model, model, tensor([self._ids], device=self._device))
        if not isinstance(logits, Tensor) or logits.ndim != 3:
            raise TypeError(f"to generate, this {type(model).__name__} must give logits, (batch, tokens, vocabulary)")
        return as_array(logits[0, -1].float()).copy()

    def step(self, model: CausalModel, token: int) -> Array:
        return self.prefill(model, [token])


def _is_own(model: CausalModel, method: Any) -> bool:
    """Whether a model's method is Lamina's, and wraps no other."""
    if isinstance(method, MethodType) and method.__self__ is model:
        method = method.__func__
    if not isinstance(method, FunctionType) or package_of(method) != LAMINA:
        return False
    return "__wrapped__" not in vars(method) or _is_own(model, vars(method)["__wrapped__"])


def _needs_forward(model: CausalModel) -> bool:
    """`logits_after` stands in for a model's `forward`, and knows nothing of a new one, or of a hook on it."""
    is_hooked = any(map(vars(model).get, ["_forward_pre_hooks", "_forward_hooks"]))
    return is_hooked or (not _is_own(model, model.forward) and _is_own(model, model.logits_after))


class DecodeStatePool:
    """Where a model keeps its decode state between calls. A copy or a pickle of it is empty.

    A call takes the state away while it runs, so one that overlaps with it makes its own, and neither waits.
    """

    def __init__(self) -> None:
        self._idle: list[DecodeState] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return DecodeStatePool, ()

    def _take(self, model: CausalModel) -> DecodeState:
        now = fingerprint(model)
        try:
            state = self._idle.pop()
        except IndexError:
            return DecodeState(model, now)
        if state.made_for != now:
            del state  # so that two caches never exist at once
            return DecodeState(model, now)
        if now.has_hooks or now.is_exposed:
            state.ids.clear()
        return state

    @contextmanager
    def borrow(self, model: CausalModel) -> Iterator[DecodeState | UncachedState]:
        if _needs_forward(model):
            yield UncachedState(fingerprint(model).device)
            return
        state = self._take(model)
        try:
            yield state
        finally:
            self._idle = [state]
