"""Views of a tensor's memory with any strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.autodiff.cotangents import zeros
from lamina.autodiff.nodes import ViewHistory
from lamina.autodiff.rules import linear
from lamina.autodiff.tape import base_of
from lamina.core import dtypes, layout, rules
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.spec import Spec, intern
from lamina.core.tensor import Tensor, Tracer, make_tensor, untraced
from lamina.functions.checks import holds
from lamina.functions.conversion import clone
from lamina.functions.registry import op


class Window(NamedTuple):
    """A layout, `offset` elements into some memory."""

    shape: Shape
    strides: Shape
    offset: int

    @property
    def span(self) -> tuple[int, int]:
        low, high = layout.span(self.shape, self.strides)
        return self.offset + low, self.offset + high

    def lies_within(self, start: int, stop: int) -> bool:
        return 0 in self.shape or (start <= self.span[0] and self.span[1] <= stop)

    def on(self, memory: Tensor, start: int = 0) -> Tensor:
        """As a view of a vector that holds the memory from `start` on."""
        offset = 0 if 0 in self.shape else self.offset - start
        return p.restride(memory, shape=self.shape, strides=self.strides, offset=offset)


def _window_of(x: Tensor) -> Window:
    if len(x._spec.strides) != x.ndim:  # in a fused body, where a tensor has no layout yet
        raise NotImplementedError("as_strided: Lamina lacks it in a fused function")
    return Window(x._spec.shape, x._spec.strides, untraced(x).storage_offset())


def checked_window(name: str, size: Sequence[int], stride: Sequence[int], offset: int) -> Window:
    window = Window(layout.as_shape([size]), layout.as_shape([stride]), layout.as_size(offset))
    if len(window.shape) != len(window.strides) or min([*window.shape, *window.strides, window.offset]) < 0:
        raise ShapeError(
            f"{name}: expected a stride for each size and nothing negative, got {size}, {stride}, {offset}"
        )
    return window


def whole_storage(x: Tensor) -> Tensor:
    """All the memory that a tensor lies in, as an untracked vector of its dtype."""
    length = x._storage.nbytes // x.dtype.itemsize
    return make_tensor(x._storage, 0, intern(x.dtype, x.device, (length,)), x._counter)


def _placed(x: Tensor, window: Window, memory: Tensor, start: int = 0, adds: bool = False) -> Tensor:
    """A copy of a vector that holds the memory from `start` on, with `x` in a window."""
    places = window.on(p.positions(shape=memory._spec.shape, device=x.device), start)
    return p.put(memory, x, places, axes=(0,), at=0, wraps=False, name="as_strided", adds=adds)


def _memory(name: str, input: Tensor, window: Window) -> tuple[Tensor, int]:
    """A vector that holds a window of the input's memory, and where it starts. Derivatives go through it.

    It is a view, unless the input is differentiated or mapped, and its base has gaps or does not hold the window.
    """
    is_traced, history = isinstance(input, Tracer), input._history
    is_view = not is_traced and type(history) is ViewHistory and history.base.dtype is input.dtype
    base = base_of(history) if is_view else input
    own = _window_of(base)
    (start, stop), order = own.span, layout.memory_order(base.ndim, [own.strides])
    if window.lies_within(start, stop) and layout.is_dense(own.shape, own.strides, order):
        return base.permute(order).flatten(), start
    if is_traced:
        none = zeros(Spec(dtypes.bool, base.device, (stop - start,)))
        is_own = _placed(none.new_ones(()), own, none, start)
        if not (window.lies_within(start, stop) and holds(window.on(is_own, start))):
            raise NotImplementedError(f"{name}: under a transform, Lamina lacks views beyond a tensor's own elements")
        return _placed(base, own, base.new_zeros(stop - start), start), start
    memory = whole_storage(input)
    if not window.lies_within(0, len(memory)):
        raise ShapeError(f"{name}: {window} does not fit a storage of {len(memory)} elements")
    return _placed(base, own, memory) if base.requires_grad and state.grad_enabled else memory, 0


def _requested(name: str, input: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None) -> Window:
    return checked_window(name, size, stride, _window_of(input).offset if offset is None else offset)


@op(out=False)
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view of the memory with any strides, from the tensor's first element or `storage_offset` elements in."""
    window = _requested("as_strided", input, size, stride, storage_offset)
    return window.on(*_memory("as_strided", input, window))


@op(out=False)
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A copy with the same strides, and `src` where `as_strided` would read."""
    if any(size > 1 and not stride for size, stride in zip(input.shape, input.stride())):
        input = clone(input)
    own, window = _window_of(input), _requested("as_strided_scatter", input, size, stride, storage_offset)
    if src._spec.shape != window.shape:
        raise ShapeError(f"as_strided_scatter: expected a source of shape {window.shape}, got {src._spec.shape}")
    length = untraced(input)._storage.nbytes // input.dtype.itemsize
    if not window.lies_within(0, length):
        raise ShapeError(f"as_strided_scatter: {window} does not fit a storage of {length} elements")
    memory = _placed(input, own, input.new_zeros(max(own.span[1], window.span[1])))
    return own.on(_placed(src.to(input.dtype), window, memory))


def _unstride(cotangent: Tensor, x: Tensor, **window: Any) -> Tensor:
    memory = zeros(Spec(x.dtype, x.device, (x.numel(),)))
    return p.reshape(_placed(cotangent, Window(**window), memory, adds=True), shape=x._spec.shape)


def _restride_each(operands: list[Tensor], is_batched: Any, shape: Shape, strides: Shape, offset: int) -> Tensor:
    (items,) = operands
    return p.restride(items, shape=(len(items), *shape), strides=(math.prod(items.shape[1:]), *strides), offset=offset)


linear(p.restride, _unstride)
rules.batching[p.restride] = _restride_each
