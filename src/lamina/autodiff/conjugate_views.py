"""Conjugate and negative views, as PyTorch's conj and neg bits make: `z.conj()`, and its imaginary part.

Kernels know nothing of signs. An op that reads such a view gets a copy, which is kept until the memory is written; only
an untracked product reads the memory itself. One that writes it has its result's sign changed on the way in. A view of
it is made from the bare memory.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from lamina.autodiff.jvp import as_tuple
from lamina.autodiff.mutation import MutableTensor, Scope, value_of
from lamina.autodiff.tape.nodes import Cotangents, History, Node, ViewHistory
from lamina.autodiff.tape.recording import edge_of, view_history
from lamina.core import primitives as p
from lamina.core.dispatch import Op, check_fits, dispatch, overwrite, state, unobserved
from lamina.core.hooks import hooks
from lamina.core.memory.storage import Storage
from lamina.core.recording.tracing import active_traces, note_used, tracing
from lamina.core.recording.undo import keep_item
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer, alias, allocate, make_tensor


class ConjNegView(Tensor):
    """To code that looks inside, it is the copy. It always has a history, since `dispatch` checks no other tensor."""

    __slots__ = ()

    _is_conj_or_neg = True
    # The op from the memory to the values, and back.
    _flip: ClassVar[Callable[..., Tensor]]
    _memory: tuple[Storage, int, Spec]

    @classmethod
    def _of(cls, bare: Tensor) -> Tensor:
        """Make a new tensor one of this class."""
        bare._history = bare._history or History(None)
        vars(bare)["_memory"] = bare._storage, bare._offset, bare._spec
        del bare._storage  # the launcher reads this slot itself, unless it is empty
        bare.__class__ = cls
        return bare

    def _bare(self) -> Tensor:
        """The memory as it is, without a history."""
        if active_traces:
            note_used(self)
        return make_tensor(*self._memory, self._counter)

    def _flipped(self) -> Tensor:
        with unobserved():
            values = self._flip(self._bare())
            if not values._spec.lies_like(self._spec):
                values = overwrite(allocate(self._spec), values)
        return values

    def _copy(self) -> Tensor:
        if tracing.listener is not None:  # each run of a trace makes its own
            return self._flipped()
        memory, (kept, writes) = self._memory[0], vars(self).get("_kept", (None, None))
        if kept is None or writes != (memory.writes, kept._storage.writes):
            values = self._flipped()
        elif not memory.is_exposed or state.executor is not None:
            return kept
        elif np.array_equal((values := self._flipped())._storage.bytes(), kept._storage.bytes()):
            return kept  # a caller that asks twice must get one address
        keep_item(vars(self), "_kept")
        vars(self)["_kept"] = values, (memory.writes, values._storage.writes)
        return values

    def _operand(self) -> Tensor:
        """A plain tensor with these values and this place on the tape. Nothing may write to it."""
        values = self._flipped() if self._memory[0].is_exposed else alias(self._copy())
        values._history = (edge := edge_of(self)) and History(edge)
        return values

    def _own_copy(self) -> Tensor:
        return self._flipped().requires_grad_(self.requires_grad)

    def _write(self, name: str, values: Tensor) -> None:
        self._flip(p.convert(values, dtype=self.dtype), out=self._bare())

    def _view(self, op: Op, params: dict[str, Any]) -> Any:
        if op in (p.bitcast, p.view_as_real, p.view_as_complex):
            return sealed(op(self._operand(), **params))
        bare = self._bare()
        bare._history = self._history
        observer, state.observer = state.observer, None  # no observer follows a tensor that has memory
        try:
            returned = op(bare, **params)
        finally:
            state.observer = observer
        if as_tuple(returned) and as_tuple(returned)[0]._storage is not bare._storage:
            return op(p.convert(self, dtype=self.dtype), **params)
        for view in as_tuple(returned):
            if type(view._history) is ViewHistory and view._history.base is bare:
                view._history.base = self
            if op is not p.complex_part or type(self) is not Conjugate:
                self._of(view)
            elif params["is_imaginary"]:
                Negative._of(view)
        return returned

    def _become_plain(self) -> None:
        self.__class__ = Tensor  # type: ignore[assignment]
        vars(self).pop("_kept", None)
        self._storage = vars(self).pop("_memory")[0]  # type: ignore[misc]

    @property
    def _storage(self) -> Storage:  # type: ignore[override]
        return self._copy()._storage

    @property
    def _offset(self) -> int:  # type: ignore[override]
        return 0

    @property
    def _spec(self) -> Spec:  # type: ignore[override]
        return self._memory[2].dense

    @property
    def data(self) -> Tensor:
        return self._of(self._bare().data)

    @data.setter
    def data(self, data: Tensor) -> None:
        kind, data = type(self), plain(data)
        self._become_plain()
        try:
            self.data = data
        except Exception:
            kind._of(self)
            raise

    def detach(self) -> Tensor:
        return self._of(self._bare())

    def detach_(self) -> Tensor:
        self._history = History(None, self.grad)
        return self

    def contiguous(self, memory_format: Any = None) -> Tensor:
        has_gaps = not self._memory[2].lies_like(self._spec)
        return Tensor.contiguous(self.clone() if has_gaps else self, memory_format)

    def __copy__(self) -> Any:
        return self.detach().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        return copy.deepcopy(self._own_copy() if self.is_leaf else self._operand(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._own_copy().__reduce_ex__(protocol)


def _exporting(name: str) -> Callable[..., Any]:
    """Another library gets a copy of its own."""
    return lambda view, *args, **kwargs: getattr(view._own_copy(), name)(*args, **kwargs)


def _reshaping(name: str) -> Callable[..., Any]:
    def reshape(view: ConjNegView, *args: Any, **kwargs: Any) -> Tensor:
        kind = type(view)
        view._become_plain()
        try:
            return getattr(view, name)(*args, **kwargs)
        finally:
            kind._of(view)

    return reshape


def _refusing(name: str) -> Callable[..., Any]:
    def refuse(view: ConjNegView, *args: Any, **kwargs: Any) -> Tensor:
        raise NotImplementedError(f"{name}: Lamina lacks it for a conjugate's view; clone() the tensor first")

    return refuse


for _make, _names in (
    (_exporting, ("numpy", "__array__", "__dlpack__")),
    (_reshaping, ("squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_")),
    (_refusing, ("as_strided_", "resize_", "resize_as_", "share_memory_")),
):
    for _name in _names:
        setattr(ConjNegView, _name, _make(_name))


class Conjugate(ConjNegView):
    __slots__ = ()

    _flip = staticmethod(p.conj)


class Negative(ConjNegView):
    __slots__ = ()

    _flip = staticmethod(p.neg)


class _Sealed(ConjNegView):
    """A copy that stands where no view can be made, and so must not be written."""

    __slots__ = ()

    _flip = staticmethod(lambda x: p.convert(x, dtype=x.dtype))

    def _write(self, name: str, values: Tensor) -> None:
        raise RuntimeError(
            f"{name}: this tensor is a copy of a conjugate's view, so a write would not reach the original. "
            "Write through .real and .imag, or to a clone()"
        )


def sealed(values: Tensor) -> Tensor:
    return _Sealed._of(values)


def plain(x: Tensor) -> Tensor:
    """A copy of a conjugate or negative view, and any other tensor itself."""
    return p.convert(x, dtype=x.dtype) if isinstance(value_of(x), ConjNegView) else x


def _dispatch(op: Op, operands: Sequence[Any], params: dict[str, Any], out: Any) -> Any:
    if op.is_view and out is None:
        return operands[0]._view(op, params)
    if op is p.mul and out is None and state.observer is None:
        flips = tuple([type(x) is Conjugate for x in operands])
        if any(flips) and not (state.grad_enabled and any(map(edge_of, operands))):
            return hooks.conjugate_product(*[x._bare() if flip else x for x, flip in zip(operands, flips)], *flips)
    return dispatch(op, [x._operand() if isinstance(x, ConjNegView) else x for x in operands], params, out)


def _write(op: Op, operands: Sequence[Any], params: dict[str, Any], destinations: Sequence[Tensor]) -> None:
    for destination, result in zip(destinations, as_tuple(op(*operands, **params)), strict=True):
        check_fits(op.name, result._spec, destination._spec)
        if isinstance(destination, ConjNegView):
            destination._write(op.name, result)
        else:
            overwrite(destination, result)


class _ConjugateNode(Node):
    __slots__ = ()

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...]) -> Cotangents:
        return (p.conj(cotangents[0]),)

    def name(self) -> str:
        return "ConjBackward"


class _Conjugation(Op):
    """`p.conj` as a view. A transform's scope sees it as one, and the observers beneath that see the primitive."""

    name, is_view = "conj", True

    def __call__(self, x: Tensor) -> Tensor:  # type: ignore[override]
        if type(x) is MutableTensor and isinstance(scope := state.observer, Scope):
            state.observer = scope.beneath
            try:
                return scope.process(self, [x], {})
            finally:
                state.observer = scope
        if isinstance(x := value_of(x), Tracer):
            return p.conj(x)
        if type(x) is _Sealed:
            return sealed(p.conj(x))
        view = x._bare() if type(x) is Conjugate else alias(x)
        if state.grad_enabled:
            edge = edge_of(x)
            view._history = view_history(edge and (_ConjugateNode([edge], [x._spec], []), 0), x, (self, {}, 0))
        return view if type(x) is Conjugate else Conjugate._of(view)


conjugation = _Conjugation()
conjugation.transpose_rule = lambda index, cotangent, x: p.conj(cotangent)
hooks.dispatch_conj_neg, hooks.write_conj_neg = _dispatch, _write
