"""Running a language model along one sequence, with what can be kept from the last: its KV cache and traced step."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.host import Array, as_array, assign
from lamina.core.tensor import Tensor
from lamina.functions.creation import tensor
from lamina.models.inferring import inferring
from lamina.nn.calling import has_call_hooks
from lamina.nn.module import Module
from lamina.transforms.trace import Traced, trace

if TYPE_CHECKING:
    from lamina.models.cache import KVCache
    from lamina.models.generation import LanguageModel

# A prompt is read in pieces of this many tokens, which bounds the memory that activations take.
PREFILL_TOKENS = 512
_SETTINGS = frozenset([bool, int, float, str])


class Fingerprint(NamedTuple):
    """What a model's results depend on, as far as that can be seen without reading its weights."""

    parts: list[Any]
    device: Device | None
    # A hook is Python that must run for every token, and may do something else each time.
    has_hooks: bool
    # NumPy may write to shared memory unseen.
    is_shared: bool


def fingerprint(model: Module) -> Fingerprint:
    parts: list[Any] = []
    device, has_hooks, is_shared = None, False, False
    for module in model.modules():
        parts.append(weakref.ref(module))
        has_hooks = has_hooks or has_call_hooks(module)
        for name, value in vars(module).items():
            if type(value) in _SETTINGS:
                if name != "training":
                    parts.append(value)
            elif isinstance(value, Tensor):
                storage = value._storage
                parts.append((weakref.ref(storage), storage.writes, value._offset, value._spec))
                device, is_shared = device or value.device, is_shared or storage.is_shared
    return Fingerprint(parts, device, has_hooks, is_shared)


def _logits(model: LanguageModel, cache: KVCache, ids: Tensor, start: Tensor) -> Tensor:
    return model.logits_after(ids, start, cache).float()


class Cursor:
    """A KV cache, the ids whose keys and values it holds, and the traced program that adds one more.

    `ids` shrinks before the cache is written and grows after, so an interruption leaves nothing wrong in it.
    """

    def __init__(self, model: LanguageModel, made_for: Fingerprint) -> None:
        self.made_for = made_for
        self.ids: list[int] = []
        self._cache = model.new_cache()
        self._step: Traced | None = None
        self._token, self._position = self._tensor([0]), self._tensor([0])

    def _tensor(self, numbers: Sequence[int]) -> Tensor:
        return tensor(numbers, dtype=dtypes.int64, device=self.made_for.device)

    def keep_prefix_of(self, model: LanguageModel, prompt: Sequence[int]) -> int:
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

    def read(self, model: LanguageModel, ids: Sequence[int]) -> Array:
        """Append tokens, eagerly, and return the logits after the last."""
        self._make_room(len(ids))
        for first in range(0, len(ids), PREFILL_TOKENS):
            piece = ids[first : first + PREFILL_TOKENS]
            logits = inferring(model, _logits, model, self._cache, self._tensor(piece), self._tensor([len(self.ids)]))
            self.ids += piece
        return as_array(logits)[0]

    def step(self, model: LanguageModel, token: int) -> Array:
        """Append one token by the traced program, and return the logits after it."""
        if len(self.ids) == self._cache.context:
            ids = [*self.ids, token]
            return self.read(model, ids[self.keep_prefix_of(model, ids) :])
        if self.made_for.has_hooks:
            return self.read(model, [token])
        self._make_room(1)
        if self._step is None:
            # A trace keeps its function, which must not close a cycle through the model or this cursor.
            weak_model: Any = weakref.proxy(model)
            cache = self._cache

            def decode_step(ids: Tensor, start: Tensor) -> Tensor:
                return _logits(weak_model, cache, ids, start)

            self._step = inferring(model, lambda: trace(decode_step, self._token, self._position))
        assign(self._token, token)
        assign(self._position, len(self.ids))
        logits = as_array(in_grad_mode(False, self._step, self._token, self._position))[0]
        self.ids.append(token)
        return logits


class CursorShelf:
    """Where a model keeps its cursor between calls. A copy or a pickle of it is empty.

    A call takes the cursor away while it runs, so one that overlaps with it makes its own, and neither waits.
    """

    def __init__(self) -> None:
        self._idle: list[Cursor] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return CursorShelf, ()

    def _take(self, model: LanguageModel) -> Cursor:
        now = fingerprint(model)
        try:
            cursor = self._idle.pop()
        except IndexError:
            return Cursor(model, now)
        if cursor.made_for != now:
            del cursor  # so that two caches never exist at once
            return Cursor(model, now)
        if now.has_hooks or now.is_shared:
            cursor.ids.clear()
        return cursor

    @contextmanager
    def borrow(self, model: LanguageModel) -> Iterator[Cursor]:
        cursor = self._take(model)
        try:
            yield cursor
        finally:
            self._idle = [cursor]
