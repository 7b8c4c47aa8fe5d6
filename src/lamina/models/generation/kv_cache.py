"""The keys and values of the tokens that a language model has seen."""

from __future__ import annotations

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.device import ACCELERATORS, resolve
from lamina.core.device import device as Device
from lamina.core.dispatch import state
from lamina.core.primitives.attention import CACHE_DTYPES, PAGE, Operands, page_size
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, allocate
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import tensor

# How many positions there is room for at first, and how many times more when that is full. The host's memory takes no
# room until it is written, and a GPU's is taken at once.
_FIRST_CAPACITY, _GROWTH = 8192, 4
_FIRST_GPU_CAPACITY, _GPU_GROWTH = 256, 2


def checked_cache_dtype(dtype: dtypes.dtype) -> dtypes.dtype:
    if not any(dtype is each for each in CACHE_DTYPES):
        raise ValueError(f"cache_dtype must be one of {', '.join(map(str, CACHE_DTYPES))}, not {dtype!r}")
    return dtype


class KVCache:
    """For one sequence. Its user keeps `length`, the number of positions that count; lowering it forgets the rest."""

    def __init__(
        self,
        layers: int,
        key_heads: int,
        head_dim: int,
        *,
        context: int,
        dtype: dtypes.dtype = dtypes.float32,
        device: Device | str | None = None,
    ) -> None:
        self._dtype, self._device, self._page = dtype, resolve(device), (key_heads, 2, page_size(head_dim, dtype))
        is_on_host = self._device.type not in ACCELERATORS
        first, self._growth = (_FIRST_CAPACITY, _GROWTH) if is_on_host else (_FIRST_GPU_CAPACITY, _GPU_GROWTH)
        self.context, self.length, self.capacity = context, 0, min(context, first)
        self._layers = [self._buffer(self.capacity) for _ in range(layers)]
        self._table = self._page_table(self.capacity)

    def _page_table(self, capacity: int) -> Tensor:
        return tensor([range(-(-capacity // PAGE))], device=self._device)

    def _buffer(self, capacity: int) -> Tensor:
        return allocate(intern(self._dtype, self._device, (-(-capacity // PAGE), *self._page)))

    def reserve(self, positions: int) -> bool:
        """Make room for this many positions. Says whether the buffers moved, so that a step must be traced again."""
        if positions > self.context:
            raise ValueError(f"{positions} tokens do not fit the context of {self.context}")
        if positions <= self.capacity:
            return False
        capacity, used = min(max(self._growth * self.capacity, positions), self.context), -(-self.length // PAGE)
        for number, old in enumerate(self._layers):
            new = self._buffer(capacity)
            new[:used] = old[:used]
            self._layers[number] = new
        self._table, self.capacity = self._page_table(capacity), capacity
        return True

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        positions: Tensor,
        *,
        scale: float,
        window: int = 0,
        softcap: float = 0.0,
    ) -> Tensor:
        """Store keys and values of shape (tokens, key heads, depth) at these positions, and attend causally.

        A query sees its last `window` keys, its own among them, or all if that is 0. The result has no history.
        """
        if state.grad_enabled:
            arguments = layer, query, key, value, positions
            return in_grad_mode(False, lambda: self.attend(*arguments, scale=scale, window=window, softcap=softcap))
        buffer, wide = self._layers[layer], dtypes.float32
        p.cache_write(buffer, converted(key, wide), converted(value, wide), positions, out=buffer)
        heads = converted(query, wide).transpose(0, 1)[None]
        it = Operands(heads, buffer, buffer, True, float(scale), positions, self._table)
        it = it._replace(window=window or None, softcap=float(softcap) or None)
        return converted(p.attention(*it.passed(), is_causal=False)[0][0].transpose(0, 1), query.dtype)
