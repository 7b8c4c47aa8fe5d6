"""Recipes: an op's body, traced once for operands of any size, with its backward derived from it and both fused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from lamina.autodiff.jvp import as_tuple
from lamina.autodiff.tape.op_nodes import Derivative
from lamina.autodiff.transposition import linearize
from lamina.base.bounded_cache import BoundedCache
from lamina.base.signals import intercepted
from lamina.compiler.capture import Capture, Placeholder
from lamina.compiler.passes.fusion import fuse, without_detach
from lamina.compiler.passes.widening import widened_late
from lamina.compiler.rewriting import roots
from lamina.core import primitives as p
from lamina.core.device import resolve
from lamina.core.dispatch import Op, unobserved
from lamina.core.graphs.extent import Extents, identity
from lamina.core.graphs.graph import Graph, Value
from lamina.core.hooks import hooks
from lamina.core.primitives.reductions import Reduction
from lamina.core.recording.interrupts import handle_apart
from lamina.core.recording.symbols import example_of
from lamina.core.spec import Spec, common_device

R = TypeVar("R")

# A body that compares sizes has a variant for each set of answers.
_MAX_VARIANTS = 16
_recipes: BoundedCache[list[tuple[Extents, Any]]] = BoundedCache("recipes", 2048)

# Results that are computed beside a reduction are row-major, except those of these ops, which lie as the operands do.
order_keeping: set[Op] = set()

Fuse: TypeAlias = Callable[[Graph], Graph]


class _Recapture(Capture):
    """For a body whose surroundings change. Its floats are operands, so that a new value needs no new kernel."""

    def value(self, x: Any) -> Value:
        value = super().value(x)
        if type(x) is float:
            value.is_literal = False
        return value


def _fused(limit: int, keeps_order: bool, graph: Graph) -> Graph:
    return fuse(widened_late(without_detach(graph)), limit, keeps_order=keeps_order) if limit else graph


def _free_sizes(specs: Sequence[Spec]) -> list[int]:
    return [size for spec in specs for size in spec.shape if size > 1]


def _recipe(
    op: Op, specs: Sequence[Spec], params: dict[str, Any], needs: Any, trace: Callable[..., R]
) -> tuple[R, list[Any]]:
    """What `trace(capture, placeholders, fuse, extents)` gives for such operands, and the values of its extents."""
    kinds = [(spec.dtype, spec.device, *[example_of(size) if size < 2 else 2 for size in spec.shape]) for spec in specs]
    key, sizes = (op, needs, *params.items(), *kinds), _free_sizes(specs)
    variants = _recipes.get(key) or []
    for extents, recipe in variants:
        if (values := extents.evaluate(sizes)) is not None:
            return recipe, values
    has_changed = "revision" in params and not params["revision"].is_first
    extents, capture = Extents(), (_Recapture if has_changed else Capture)(op.name)
    shapes = [tuple([n if n < 2 else extents.free(n) for n in map(example_of, spec.shape)]) for spec in specs]
    operands = [capture.placeholder(Spec(spec.dtype, spec.device, shape)) for spec, shape in zip(specs, shapes)]  # type: ignore[arg-type]
    limit = resolve(common_device(op.name, specs) or "cpu").backend.fusion_limit
    with intercepted(handle_apart), unobserved(), capture:
        recipe = trace(capture, operands, partial(_fused, limit, op in order_keeping), extents)
    _recipes.put(key, [(extents, recipe), *variants[: _MAX_VARIANTS - 1]])
    return recipe, extents.evaluate(sizes)  # type: ignore[return-value]


def _owning_results(graph: Graph, count: int) -> Graph:
    """Copy those of the first `count` results that would share memory with an operand or with another result."""
    graph = without_detach(graph)
    viewed = roots(graph)
    nodes, outputs, taken = list(graph.nodes), list(graph.outputs), {*graph.inputs, *graph.outputs[count:]}
    for index, x in enumerate(outputs[:count]):
        if (root := viewed.get(x, x)) in taken:
            nodes.append(p.convert.node([x], {"dtype": x.spec.dtype}))
            outputs[index] = nodes[-1].outputs[0]
        taken.add(root)
    return Graph(graph.inputs, nodes, outputs)


def fused_graph(op: Op, specs: Sequence[Spec], params: dict[str, Any]) -> tuple[Graph, Sequence[Any], bool]:
    def trace(capture: Capture, operands: list[Placeholder], fused: Fuse, _: Extents) -> tuple[Graph, bool]:
        results = op(*operands, **params)
        graph = capture.graph(as_tuple(results))
        return fused(_owning_results(graph, len(graph.outputs))), isinstance(results, tuple)

    (graph, has_many_results), sizes = _recipe(op, specs, params, None, trace)
    return graph, sizes, has_many_results


def _statistics(forward: Graph) -> list[Value]:
    """The results of reductions, and what is computed from them without growing."""
    found: dict[Value, None] = {}
    for node in forward.nodes:
        shape = [identity(size) for size in node.outputs[0].spec.shape]
        stays_small = any(x in found and [identity(size) for size in x.spec.shape] == shape for x in node.inputs)
        if isinstance(node.primitive, Reduction) or (
            stays_small and (node.primitive.is_fusable or node.primitive is p.detach)
        ):
            found[node.outputs[0]] = None
    return list(found)


def _without_zero_terms(backward: Graph, seeds: Sequence[Value], absent: Sequence[int]) -> Graph:
    """Backward is linear in its seeds, so a term that comes from absent ones alone need not be added."""
    is_zero = {seed: number in absent for number, seed in enumerate(seeds)}
    same: dict[Value, Value] = {}
    nodes = []
    for node in backward.nodes:
        inputs, result = tuple([same.get(x, x) for x in node.inputs]), node.outputs[0]
        terms = [x for x in inputs if not is_zero.get(x)]
        if node.primitive is p.add and len(terms) == 1 and _traced_type(terms[0]) == _traced_type(result):
            same[result] = terms[0]
            continue
        nodes.append(replace(node, inputs=inputs))
        if linear := [is_zero[x] for x in inputs if x in is_zero]:
            is_zero |= dict.fromkeys(node.outputs, all(linear))
    return Graph(backward.inputs, nodes, [same.get(x, x) for x in backward.outputs])


def _traced_type(x: Value) -> tuple[Any, ...]:
    return x.spec.dtype, *map(identity, x.spec.shape)


def _derive(
    op: Op,
    params: dict[str, Any],
    needs: tuple[bool, ...],
    capture: Capture,
    operands: Any,
    fused: Fuse,
    extents: Extents,
) -> Derivative:
    """Trace the op and its transposed JVP as one graph, and cut that where the forward ends.

    An op with a JVP rule of its own saves the results that the rule reads. Apart from those and the statistics,
    backward recomputes what it needs from the operands.
    """
    returned, has_derivative, pull_back = linearize(partial(op, **params), operands, needs)
    results = as_tuple(returned)
    forward = capture.graph(results)
    inputs, outputs = list(forward.inputs), forward.outputs
    cotangents = [capture.placeholder(x._spec) if has else None for x, has in zip(results, has_derivative)]
    gradients = {index: x for index, x in enumerate(pull_back(cotangents)) if x is not None}
    joint, seeds = capture.graph(list(gradients.values())), capture.inputs[len(inputs) :]

    # A rule that computes a result again from the operands means for it not to be saved.
    readable = [*inputs, *[value for value, x in zip(outputs, results) if op.jvp_rule and x.is_read]]
    _, read = joint.needed_for(joint.outputs, readable)
    saved_operands = [index for index, x in enumerate(inputs) if x in read]
    saved_results = [index for index, x in enumerate(outputs) if x in read and x in readable[len(inputs) :]]
    saved = [*[inputs[index] for index in saved_operands], *[outputs[index] for index in saved_results]]
    candidates = [x for x in _statistics(forward) if x not in saved]
    _, read = joint.needed_for(joint.outputs, [*saved, *candidates])
    statistics = [x for x in candidates if x in read]

    @cache
    def backward(wanted: tuple[bool, ...], absent: tuple[int, ...]) -> Graph:
        chosen = [x for index, x in zip(gradients, joint.outputs) if wanted[index]]
        graph = Graph([*saved, *statistics, *seeds], joint.nodes, chosen)
        return fused((_without_zero_terms(graph, seeds, absent) if absent else graph).pruned())

    return Derivative(
        op=op,
        sizes_for=lambda specs: extents.evaluate(_free_sizes(specs)),
        has_many_results=isinstance(returned, tuple),
        results=len(results),
        forward=fused(_owning_results(Graph(inputs, forward.nodes, [*outputs, *statistics]), len(results))),
        backward=backward,
        plain_backward=Graph([*saved, *seeds], joint.nodes, joint.outputs).pruned(),
        saved_operands=saved_operands,
        saved_results=saved_results,
        differentiable=[index for index, has in enumerate(has_derivative) if has],
        gradients=list(gradients),
    )


def derive(op: Op, specs: Sequence[Spec], params: dict[str, Any], needs: tuple[bool, ...]) -> tuple[Derivative, Any]:
    return _recipe(op, specs, params, needs, partial(_derive, op, params, needs))


hooks.derive = derive
