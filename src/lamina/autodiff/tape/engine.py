"""Walking the tape backwards, from its youngest node to its oldest."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from heapq import heappop, heappush
from typing import Any
from weakref import ref

from lamina.autodiff.conjugate_views import plain
from lamina.autodiff.grad_mode import in_grad_mode
from lamina.autodiff.shortcuts import shortcut
from lamina.autodiff.tape.accumulation import Accumulator, summed
from lamina.autodiff.tape.anomalies import checked_backward, detection
from lamina.autodiff.tape.nodes import Cotangents, Edge, Leaf, Node
from lamina.autodiff.tape.partial_updates import PartialUpdates, Waiting
from lamina.autodiff.tape.recording import edge_of
from lamina.autodiff.tape.stretches import Stretch
from lamina.core import primitives as p
from lamina.core.autocast import without_autocast
from lamina.core.dispatch import overwrite, state
from lamina.core.errors import AutogradError
from lamina.core.recording.blocks import takes_blocks
from lamina.core.recording.declarations import Deed, does
from lamina.core.spec import Spec, intern
from lamina.core.tensor import Tensor, Tracer, allocate

Tensors = Tensor | Sequence[Tensor]
OptionalTensors = Tensor | Sequence[Tensor | None] | None


class _Finishing(threading.local):
    # What `after_backward` has been given during this thread's outermost `backward()`. None outside one.
    calls: dict[Callable[[], None], None] | None = None


_finishing = _Finishing()


def after_backward(call: Callable[[], None]) -> None:
    """From a hook: call this once, when `backward()` has filled every `.grad`. Under `grad()` it is dropped."""
    if _finishing.calls is not None:
        _finishing.calls[call] = None


def _leading_to(roots: Iterable[Node], targets: set[Node]) -> set[Node]:
    """The nodes from which a target can be reached, the targets among them."""
    by_age = {node.age: node for node in roots}
    pending = list(by_age.values())
    for node in pending:
        for edge in node.edges:
            if edge is not None and (older := edge[0]).age not in by_age:
                by_age[older.age] = older
                pending.append(older)
    leading = targets.intersection(pending)
    for age in sorted(by_age):
        for edge in (node := by_age[age]).edges:
            if edge is not None and edge[0] in leading:
                leading.add(node)
                break
    return leading


def _reaching(edges: Sequence[Edge | None], nodes: set[Node]) -> tuple[bool, ...]:
    return tuple([edge is not None and edge[0] in nodes for edge in edges])


def checked_gradient(source: str, gradient: Any, expected: Spec) -> Tensor:
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{source} must be a tensor, not {type(gradient).__name__}")
    found = gradient._spec
    if found.shape != expected.shape or found.dtype is not expected.dtype or found.device is not expected.device:
        raise AutogradError(f"{source} must be {expected} on {expected.device}, not {found} on {found.device}")
    return plain(gradient) if gradient._is_conj_or_neg else gradient


class _Walk(Accumulator):
    """One pass over the tape. It computes the cotangents of `targets`, or without any, fills every leaf's `.grad`."""

    def __init__(self, targets: set[Edge] | None, retain_graph: bool) -> None:
        super().__init__()
        self.targets, self.retain_graph = targets, retain_graph
        self.contexts: ExitStack | None = None
        self.found: dict[Edge, Tensor] = {}

    def __enter__(self) -> None:
        """The contexts that nodes enter end with the block. Most walks have none."""

    def __exit__(self, *exception: Any) -> bool | None:
        return None if self.contexts is None else self.contexts.__exit__(*exception)

    def start(self, name: str, edges: Sequence[Edge], outputs: Sequence[Tensor], gradients: Cotangents) -> None:
        self.run(edges, [_seed(name, *pair) for pair in zip(outputs, gradients)])

    def run(self, edges: Sequence[Edge | None], gradients: Cotangents) -> None:
        self.share(gradients)
        leading, targets = None, set()
        if self.targets is not None:
            targets = {node for node, _ in self.targets}
            leading = _leading_to([edge[0] for edge in edges if edge], targets)
        ages: list[int] = []
        waiting: Waiting = {}
        updates = PartialUpdates(waiting)
        # Under `compile`, a stretch may begin at any node that is older than this.
        looked_at = math.inf
        is_recorded = state.executor is not None
        # As in PyTorch, a None from a user's code goes on to the nodes behind it, so that their hooks are called.
        passes_none = False
        wanted, is_plain = (True,) * len(edges), not detection.is_enabled
        while True:
            position = -1
            for gradient in gradients:
                position += 1
                if wanted[position] and (gradient is not None or passes_none):
                    node, index = edges[position]  # type: ignore[misc]
                    if (entry := waiting.get(node.age)) is None:
                        entry = waiting[node.age] = node, [None] * len(node.results)
                        heappush(ages, -node.age)
                    if gradient is None:
                        is_plain = False
                    elif entry[1][index] is None:
                        entry[1][index] = gradient
                    else:
                        entry[1][index] = summed(entry[1][index], gradient)  # type: ignore[arg-type]
            gradients, gradient, entry = (), None, None  # a program would have to keep what these still held
            while is_recorded and ages and -ages[0] < looked_at and waiting[-ages[0]][0].edges:
                if detection.is_enabled or not takes_blocks():
                    break
                looked_at = Stretch(waiting, updates, leading).take(ages, targets, self.retain_graph)
            if not ages:
                return
            node, cotangents = waiting.pop(-heappop(ages))
            if type(node) is Leaf and node.hooks is None and is_plain and (leading is None or node in targets):
                if leading is None:
                    self._fill(node, cotangents[0])
                else:
                    self.found[node, 0] = cotangents[0]  # type: ignore[assignment]
                continue
            edges = node.edges
            wanted = tuple(map(bool, edges)) if leading is None else _reaching(edges, leading)
            passes_none = False
            if node.is_partial and node.hooks is None and self._only_passes(node, cotangents, wanted):
                gradients = updates.backward(node, cotangents, wanted)
            elif node.hooks is None and is_plain and True in wanted and not node.runs_user_code and node not in targets:
                gradients = node.backward(cotangents, wanted)
                if not self.retain_graph:
                    node.release()
            else:
                gradients = self._visit(node, cotangents, wanted)
                is_recorded = state.executor is not None  # a node that `compile` made begins a recording
                passes_none = bool(edges) and (node.runs_user_code or _are_none(cotangents))

    def _only_passes(self, node: Node, cotangents: Cotangents, wanted: tuple[bool, ...]) -> bool:
        """Whether nothing looks at the cotangent of a node's one result, on its way to the first operand."""
        is_seen = detection.is_enabled or (self.targets is not None and (node, 0) in self.targets)
        return wanted[0] and cotangents[0] is not None and not is_seen

    def _visit(self, node: Node, cotangents: list[Tensor | None], wanted: tuple[bool, ...]) -> Cotangents:
        """A node that has hooks, or may be a target or a leaf."""
        hooks = node.hooks
        if hooks and hooks.context:
            self.contexts = self.contexts or ExitStack()
            self.contexts.enter_context(hooks.context())
        for index, cotangent in enumerate(cotangents):
            if cotangent is None:
                _report_unused(node, index)
                continue
            if self.taken and (hooks or node.runs_user_code) and ref(cotangent._storage) in self.taken:
                cotangents[index] = cotangent = p.convert(cotangent, dtype=cotangent._spec.dtype)
            for hook in list(hooks.on_result.get(index, {}).values()) if hooks else ():
                if (replaced := self._call(hook, cotangent)) is not None:
                    cotangents[index] = cotangent = checked_gradient("a hook's result", replaced, cotangent._spec)
            if self.targets is not None and (node, index) in self.targets:
                self.found[node, index] = cotangent
                self.share([cotangent] if True in wanted else [])
            elif hooks and index in hooks.retained and (tensor := hooks.retained[index]()) is not None:
                self.share([cotangent])
                self.accumulate(tensor, cotangent)
        if self.targets is not None and True not in wanted:
            return ()
        for hook in list(hooks.before.values()) if hooks else ():
            cotangents = list(self._call(hook, tuple(cotangents)) or cotangents)
        gradients: Cotangents = [None] * len(wanted)
        if isinstance(node, Leaf):
            self._fill(node, cotangents[0])
        elif node._takes_only_none or not _are_none(cotangents):
            gradients = (checked_backward if detection.is_enabled else type(node).backward)(node, cotangents, wanted)
            self.share((*cotangents, *gradients) if node.runs_user_code else ())
            if not self.retain_graph:
                node.release()
        for hook in list(hooks.after.values()) if hooks else ():
            gradients = self._call(hook, tuple(gradients), tuple(cotangents)) or gradients
        return gradients

    def _call(self, hook: Callable[..., Any], *arguments: Any) -> Any:
        result = hook(*arguments)
        for value in (*arguments, result):
            self.share(value if isinstance(value, tuple | list) else [value])
        return result

    def _fill(self, node: Leaf, gradient: Tensor | None) -> None:
        if (leaf := node.tensor()) is not None and edge_of(leaf) == (node, 0):
            self.accumulate(leaf, gradient)

    def accumulate(self, tensor: Tensor, gradient: Tensor | None) -> None:
        hooks = tensor._history.edge[0].hooks
        if gradient is not None:
            if gradient._spec is not tensor._spec:
                checked_gradient("the gradient of a tensor whose data was replaced", gradient, tensor._spec)
            # A hook may write to `.grad` while another node still waits with the same cotangent.
            self.add(tensor, gradient, may_take=not hooks)
        if hooks is not None:
            for hook in list(hooks.after_accumulating.values()):
                hook(tensor)


