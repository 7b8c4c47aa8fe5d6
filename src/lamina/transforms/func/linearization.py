"""Running a function of tensors so that its derivative can be applied, forwards or backwards.

Reverse mode uses the tape, whose backward is fused, unless another transform is under way. The tape lies beneath every
observer, so there it would see batches and not items; the JVP is then recorded and transposed.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

from lamina.autodiff.grad_mode import GradMode, in_grad_mode
from lamina.autodiff.jvp import Jvp
from lamina.autodiff.look_ahead import computed, look_ahead
from lamina.autodiff.mutation import Scope, is_tracked, value_of
from lamina.autodiff.tape import engine
from lamina.autodiff.tape.nodes import Edge, History, Node
from lamina.autodiff.tape.recording import edge_of
from lamina.autodiff.transposition import LinearPart, Tangent
from lamina.core import primitives as p
from lamina.core.autocast import is_under_transform
from lamina.core.dispatch import Op, overwrite, state
from lamina.core.errors import AutogradError
from lamina.core.opaque import Opaque, Optionals
from lamina.core.recording.declarations import declare_modes
from lamina.core.tensor import Tensor, alias

Flat: TypeAlias = Callable[..., Sequence[Tensor]]


class PullBack(Protocol):
    def __call__(self, cotangents: Optionals, retain_graph: bool = True) -> Optionals:
        """From a cotangent or None for each output, one for each input. None stands for zero."""


class _Taping(threading.local):
    # How many functions are running for a transform that uses the tape.
    depth = 0


_taping = _Taping()
declare_modes(_taping, "depth")


def is_transforming() -> bool:
    """Whether a transform may be following the tensors on this thread."""
    return state.observer is not None or _taping.depth > 0


@contextmanager
def following(jvp: Jvp) -> Iterator[Scope]:
    """Carry tangents in this block."""
    try:
        with jvp, Scope() as scope:
            yield scope
    finally:
        jvp.has_ended = True


def _run(jvp: Jvp, function: Flat, inputs: Sequence[Tensor], tangents: Optionals) -> tuple[Any, Any, Any]:
    """The outputs, their tangents, and the new value of each input that `function` wrote to."""
    duals = [jvp.pair(value_of(x), value_of(dot)) for x, dot in zip(inputs, tangents)]
    with following(jvp) as scope:
        arguments = list(map(scope.private_variable, duals))
        outputs = [jvp.split(value_of(x)) for x in function(*arguments)]
        written = [(x, jvp.split(argument.value)[0]) for x, argument in zip(inputs, arguments) if argument.was_written]
    return [x for x, _ in outputs], [dot for _, dot in outputs], written


def forward_mode(function: Flat, inputs: Sequence[Tensor], tangents: Optionals) -> tuple[list[Tensor], Optionals]:
    """The outputs, and a tangent or None for each."""
    outputs, dots, written = _run(jvp := Jvp(), function, inputs, tangents)
    dots = computed(jvp, dots)
    for x, value in written:
        overwrite(x, value)
    return outputs, dots


def _recorded(jvp: Jvp, linear: LinearPart, function: Flat, inputs: Sequence[Tensor]) -> tuple[Any, Any, Any]:
    """The outputs, and the tangents without values that stand for the inputs' and for theirs."""
    seeds = [Tangent(linear, x._spec) for x in inputs]
    with linear:
        outputs, dots, written = _run(jvp, function, inputs, seeds)
    if written:
        raise AutogradError("a leaf Variable that is being differentiated is used in an in-place operation; clone it")
    return outputs, seeds, dots


def recorded_forward_mode(
    function: Flat, inputs: Sequence[Tensor]
) -> tuple[list[Tensor], Callable[[Optionals], Optionals]]:
    """The outputs, and a function from the inputs' tangents to theirs that does not run `function` again."""
    linear = LinearPart()
    outputs, seeds, dots = _recorded(Jvp(), linear, function, inputs)
    look_ahead(linear, dots)
    return outputs, lambda tangents: linear.push_forward(seeds, list(map(value_of, tangents)), dots)


class _Reverse(Jvp):
    """Like the tape, it leaves out what runs under `no_grad`. A `no_grad` outside it holds only for those beneath."""

    is_reverse = True

    def __init__(self, linear: LinearPart) -> None:
        self.linear, self.outer_mode = linear, state.grad_enabled

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        if not state.grad_enabled:
            return op(*[self.split(x)[0] for x in operands], **params)
        return in_grad_mode(self.outer_mode, super().process, op, operands, params)

    def inline(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        return in_grad_mode(True, super().inline, op, operands, params)

    def opaque_tangents(
        self, op: Opaque, operands: Sequence[Tensor], results: Sequence[Tensor], tangents: Optionals
    ) -> Optionals:
        return self.linear.record(op, tangents, {"values": op.kept([*operands, *results])}, [x._spec for x in results])


def reverse_mode(function: Flat, inputs: Sequence[Tensor]) -> tuple[list[Tensor], PullBack]:
    """The outputs, and their pullback."""
    if not is_under_transform():
        return _taped(function, inputs)
    linear = LinearPart()
    outputs, seeds, dots = in_grad_mode(True, _recorded, _Reverse(linear), linear, function, inputs)
    return outputs, lambda cotangents, retain_graph=True: linear.pull_back(dots, list(map(value_of, cotangents)), seeds)


def _pinned(x: Tensor) -> Tensor:
    """A tensor at the place on the tape that `x` has now, whatever is written to that later."""
    pinned = alias(x)
    pinned._history = History(edge_of(x))
    return pinned


def _reaches_before(edges: Sequence[Edge | None], age: int) -> bool:
    seen = {edge[0] for edge in edges if edge}
    pending = list(seen)
    while pending:
        if (node := pending.pop()).age < age:
            return True
        found = {edge[0] for edge in node.edges if edge} - seen
        seen |= found
        pending += found
    return False


def _taped(function: Flat, inputs: Sequence[Tensor]) -> tuple[list[Tensor], PullBack]:
    """Each input gets a node of its own, so that other uses of the same tensor do not count."""
    outer_mode, start = state.grad_enabled, Node((), (), []).age
    with GradMode(True):
        arguments = [
            p.reshape(x, shape=x._spec.shape) if outer_mode and x.requires_grad else alias(x).requires_grad_()
            for x in inputs
        ]
        sources = list(map(_pinned, arguments))
        _taping.depth += 1
        try:
            outputs = list(map(value_of, function(*arguments)))
        finally:
            _taping.depth -= 1
    ends = list(map(_pinned, outputs))
    # Results have a history only if something that was tracked before this call went into them.
    is_connected = outer_mode and _reaches_before(list(map(edge_of, ends)), start)

    def pull_back(cotangents: Optionals, retain_graph: bool = True) -> Optionals:
        pairs = [(y, seed) for y, seed in zip(ends, cotangents) if seed is not None and y.requires_grad]
        if not pairs:
            return [None] * len(sources)
        tracked, seeds = zip(*pairs)
        create_graph = state.grad_enabled and (is_connected or any(map(is_tracked, seeds)))
        return engine.grad(tracked, sources, seeds, retain_graph or is_connected, create_graph, allow_unused=True)

    return outputs if is_connected else list(map(alias, outputs)), pull_back
