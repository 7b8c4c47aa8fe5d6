"""The nodes of built-in ops, by where their backward comes from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.autodiff.tape.nodes import Cotangents, Edge, History, Node, Structure, backward_name
from lamina.autodiff.transposition import linearize, transpose, transposes
from lamina.core.dispatch import Op, execute, plans, state
from lamina.core.errors import AutogradError
from lamina.core.graphs.extent import substitute
from lamina.core.graphs.graph import Graph
from lamina.core.plan import Plan
from lamina.core.recording.tracing import tracing
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer, alias, spec_of


class LinearNode(Node):
    """An op that is its own derivative: backward is its transpose, and only index tensors are saved."""

    __slots__ = ("op", "operands", "params")

    def __init__(self, op: Op, operands: Sequence[Any], params: dict[str, Any], edges: Any, plan: Plan) -> None:
        self.op, self.params, self.operands = op, params, plan.operands
        saved = (
            [] if op.is_view else [x for x, spec in zip(operands, plan.operands) if not spec.dtype.is_differentiable]
        )
        Node.__init__(self, edges, plan.result_specs, saved)

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...], saved: Any = None) -> Cotangents:
        op = self.op
        cotangent = cotangents if op.has_many_results else cotangents[0]
        if op.is_view:
            return (transpose(op, 0, cotangent, (Tracer(self.operands[0]),), self.params),)
        saved = iter(self.unpack() if saved is None else saved)
        operands = [Tracer(spec) if spec.dtype.is_differentiable else next(saved) for spec in self.operands]
        return transposes(op, wanted, cotangent, operands, self.params)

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

    __slots__ = ("derivative", "node_results")

    def __init__(self, derivative: Derivative, sizes: Sequence[Any], operands: Sequence[Spec]) -> None:
        op, forward = derivative.op, derivative.forward
        super().__init__(op.name, forward, sizes, operands, len(forward.outputs) > 1, is_tracked=True, op=op)
        self.derivative, self.node_results = derivative, self.result_specs[: derivative.results]

    def record(self, operands: Sequence[Any], edges: Sequence[Edge | None]) -> Any:
        derivative, outputs = self.derivative, execute(self, operands)
        if type(outputs) is not tuple:
            outputs = (outputs,)
        saved = []
        for index in derivative.saved_operands:
            saved.append(operands[index])
        for index in derivative.saved_results:
            saved.append(alias(outputs[index]))
        saved += outputs[derivative.results :]
        node = DerivedNode(edges, self.node_results, saved)
        node.op = self
        for index in derivative.differentiable:
            outputs[index]._history = History((node, index))
        return outputs[: derivative.results] if derivative.has_many_results else outputs[0]

    def plan_backward(self, arguments: list[Any], wanted: tuple[bool, ...], absent: tuple[int, ...]) -> Plan:
        op = self.derivative.op
        graph, specs = self.derivative.backward(wanted, absent), [spec_of(x) for x in arguments]
        for value, spec in zip(graph.inputs, specs):
            if value.spec.dtype is not spec.dtype or substitute(value.spec.shape, self.sizes) != spec.shape:
                raise AutogradError(f"{op.name}: a tensor that backward needs has since become {spec}")
        plan = Plan(f"{op.name}_backward", graph, self.sizes, specs, has_many_results=True, is_tracked=True, op=op)
        plan.is_backward = True
        return plan


class DerivedNode(Node):
    __slots__ = ("op",)

    op: DerivedOp

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...], saved: Any = None) -> Cotangents:
        op, derivative = self.op, self.op.derivative
        arguments = [*(self.unpack() if saved is None else saved)]
        absent: tuple[int, ...] = ()
        for index in derivative.differentiable:
            if (cotangent := cotangents[index]) is None:
                cotangent, absent = zeros(self.results[index]), (*absent, derivative.differentiable.index(index))
            arguments.append(cotangent)
        gradients: list[Tensor | None] = [None] * len(wanted)
        if state.grad_enabled or state.observer is not None:
            for index, gradient in zip(derivative.gradients, self._differentiably(arguments)):
                gradients[index] = gradient
            return gradients
        parts: list[Any] = [op, wanted, absent]
        for x in arguments:
            parts.append(x._spec if isinstance(x, Tensor) else type(x))
        plan = plans.get(key := tuple(parts)) or plans.put(key, op.plan_backward(arguments, wanted, absent))
        computed = execute(plan, arguments)
        taken = 0
        for index in derivative.gradients:
            if wanted[index]:
                gradients[index] = computed[taken]
                taken += 1
        return gradients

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
