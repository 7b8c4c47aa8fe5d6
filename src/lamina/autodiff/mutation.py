"""Writing in place under a transform.

The values that observers carry never change. A user's function gets *variables* instead, and a write gives a variable a
new value. A view remembers its source, so a write goes up to the base, and other views are made again when next read.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from lamina.autodiff.jvp import Dual, as_tuple
from lamina.autodiff.tape import opaque_nodes  # noqa: F401  (it fills a hook)
from lamina.autodiff.tape.recording import edge_of
from lamina.autodiff.transposition import transpose
from lamina.core import primitives as p
from lamina.core.autocast import call_op, casting, without_autocast
from lamina.core.dispatch import Observer, Op, check_fits, observers, overwrite, state
from lamina.core.errors import AutogradError, ShapeError
from lamina.core.layout import reshaped_strides
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer, layers


class _View(NamedTuple):
    """The result at `position` of an op on `source`."""

    source: MutableTensor
    op: Op
    params: dict[str, Any]
    position: int
    grad_enabled: bool


def _forwarded(name: str) -> Any:
    """An attribute of the memory, which can be read beneath any tangents.

    Not so where nothing observes, as on another thread: an op would read it there, and lose the tangent.
    """

    def get(variable: MutableTensor) -> Any:
        value = variable.value
        while isinstance(value, Dual) and state.observer is not None:
            value = value_of(value.primal)
        return getattr(value, name)

    return property(get, lambda variable, new: setattr(variable._untraced(), name, new))


class MutableTensor(Tracer):
    """A tensor as the function under a transform sees it. One that outlives its tangents acts as the value beneath."""

    __slots__ = ("_root", "_value", "_view", "is_private", "scope", "writes")

    def __init__(self, scope: Scope, value: Tensor, view: _View | None = None, is_private: bool = False) -> None:
        self.scope, self._value, self._view, self.is_private = scope, value, view, is_private
        self._root = view and view.source.base
        # How often the base had been given a new value when this one was made.
        self.writes: int = self._root.writes if self._root is not None else 0

    @property
    def base(self) -> MutableTensor:
        return self if self._root is None else self._root

    @property
    def was_written(self) -> bool:
        return self.writes > 0

    @property
    def value(self) -> Tensor:
        if self._view is not None and self.writes != self.base.writes:
            source, op, params, position, grad_enabled = self._view
            outer = state.observer, state.grad_enabled
            state.observer, state.grad_enabled = self.scope.beneath, grad_enabled
            try:
                self._value = value_of(as_tuple(op(source.value, **params))[position])
            finally:
                state.observer, state.grad_enabled = outer
            self.writes = self.base.writes
        while type(self._value) is Dual and self._value.observer.has_ended:
            self._value = value_of(self._value.primal)
        return self._value

    def _untraced(self) -> Tensor:
        if isinstance(value := self.value, Tracer):
            raise RuntimeError(
                "a tensor that a transform is following cannot be copied, rebound or put on the tape; "
                "for a gradient inside a transform, use lamina.func.grad"
            )
        return value

    @property
    def _spec(self) -> Spec:
        return self.value._spec

    @_spec.setter
    def _spec(self, spec: Spec) -> None:
        self._untraced()._spec = spec

    @property
    def _history(self) -> Any:
        return self.value._history

    @_history.setter
    def _history(self, history: Any) -> None:
        self._untraced()._history = history

    _storage, _offset, _counter = map(_forwarded, ("_storage", "_offset", "_counter"))

    def _parts(self) -> tuple[Tensor, ...]:
        return (self.value,)

    def __repr__(self) -> str:
        return repr(self.value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._untraced().__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return copy.copy(self._untraced())

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        return copy.deepcopy(self._untraced(), memo)


def value_of(x: Any) -> Any:
    """What a variable holds now. Anything else is itself."""
    return x.value if type(x) is MutableTensor else x


def handed_out(x: Any) -> Any:
    """A transform's result, for its caller: a variable of its own, if that runs under a transform too."""
    return state.observer.variable(x) if isinstance(state.observer, Scope) else value_of(x)


def is_tracked(x: Any) -> bool:
    """Whether the tape, or a transform in reverse mode, follows a tensor."""
    return any(edge_of(part) or (type(part) is Dual and part.observer.is_reverse) for part in layers(x))


def is_differentiated(x: Any) -> bool:
    """Whether anything at all takes derivatives through a tensor."""
    return any(edge_of(part) or type(part) is Dual for part in layers(x))


