"""The one door. Every op goes through `bind`, past the observers and the tape, to a cached plan."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from lamina.base.bounded_cache import BoundedCache, IdentityCache
from lamina.base.tracebacks import hide_own_frames
from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.errors import OPERAND_ERRORS, DTypeError, MixedDevices, ShapeError
from lamina.core.graphs.extent import Extent, substitute
from lamina.core.graphs.graph import Graph, Value
from lamina.core.graphs.schedule import Schedule, check_writable
from lamina.core.graphs.size_templates import Branch, planned
from lamina.core.hooks import hooks
from lamina.core.memory.storage import Storage
from lamina.core.plan import Plan
from lamina.core.recording.declarations import declare_modes, does
from lamina.core.recording.learning import cannot_repeat, learner, learners, warn
from lamina.core.recording.symbols import KINDS
from lamina.core.recording.tracing import Tracing, active_traces, tracing
from lamina.core.replacements import replacements
from lamina.core.spec import NUMBER_SPECS, Spec, intern
from lamina.core.tensor import Tensor, Tracer, allocate, make_tensor, point_at, spec_of

P = TypeVar("P", bound=Plan)

NO_PARAMS: dict[str, Any] = {}
_plan_caches: list[BoundedCache[Any]] = []


def plan_cache(name: str, limit: int, kind: type[BoundedCache[Any]] = BoundedCache) -> BoundedCache[Any]:
    """A cache of plans, or of what is made from them, which `forget_plans` clears."""
    _plan_caches.append(kind(name, limit))
    return _plan_caches[-1]


def forget_plans() -> None:
    """For when a setting that plans depend on has changed."""
    for cache in _plan_caches:
        cache.clear()


plans: BoundedCache[Plan] = plan_cache("plans", 1 << 14, IdentityCache)
_templates: BoundedCache[Branch] = plan_cache("plan templates", 1 << 11)
# The params of primitives that are made of sizes.
_SIZED_PARAMS = frozenset(["shape", "index", "sizes", "count"])


class Executor(Protocol):
    """Beneath the observers and the tape, takes the plans that would otherwise run at once."""

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any: ...

    def flush(self) -> None:
        """Run whatever was put off."""


class Profiler(Executor, Protocol):
    """Runs plans at once and times them. It is the executor too, except while another executor puts plans off."""

    def timing(self, kind: str, name: str) -> AbstractContextManager[None]:
        """Count a block as one event."""

    def launcher(self, schedule: Schedule) -> Callable[..., Any]:
        """A function that runs a schedule, and times each launch."""


class _State(threading.local):
    def __init__(self) -> None:
        self.observer: Observer | None = None
        self.executor: Executor | None = None
        self.profiler: Profiler | None = None
        self.grad_enabled = True


state = _State()
declare_modes(state, "grad_enabled", "observer")


class Observer:
    """Sees each op called while it is entered, and turns it into calls that only the observers beneath it see."""

    beneath: Observer | None

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        raise NotImplementedError

    def write(self, op: Op, operands: Sequence[Any], params: dict[str, Any], destinations: Sequence[Tensor]) -> bool:
        """`process`, for an op that writes to existing tensors. Gives whether it did the write."""
        return False

    def __enter__(self) -> Self:
        self.beneath, state.observer = state.observer, self
        return self

    def __exit__(self, *exception: object) -> None:
        state.observer = self.beneath

    def inline(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        """From inside `process`, see the ops that a composite is made of."""
        with self:
            return op.expand(operands, params)


def observers(innermost: Observer | None) -> Iterator[Observer]:
    """An observer, and those beneath it."""
    while innermost is not None:
        yield innermost
        innermost = innermost.beneath


@contextmanager
def unobserved() -> Iterator[None]:
    """Set the observers and the tape aside."""
    saved = state.observer, state.grad_enabled
    state.observer, state.grad_enabled = None, False
    try:
        yield
    finally:
        state.observer, state.grad_enabled = saved


def bind(op: Op, /, *operands: Any, out: Tensor | Sequence[Tensor] | None = None, **params: Any) -> Any:
    """Run `op` on tensors and Python numbers. `params` are hashable and static. Results go to `out` if it is given."""
    return dispatch(op, operands, params, out)


def dispatch(op: Op, operands: Sequence[Any], params: dict[str, Any], out: Any) -> Any:
    """`bind`, for callers that are too hot to pack and unpack their arguments."""
    if learners and (following := learner()) is not None:
        return following.dispatch(op, operands, params, out)
    parts: list[Any] = [op]
    may_be_tracked = op.is_view
    for operand in operands:
        if isinstance(operand, Tensor):
            parts.append(operand._spec)
            if operand._history is not None:
                if operand._is_conj_or_neg:
                    return hooks.dispatch_conj_neg(op, operands, params, out)
                may_be_tracked = True
        elif (kind := type(operand)) in _NUMBERS:
            parts.append(kind)
        elif _is_recordable(operand):
            parts.append(KINDS[kind])
        else:
            return dispatch(op, [as_operand(op.name, operand) for operand in operands], params, out)
    if params:
        parts += params.items()
    try:
        if out is not None:
            return _write(op, operands, params, parts, out, may_be_tracked)
        if (observer := state.observer) is not None:
            state.observer = observer.beneath
            try:
                return observer.process(op, operands, params)
            finally:
                state.observer = observer
        if may_be_tracked and state.grad_enabled:
            return hooks.record(op, operands, params, parts)
        plan = plans.get(key := tuple(parts)) or plan_for(op, operands, params, key)
    except OPERAND_ERRORS as error:
        if not isinstance(error, MixedDevices) or (moved := _with_scalars_moved(operands, out)) is None:
            hide_own_frames(error)
            raise
        return dispatch(op, moved, params, out)
    if state.executor is None or not plan.has_work:  # `execute`, spelled out
        return (plan.run or plan.prepare())(operands)
    return state.executor.execute(plan, operands)


def _with_scalars_moved(operands: Sequence[Any], out: Any) -> list[Any] | None:
    """As in PyTorch, a 0-d tensor on `cpu` goes with those of any one device. None if other tensors are mixed too."""
    are_scalars = [isinstance(x, Tensor) and not x.ndim and x._spec.device is Device("cpu") for x in operands]
    others = [x for x, is_scalar in zip(operands, are_scalars) if not is_scalar]
    others += out if isinstance(out, tuple | list) else [out]
    devices = {x._spec.device for x in others if isinstance(x, Tensor)} - {None}
    if len(devices) != 1 or not any(are_scalars) or (device := devices.pop()) is None or device.type == "cpu":
        return None
    # A device that lacks float64 still takes the scalars that NumPy's numbers become.
    return [
        x.to(device, x.dtype if device.has(x.dtype) else dtypes.float32) if is_scalar else x
        for x, is_scalar in zip(operands, are_scalars)
    ]


def execute(plan: Plan, operands: Sequence[Any]) -> Any:
    if state.executor is None or not plan.has_work:
        return (plan.run or plan.prepare())(operands)
    return state.executor.execute(plan, operands)


def execute_now(plan: Plan, operands: Sequence[Any]) -> Any:
    """For an executor that cannot put a plan off any longer."""
    if (profiler := state.profiler) is not None:
        return profiler.execute(plan, operands)
    return (plan.run or plan.prepare())(operands)


def flush_recorded() -> None:
    """Run the ops that this thread's executor has put off."""
    if state.executor is not None:
        state.executor.flush()


