"""Putting ops on the tape as they run, views and writes among them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.autodiff.grad_mode import GradMode, in_grad_mode
from lamina.autodiff.jvp import as_tuple
from lamina.autodiff.tape.accumulation import lock_of
from lamina.autodiff.tape.attaching import Taping, attacher
from lamina.autodiff.tape.nodes import Cotangents, Edge, History, Leaf, Node, Steps, Structure, ViewHistory, is_packing
from lamina.autodiff.tape.op_nodes import DerivedOp, DirectNode, LinearNode, SliceNode, derived_for
from lamina.base.bounded_cache import BoundedCache, IdentityCache
from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.autocast import is_under_transform, without_autocast
from lamina.core.dispatch import Op, check_fits, execute, overwrite, plan_cache, plan_for, plans, state, unobserved
from lamina.core.errors import AutogradError
from lamina.core.hooks import hooks
from lamina.core.plan import Plan
from lamina.core.primitive import Primitive
from lamina.core.recording.tracing import tracing
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, alias, spec_of
from lamina.kernel.python_api import Lazily

_derived: BoundedCache[DerivedOp] = plan_cache("tracked plans", 1 << 13, IdentityCache)


def edge_of(x: Any) -> Edge | None:
    """The edge to an operand's node, or None if it needs no gradient."""
    history = x._history if isinstance(x, Tensor) else None
    if history is None:
        return None
    if type(history) is ViewHistory and edge_of(history.base) is not history.base_edge:
        _refresh(x, history)
    return history.edge


def _refresh(view: Tensor, history: ViewHistory) -> None:
    """Make a view's node again, after a write to its base. Threads that do so at once all get the first one's."""
    base = base_of(history)
    base_edge = edge_of(base)
    with unobserved(), GradMode(True):
        edge = _redo(history.steps, base)._history.edge
    with lock_of(view):
        if history.base_edge is not base_edge:
            _move(view, edge)
            history.base_edge = base_edge


def base_of(view: ViewHistory) -> Tensor:
    """A view's base. One whose shape was changed in place is now itself a view, of a tensor with the former shape."""
    if type(history := view.base._history) is ViewHistory:
        view.base = history.base
    return view.base


def _move(tensor: Tensor, edge: Edge | None) -> None:
    """Give a tensor a new place on the tape. If it retains its gradient, that is the new one's."""
    history = tensor._history = tensor._history or History(None)
    if history.edge and (old := history.edge[0].hooks) and old.retained.pop(history.edge[1], None) and edge:
        edge[0].all_hooks().retained[edge[1]] = weakref.ref(tensor)
    history.edge = edge


def _redo(steps: Steps | None, base: Tensor) -> Tensor:
    forwards = []
    while steps is not None:
        forwards.append(steps[1:])
        steps = steps[0]
    for op, params, index in reversed(forwards):
        base = as_tuple(op(base, **params))[index]
    return base


attaching = Lazily(attacher, edge_of)


def linear_taping(op: Op, operands: Sequence[Spec], results: Sequence[Spec]) -> Taping:
    indices = [] if op.is_view else [n for n, spec in enumerate(operands) if not spec.dtype.is_differentiable]
    floats = [n for n, spec in enumerate(results) if spec.dtype.is_differentiable]
    node = SliceNode if op is p.slice else LinearNode
    return Taping(node, operands, tuple(results), op.has_many_results, tuple(indices), (), tuple(floats), op.is_view)


def record(op: Op, operands: Sequence[Any], params: dict[str, Any], parts: list[Any], plan: Plan | None = None) -> Any:
    if op.is_linear:
        plan = plan or plans.get(key := tuple(parts)) or plan_for(op, operands, params, key)
        if plan.taping is None:
            plan.taping = linear_taping(op, plan.operands, plan.result_specs)
        return attaching.call(plan.taping, op, params, operands, execute(plan, operands))
    needs = 0
    for operand in operands:
        history = operand._history if isinstance(operand, Tensor) else None
        edge = history and (history.edge if type(history) is History else edge_of(operand))
        needs += needs + (edge is not None)  # a bit for each operand
    if not needs or op.is_view:
        return execute(plans.get(key := tuple(parts)) or plan_for(op, operands, params, key), operands)
    parts.append(needs)
    if (derived := _derived.get(key := tuple(parts))) is None:
        if op.choosing_rule is not None:
            return hooks.record_opaque(op.choosing_rule(op, operands, params), operands)
        specs, wanted = [spec_of(x) for x in operands], tuple([edge_of(x) is not None for x in operands])
        derived = _derived.put(key, derived_for(op, specs, params, wanted))
        if tracing.listener is not None:
            tracing.listener.note_plan(derived, params, wanted)
    return attaching.call(derived.taping, derived, None, operands, execute(derived, operands))


def view_history(edge: Edge | None, source: Tensor, step: tuple[Any, dict[str, Any], int]) -> ViewHistory:
    """Of a view that one more step makes of `source`, whose own edge is up to date."""
    if type(seen := source._history) is ViewHistory:
        return ViewHistory(edge, seen.base, seen.base_edge, (seen.steps, *step))
    return ViewHistory(edge, source, seen and seen.edge, (None, *step))