def _are_none(cotangents: Cotangents) -> bool:
    return all(cotangent is None for cotangent in cotangents)


def _report_unused(node: Node, index: int) -> None:
    """Call the hooks of a result that got no gradient, with None."""
    for hook in list(node.hooks.on_result.get(index, {}).values()) if node.hooks and node._reports_unused else ():
        if hook(None) is not None:
            raise AutogradError("a hook on an unused result can't replace a None gradient with a non-None value")


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _edges(name: str, role: str, tensors: list[Tensor]) -> list[Edge]:
    if None not in (edges := list(map(edge_of, tensors))):
        return edges  # type: ignore[return-value]
    if isinstance(tensors[edges.index(None)], Tracer):
        raise AutogradError(
            f"{name}: element {edges.index(None)} of {role} is not on the tape inside this transform; "
            "use lamina.func.grad"
        )
    raise AutogradError(f"{name}: element {edges.index(None)} of {role} does not require grad and has no grad_fn")


@shortcut
def _ones(spec: Spec) -> Tensor:
    return p.fill(1, dtype=spec.dtype, shape=spec.shape, device=spec.device)


def _seed(name: str, output: Tensor, gradient: Tensor | None) -> Tensor:
    spec = output._spec
    if gradient is None:
        if spec.numel != 1 or not spec.dtype.is_floating_point:
            raise AutogradError(f"{name}: grad can be implicitly created only for real scalar outputs, not for {spec}")
        return _ones(spec)
    if type(gradient) is Tensor and gradient._spec is spec:
        return gradient
    if isinstance(gradient, Tensor) and gradient.dtype is not spec.dtype:
        gradient = p.convert(gradient, dtype=spec.dtype)
    return checked_gradient(f"{name}: an output's gradient", gradient, spec)


