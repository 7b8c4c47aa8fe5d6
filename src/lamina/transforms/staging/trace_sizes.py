"""From a recording on symbolic sizes to that for given sizes, without the function's Python.

Each op is called again, views too, so its shape rule checks these sizes and picks its plan as in eager code. Its
results must then lie as the recording says, since that is how later steps find them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.autodiff.jvp import as_tuple
from lamina.autodiff.tape.op_nodes import DerivedOp
from lamina.compiler.segment import replay
from lamina.core.dispatch import dispatch, execute, overwrite, unobserved
from lamina.core.errors import OPERAND_ERRORS
from lamina.core.hooks import hooks
from lamina.core.memory.storage import Storage
from lamina.core.plan import Plan
from lamina.core.recording.symbols import Symbol, Values, has_symbols
from lamina.core.spec import Spec, intern
from lamina.core.tensor import Tensor, allocate, make_tensor, spec_of
from lamina.transforms.staging.trace_recorder import Recording, TraceRecorder, is_symbolic


class Unfit(Exception):
    """At these sizes, the ops do not do what the recording says."""


def for_sizes(name: str, recording: Recording, values: Values) -> Recording | None:
    """None if the recording does not hold for these sizes."""
    reads = recording.symbols.late_reads
    try:
        resized = _Resizer(name, recording, values).resized()
    except Unfit:
        return None
    # An op that keeps a size in an object of its own would have found the traced one there.
    return resized if recording.symbols.late_reads == reads else None


class _Resizer:
    def __init__(self, name: str, recording: Recording, values: Values) -> None:
        self._recording, self._values, self._recorder = recording, values, TraceRecorder(name)
        self._specs: dict[Spec, Spec] = {}
        self._originals: dict[int, Symbol] = {}

    def resized(self) -> Recording:
        recording, recorder = self._recording, self._recorder
        roots = [recorder.stand_in(self._spec(root.origin._spec), False) for root in recording.roots]
        arguments = [
            make_tensor(roots[x[0]]._storage, x[1], roots[x[0]]._spec) if type(x) is tuple else self._number(x)
            for x in recording.sources
        ]
        created: dict[int, Storage] = {}
        with recorder.recording(), unobserved():
            replay(recording.segment, arguments, created, self._step)
        results = [
            self._operand(make_tensor(created[number] if is_created else roots[number]._storage, offset, spec))
            for is_created, number, offset, spec in recording.results
        ]
        for root, original in zip(recorder.roots, recording.roots):
            root.versions = original.versions
        specs = [x._spec for x in roots[: len(recording.specs)]]
        resized = recorder.finished(specs, list(map(recorder.locate, results)))
        sources = [self._originals[x.number] if isinstance(x, Symbol) else x for x in resized.sources]
        return resized._replace(symbols=recording.symbols, sources=sources)

    def _number(self, x: Any) -> Any:
        """A float or a draw is still unknown, and goes through this recorder as a symbol of its own."""
        if not isinstance(x := self._sized(x), Symbol):
            return x
        stand_in = self._recorder.symbols.free(x.example, x.stage)
        self._originals[stand_in.number] = x
        return stand_in

    def _sized(self, x: Any) -> Any:
        return self._recording.symbols.substitute(x, self._values)

    def _spec(self, spec: Spec) -> Spec:
        if spec not in self._specs:
            shape, strides = self._sized(spec.shape), self._sized(spec.strides)
            if min(shape, default=0) < 0:
                raise Unfit
            self._specs[spec] = intern(spec.dtype, spec.device, shape, strides)
        return self._specs[spec]

    def _operand(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        return make_tensor(x._storage, self._sized(x._offset), self._spec(x._spec))

    def _step(self, plan: Plan, symbolic: Sequence[Any]) -> Any:
        operands = list(map(self._operand, symbolic))
        has_sizes = has_symbols(tuple(plan.sizes)) or any(map(is_symbolic, plan.operands))
        if not has_sizes and plan not in self._recording.calls:
            return execute(plan, operands)
        try:
            results = self._called(plan, operands)
        except OPERAND_ERRORS as error:
            raise Unfit from error
        if len(operands) > len(plan.operands):
            return None
        placed = [self._placed(plan, operands, x, *place) for x, place in zip(results, plan.results)]
        placed += placed[:1] * (len(plan.results) - len(placed))  # for statistics, which only a backward would read
        return placed if plan.has_many_results else placed[0]

    def _called(self, plan: Any, operands: list[Any]) -> Sequence[Tensor]:
        sources, destinations = operands[: len(plan.operands)], operands[len(plan.operands) :]
        specs = list(map(spec_of, sources))
        if (call := self._recording.calls.get(plan)) is None:
            if not plan.is_backward:
                raise Unfit
            sizes = self._sized(tuple(plan.sizes))
            backward = Plan(plan.name, plan.graph, sizes, specs, has_many_results=True, is_tracked=True, op=plan.op)
            backward.is_backward = True
            return execute(backward, sources)
        params = {name: self._sized(param) for name, param in call.params.items()}
        if call.needs is not None and self._recording.has_backward:
            derivative, sizes = hooks.derive(plan.op, specs, params, call.needs)
            if derivative is not plan.derivative:  # whose backward was recorded
                raise Unfit
            return as_tuple(execute(DerivedOp(derivative, sizes, specs), sources))
        shapes = [x._spec.shape for x in destinations]
        if destinations and [x.spec.shape for x in self._outputs(plan, specs, params)] != shapes:
            raise Unfit
        return as_tuple(dispatch(plan.op, sources, params, destinations or None))

    @staticmethod
    def _outputs(plan: Any, specs: list[Spec], params: dict[str, Any]) -> list[Any]:
        """Where an op's results would lie if it had no destinations, which it would resize to fit them."""
        graph, sizes, has_many_results = plan.op.graph_for(specs, params)
        return Plan(plan.name, graph, sizes, specs, has_many_results).schedule.results

    def _placed(self, plan: Plan, operands: list[Any], result: Tensor, position: int, offset: Any, spec: Spec) -> Any:
        """The result, or a copy if it is new memory in the recording and is laid out otherwise here."""
        offset, spec, is_view = self._sized(offset), self._spec(spec), position < len(operands)
        if result._spec.shape != spec.shape or result.dtype is not spec.dtype:
            raise Unfit
        if is_view:
            offset += operands[position]._offset
            has_its_memory = result._storage is operands[position]._storage
        else:
            has_its_memory = not any(isinstance(x, Tensor) and x._storage is result._storage for x in operands)
        if has_its_memory and result._offset == offset and result._spec.lies_like(spec):
            return result
        if is_view or not plan.is_all_new or not spec.lies_like(spec.dense):
            raise Unfit
        return overwrite(allocate(spec), result)
