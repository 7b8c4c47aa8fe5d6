"""Ops whose backward is written by the user."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from lamina.autodiff.cotangents import shrunk_to
from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.jvp import as_tuple
from lamina.autodiff.nodes import Cotangents, Edge, History, Node, ViewHistory
from lamina.autodiff.tape import check_not_leaf, edge_of, rebase
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.errors import AutogradError
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, alias

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


def _position(x: Any, values: Sequence[Any]) -> int | None:
    return next((index for index, value in enumerate(values) if value is x), None)


def _tensors(name: str, values: Sequence[Any], *, may_be_none: bool = False) -> Sequence[Any]:
    for index, x in enumerate(values):
        if not isinstance(x, Tensor) and not (may_be_none and x is None):
            raise TypeError(f"{name}: argument {index} must be a tensor, not {type(x).__name__}")
    return values


class FunctionCtx:
    """What a `Function`'s forward leaves for its backward. Anything but a tensor can be kept as an attribute.

    `needs_input_grad` says for each argument whether it requires grad.
    """

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: Sequence[Tensor | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._non_differentiable: Sequence[Tensor] = ()
        self._materializes_grads = True
        self._node: Callable[[], FunctionNode | None] = lambda: None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as `saved_tensors`, until backward has run."""
        self._to_save = _tensors("save_for_backward", tensors, may_be_none=True)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given. It is an error if one has been written to since."""
        node = self._node()
        if node is None:
            raise AutogradError("saved_tensors can be read only after forward, and while its results are on the tape")
        pairs = zip(node.unpack(), node.saved_results)
        return tuple([x if index is None else node.as_result(x, index) for x, index in pairs])

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the arguments that forward wrote to. It must also return them."""
        self._dirty = _tensors("mark_dirty", tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare results that do not require grad. Backward still has a parameter for each."""
        self._non_differentiable = _tensors("mark_non_differentiable", tensors)

    def set_materialize_grads(self, value: bool) -> None:
        """Whether backward gets zeros, as it does by default, or None for a result that has no gradient."""
        self._materializes_grads = value


class FunctionNode(Node):
    """It has an edge for each tensor among the arguments, and a spec or None for each argument and result."""

    __slots__ = ("arguments", "context", "function", "saved_results")

    runs_user_code = True

    function: type[Function]
    context: FunctionCtx
    arguments: list[Spec | None]
    saved_results: list[int | None]  # for each saved tensor, which result it is

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...]) -> Cotangents:
        if self.context._materializes_grads:
            cotangents = [
                p.fill(0, dtype=spec.dtype, shape=spec.shape, device=spec.device) if x is None and spec else x
                for x, spec in zip(cotangents, self.results)
            ]
        gradients = as_tuple(self.function.backward(self.context, *cotangents))
        count = len(self.arguments)
        if len(gradients) < count or any(x is not None for x in gradients[count:]):
            raise AutogradError(
                f"{self.name()} returned an incorrect number of gradients (expected {count}, got {len(gradients)})"
            )
        for index, spec in enumerate(self.arguments):
            if spec is None and gradients[index] is not None:
                raise AutogradError(f"{self.name()} returned a gradient at index {index} for what was not a tensor")
        of_tensors = [(index, spec) for index, spec in enumerate(self.arguments) if spec is not None]
        return [
            self._fitted(gradients[index], index, spec) if want and gradients[index] is not None else None
            for (index, spec), want in zip(of_tensors, wanted)
        ]

    def _fitted(self, gradient: Any, index: int, argument: Spec) -> Tensor:
        """A gradient may be that of the argument as broadcast and promoted."""
        if not isinstance(gradient, Tensor):
            raise TypeError(f"{self.name()} returned {type(gradient).__name__} at index {index}, not a tensor or None")
        found = gradient._spec
        sizes = zip(reversed(argument.shape), reversed(found.shape))
        fits = len(found.shape) >= len(argument.shape) and all(own in (1, given) for own, given in sizes)
        if not fits or found.device is not argument.device or found.dtype.category > argument.dtype.category:
            raise AutogradError(
                f"{self.name()} returned an invalid gradient at index {index}: "
                f"got {found} on {found.device}, for an argument of {argument} on {argument.device}"
            )
        return shrunk_to(gradient, argument)

    def name(self) -> str:
        return f"{self.function.__name__}Backward"

    def __getattr__(self, name: str) -> Any:
        """As in PyTorch, a `grad_fn` shows what its context holds."""
        return getattr(object.__getattribute__(self, "context"), name)


def _history(name: str, result: Tensor, edge: Edge, arguments: Sequence[Any]) -> History:
    """A result in an argument's memory is a view that nothing but the function can redo, so a write is an error."""
    source = next((x for x in arguments if isinstance(x, Tensor) and x._counter is result._counter), None)
    if source is None:
        return History(edge)

    def refuse(base: Tensor) -> Tensor:
        raise AutogradError(
            f"result {edge[1]} of {name} is a view of an argument, and one of them was modified inplace, "
            f"which would bypass {name}.backward; clone() the result first"
        )

    base = source._history.base if type(source._history) is ViewHistory else source
    return ViewHistory(edge, base, edge_of(base), (None, refuse, {}, 0))


def _note_writes(name: str, context: FunctionCtx, arguments: Sequence[Any], results: Sequence[Any]) -> None:
    for x in context._dirty:
        if _position(x, arguments) is None or _position(x, results) is None:
            raise AutogradError(f"{name}: a tensor given to mark_dirty must be both an argument and a result")
        if state.grad_enabled:
            check_not_leaf(name, x)
        x._counter.version += 1  # forward may have written through NumPy or `.data`
        x._storage.writes += 1


def _record(
    function: type[Function], context: FunctionCtx, arguments: Sequence[Any], edges: Any, returned: Sequence[Any]
) -> list[Any]:
    """Put a finished forward on the tape. Only a dirty result stays the same object, so `context` forms no cycle."""

    def is_dirty(x: Any) -> bool:
        return _position(x, context._dirty) is not None

    def has_derivative(x: Any) -> bool:
        is_marked = _position(x, context._non_differentiable) is not None
        return isinstance(x, Tensor) and x.dtype.is_differentiable and not is_marked

    def which_result(x: Any) -> int | None:
        is_argument = _position(x, arguments) is not None and not is_dirty(x)
        return _position(x, returned) if has_derivative(x) and not is_argument else None

    results = [alias(x) if isinstance(x, Tensor) and not is_dirty(x) else x for x in returned]
    if not any(edges):
        return results
    saved = [alias(x) if x is not None and is_dirty(x) else x for x in context._to_save]
    node = FunctionNode(edges, _specs(returned), saved)
    node.function, node.context, node.arguments = function, context, _specs(arguments)
    node.saved_results, context._node = list(map(which_result, context._to_save)), weakref.ref(node)
    for index, (x, result) in enumerate(zip(returned, results)):
        if is_dirty(x):
            rebase(x, (node, index) if has_derivative(x) else None)
        elif has_derivative(x):
            result._history = _history(function.__name__, x, (node, index), arguments)
    return results


def _specs(values: Sequence[Any]) -> list[Any]:
    return [x._spec if isinstance(x, Tensor) else None for x in values]


class Function:
    """An op with a backward of your own. Subclass it with static methods, and call `apply`.

    Define either `forward(ctx, *args)`, or `forward(*args)` and `setup_context(ctx, inputs, output)`. Forward is not
    tracked, and returns one value or a tuple. `backward(ctx, *grad_outputs)` gets a gradient for each of those, and
    returns a gradient or None for each argument. If it uses only tensor ops on its parameters and on saved arguments
    and results, it can be differentiated in turn.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a subclass of autograd.Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("this subclass of autograd.Function does not define setup_context")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a subclass of autograd.Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, as one node of the tape."""
        if state.observer is not None:
            raise AutogradError(
                f"{cls.__name__}: an autograd.Function cannot run inside a fused function or another transform, "
                "which would bypass its backward"
            )
        takes_context = cls.setup_context is Function.setup_context
        if kwargs or not takes_context:
            args = _by_position(cls, takes_context, args, kwargs)
        edges = [edge_of(x) if state.grad_enabled else None for x in args if isinstance(x, Tensor)]
        context = FunctionCtx(tuple([edge_of(x) is not None for x in args]))
        try:
            with GradMode(False):
                returned = cls.forward(context, *args) if takes_context else cls.forward(*args)
                if not takes_context:
                    cls.setup_context(context, args, returned)
            _note_writes(cls.__name__, context, args, as_tuple(returned))
            results = _record(cls, context, args, edges, as_tuple(returned))
        finally:
            context._to_save = context._dirty = context._non_differentiable = ()
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"call {type(self).__name__}.apply(...), not an instance of it")


