"""The recorder of `trace`: nothing runs, and no tensor that existed before is left changed."""

from __future__ import annotations

import copy
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn

from lamina.autodiff.tape.nodes import ViewHistory
from lamina.autodiff.tape.recording import edge_of
from lamina.base.signals import intercepted
from lamina.compiler.recorder import Recorder
from lamina.compiler.segment import Segment
from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.autocast import autocast_with
from lamina.core.dispatch import state, unobserved
from lamina.core.memory.storage import PendingStorage, Storage, pending_storage
from lamina.core.plan import Plan
from lamina.core.recording.interrupts import handle_apart
from lamina.core.recording.symbols import Symbols, has_symbols
from lamina.core.recording.tracing import Position, active_traces, listening, tracing
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer, make_tensor, untraced
from lamina.transforms.staging.trace_rows import Rows


class TraceError(RuntimeError):
    """A function cannot be traced, or a traced function cannot take these arguments."""


@dataclass(eq=False)
class Root:
    """Memory that exists before the program runs: an input's, or that of tensors that the function closes over."""

    # Offsets count from this tensor's.
    origin: Tensor
    # The program's arguments that lie in it, by offset.
    arguments: dict[int, int] = field(default_factory=dict)
    # The bytes that the steps touch, from the first to past the last.
    span: tuple[int, int] | None = None
    # Of each tensor that it is written through, the version counter and the version that it had before.
    versions: dict[Any, int] = field(default_factory=dict)

    def touch(self, x: Tensor) -> None:
        low, high = (x._offset + bound * x.dtype.itemsize for bound in layout.span(x._spec.shape, x._spec.strides))
        self.span = (low, high) if self.span is None else (min(low, self.span[0]), max(high, self.span[1]))


class Location(NamedTuple):
    """A layout in a root, or in a storage that the program creates."""

    is_created: bool
    number: int
    offset: int
    spec: Spec


class Call(NamedTuple):
    """What a plan on symbolic sizes was made from, besides its op and specs."""

    params: dict[str, Any]
    # Which operands needed a gradient, if it went on the tape.
    needs: tuple[bool, ...] | None


class Recording(NamedTuple):
    """One call of a function. With dynamic axes its specs and offsets hold symbols, and its views are steps too."""

    # The inputs', which are the first roots.
    specs: list[Spec]
    segment: Segment
    roots: list[Root]
    # For each of the segment's arguments: a number, or the number of a root and an offset into it.
    sources: list[Any]
    results: list[Location]
    symbols: Symbols
    calls: dict[Plan, Call]
    has_backward: bool


def is_symbolic(spec: Spec) -> bool:
    return has_symbols((spec.shape, spec.strides))


def _no_value() -> NoReturn:
    if tracing.listener is not None:
        tracing.listener.refuse_read()
    raise TraceError("this tensor was made while a function was traced, and has no value; return it from the function")