class Scope(Observer):
    """The innermost observer while a user's function runs. The observers beneath it see values, and no writes."""

    def __init__(self) -> None:
        self.grad_enabled = state.grad_enabled

    def variable(self, x: Any) -> Any:
        return MutableTensor(self, value_of(x)) if isinstance(x, Tensor) else x

    def private_variable(self, x: Any) -> Any:
        """A variable whose writes never reach the memory of `x`."""
        return MutableTensor(self, value_of(x), is_private=True) if isinstance(x, Tensor) else x

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        values = [x.value if type(x) is MutableTensor else x for x in operands]
        returned = call_op(op, values, params) if casting.precisions else op(*values, **params)
        if op.is_view and _shares_memory(op, values[0]._spec, params):
            if type(source := operands[0]) is not MutableTensor:
                return returned  # a view of a tensor from outside is as much outside
            views = (_View(source, op, params, position, state.grad_enabled) for position in count())
            results = [MutableTensor(self, value_of(x), view) for x, view in zip(as_tuple(returned), views)]
            return tuple(results) if op.has_many_results else results[0]
        return tuple(map(self.variable, returned)) if isinstance(returned, tuple) else self.variable(returned)

    def write(self, op: Op, operands: Sequence[Any], params: dict[str, Any], destinations: Sequence[Tensor]) -> bool:
        values = list(map(value_of, operands))
        if all(map(_is_memory, destinations)) and not any(isinstance(x, Tracer) for x in values):
            _unobserved_call(op, *values, out=tuple(map(value_of, destinations)), **params)
            return True
        for destination, result in zip(destinations, as_tuple(without_autocast(op, *values, **params)), strict=True):
            resizes = _can_resize(destination, operands)
            shape = (result if resizes else destination)._spec.shape
            check_fits(op.name, result._spec, Spec(destination.dtype, destination.device, shape))
            if result.dtype is not destination.dtype:
                result = p.convert(result, dtype=destination.dtype)
            if _is_memory(destination) and not resizes and not isinstance(result := value_of(result), Tracer):
                _unobserved_call(overwrite, value_of(destination), result)
            else:
                _assign(op.name, destination, value_of(result))
        return True


def _shares_memory(op: Op, source: Spec, params: dict[str, Any]) -> bool:
    if op is not p.reshape or len(source.strides) != len(source.shape):
        return True
    return reshaped_strides(source.shape, source.strides, params["shape"]) is not None


def _can_resize(destination: Tensor, operands: Sequence[Any]) -> bool:
    """An `out=` tensor without elements takes the result's shape."""
    is_whole = type(destination) is MutableTensor and destination._view is None
    return is_whole and not destination.numel() and not any(destination is x for x in operands)


def _is_memory(x: Tensor) -> bool:
    """Whether a write can go to the tensor's memory, where all its views will see it."""
    if type(x) is not MutableTensor:
        return not isinstance(x, Tracer)
    return not (x.base.is_private or x.base.was_written or isinstance(x.base.value, Tracer))


def _unobserved_call(function: Any, /, *arguments: Any, **keywords: Any) -> None:
    observer, state.observer = state.observer, None
    try:
        without_autocast(function, *arguments, **keywords)
    finally:
        state.observer = observer


def _assign(name: str, destination: Tensor, value: Tensor) -> None:
    follower = getattr(value, "observer", None)
    if type(destination) is not MutableTensor or follower not in (None, *observers(destination.base.scope)):
        raise RuntimeError(
            f"{name}: cannot write values that a transform is following in place to a tensor of {destination._spec} "
            "from outside it; pass that tensor as a mapped or differentiated argument, or write to a clone"
        )
    base = destination.base
    is_hidden = not state.grad_enabled and base.scope.grad_enabled and is_tracked(base)
    for view in _path_to_base(destination):
        is_hidden = is_hidden or (view.op is p.detach and is_differentiated(view.source))
        value = value_of(_with_view(name, view, value))
    if is_hidden:
        raise AutogradError(
            f"{name}: under a transform, a tensor that is being differentiated cannot be written in place "
            "under no_grad or through detach(); write to a clone"
        )
    base._value = value
    base.writes += 1


def _path_to_base(variable: MutableTensor) -> Iterator[_View]:
    while (view := variable._view) is not None:
        yield view
        variable = view.source


def _with_view(name: str, view: _View, new: Tensor) -> Tensor:
    """The view's source, with `new` in the view's place."""
    op, params, old = view.op, view.params, view.source.value
    if op is p.detach:
        return new
    if op is p.bitcast:
        return p.bitcast(new, dtype=old.dtype)
    if op is p.complex_part:
        return p.complex(p.real(old), new) if params["is_imaginary"] else p.complex(new, p.imag(old))
    if (op is p.expand and new.numel() > old.numel()) or (op is p.windows and _overlap(new, **params)):
        raise ShapeError(f"{name}: several elements of the destination share one place in memory; clone it first")

    def placed(x: Tensor) -> Tensor:
        """A view's transpose puts it back among zeros."""
        if not op.has_many_results:
            return transpose(op, 0, x, [old], params)
        parts = len(params["sizes"]) if op is p.split else old.shape[params["dim"]]
        return transpose(op, 0, [x if n == view.position else None for n in range(parts)], [old], params)

    if op in (p.view_as_real, p.view_as_complex) or new.numel() == old.numel():
        return placed(new)
    ones = p.expand(p.fill(1, dtype=new.dtype, shape=(), device=new.device), shape=new._spec.shape)
    return p.where(p.ne(placed(ones), 0), placed(new), old)


def _overlap(windows: Tensor, dim: int, size: int, step: int) -> bool:
    return step < size and windows.shape[dim] > 1
