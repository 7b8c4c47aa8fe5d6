"""Views of a tensor's memory with any strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.autodiff.conjugate_views import ConjNegView, Conjugate, conjugation, plain, sealed
from lamina.autodiff.cotangents import zeros
from lamina.autodiff.tape.nodes import Cotangents, Node, ViewHistory
from lamina.autodiff.tape.recording import base_of, edge_of, view_history
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.errors import AutogradError, ShapeError
from lamina.core.layout import Shape
from lamina.core.recording.tracing import active_traces, note_used
from lamina.core.spec import Spec, intern
from lamina.core.tensor import Tensor, Tracer, make_tensor, untraced
from lamina.ops.array.conversion import clone
from lamina.ops.checks import holds
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused


class Window(NamedTuple):
    """A layout, `offset` elements into some memory."""

    shape: Shape
    strides: Shape
    offset: int

    @property
    def span(self) -> tuple[int, int]:
        low, high = layout.span(self.shape, self.strides)
        return self.offset + low, self.offset + high

    @property
    def may_overlap(self) -> bool:
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape)):
            if size > 1 and stride <= reach:
                return True
            reach += stride * (size - 1)
        return False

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
    if active_traces:
        note_used(x)
    length = x._storage.nbytes // x.dtype.itemsize
    return make_tensor(x._storage, 0, intern(x.dtype, x.device, (length,)), x._counter)


def placed_in(x: Tensor, window: Window, memory: Tensor, start: int = 0, adds: bool = False) -> Tensor:
    """A copy of a vector that holds the memory from `start` on, with `x` in a window."""
    if state.observer is None and not window.may_overlap:
        place = window.on(memory := clone(memory), start)
        (place.add_ if adds else place.copy_)(x)
        return memory
    places = window.on(p.positions(shape=memory._spec.shape, device=x.device), start)
    return p.put(memory, x, places, axes=(0,), at=0, wraps=False, name="as_strided", adds=adds)


def _shares(x: Tensor, own: Window) -> Tensor:
    """For each element of a tensor, how many of its elements lie at the same place."""
    (start, stop), one = own.span, p.fill(1, dtype=dtypes.real_of(x.dtype), shape=(), device=x.device)
    return own.on(placed_in(one, own, one.new_zeros(stop - start), start, adds=True), start)


def _flat(base: Tensor, window: Window) -> Tensor | None:
    """A window as a view of a tensor that has no gaps and holds it."""
    own = _window_of(base)
    order = layout.memory_order(base.ndim, [own.strides])
    fits = window.lies_within(*own.span) and layout.is_dense(own.shape, own.strides, order)
    return window.on(base.permute(order).flatten(), own.span[0]) if fits else None


def _traced_copy(input: Tensor, window: Window) -> Tensor:
    own = _window_of(input)
    start, stop = own.span
    none = zeros(Spec(dtypes.bool, input.device, (stop - start,)))
    is_own = placed_in(none.new_ones(()), own, none, start)
    if not (window.lies_within(start, stop) and holds(window.on(is_own, start))):
        raise NotImplementedError("as_strided: under a transform, Lamina lacks views beyond a tensor's own elements")
    memory = placed_in(input, own, empty := input.new_zeros(stop - start), start)
    if own.may_overlap and input.dtype.is_differentiable:
        memory = _with_derivative_of(memory, placed_in(input / _shares(input, own), own, empty, start, adds=True))
    return window.on(memory, start)


@fused(widen=False)
def _with_derivative_of(exact: Tensor, mean: Tensor) -> Tensor:
    """Elements at one place have the derivative of their mean, whose value would be rounded."""
    return exact


_with_derivative_of.jvp(lambda y, exact, mean, _, dot: dot)


class _StridedNode(Node):
    """As in PyTorch, gradients go to the operand's own elements. Those of the rest of its base are dropped, unless
    that has been written since: a write through the view replaces those elements, and must pass their gradients on.
    """

    __slots__ = ("counter", "layouts", "version")

    def __init__(self, window: Window, view: Tensor, *sources: Tensor) -> None:
        """The sources are the operand, and then its base if that could be written."""
        super().__init__(list(map(edge_of, sources)), [view._spec], [])
        self.layouts = window, *map(_window_of, sources)
        self.counter, self.version = view._counter if sources[1:] else None, view._version

    def backward(self, cotangents: Any, wanted: tuple[bool, ...]) -> Cotangents:
        (window, own, *base), (cotangent,) = self.layouts, cotangents
        start, stop = min(x.span[0] for x in self.layouts), max(x.span[1] for x in self.layouts)
        empty = zeros(Spec(cotangent.dtype, cotangent.device, (stop - start,)))
        memory = placed_in(cotangent, window, empty, start, adds=True)
        gradient = own.on(memory, start)
        gradient = gradient / _shares(gradient, own) if own.may_overlap else gradient
        if self.counter is None or self.counter.version == self.version:
            return [gradient, None][: len(wanted)]
        return gradient, base[0].on(placed_in(memory.new_zeros(()), own, memory, start), start)

    def name(self) -> str:
        return "AsStridedBackward"


def _refuse_write(base: Tensor) -> Tensor:
    raise AutogradError(
        "as_strided: a tensor or its view was modified inplace, and Lamina cannot differentiate that if the view "
        "reaches beyond the tensor or the tensor has gaps; clone() it first"
    )


def _view(input: Tensor, window: Window) -> Tensor:
    """It is made from the base if it can be, so that writes to either are on the tape."""
    history, is_tracked = input._history, input.requires_grad and state.grad_enabled
    base = base_of(history) if type(history) is ViewHistory and history.base.dtype is input.dtype else input
    if (view := _flat(base, window)) is None:
        if not window.lies_within(0, len(memory := whole_storage(input))):
            raise ShapeError(f"as_strided: {window} does not fit a storage of {len(memory)} elements")
        view = window.on(memory)
        view._history = view._history and view_history(None, input, (_refuse_write, {}, 0))
    if is_tracked:
        sources = [input] if base is input or base.is_leaf else [input, base]
        view._history.edge = _StridedNode(window, view, *sources), 0
    return view


def _requested(name: str, input: Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None) -> Window:
    return checked_window(name, size, stride, _window_of(input).offset if offset is None else offset)


@op(out=False)
def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """A view of the memory with any strides, from the tensor's first element or `storage_offset` elements in."""
    if isinstance(input, ConjNegView):
        if type(input) is Conjugate and storage_offset is None and conjugation(input)._spec.lies_like(input._spec):
            return conjugation(as_strided(conjugation(input), size, stride))
        return sealed(as_strided(plain(input), size, stride, storage_offset))
    window = _requested("as_strided", input, size, stride, storage_offset)
    if not isinstance(input, Tracer):
        return _view(input, window)
    return _traced_copy(input, window) if (view := _flat(input, window)) is None else view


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
    if input.is_contiguous() and own.span[0] == 0 and window.span[1] <= input.numel():
        memory = input.reshape(-1)
    else:
        memory = placed_in(input, own, input.new_zeros(max(own.span[1], window.span[1])))
    return own.on(placed_in(src.to(input.dtype), window, memory))