def _by_position(function: type[Function], takes_context: bool, args: Any, kwargs: Any) -> tuple[Any, ...]:
    """Every argument of forward, defaults included, since gradients are matched to them by position."""
    bound = inspect.signature(function.forward).bind(*[None] * takes_context, *args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{function.__name__}: forward cannot have keyword-only parameters, got {list(bound.kwargs)}")
    return bound.args[takes_context:]


class _NotDifferentiable(Node):
    __slots__ = ()

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...]) -> Cotangents:
        raise AutogradError("cannot differentiate twice a function whose backward is marked @once_differentiable")

    def name(self) -> str:
        return "Error"


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `Function`'s backward as one that cannot be differentiated: it runs untracked, and trying is an error."""

    @wraps(backward)
    def untracked(ctx: FunctionCtx, *cotangents: Any) -> Any:
        with GradMode(False):
            returned = backward(ctx, *cotangents)
        edges = [edge_of(x) for x in cotangents]
        if not state.grad_enabled or not any(edges):
            return returned
        gradients = [alias(x) if isinstance(x, Tensor) else x for x in as_tuple(returned)]
        node = _NotDifferentiable(edges, _specs(gradients), [])
        for index, x in enumerate(gradients):
            if isinstance(x, Tensor):
                x._history = History((node, index))
        return tuple(gradients) if isinstance(returned, tuple) else gradients[0]

    return untracked