class Op:
    """Something that `bind` can run: a primitive, or a composite of them. Calling it binds it."""

    name: str
    has_many_results = False
    is_view = False
    is_composite = False
    # Whether it is Lamina's own, whatever its name; and whether it is written to compute another op's gradients.
    is_built_in = True
    is_backward = False
    # Whether it is a composite that a user wrote, and whose derivative is that of its parts.
    is_users = False

    # How it behaves under each transform. The primitives get these in `ops/rules`, which says what each is given.
    jvp_rule: Callable[..., Any] | None = None
    transpose_rule: Callable[..., Any] | None = None
    batching_rule: Callable[..., Any] | None = None
    # `rule(op, operands, params)` is an `Opaque` for a call whose derivative depends on what becomes of its results.
    choosing_rule: Callable[..., Any] | None = None
    # Whether it is linear in all its floating-point operands together. The tape then calls its transpose as it is.
    is_linear = False
    # Whether autocast converts its operands, and to what. None stands for the low precision.
    is_autocast = False
    autocast_dtype: dtypes.dtype | None = None

    __call__ = bind

    def graph_for(self, specs: Sequence[Spec], params: dict[str, Any]) -> tuple[Graph, Sequence[Any], bool]:
        """Check the operands, and give a graph, the values of its extents, and whether the results are a tuple."""
        raise NotImplementedError

    def expand(self, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        """Run the ops that a composite is made of."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.name


_NUMBERS = {*NUMBER_SPECS, Extent} - KINDS.keys()


def _is_recordable(operand: Any) -> bool:
    """Whether it is a symbol of a trace that this thread records. No kernel could take one."""
    return type(operand) in KINDS and operand.table.is_open and tracing.listener is not None


def as_operand(name: str, operand: Any) -> Any:
    """A tensor or a plain Python number, from those, a subclass of a number, or a NumPy scalar."""
    if isinstance(operand, Tensor) or type(operand) in _NUMBERS or _is_recordable(operand):
        return operand
    if isinstance(operand, np.generic) and type(operand.item()) in _NUMBERS:
        return operand.item()
    for kind in (int, float):
        if isinstance(operand, kind):
            return kind(operand)
    raise TypeError(f"{name}: expected a tensor or a number, got {type(operand).__name__}")


def from_template(kind: Hashable, specs: Sequence[Spec], sized: Any, make: Callable[[Any, Any], P]) -> P:
    """`make(specs, sized)`, by `planned` if the plan is about to be run."""
    if state.executor is not None or active_traces or replacements:
        return make(specs, sized)
    return planned(_templates, kind, specs, sized, make)


def _plan(op: Op, params: dict[str, Any], specs: Sequence[Spec], sized: tuple[Any, ...]) -> Plan:
    if sized:
        params = params | dict(zip([name for name in params if name in _SIZED_PARAMS], sized))
    graph, sizes, has_many_results = op.graph_for(specs, params)
    return Plan(op.name, graph, sizes, specs, has_many_results, op=op)


def plan_for(op: Op, operands: Sequence[Any], params: dict[str, Any], key: tuple[Any, ...]) -> Plan:
    kind, sized = list[Any]((op,)), []
    for item in params.items():
        if item[0] in _SIZED_PARAMS:
            kind.append(item[0])
            sized.append(item[1])
        else:
            kind.append(item)
    specs = list(map(spec_of, operands))
    return _kept(key, from_template(tuple(kind), specs, tuple(sized), partial(_plan, op, params)), params)


def _kept(key: tuple[Any, ...], plan: Plan, params: dict[str, Any]) -> Plan:
    plan = plans.put(key, plan)
    if tracing.listener is not None:
        tracing.listener.note_plan(plan, params)
    return plan


def _write(op: Op, operands: Sequence[Any], params: dict[str, Any], parts: list[Any], out: Any, tracked: bool) -> Any:
    """Run `op` into existing tensors: directly if that is safe, and otherwise by way of new ones."""
    destinations = (out,) if isinstance(out, Tensor) else tuple(out)
    if (observer := state.observer) is not None:
        state.observer = observer.beneath
        try:
            if observer.write(op, operands, params, destinations):
                return out
        finally:
            state.observer = observer
    written: dict[Storage, int] = {}
    for destination in destinations:
        if destination._history is not None:
            tracked = True
            if destination._is_conj_or_neg:
                if not (state.grad_enabled and hooks.record_write(op, operands, params, destinations)):
                    hooks.write_conj_neg(op, operands, params, destinations)
                return out
        written[destination._storage] = len(written)
        parts.append(destination._spec)
    aliases, is_direct = [], len(written) == len(destinations)
    for position, operand in enumerate(operands):
        if isinstance(operand, Tensor) and (index := written.get(operand._storage)) is not None:
            aliases.append((position, index))
            destination = destinations[index] if is_direct else operand
            is_direct = is_direct and operand._spec is destination._spec and operand._offset == destination._offset
    if tracked and state.grad_enabled and hooks.record_write(op, operands, params, destinations):
        return out
    key = (*parts, "into", *aliases)
    if is_direct and (plan := plans.get(key) or _plan_write(op, operands, params, destinations, aliases, key)):
        write_directly(plan, (*operands, *destinations), destinations)
        return out
    results = bind(op, *operands, **params)
    for destination, result in zip(destinations, (results,) if isinstance(results, Tensor) else results):
        is_operand = any(destination is operand for operand in operands)
        deliver(op.name, result, destination, may_resize=not is_operand)
    return out


def write_directly(plan: Plan, operands: Sequence[Any], destinations: Sequence[Tensor]) -> None:
    """Run a plan whose operands end with its destinations, and count the writes."""
    try:
        execute(plan, operands)
    finally:  # a Ctrl-C during the write is raised just after it, and packed copies must not outlive that
        for destination in destinations:
            destination._storage.writes += 1
    for destination in destinations:
        destination._counter.version += 1


def _plan_write(
    op: Op,
    operands: Sequence[Any],
    params: dict[str, Any],
    destinations: Sequence[Tensor],
    aliases: list[tuple[int, int]],
    key: tuple[Any, ...],
) -> Plan | None:
    specs, written = [spec_of(operand) for operand in operands], [destination._spec for destination in destinations]
    graph, sizes, has_many_results = op.graph_for(specs, params)
    for value, spec in zip(graph.outputs, written, strict=True):
        check_writable(op.name, spec)
        if value.spec.dtype is not spec.dtype or substitute(value.spec.shape, sizes) != spec.shape:
            return None
    if aliases and not _can_overwrite(graph, [graph.inputs[position] for position, _ in aliases]):
        return None
    return _kept(key, Plan(op.name, graph, sizes, specs, has_many_results, written, aliases, op=op), params)


def _can_overwrite(graph: Graph, overwritten: list[Value]) -> bool:
    """Whether one last node makes every result, and nothing else can see the inputs that it overwrites."""
    if not graph.nodes or not set(graph.outputs) <= set(graph.nodes[-1].outputs):
        return False
    *earlier, last = graph.nodes
    if any(node.primitive.is_view and node.inputs[0] in overwritten for node in earlier):
        return False
    positions = [position for position, value in enumerate(last.inputs) if value in overwritten]
    return all(last.primitive.can_overwrite(position, last.params) for position in positions)


def check_fits(name: str, result: Spec, destination: Spec) -> None:
    if result.shape != destination.shape:
        raise ShapeError(f"{name}: a result of shape {result.shape} does not fit a destination of {destination.shape}")
    if not dtypes.can_cast(result.dtype, destination.dtype):
        raise DTypeError(f"{name}: a result of {result.dtype} cannot be written to a tensor of {destination.dtype}")


def _resize(name: str, destination: Tensor, result: Spec) -> None:
    """Keep the memory if there is enough of it. Only a tensor without elements is expected to need this."""
    cannot_repeat()
    old = destination._spec
    new = intern(old.dtype, old.device, result.shape)
    check_fits(name, result, new)
    if not old.numel:
        point_at(destination, allocate(new))
        return
    if getattr(destination, "requires_grad", False) or isinstance(destination, Tracer):
        check_fits(name, result, old)
    warn(f"{name}: an output of shape {old.shape} was resized to {new.shape}")
    grow(name, destination, destination._offset + new.nbytes)
    destination._spec, destination._history = new, None  # a view is no longer what its base would make again


@does("resizes a tensor's storage")
def grow(name: str, tensor: Tensor, nbytes: int) -> None:
    """Make the storage behind a tensor at least this long, for every view of it."""
    if nbytes <= (storage := tensor._storage).nbytes:
        return
    if storage.is_exposed:
        raise RuntimeError(f"{name}: a storage that is shared with an array or a process is not resizable; clone it")
    old, new = (intern(dtypes.uint8, tensor.device, (size,)) for size in (storage.nbytes, nbytes))
    larger = allocate(new)._storage
    with unobserved():
        overwrite(make_tensor(larger, 0, old), make_tensor(storage, 0, old))
    flush_recorded()
    storage.address  # noqa: B018  (it may still be reordered)
    storage.move_to(larger)
    Tracing.rebindings += 1


def deliver(name: str, result: Tensor, destination: Tensor, *, may_resize: bool) -> Tensor:
    """Copy a result to where it was asked for. An `out=` tensor takes the result's shape."""
    if may_resize and destination._spec.shape != result._spec.shape and not destination._is_conj_or_neg:
        _resize(name, destination, result._spec)
    check_fits(name, result._spec, destination._spec)
    return overwrite(destination, result)


def overwrite(destination: Tensor, source: Any) -> Tensor:
    """Copy a tensor or a number into `destination`, broadcasting and converting it."""
    spec = destination._spec
    return hooks.fill(source, out=destination, dtype=spec.dtype, shape=spec.shape, device=spec.device)
