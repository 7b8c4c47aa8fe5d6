"""Ops whose backward is written by the user."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from lamina.autodiff.cotangents import dense_zeros
from lamina.autodiff.custom_function.context import FunctionCtx, fitted_gradients, position_among
from lamina.autodiff.custom_function.under_transforms import FunctionCall, Undifferentiable
from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.jvp import as_tuple
from lamina.autodiff.mutation import is_differentiated
from lamina.autodiff.tape.nodes import Cotangents, Edge, History, Node, ViewHistory
from lamina.autodiff.tape.recording import check_not_leaf, edge_of, rebase
from lamina.core.autocast import is_under_transform
from lamina.core.dispatch import state
from lamina.core.errors import AutogradError
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, alias

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class FunctionNode(Node):
    """It has an edge for each tensor among the arguments, and a spec or None for each argument and result."""

    __slots__ = ("arguments", "context", "function", "saved_results")

    runs_user_code = _takes_only_none = True

    function: type[Function]
    context: FunctionCtx
    arguments: list[Spec | None]
    saved_results: list[int | None]  # for each saved tensor, which result it is

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...]) -> Cotangents:
        if self.context._materializes_grads:
            cotangents = [dense_zeros(spec) if x is None and spec else x for x, spec in zip(cotangents, self.results)]
        gradients = as_tuple(self.function.backward(self.context, *cotangents))
        return fitted_gradients(self.name(), gradients, self.arguments, wanted)

    def saved_tensors_now(self) -> tuple[Any, ...]:
        pairs = zip(self.unpack(), self.saved_results)
        return tuple([x if index is None else self.as_result(x, index) for x, index in pairs])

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
        if position_among(x, arguments) is None or position_among(x, results) is None:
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
        return position_among(x, context._dirty) is not None

    def has_derivative(x: Any) -> bool:
        is_marked = position_among(x, context._non_differentiable) is not None
        return isinstance(x, Tensor) and x.dtype.is_differentiable and not is_marked

    def which_result(x: Any) -> int | None:
        is_argument = position_among(x, arguments) is not None and not is_dirty(x)
        return position_among(x, returned) if has_derivative(x) and not is_argument else None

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

    Forward mode needs `jvp(ctx, *tangents)`, which gets a tangent for each argument and returns one for each result.
    `vmap` maps the methods above, unless there is a static method `vmap(info, in_dims, *args)`, which computes the
    whole batch and returns `(output, out_dims)`. PyTorch's `generate_vmap_rule` is therefore not needed.
    """

    generate_vmap_rule = False
    vmap: Any = None

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a subclass of autograd.Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("this subclass of autograd.Function does not define setup_context")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("a subclass of autograd.Function must define backward to be differentiated")

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        raise NotImplementedError(
            "a subclass of autograd.Function must define jvp to be differentiated in forward mode"
        )

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, as one node of the tape."""
        takes_context = cls.setup_context is Function.setup_context
        if kwargs or not takes_context:
            args = _by_position(cls, takes_context, args, kwargs)
        if is_under_transform():
            return FunctionCall(cls, takes_context, args).apply(args)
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
            context._forget_tensors()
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


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `Function`'s backward as one that cannot be differentiated: it runs untracked, and trying is an error."""

    @wraps(backward)
    def untracked(ctx: FunctionCtx, *cotangents: Any) -> Any:
        with GradMode(False):
            returned = backward(ctx, *cotangents)
        sources = [x for x in (*cotangents, *ctx.saved_tensors) if is_differentiated(x)]
        if not sources or (state.observer is None and not state.grad_enabled):
            return returned
        tensors = [x for x in as_tuple(returned) if isinstance(x, Tensor)]
        marked = iter(Undifferentiable(len(tensors))(*tensors, *sources))
        gradients = [next(marked) if isinstance(x, Tensor) else x for x in as_tuple(returned)]
        return tuple(gradients) if isinstance(returned, tuple) else gradients[0]

    return untracked
