"""Following one call of an op, to note the plans that it runs and where their operands come from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple, TypeVar
from weakref import ref

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.autodiff.jvp import as_tuple
from lamina.autodiff.shortcuts.following import Reference, Script, Step
from lamina.autodiff.tape.op_nodes import DerivedOp
from lamina.autodiff.tape.recording import attaching, edge_of, linear_taping
from lamina.core import primitives as p
from lamina.core.dispatch import Op, dispatch, execute_now, state, write_directly
from lamina.core.hooks import hooks
from lamina.core.plan import Plan
from lamina.core.recording.declarations import studying
from lamina.core.recording.learning import learners
from lamina.core.running import runner
from lamina.core.spec import NUMBER_SPECS, Spec
from lamina.core.tensor import Tensor, Tracer

R = TypeVar("R")

# A call with more has work enough to hide its Python.
_MOST_STEPS = 512
_MOST_CONSTANT_BYTES = 4096


class _Int(int):
    """A number that is another in each call. Unlike a small `int`, it has an identity of its own."""


class _Float(float):
    pass


_VARYING: dict[type, type] = {int: _Int, float: _Float}


class _Refused(Exception):
    pass


class _Known(NamedTuple):
    """A tensor that has a slot. It keeps no memory alive."""

    slot: int
    tensor: ref[Tensor]
    # What Python could change about it, by other means than an op.
    memory: tuple[Any, ...]
    history: tuple[int, int]

    @staticmethod
    def of(x: Tensor, slot: int) -> _Known:
        memory = x._spec, x._offset, ref(x._storage), id(x._counter)
        return _Known(slot, ref(x), memory, (id(x._history), id(x._history and x._history.edge)))


class _Learner:
    def __init__(self, variables: Sequence[Any]) -> None:
        self.thread: int | None = get_ident()
        self._steps: list[Step] = []
        self._count, self._is_refused = len(variables), False
        # By address, and all that there have been.
        self._tensors: dict[int, _Known] = {}
        self._earlier: list[_Known] = []
        # By address: each varying number's slot, and the number. The slots of those that have yet to be operands.
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._unused: set[int] = set()
        self._given = [x for x in variables if isinstance(x, Tensor)]
        self._shares_memory = len({id(x._storage) for x in self._given}) < len(set(map(id, self._given)))
        # Whether a step has written or drawn, after which the Python cannot run in the shortcut's place.
        self._has_effects = False
        self._plans: list[tuple[Plan, Sequence[Any]]] = []
        for number, x in reversed(list(enumerate(variables))):
            if isinstance(x, Tensor):
                self._know(x, number)

    def refuse(self) -> None:
        self._is_refused, self.thread = True, None

    def _attempt(self, note: Callable[..., R], *arguments: Any) -> R | None:
        try:
            return None if self._is_refused else note(*arguments)
        except _Refused:
            self.refuse()
            return None

    def _unfollowed(self, function: Callable[..., R], *arguments: Any, **keywords: Any) -> R:
        thread, self.thread = self.thread, None
        try:
            return function(*arguments, **keywords)
        finally:
            self.thread = None if self._is_refused else thread

    # Slots

    def _know(self, x: Tensor, slot: int) -> None:
        self._tensors[id(x)] = known = _Known.of(x, slot)
        self._earlier.append(known)

    def varying(self, number: Any, slot: int) -> Any:
        marked = _VARYING[type(number)](number)
        self._numbers[id(marked)] = slot, marked
        self._unused.add(slot)
        return marked

    def _reference(self, x: Any) -> Reference:
        if id(x) in self._numbers:
            self._unused.discard(slot := self._numbers[id(x)][0])
            return slot
        if x is None or type(x) in NUMBER_SPECS:
            return (x,)
        if not isinstance(x, Tensor) or isinstance(x, Tracer) or x._is_conj_or_neg:
            raise _Refused
        if (known := self._tensors.get(id(x))) is None or known.tensor() is not x:
            return self._alias(x)
        if known[2:] != _Known.of(x, known.slot)[2:]:
            raise _Refused
        return known.slot

    def _alias(self, x: Tensor) -> int:
        """A tensor that no step gave may be the `detach` of one."""
        memory = _Known.of(x, 0).memory
        source = next((known.slot for known in self._earlier if known.memory == memory), None)
        if source is None or type(x) is not Tensor or x._history is not None or self._shares_memory:
            raise _Refused
        return self._add(runner(None, (), ((0, 0, x._spec),), False), None, [source], x)

    def _add(self, run: Any, attach: Any, operands: Sequence[Reference], result: Any) -> int:
        if len(self._steps) >= _MOST_STEPS:
            raise _Refused
        slot = self._count
        self._steps.append(Step(run, attach, tuple(operands), slot))
        for x in (result, *(result if type(result) is tuple else ())):
            if isinstance(x, Tensor):
                self._know(x, self._count)
            self._count += 1
        return slot

    # What the call does

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
        """As the executor of one op."""
        self._plans.append((plan, operands))
        return execute_now(plan, operands)

    def flush(self) -> None:
        """Nothing is put off."""

    def dispatch(self, op: Op, operands: Sequence[Any], params: dict[str, Any], out: Any) -> Any:
        destinations = () if out is None else (out,) if isinstance(out, Tensor) else tuple(out)
        if state.observer is not None or state.executor is not None or not op.is_built_in:
            self.refuse()
        references = self._attempt(lambda: list(map(self._reference, (*operands, *destinations))))
        operands = self._plain(operands)
        call = partial(op, *operands, **params, **({} if out is None else {"out": out}))
        if references is None:
            return call()
        operands += destinations
        is_tracked = state.grad_enabled and any(map(edge_of, operands))
        try:
            state.executor = self
            result = self._unfollowed(call)
        finally:
            state.executor, ran, self._plans = None, self._plans, []
        plan = ran[0][0] if len(ran) == 1 and [*map(id, ran[0][1])] == [*map(id, operands)] else None
        again = partial(_dispatched, op, params, len(operands) - len(destinations), state.grad_enabled)
        if destinations:
            is_direct = not is_tracked and not self._shares_memory
            self._attempt(self._add_write, partial(_written, plan) if plan and is_direct else again, references)
        elif not all(isinstance(x, Tensor) for x in as_tuple(result)):  # it is computed from numbers alone
            self.refuse()
        else:
            found = (
                _view(op, params, operands[0], result) if op.is_view and not ran else _run(op, params, plan, is_tracked)
            )
            self._attempt(self._add, *(found or (again, None)), references, result)
        return result

    def run(self, plan: Plan, operands: Sequence[Any]) -> Any:
        references = self._attempt(lambda: list(map(self._reference, operands)))
        result = execute_now(plan, self._plain(operands))
        self._attempt(self._add, plan.run, None, references, result)
        return result

    def _plain(self, operands: Sequence[Any]) -> list[Any]:
        return [x.real if id(x) in self._numbers else x for x in operands]

    def _add_write(self, run: Callable[[Any], None], operands: Sequence[Reference]) -> None:
        """A write gives tensors other histories."""
        self._add(run, None, operands, None)
        self._has_effects = True
        for known in list(self._tensors.values()):
            if (x := known.tensor()) is not None:
                edge_of(x)
                self._tensors[id(x)] = known._replace(history=_Known.of(x, known.slot).history)

    def check(self, read: Callable[[Any], R], tensor: Any) -> R:
        value = self._unfollowed(read, tensor)
        if self._has_effects:
            self.refuse()
        run = partial(_unless_changed, read, value)
        self._attempt(lambda: self._add(run, None, [self._reference(tensor)], None))
        return value

    def advance(self, method: Callable[..., Any], owner: Any, arguments: Any, keywords: Any) -> Any:
        numbers = (again := partial(method, owner, *arguments, **keywords))()
        if self.thread is None or type(numbers) is not tuple or not _VARYING.keys() >= set(map(type, numbers)):
            self.refuse()
        slot = self._attempt(self._add, lambda _: again(), None, [], numbers)
        self._has_effects = True
        return numbers if slot is None else tuple([self.varying(x, n) for n, x in enumerate(numbers, slot + 1)])

    def made(self, tensor: Tensor, has_values: bool) -> None:
        if self.thread is None:  # it is an op's own business
            return
        spec = tensor._spec
        if not has_values:
            self._attempt(self._add, _allocating(spec), None, [], tensor)
        elif spec.nbytes <= _MOST_CONSTANT_BYTES and spec.is_row_major and not tensor._offset:
            copy = partial(p.fill, dtype=spec.dtype, shape=spec.shape, device=spec.device)
            kept = self._unfollowed(copy, tensor)
            self._attempt(self._add, lambda _: copy(kept), None, [], tensor)
        else:
            self.refuse()

    def read(self, tensor: Any, values_of: Callable[[Any], Any]) -> Any:
        """The storage says that this cannot be repeated."""
        return values_of(tensor)

    # The end

    def _result(self, x: Any) -> Reference:
        if not isinstance(x, tuple | list):
            if not (x is None or isinstance(x, Tensor)):
                raise _Refused
            return self._reference(x)
        parts, last = list(map(self._result, x)), self._steps[-1].slot if self._steps else 0
        if type(x) is tuple and parts and parts == list(range(last + 1, self._count)) and self._steps:
            return last
        return self._add(partial(tuple.__new__, type(x)) if isinstance(x, tuple) else list, None, parts, x)

    def script(self, result: Any) -> Script | None:
        return self._attempt(self._script, result)

    def _script(self, result: Any) -> Script:
        for x in self._given:
            self._reference(x)
        end, steps = self._result(result), []
        if self._unused:  # Python may have computed with it
            raise _Refused
        is_read, stop = {end}, self._count
        for step in reversed(self._steps):
            slots = {*[x for x in step.operands if type(x) is int], *range(step.slot, stop)} - is_read
            steps.append(step._replace(dead=tuple(slots)))
            is_read, stop = is_read | slots, step.slot
        return Script(tuple(reversed(steps)), self._count, end)


def _view(op: Op, params: dict[str, Any], source: Tensor, result: Any) -> tuple[Any, Any]:
    """The `run` and the `attach` of a view that needs no copy."""
    views = tuple([(0, x._offset - source._offset, x._spec) for x in as_tuple(result)])
    taping = linear_taping(op, [source._spec], [spec for _, _, spec in views])
    has_history = op.is_linear and state.grad_enabled and taping.differentiable
    attach = partial(attaching.made(), taping, op, params) if has_history else None
    return runner(None, (), views, op.has_many_results), attach


def _run(op: Op, params: dict[str, Any], plan: Plan | None, is_tracked: bool) -> tuple[Any, Any] | None:
    """The same for any other op, if it is just one plan and perhaps a node."""
    if plan is not None and not is_tracked:
        return plan.run, None
    if isinstance(plan, DerivedOp):
        return plan.run, partial(attaching.made(), plan.taping, plan, None)
    if plan is not None and op.is_linear:
        return plan.run, partial(attaching.made(), plan.taping, op, params)
    return None


def _allocating(spec: Spec) -> Callable[[Any], Tensor]:
    assert spec.device is not None
    return runner(None, (spec.device.backend.allocator(spec.nbytes), spec), None, False)


def _dispatched(op: Op, params: dict[str, Any], count: int, grad_enabled: bool, operands: tuple[Any, ...]) -> Any:
    """The way for any op. After `count` operands come its destinations."""
    result = in_grad_mode(grad_enabled, dispatch, op, operands[:count], params, operands[count:] or None)
    return None if operands[count:] else result


def _written(plan: Plan, operands: tuple[Any, ...]) -> None:
    write_directly(plan, operands, operands[len(plan.operands) :])


def _unless_changed(read: Callable[[Any], Any], value: Any, operands: tuple[Any, ...]) -> Any:
    return None if read(*operands) == value else NotImplemented


def learn(
    function: Callable[..., Any], numbers: int, args: Sequence[Any], kwargs: dict[str, Any], variables: Sequence[Any]
) -> tuple[Any, Script | None]:
    """The call's result, and its script if it can have one."""
    if studying.listener is not None:
        return function(*args, **kwargs), None
    learner, args = _Learner(variables), list(args)
    varying = [n for n, x in enumerate(args) if numbers >> n & 1 and type(x) in _VARYING]
    for slot, position in enumerate(varying):
        args[position] = learner.varying(args[position], slot)
    try:
        studying.listener = learner
        learners.append(learner)
        result = function(*args, **kwargs)
    finally:
        studying.listener = None
        if learner in learners:
            learners.remove(learner)
    return result, learner.script(result)


hooks.learn = learn