@does(Deed.RUNS_BACKWARD)
def _walk(
    name: str, outputs: Any, gradients: Any, targets: list[Edge] | None, retain_graph: bool | None, create_graph: bool
) -> _Walk:
    outputs = _listed(outputs)
    gradients = [None] * len(outputs) if gradients is None else _listed(gradients)
    if len(gradients) != len(outputs):
        raise AutogradError(f"{name}: got {len(outputs)} tensors and {len(gradients)} gradients")
    if targets == []:
        raise AutogradError(f"{name}: inputs cannot be empty")
    edges = _edges(name, "tensors", outputs)
    walk = _Walk(None if targets is None else set(targets), create_graph if retain_graph is None else retain_graph)
    executor = state.executor
    is_outermost = targets is None and _finishing.calls is None
    try:
        if is_outermost:
            _finishing.calls = {}
        with walk:
            in_grad_mode(create_graph, without_autocast, walk.start, name, edges, outputs, gradients)
            for call in _finishing.calls or () if is_outermost else ():
                call()
    finally:
        state.executor = executor  # Ctrl-C can strike before a context manager's `__exit__` has begun
        if is_outermost:
            _finishing.calls = None
    return walk


def backward(
    tensors: Tensors,
    grad_tensors: OptionalTensors = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of `tensors` to the `.grad` of every leaf that they depend on, or of `inputs` alone."""
    targets = None if inputs is None else _edges("backward", "inputs", inputs := _listed(inputs))
    walk = _walk("backward", tensors, grad_tensors, targets, retain_graph, create_graph)
    for tensor, edge in zip(inputs or (), targets or ()):
        if edge in walk.found:
            in_grad_mode(create_graph, walk.accumulate, tensor, walk.found.pop(edge))


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: OptionalTensors = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """The gradients of `outputs` with respect to `inputs`. No leaf's `.grad` changes.

    An input that the outputs do not depend on is an error, or None if `allow_unused`, or zeros if `materialize_grads`.
    """
    targets = _edges("grad", "inputs", inputs := _listed(inputs))
    found = _walk("grad", outputs, grad_outputs, targets, retain_graph, create_graph).found
    gradients: list[Any] = [found.get(edge) for edge in targets]
    for index, (tensor, gradient) in enumerate(zip(inputs, gradients) if len(found) < len(targets) else ()):
        if gradient is None and materialize_grads:
            gradients[index] = overwrite(allocate(intern(tensor.dtype, tensor.device, tensor._spec.shape)), 0)
        elif gradient is None and not allow_unused:
            raise AutogradError(
                f"grad: input {index} appears to not have been used in the graph; pass allow_unused=True"
            )
    return tuple(gradients)