def with_direct_vjp(
    name: str,
    plain: Callable[..., tuple[Tensor, ...]] | None,
    fast: Callable[..., tuple[tuple[Tensor, ...], Any]],
    operands: Sequence[Any],
    *,
    reads_results: bool = False,
) -> tuple[Tensor, ...]:
    """`plain(*operands)`, computed by `fast(needs, *operands)`, as one node of the tape.

    `fast` gives the results and `backward(cotangents, wanted)`, which must hold no result itself, only aliases, and may
    be None if no operand `needs` a gradient. Transforms and higher orders use `plain`. Without one, `backward` must be
    differentiable itself, and nothing is saved for it.

    A `backward` that only calls ops should be a tuple: a module's function, and all that it takes after those two
    arguments. `compile` can then record it without running it, on the terms of `record_block`.
    """
    if plain is not None and (is_under_transform() or is_packing()):
        return without_autocast(plain, *operands)
    if not state.grad_enabled:
        return without_autocast(fast, (False,) * len(operands), *operands)[0]
    edges = [edge_of(x) for x in operands]
    needs = tuple([edge is not None for edge in edges])
    results, backward = in_grad_mode(False, without_autocast, fast, needs, *operands)
    if True in needs:
        saved = [*operands, *map(alias, results if reads_results else ())] if plain else []
        node = DirectNode(edges, [x._spec for x in results], saved)
        node.op_name, node.plain, node.direct = name, plain, backward
        for index, result in enumerate(results):
            result._history = History((node, index))
    return results


class WriteNode(Node):
    """A tensor whose view, or whose whole, was overwritten. Its edges go to the old tensor and to the new values."""

    __slots__ = ("steps",)

    steps: Steps | None
    is_partial = True

    def backward(self, cotangents: Cotangents, wanted: tuple[bool, ...]) -> Cotangents:
        (cotangent,), (spec,) = cotangents, self.results
        if self.steps is None:
            return zeros(spec) if wanted[0] else None, cotangent
        return self.take_apart(cotangent, wanted, is_private=False)

    def _structure(self) -> Structure | None:
        parts: list[Any] = [*self.results]
        steps = self.steps
        while steps is not None:
            steps, op, params, index = steps
            if not (isinstance(op, Primitive) and op.is_built_in):
                return None
            parts += op, index, *params.items()
        return tuple(parts), ()

    def take_apart(self, cotangent: Any, wanted: tuple[bool, ...], *, is_private: bool) -> Cotangents:
        """The cotangent with zeros in the view, and what was there. One that `is_private` is changed in place."""
        (spec,), of_old = self.results, cotangent
        # In the base's memory order, so that the same steps make a view of it.
        order = tuple(layout.memory_order(len(spec.shape), [spec.strides]))
        ordered = p.permute(cotangent, order=order)
        if not (is_private and ordered._spec.is_contiguous):
            copy = p.fill(ordered, dtype=spec.dtype, shape=ordered._spec.shape, device=spec.device)
            of_old = p.permute(copy, order=layout.inverse_permutation(order))
        written = _redo(self.steps, of_old)
        if not wanted[1]:
            of_new = None
        elif is_private:  # the compiler would put a plain copy off, and so could not write the zeros in place
            of_new = p.reshape(p.stack(written, dim=0), shape=written._spec.shape)
        else:
            of_new = p.convert(written, dtype=written.dtype)
        overwrite(written, 0)
        return of_old, of_new

    def name(self) -> str:
        return "CopySlices" if self.steps else "CopyBackward"


def check_not_leaf(name: str, tensor: Tensor) -> None:
    is_view = type(tensor._history) is ViewHistory
    edge = edge_of(tensor._history.base if is_view else tensor)
    if edge and isinstance(edge[0], Leaf):
        what = "a view of a leaf Variable" if is_view else "a leaf Variable"
        raise AutogradError(f"{name}: {what} that requires grad is being used in an in-place operation")


def rebase(tensor: Tensor, edge: Edge | None, *, replaces_history: bool = True) -> None:
    """Note that `tensor` now holds the values that `edge` leads to. For a view, that changes its base.

    Unless `replaces_history`, the old values stay on the tape, with a gradient of zero.
    """
    history = tensor._history
    base, steps = (base_of(history), history.steps) if type(history) is ViewHistory else (tensor, None)
    if steps is not None or edge is None or not replaces_history:
        edges = edge_of(base), edge
        if edges == (None, None):
            return
        node = WriteNode(edges, [base._spec], [])
        node.steps, edge = steps, (node, 0)
    _move(base, edge)


def _keep_originals(node: Node, destination: Tensor) -> None:
    """Have a node save copies of the operands that its own result is about to overwrite."""
    for index, saved in enumerate(node.saved if isinstance(node.saved, list) else ()):
        if isinstance(saved, Tensor) and saved._storage is destination._storage:
            with GradMode(False):
                copy = p.convert(saved, dtype=saved._spec.dtype)
            copy._history = History(edge_of(saved))
            node.saved[index], node.versions[index] = copy, 0  # type: ignore[index]


def record_write(op: Op, operands: Sequence[Any], params: dict[str, Any], destinations: Sequence[Tensor]) -> bool:
    if not any(map(edge_of, (*operands, *destinations))):
        return False
    for destination in destinations:
        check_not_leaf(op.name, destination)
    if is_packing():  # the hooks are given the operands before `_keep_originals` could copy them
        written = {destination._storage for destination in destinations}
        operands = [p.convert(x, dtype=x.dtype) if getattr(x, "_storage", None) in written else x for x in operands]
    results = as_tuple(op(*operands, **params))
    for destination, result in zip(destinations, results, strict=True):
        check_fits(op.name, result._spec, destination._spec)
        for edge in filter(None, map(edge_of, results)):
            _keep_originals(edge[0], destination)
    for destination, result in zip(destinations, results):
        spec = destination._spec
        if result._spec.dtype is not spec.dtype:
            result = p.convert(result, dtype=spec.dtype)
        in_grad_mode(False, overwrite, destination, result)
        if spec.dtype.is_differentiable:
            rebase(destination, edge_of(result), replaces_history=op is not p.fill)
    return True


hooks.record, hooks.record_write = record, record_write
