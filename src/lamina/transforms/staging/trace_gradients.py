"""A traced function on the tape.

Its program has forgotten `detach`, `no_grad` and every backward of a user's, so it cannot be differentiated. Instead
the first backward traces a second program, which runs the function again and then takes its gradients.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.tape import engine
from lamina.autodiff.tape.opaque_nodes import record_opaque
from lamina.base.signals import uninterrupted
from lamina.core import primitives as p
from lamina.core.dispatch import state, unobserved
from lamina.core.opaque import Opaque, Optionals
from lamina.core.recording.tracing import repeating
from lamina.core.tensor import Tensor
from lamina.transforms.func.linearization import is_transforming
from lamina.transforms.staging.trace_inputs import Draws, Refusal
from lamina.transforms.staging.trace_recorder import TraceRecorder

# Held while tensors have borrowed histories, and by traced calls while they look at histories.
histories_lock = threading.RLock()


def _source(x: Tensor, is_connected: bool) -> Tensor:
    """The same values with a node of their own, so that neither other uses of the tensor nor its hooks count."""
    return p.reshape(x, shape=x._spec.shape) if is_connected and x.requires_grad else x.detach().requires_grad_()


def _is_own_source(x: Tensor, is_connected: bool) -> bool:
    """A leaf without hooks needs no other node, and keeps its own for the threads that use it meanwhile."""
    is_isolated = not is_connected and isinstance(state.executor, TraceRecorder)  # no input leads back to it
    return is_isolated and x.requires_grad and x.is_leaf and x._history.edge[0].hooks is None


@contextmanager
def with_histories(tensors: Sequence[Tensor], sources: Sequence[Tensor]) -> Iterator[None]:
    """Have tensors take the places of others on the tape, in this block."""
    originals = [x._history for x in tensors]
    with uninterrupted():  # a signal's handler would find the tensors without their gradients
        try:
            for x, source in zip(tensors, sources):
                if isinstance(state.executor, TraceRecorder):
                    state.executor.note_history(x)
                x._history = source._history
            yield
        finally:
            for x, history in zip(tensors, originals):
                x._history = history


def _pull_back(
    function: Callable[..., list[Tensor]], wanted: Sequence[bool], closed: Sequence[Callable[[], Any]]
) -> Callable[..., Optionals]:
    """A function from a call and its cotangents to the gradients of the `wanted` inputs and the `closed` tensors."""

    def backward(inputs: Sequence[Tensor], cotangents: Optionals, numbers: Sequence[Any], draws: Draws) -> Optionals:
        is_connected, held = state.grad_enabled, [reference() for reference in closed]
        with histories_lock, unobserved(), GradMode(True):
            arguments = [_source(x, is_connected) if is_wanted else x for x, is_wanted in zip(inputs, wanted)]
            sources = [x if _is_own_source(x, is_connected) else _source(x, is_connected) for x in held]
            with with_histories(held, sources), repeating(list(zip(draws[::2], draws[1::2]))):
                results = function(arguments, numbers)
        sources = [*[x for x, is_wanted in zip(arguments, wanted) if is_wanted], *sources]
        pairs = [(y, seed) for y, seed in zip(results, cotangents) if seed is not None and y.requires_grad]
        if not pairs:
            return [None] * len(sources)
        outputs, seeds = zip(*pairs)
        return engine.grad(outputs, sources, seeds, create_graph=is_connected, allow_unused=True)

    return backward


class Gradients:
    """The backward programs of a `function` from tensors and numbers to tensors. `trace` makes one.

    `input_dims` and `result_dims` are the dynamic axes of each tensor.
    """

    def __init__(
        self, name: str, function: Callable[..., list[Tensor]], trace: Any, input_dims: Any, result_dims: Any
    ) -> None:
        self.name, self._function, self._trace = name, function, trace
        self._input_dims, self._result_dims = input_dims, result_dims
        self._programs: dict[tuple[Any, ...], Any] = {}

    def pull_back(
        self, arguments: tuple[Any, ...], held: Sequence[Tensor], wanted: Sequence[bool], check: Callable[[], None]
    ) -> Optionals:
        """The gradients of the wanted inputs, and of the wanted closed-over tensors in `held`."""
        inputs, cotangents, _, _ = arguments
        references = [weakref.ref(x) for x, is_wanted in zip(held, wanted[len(inputs) :]) if is_wanted]
        key = (*wanted[: len(inputs)], *[x is None for x in cotangents], *map(id, references))
        with histories_lock:
            known = self._programs.get(key)
        if known is not None:
            with suppress(Refusal):  # a backward can depend on a size or a float where the function does not
                return known(*arguments)
        with histories_lock:
            if (program := self._programs.get(key)) is known:
                check()
                program = _pull_back(self._function, wanted[: len(inputs)], references)
                if not is_transforming():
                    dims = [None if x is None else each for x, each in zip(cotangents, self._result_dims)]
                    program = self._programs[key] = self._trace(program, arguments, {0: self._input_dims, 1: dims})
                return program(*arguments)
        return self.pull_back(arguments, held, wanted, check)  # another thread has traced it meanwhile


class TracedCall(Opaque):
    """One call. `run(inputs)` gives its results, and `check` raises unless the function still does what was traced.

    Backward is given the same `numbers` and `draws`, and so finds the same masks of dropout.
    """

    def __init__(
        self, gradients: Gradients, run: Callable[..., list[Tensor]], check: Any, numbers: Sequence[Any], draws: Draws
    ) -> None:
        self.name, self._gradients, self._run, self._check = gradients.name, gradients, run, check
        self._numbers, self._draws = list(numbers), draws

    def record(
        self, inputs: Sequence[Tensor], held: Sequence[Tensor], roots: Sequence[Tensor], has_gradient: Sequence[bool]
    ) -> Sequence[Tensor]:
        """Backward reads the closed-over `roots` again, so they are saved too, and a write to one is noticed."""
        operands = [*inputs, *held, *roots]
        self._inputs, self._held, self.reads = len(inputs), held, range(len(operands))
        self.constants = [number for number, has in enumerate(has_gradient) if not has]
        return record_opaque(self, operands)

    def forward(self, *operands: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._run(operands[: self._inputs]))

    def backward(self, values: Optionals, cotangents: Optionals, wanted: Sequence[bool]) -> Optionals:
        arguments = list(values[: self._inputs]), list(cotangents), self._numbers, self._draws
        gradients = iter(self._gradients.pull_back(arguments, self._held, wanted, self._check))
        return [next(gradients) if is_wanted else None for is_wanted in wanted]
