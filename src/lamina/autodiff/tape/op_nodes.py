"""The nodes of built-in ops, by where their backward comes from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from lamina.autodiff.cotangents import zeros
from lamina.autodiff.shortcuts import EVERY_ARGUMENT, shortcut
from lamina.autodiff.shortcuts.keys import KINDS, Kind
from lamina.autodiff.tape.attaching import Taping
from lamina.autodiff.tape.nodes import Cotangents, Node, OpNode, Structure, backward_name
from lamina.autodiff.transposition import linearize, transpose, transposes
from lamina.core.dispatch import Op, execute, from_template, plans, state
from lamina.core.errors import AutogradError
from lamina.core.graphs.extent import substitute
from lamina.core.graphs.graph import Graph
from lamina.core.hooks import hooks
from lamina.core.plan import Plan
from lamina.core.recording.learning import learner, learners
from lamina.core.recording.tracing import tracing
from lamina.core.spec import Spec, number_spec
from lamina.core.tensor import Tensor, Tracer


@shortcut
def _transposed(
    op: Op, specs: Sequence[Spec], params: dict[str, Any], wanted: tuple[bool, ...], cotangents: Any, *indices: Any
) -> Cotangents:
    cotangent = cotangents if op.has_many_results else cotangents[0]
    if op.is_view:
        return (transpose(op, 0, cotangent, (Tracer(specs[0]),), params),)
    saved = iter(indices)
    operands = [Tracer(spec) if spec.dtype.is_differentiable else next(saved) for spec in specs]
    return transposes(op, wanted, cotangent, operands, params)


class LinearNode(OpNode):
    """An op that is its own derivative: backward is its transpose, and only index tensors are saved."""

    __slots__ = ()

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...], saved: Any = None) -> Cotangents:
        indices = () if self.op.is_view else self.unpack() if saved is None else saved
        return _transposed(self.op, self.operands, self.params, wanted, cotangents, *indices)

    def _structure(self) -> Structure | None:
        if type(self.saved) is not list or not self.op.is_built_in:
            return None
        return (self.op, *self.operands, *self.params.items()), self.saved and self.unpack()

    def name(self) -> str:
        return backward_name(self.op.name)


class SliceNode(LinearNode):
    __slots__ = ()

    is_partial = True


@dataclass(eq=False)
class Derivative:
    """An op's forward and backward graphs, derived from its JVP, for operands of any size.

    `forward` gives the op's results and then its statistics: small values worth keeping, such as a row's mean.
    `backward(wanted, absent)` takes the saved operands, the saved results, the statistics, and the cotangents of the
    results in `differentiable`, of which those at the positions in `absent` are zeros; it gives the gradients of the
    operands in `gradients` that are wanted.
    `plain_backward` is not fused and takes no statistics, so that it can be differentiated in turn.
    """

    op: Op
    # The values of the extents, for operands that it serves.
    sizes_for: Callable[[Sequence[Spec]], Any]
    has_many_results: bool
    results: int
    forward: Graph
    backward: Callable[[tuple[bool, ...], tuple[int, ...]], Graph]
    plain_backward: Graph
    saved_operands: list[int]
    saved_results: list[int]
    differentiable: list[int]
    gradients: list[int]


class DerivedOp(Plan):
    """A derivative for operands of one layout: runs the forward, and puts it on the tape.

    It is the forward's plan itself, so a program that holds that plan keeps the key of the backward's plans too.
    """

    __slots__ = ("derivative",)

    def __init__(self, derivative: Derivative, sizes: Sequence[Any], operands: Sequence[Spec]) -> None:
        op, forward = derivative.op, derivative.forward
        super().__init__(op.name, forward, sizes, operands, len(forward.outputs) > 1, is_tracked=True, op=op)
        self.derivative, results = derivative, tuple(self.result_specs[: derivative.results])
        positions = map(tuple, (derivative.saved_operands, derivative.saved_results, derivative.differentiable))
        self.taping = Taping(DerivedNode, (), results, derivative.has_many_results, *positions, is_view=False)  # type: ignore[arg-type, misc]

    def resized(self, *arguments: Any) -> Self:
        plan = super().resized(*arguments)
        plan.derivative, taping = self.derivative, self.taping
        plan.taping = Taping(taping.node, (), tuple(plan.result_specs[: len(taping.results)]), *taping[3:])
        return plan

    def plan_backward(self, specs: list[Spec], wanted: tuple[bool, ...], absent: tuple[int, ...]) -> Plan:
        kind = self.derivative, wanted, absent
        return from_template(kind, [*specs, *self.operands], (), partial(_backward_plan, *kind))


def _backward_plan(derivative: Derivative, wanted: Any, absent: Any, given: Sequence[Spec], _: Any) -> Plan:
    """The specs of backward's operands are followed by those of the op's own."""
    graph, op = derivative.backward(wanted, absent), derivative.op
    specs, sizes = given[: len(graph.inputs)], derivative.sizes_for(given[len(graph.inputs) :])
    for value, spec in zip(graph.inputs, specs):
        if value.spec.dtype is not spec.dtype or substitute(value.spec.shape, sizes) != spec.shape:
            raise AutogradError(f"{op.name}: a tensor that backward needs has since become {spec}")
    plan = Plan(f"{op.name}_backward", graph, sizes, specs, has_many_results=True, is_tracked=True, op=op)
    plan.is_backward = True
    return plan


def _derived_op(op: Op, params: dict[str, Any], needs: tuple[bool, ...], specs: Sequence[Spec], _: Any) -> DerivedOp:
    return DerivedOp(*hooks.derive(op, specs, params, needs), specs)


def derived_for(op: Op, specs: Sequence[Spec], params: dict[str, Any], needs: tuple[bool, ...]) -> DerivedOp:
    return from_template((op, needs, *params.items()), specs, (), partial(_derived_op, op, params, needs))


KINDS[DerivedOp] = Kind.CONSTANT


def _with_cotangents(op: DerivedOp, saved: Sequence[Any], cotangents: Cotangents) -> tuple[list[Any], tuple[int, ...]]:
    """What backward takes, and which of its cotangents are zeros that stand for None."""
    arguments, absent = [*saved], []
    for number, index in enumerate(op.derivative.differentiable):
        if (cotangent := cotangents[index]) is None:
            cotangent = zeros(op.result_specs[index])
            absent.append(number)
        arguments.append(cotangent)
    return arguments, tuple(absent)


@partial(shortcut, numbers=EVERY_ARGUMENT)
def _pulled_back(op: DerivedOp, wanted: tuple[bool, ...], cotangents: Cotangents, *saved: Any) -> Cotangents:
    arguments, absent = _with_cotangents(op, saved, cotangents)
    specs = [x._spec if isinstance(x, Tensor) else number_spec(x) for x in arguments]
    plan = plans.get(key := (op, wanted, absent, *specs)) or plans.put(key, op.plan_backward(specs, wanted, absent))
    computed = iter(
        following.run(plan, arguments) if learners and (following := learner()) else execute(plan, arguments)
    )
    gradients: list[Tensor | None] = [None] * len(wanted)
    for index in op.derivative.gradients:
        if wanted[index]:
            gradients[index] = next(computed)
    return tuple(gradients)


class DerivedNode(OpNode):
    __slots__ = ()

    op: DerivedOp

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...], saved: Any = None) -> Cotangents:
        saved = self.unpack() if saved is None else saved
        if not state.grad_enabled and state.observer is None:
            return _pulled_back(self.op, wanted, cotangents, *saved)
        gradients = self._differentiably(_with_cotangents(self.op, saved, cotangents)[0])
        return list(map(dict(zip(self.op.derivative.gradients, gradients)).get, range(len(wanted))))

    def _structure(self) -> Structure | None:
        return (self.op, self.unpack()) if type(self.saved) is list else None

    def _differentiably(self, arguments: list[Any]) -> list[Tensor]:
        if tracing.listener is not None:
            tracing.listener.note_backward()
        derivative = self.op.derivative
        first = len(derivative.saved_operands)
        results = map(self.as_result, arguments[first:], derivative.saved_results)
        cotangents = arguments[len(arguments) - len(derivative.differentiable) :]
        return derivative.plain_backward.replay([*arguments[:first], *results, *cotangents], self.op.sizes)

    def name(self) -> str:
        return backward_name(self.op.derivative.op.name)


class DirectNode(Node):
    """An op with a backward written for speed. Higher orders come from the plain function that it stands for."""

    __slots__ = ("direct", "op_name", "plain")

    _reports_unused = False

    op_name: str
    plain: Callable[..., Any] | None
    # The `backward` that `with_direct_vjp` describes.
    direct: Callable[[Cotangents, tuple[bool, ...]], Cotangents] | tuple[Any, ...] | None

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...], saved: Any = None) -> Cotangents:
        direct = self.direct  # before `unpack`, which fails if another thread has released it
        operands = self.unpack()[: len(self.edges)]
        if self.plain is not None and (state.grad_enabled or state.observer is not None):
            return linearize(self.plain, operands, wanted)[2](cotangents)
        direct = direct or self.direct  # a checkpoint gives it back
        assert direct is not None
        if not isinstance(direct, tuple):
            return direct(cotangents, wanted)
        return direct[0](cotangents, wanted, *(direct[1:] if saved is None else saved))

    def _structure(self) -> Structure | None:
        if not isinstance(direct := self.direct, tuple) or type(self.saved) is not list:
            return None
        self.unpack()
        return direct[0], direct[1:]

    def release(self) -> None:
        if self.saved:
            self.saved = self.direct = None

    def name(self) -> str:
        return backward_name(self.op_name)
