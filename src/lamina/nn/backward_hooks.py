"""Showing hooks the gradients that enter and leave a module, through a node of the tape on each side of it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from lamina.autodiff.custom_function.function import Function
from lamina.core.dispatch import state
from lamina.core.tensor import Tensor
from lamina.nn.hooks import Hook

Gradients: TypeAlias = tuple[Tensor | None, ...]


class _Watched(Function):
    """The identity, whose gradients pass through a function."""

    @staticmethod
    def forward(ctx: Any, watch: Callable[..., Any], wants_zeros: bool, *tensors: Tensor) -> Any:
        ctx.watch = watch
        ctx.set_materialize_grads(wants_zeros)
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, None, *ctx.watch(gradients)


def _tracked_places(values: Sequence[Any]) -> list[int]:
    return [n for n, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad] if state.grad_enabled else []


def _replaced(values: Sequence[Any], places: list[int], new: Sequence[Any]) -> tuple[Any, ...]:
    by_place = dict(zip(places, new))
    return tuple([by_place.get(place, value) for place, value in enumerate(values)])


def _watched(values: tuple[Any, ...], watch: Callable[[Gradients], Gradients], wants_zeros: bool) -> tuple[Any, ...]:
    """The same values. `watch` gets a gradient or None for each, and returns those to go on with."""
    places, nothing = _tracked_places(values), (None,) * len(values)
    if not places:
        return values

    def of_tensors(gradients: Gradients) -> list[Any]:
        changed = watch(_replaced(nothing, places, gradients))
        return [changed[place] for place in places]

    watched = _replaced(values, places, _Watched.apply(of_tensors, wants_zeros, *[values[n] for n in places]))
    return type(values)(*watched) if hasattr(values, "_fields") else watched


class BackwardHook:
    """Runs the full backward hooks of one call of a module."""

    def __init__(self, module: Any, user_hooks: Sequence[Hook], user_pre_hooks: Sequence[Hook]) -> None:
        self.module, self.hooks, self.pre_hooks = module, user_hooks, user_pre_hooks
        self.input_count, self.has_tracked_inputs = 0, False
        self.grad_outputs: Gradients | None = None

    def setup_input_hook(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.input_count, self.has_tracked_inputs = len(args), bool(_tracked_places(args))
        return _watched(args, self._at_inputs, wants_zeros=True)

    def setup_output_hook(self, output: Any) -> Any:
        if isinstance(output, Tensor):
            return _watched((output,), self._at_outputs, wants_zeros=False)[0]
        if isinstance(output, tuple):
            return _watched(output, self._at_outputs, wants_zeros=False)
        warnings.warn(f"backward hooks need a tensor or a tuple as output, not {type(output).__name__}", stacklevel=2)
        return output

    def _through(self, hooks: Sequence[Hook], gradients: Gradients, *others: Gradients) -> Gradients:
        for hook in hooks:
            if (changed := hook(self.module, gradients, *others)) is not None:
                if len(changed) != len(gradients):
                    raise RuntimeError(f"a backward hook returned {len(changed)} gradients, for {len(gradients)}")
                gradients = tuple(changed)
        return gradients

    def _at_outputs(self, gradients: Gradients) -> Gradients:
        self.grad_outputs = gradients = self._through(self.pre_hooks, gradients)
        if not self.has_tracked_inputs and any(x is not None for x in self._at_inputs((None,) * self.input_count)):
            raise RuntimeError("a backward hook returned a gradient, but no input of its module requires one")
        return gradients

    def _at_inputs(self, gradients: Gradients) -> Gradients:
        # A derivative of a derivative can reach the inputs without passing the outputs.
        grad_outputs, self.grad_outputs = self.grad_outputs, None
        return gradients if grad_outputs is None else self._through(self.hooks, gradients, grad_outputs)


def watch_last_op(module: Any, output: Any, hook: Hook) -> None:
    """Put an old-style backward hook on the node that made the first tensor of the output."""
    while not isinstance(output, Tensor):
        output = next(x for x in output.values() if isinstance(x, Tensor)) if isinstance(output, Mapping) else output[0]
    if output.grad_fn is not None:
        output.grad_fn.register_hook(partial(hook, module))