class TraceRecorder(Recorder):
    """A recorder that never flushes. The first roots are the inputs."""

    def __init__(self, name: str) -> None:
        self._reset()
        self.name = name
        self.roots: list[Root] = []
        self._flush = partial(_no_value)  # an object of its own, since it marks the storages that the steps create
        # By id, the tensors that were an operand or a result, or that another tensor was made from.
        self.used: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self.symbols, self._rows = Symbols(), Rows()
        self._calls: dict[Plan, Call] = {}
        self._inputs, self._has_backward = 0, False
        # Whether a write gave a tensor that existed before a new place on the tape.
        self.tracks_writes = False
        self._root_numbers: dict[Storage, int] = {}
        # The tensors on roots, by id, each with the history, the edge, the `.grad` and its last addition from before.
        self._histories: dict[int, tuple[weakref.ref[Tensor], Any, Any, Any, Any]] = {}

    def stand_in(self, spec: Spec, requires_grad: bool) -> Tensor:
        """The next input."""
        x = make_tensor(pending_storage(spec.nbytes, _no_value), 0, spec)
        self._inputs = self._root_number(x) + 1
        if requires_grad:
            self.note_history(x.requires_grad_())
        return x

    def locate(self, x: Tensor) -> Location:
        if type(x._storage) is PendingStorage and x._storage.flush is self._flush:
            return Location(True, x._storage.number, x._offset, x._spec)
        self.note_used(x)
        return Location(False, self._root_number(x), x._offset, x._spec)

    def _root_number(self, x: Tensor) -> int:
        if x._storage not in self._root_numbers:
            self._root_numbers[x._storage] = len(self.roots)
            self.roots.append(Root(make_tensor(x._storage, 0, x._spec, x._counter)))
        return self._root_numbers[x._storage]

    def _note_operand(self, x: Tensor, is_written: bool) -> None:
        is_created, number, _, _ = self.locate(x)
        if is_created:
            return
        root = self.roots[number]
        if not self._calls:  # on symbolic sizes, the recording for each size finds its own spans
            root.touch(x)
        if number >= self._inputs:
            self.note_history(x._history.base if type(x._history) is ViewHistory else x)
        if is_written:
            root.versions.setdefault(x._counter, x._version)
            root.origin._counter = x._counter
        root.arguments = self._existing[x._storage]

    def note_used(self, tensor: Tensor) -> None:
        if not isinstance(x := untraced(tensor), Tracer):
            self.used[id(x)] = x

    def note_history(self, x: Tensor) -> None:
        """Have a tensor get its present history back when the recording ends."""
        if (known := self._histories.get(id(x))) is None or known[0]() is not x:
            history = x._history
            edge, grad, addition = [getattr(history, name, None) for name in ("edge", "grad", "last_addition")]
            self._histories[id(x)] = weakref.ref(x), history, edge, grad, addition

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
        if self._steps and (first := self._steps[0][0].schedule.device) is not plan.schedule.device:
            raise TraceError(f"trace: {self.name} computes on {first} and on {plan.schedule.device}; it must use one")
        self._rows.note_step(plan, operands)
        results = self._record(plan, operands, self._flush)
        for position, x in enumerate(operands):
            if isinstance(x, Tensor):
                self._note_operand(x, is_written=position >= len(plan.operands))
        return results

    def flush(self, reason: str | None = None) -> NoReturn:
        self.refuse_read()

    def refuse_read(self) -> NoReturn:
        raise TraceError(
            f"trace: {self.name} reads a tensor's value, as item(), printing, `if` or a mask does. "
            "A traced function runs no Python on later calls, so it would keep the first value; use lamina.compile"
        )

    def draw(self, effect: Callable[..., Position], *operands: Any) -> Position:
        return self.symbols.effect(effect, *operands)

    def note_plan(self, plan: Plan, params: dict[str, Any], needs: tuple[bool, ...] | None = None) -> None:
        if has_symbols(tuple(params.values())) or any(is_symbolic(place.spec) for place in plan.schedule.given):
            self._calls[plan] = Call(params, needs)
            plan.has_work = True  # so that a view is recorded, and checked for each size

    def note_backward(self) -> None:
        self._has_backward = True

    def note_row(self, row: Tensor, table: Tensor, indices: Sequence[Tensor]) -> None:
        row, table, *indices = tensors = list(map(untraced, (row, table, *indices)))
        if not any(isinstance(x, Tracer) for x in tensors):  # a fused body writes nothing
            self._rows.note_row(row, table, indices)

    def check_rows(self, results: Sequence[Tensor]) -> None:
        if not self._rows.are_like_views(results):
            raise TraceError(
                f"trace: {self.name} needs table[i] to be a view, but with a 0-d tensor as i it is a copy in a trace. "
                "Write with table[i] = ... or table[i, j] = ..., and clone() a row that outlives a write to its table"
            )

    def allocate(self, spec: Spec) -> Tensor:
        with unobserved():
            flat = p.fill(0, dtype=spec.dtype, shape=(spec.nbytes // spec.dtype.itemsize,), device=spec.device)
        return make_tensor(flat._storage, 0, spec)

    def adopt(self, constant: Tensor) -> Tensor:
        with unobserved():
            return p.convert(constant, dtype=constant.dtype)

    @contextmanager
    def recording(self) -> Iterator[None]:
        outer = state.executor, state.observer
        try:
            active_traces.add(self)
            with intercepted(handle_apart), listening(self):  # first, so that no handler's op is recorded
                try:
                    state.executor, state.observer = self, None
                    with autocast_with({}):
                        yield
                finally:
                    state.executor, state.observer = outer
        finally:
            active_traces.discard(self)
            self.symbols.is_open = False
            sets_grad = self._undo()
        if sets_grad:
            raise TraceError(
                f"trace: {self.name} sets a tensor's .grad, which later calls could not; use autograd.grad"
            )

    def _undo(self) -> bool:
        """Put versions and histories back. Says whether a `.grad` had been set."""
        for root in self.roots:
            for counter, version in root.versions.items():
                counter.version = version
        sets_grad = False
        for reference, history, edge, grad, addition in self._histories.values():
            if (x := reference()) is None:
                continue
            latest = getattr(history, "last_addition", addition)
            if latest is not addition and latest[0] != threading.get_ident():  # another thread's backward
                grad = history.grad
            sets_grad = sets_grad or (x.grad is not None and x.grad is not grad)
            self.tracks_writes = self.tracks_writes or (edge_of(x) is not edge and not x.is_leaf)
            x._history = history
            if history is not None:
                history.edge, history.grad = edge, grad
        self._histories.clear()
        return sets_grad

    def finished(self, specs: list[Spec], results: list[Location]) -> Recording:
        """Its segment is for roots that do not overlap."""
        segment = self._segment(sorted({x.number for x in results if x.is_created}))
        has_backward_plans = any(plan.is_backward for plan, *_ in segment.steps)
        if not has_backward_plans and not self._calls:  # it only infers, whatever the grad mode
            segment = segment._replace(steps=tuple([(_untracked(plan), *rest) for plan, *rest in segment.steps]))
        sources = [(self._root_numbers[x._storage], x._offset) if isinstance(x, Tensor) else x for x in self._arguments]
        has_backward = has_backward_plans or self._has_backward
        return Recording(specs, segment, self.roots, sources, results, self.symbols, self._calls, has_backward)


def _untracked(plan: Plan) -> Plan:
    if not plan.is_tracked:
        return plan
    plan = copy.copy(plan)
    plan.is_tracked = False
    return plan


def group_of(roots: Sequence[tuple[Root, int]]) -> tuple[tuple[int, int], ...]:
    """An entry of `Segment.written`, for roots at these positions in one memory."""
    placed = [(number, start + offset) for root, start in roots for offset, number in root.arguments.items()]
    return tuple([(number, position - placed[0][1]) for number, position in placed])
