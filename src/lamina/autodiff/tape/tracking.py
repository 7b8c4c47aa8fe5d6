"""The attributes and methods through which a tensor shows its history."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from lamina.autodiff.tape import engine
from lamina.autodiff.tape.accumulation import lock_of
from lamina.autodiff.tape.nodes import FrozenHistory, History, Leaf, Node, RemovableHandle, ViewHistory
from lamina.autodiff.tape.recording import edge_of
from lamina.core import primitives as p
from lamina.core.dispatch import flush_recorded
from lamina.core.errors import AutogradError
from lamina.core.memory.storage import VersionCounter
from lamina.core.recording.declarations import Deed, does
from lamina.core.recording.tracing import Tracing, tracing
from lamina.core.recording.undo import keep_attribute
from lamina.core.tensor import Tensor, Tracer, alias, point_at


def _tracked_edge(name: str, tensor: Tensor) -> tuple[Node, int]:
    if (edge := edge_of(tensor)) is None:
        raise AutogradError(f"{name}: the tensor does not require grad")
    return edge


class Tracking:
    """Its members become `Tensor`'s."""

    @property
    def requires_grad(self: Any) -> bool:
        """Whether ops on this tensor are put on the tape."""
        return self._history is not None and edge_of(self) is not None

    @requires_grad.setter
    def requires_grad(self: Any, requires_grad: bool) -> None:
        if bool(requires_grad) == self.requires_grad:
            return
        if not self.is_leaf:
            raise AutogradError(
                "requires_grad can be changed only on a leaf; use detach() for a tensor without history"
            )
        if requires_grad and not self.dtype.is_differentiable:
            raise AutogradError(f"only floating-point and complex tensors can require gradients, not {self.dtype}")
        with lock_of(self):  # two threads must not give it a node each
            if requires_grad and not self.requires_grad:
                edge: Any = self._history.former_edge if type(self._history) is FrozenHistory else (Leaf(self), 0)
                edge[0].results = (self._spec,)
                self._history = History(edge, self.grad)
            elif self.requires_grad and not requires_grad:
                self._history = FrozenHistory(edge_of(self), self.grad)

    def requires_grad_(self: Any, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad`, and return the tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    @does(Deed.READS_GRAD)
    def grad(self: Any) -> Tensor | None:
        """The sum of the gradients that `backward` has computed for this tensor."""
        return self._history and self._history.grad

    @grad.setter
    @does(Deed.SETS_GRAD)
    def grad(self: Any, grad: Tensor | None) -> None:
        if grad is not None:
            engine.checked_gradient("grad", grad, self._spec)
            self._history = self._history or History(None)
        if self._history is not None:
            keep_attribute(self, "grad")
            self._history.grad = grad

    @grad.deleter
    def grad(self: Any) -> None:
        self.grad = None

    _grad = grad  # workers that share a model assign to this

    def _is_view(self: Any) -> bool:
        return self._base is not None

    @property
    def grad_fn(self: Any) -> Any:
        """The tape's node for the op that computed this tensor; None for a leaf."""
        edge = edge_of(self)
        return None if edge is None or isinstance(edge[0], Leaf) else edge[0]

    @property
    def is_leaf(self: Any) -> bool:
        """Whether no tracked op computed this tensor."""
        return self.grad_fn is None

    @property
    def _base(self: Any) -> Tensor | None:
        return self._history.base if type(self._history) is ViewHistory else None

    @property
    def data(self: Any) -> Tensor:
        """The same memory, hidden from autodiff altogether: writing to it does not even invalidate saved tensors."""
        if isinstance(self, Tracer):
            return p.detach(self)
        hidden = alias(self)
        hidden._counter = VersionCounter()
        return hidden

    @data.setter
    def data(self: Any, data: Tensor) -> None:
        if not isinstance(data, Tensor):
            raise TypeError(f"data must be a tensor, not {type(data).__name__}")
        if self.requires_grad and not data.dtype.is_differentiable:
            raise AutogradError(f"the data of a tensor that requires grad must be floating-point, not {data.dtype}")
        if data.device.is_accelerator and self.requires_grad and tracing.listener is None:
            flush_recorded()  # a GPU guards writes in place against a bad index, but cannot guard this
            data.device.accelerator.raise_late_errors()
        keep_attribute(self, "data")
        if self._counter is self._storage and data._storage is not self._storage:  # so that the old memory can go
            version, self._counter = self._version, VersionCounter()
            self._counter.version = version
        point_at(self, data)
        Tracing.rebindings += 1
        if type(self._history) is ViewHistory:
            self._history = History(edge_of(self), self.grad)
        if self.requires_grad and self.is_leaf:
            self._history.edge[0].results = (self._spec,)

    def detach(self: Any) -> Tensor:
        """The same memory without the history. Writing to it still invalidates saved tensors."""
        return p.detach(self) if isinstance(self, Tracer) else alias(self)

    def detach_(self: Any) -> Tensor:
        """Forget the history."""
        self._history = None if self.grad is None else History(None, self.grad)
        return self

    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradients to the `.grad` of the leaves that it depends on."""
        engine.backward(self, [gradient], retain_graph, create_graph, inputs=inputs)

    @does(Deed.USES_HOOKS)
    def register_hook(self: Any, hook: Callable[[Tensor], Tensor | None]) -> Any:
        """Call `hook(gradient)` when this tensor's gradient is known. It may return another to use instead."""
        node, index = _tracked_edge("register_hook", self)
        return RemovableHandle(node.all_hooks().on_result.setdefault(index, {}), hook)

    @does(Deed.USES_HOOKS)
    def register_post_accumulate_grad_hook(self: Any, hook: Callable[[Tensor], None]) -> Any:
        """Call `hook(tensor)` when this leaf's `.grad` has been added to."""
        node, _ = _tracked_edge("register_post_accumulate_grad_hook", self)
        if not isinstance(node, Leaf):
            raise AutogradError("register_post_accumulate_grad_hook: the tensor is not a leaf")
        return RemovableHandle(node.all_hooks().after_accumulating, hook)

    @does(Deed.USES_HOOKS)
    def retain_grad(self: Any) -> None:
        """Have `backward` fill this tensor's `.grad` although it is not a leaf."""
        node, index = _tracked_edge("retain_grad", self)
        if not isinstance(node, Leaf):
            node.all_hooks().retained[index] = weakref.ref(self)

    @property
    @does(Deed.USES_HOOKS)
    def retains_grad(self: Any) -> bool:
        """Whether `retain_grad` was called."""
        edge = edge_of(self)
        return edge is not None and edge[0].hooks is not None and edge[1] in edge[0].hooks.retained
