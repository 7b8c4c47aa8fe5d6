"""`trace`: a pure function's program, which runs without the function's Python."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from numbers import Number
from typing import Any, overload

import numpy as np

from lamina.autodiff.conjugate_views import plain
from lamina.autodiff.grad_mode import GradMode
from lamina.base.bounded_cache import BoundedCache
from lamina.compiler.options import Options
from lamina.compiler.passes.functionalize import functionalize
from lamina.compiler.program import Program
from lamina.compiler.recorder import Recorder
from lamina.compiler.segment import Segment, replay
from lamina.core.device import device as Device
from lamina.core.dispatch import execute, overwrite, plan_cache, state, unobserved
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.graph import Graph
from lamina.core.graphs.schedule import check_writable, following
from lamina.core.memory.numpy_views import as_array
from lamina.core.memory.storage import Storage
from lamina.core.recording.tracing import Tracing, active_traces, note_used
from lamina.core.spec import Spec, intern
from lamina.core.tensor import Tensor, alias, allocate, make_tensor
from lamina.transforms.func.linearization import is_transforming
from lamina.transforms.pytree import Mismatch, flatten, match, put_together, spread
from lamina.transforms.staging.recording import options_from
from lamina.transforms.staging.trace_gradients import Gradients, TracedCall, histories_lock, with_histories
from lamina.transforms.staging.trace_memory import ClosedOver, overlapping
from lamina.transforms.staging.trace_recorder import Location, TraceError, TraceRecorder, group_of

# Kept here and not on the function, so that they go when a setting that plans depend on changes.
_programs: BoundedCache[Program] = plan_cache("traced plans", 512)


@overload
def trace(input: Tensor) -> Tensor: ...
@overload
def trace(function: Callable[..., Any], /, *inputs: Any, mode: str | None = None) -> Traced: ...
def trace(function: Any = None, /, *inputs: Any, mode: str | None = None, input: Tensor | None = None) -> Any:
    """The program of a pure function, for inputs like these. Calling it runs none of the function's Python.

    Inputs and results may be nested in tuples, lists, dicts and dataclasses. Later calls must have the same shapes,
    dtypes and devices, and the same values for whatever is not a tensor. Tensors that the function closes over are read
    on each call, and writes to them or to inputs happen on each call. Gradients reach the inputs
    and those tensors, by a second program that the first backward traces.
    A transform of `lamina.func` goes through the function itself; trace the transformed function to get its program.

    Tracing computes nothing, so the function cannot read a value or draw random numbers. `mode` is `compile`'s.

    Given a matrix alone, it is PyTorch's function of this name: the sum of the diagonal.
    """
    if input is not None:
        if function is not None:
            raise TypeError("trace: a function's inputs go by position")
        function = input
    if isinstance(function, Tensor) and not inputs and mode is None:
        return function.trace()
    if not callable(function):
        raise TypeError(f"trace: expected a function or a module, got {type(function).__name__}")
    return Traced(function, inputs, options_from(mode, (), False))


def _names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        parameters = ()  # type: ignore[assignment]
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return [*names[:count], *[f"inputs[{number}]" for number in range(len(names), count)]]


def _check_results(nest: Any) -> None:
    for path, x, _ in spread(None, nest, "result"):
        if not (x is None or x is Tensor or isinstance(x, Number | np.generic | str | bytes | DType | Device)):
            raise TypeError(f"trace: {path} is a {type(x).__name__}; return tensors, in tuples, lists or dicts")


def _has_strides(spec: Spec, strides: Sequence[int]) -> bool:
    return 0 in spec.shape or all(size == 1 or a == b for size, a, b in zip(spec.shape, spec.strides, strides))


def _dense(spec: Spec) -> Spec:
    strides = following(spec.shape, [spec])
    return spec if _has_strides(spec, strides) else intern(spec.dtype, spec.device, spec.shape, strides)


def _view(origin: Tensor, offset: int, spec: Spec) -> Tensor:
    return make_tensor(origin._storage, origin._offset + offset, spec, origin._counter)


def _called(function: Callable[..., Any], nests: Sequence[Any], tensors: Sequence[Tensor]) -> Any:
    remaining = iter(tensors)
    return function(*[put_together(nest, remaining) for nest in nests])


def _flat_results(function: Callable[..., Any], nests: Sequence[Any], tensors: Sequence[Tensor]) -> list[Tensor]:
    return flatten(_called(function, nests, tensors))[0]


def _described(segment: Segment) -> list[Any]:
    """What the steps compute. Equal plans are not one object if a cache has dropped the first."""
    return [(str(plan.graph.unfused or plan.graph), plan.sizes, *references) for plan, *references in segment.steps]


class Traced:
    """What `trace` returns. Its `graph` is the ops that were recorded."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any], options: Options) -> None:
        name = getattr(function, "__name__", type(function).__name__)
        self._name, self._options, self._key = f"trace({name})", options, object()
        self._function, self._names = function, _names(function, len(inputs))
        examples, nest = flatten(tuple(inputs))
        self._nests = nest.children_specs
        leaves = [leaf for each, name in zip(self._nests, self._names) for leaf in spread(None, each, name)]
        for path, leaf, _ in leaves:
            if isinstance(leaf, np.ndarray):
                raise TypeError(f"trace: argument {path} is a NumPy array; pass lamina.from_numpy of it")
        self._paths = [path for path, leaf, _ in leaves if leaf is Tensor]
        self._specs, self._tracks = [_dense(x._spec) for x in examples], [x.requires_grad for x in examples]
        self._flat_specs = self._specs if all(nest is Tensor for nest in self._nests) else None
        self._was_tracking = state.grad_enabled
        self._record(recorder := TraceRecorder(name))
        self._written = [number for number, root in enumerate(self._roots) if root.versions]
        closed = [root.origin for root in self._roots[len(examples) :]]
        self._closed_over = ClosedOver(closed, [x for ref in recorder.used.valuerefs() if (x := ref()) is not None])
        self._was_tracked = weakref.WeakValueDictionary({id(x): x for x in self._closed_over.tracked()})
        flat = partial(_flat_results, function, self._nests)
        self._gradients = Gradients(name, flat, partial(Traced, options=options))
        self._settle(closed, Tracing.rebindings)
        if self._segment.steps and not isinstance(state.executor, Recorder):
            self._program(self._segment)

    def _traced_by(self, recorder: TraceRecorder) -> tuple[Any, list[Location], list[bool]]:
        """The results' nest, where they lie, and which require a gradient."""
        stand_ins = list(map(recorder.stand_in, self._specs, self._tracks))
        with recorder.recording(), GradMode(self._was_tracking):
            results, nest = flatten(_called(self._function, self._nests, stand_ins))
            _check_results(nest)
            values = list(map(plain, results))
            requirements = [x.requires_grad for x in values]
            recorder.tracks_writes = any(x.requires_grad and not x.is_leaf for x in stand_ins)
        return nest, [recorder.locate(x) for x in values], requirements

    def _record(self, recorder: TraceRecorder) -> None:
        self._result_nest, self._results, self._had_gradient = self._traced_by(recorder)
        self._tracked_writes = recorder.tracks_writes
        self._segment, self._roots, self._sources = recorder.segment(self._results), recorder.roots, recorder.sources()
        self._from_inputs = [
            (number, *source)
            for number, source in enumerate(self._sources)
            if type(source) is tuple and source[0] < len(self._specs)
        ]

    def _settle(self, closed: list[Tensor], rebindings: int) -> None:
        """Work out the arguments that are the same on every call."""
        origins = [*[root.origin for root in self._roots[: len(self._specs)]], *closed]
        self._arguments = [
            _view(origins[x[0]], x[1], origins[x[0]]._spec) if type(x) is tuple else x for x in self._sources
        ]
        self._closed, self._closed_storages = closed, {x._storage for x in closed}
        self._rebindings = rebindings

    @cached_property
    def graph(self) -> Graph:
        return functionalize(self._segment).graph

    def __repr__(self) -> str:
        return self._name

    def __call__(self, *inputs: Any) -> Any:
        if is_transforming():  # the program has forgotten `detach`, `no_grad` and every backward of a user's
            return self._in_python(self._matched(inputs), inputs)
        if self._rebindings != (rebindings := Tracing.rebindings):
            self._settle(self._closed_over.followed(self._name, self._closed), rebindings)
        fits = [getattr(x, "_spec", None) for x in inputs] == self._flat_specs
        fits = fits and not (self._written and any(x._is_conj_or_neg for x in inputs))
        given = inputs if fits else self._matched(inputs)
        if state.grad_enabled:
            with histories_lock:
                if (held := self._closed_over.tracked()) or any(x.requires_grad for x in given):
                    return self._on_tape(given, inputs, held)
        results = self._computed(given, fits)
        return results[0] if self._result_nest is Tensor else put_together(self._result_nest, iter(results))

    def _in_python(self, given: Sequence[Tensor], inputs: Sequence[Any]) -> Any:
        for path, x, spec in zip(self._paths, given, self._specs):
            self._check_type(path, x._spec, spec)
        return self._function(*inputs)

    def _computed(self, given: Sequence[Tensor], fits: bool = False) -> list[Tensor]:
        for x in [*given, *self._closed_over.alive()] if active_traces else ():
            note_used(x)
        tensors = given if fits else list(map(self._fitted, self._paths, given, self._specs))
        origins = [*tensors, *self._closed]
        arguments = self._arguments.copy()
        for number, root, offset in self._from_inputs:
            arguments[number] = _view(tensors[root], offset, tensors[root]._spec) if offset else tensors[root]
        created: dict[int, Storage] = {}
        if self._written:
            self._run_with_writes(given, origins, arguments, created)
        elif self._segment.steps:
            self._run(self._segment, arguments, created)
        results = []
        for is_created, number, offset, spec in self._results:
            if is_created:
                results.append(make_tensor(created[number], offset, spec))
            elif number < len(given) and spec is self._specs[number] and not offset:
                results.append(given[number].detach())
            else:
                results.append(_view(origins[number], offset, spec))
        return results

    # Gradients

    def _on_tape(self, given: Sequence[Tensor], inputs: Sequence[Any], held: Sequence[Tensor]) -> Any:
        """The call, when some of its inputs or the closed-over tensors in `held` require a gradient."""
        new = [number for number, x in enumerate(given) if x.requires_grad and not self._tracks[number]]
        for number in new:
            if number in self._written and given[number].is_leaf:
                raise TraceError(f"{self._name} writes to {self._paths[number]}, which requires grad; detach it")
        is_as_traced = self._was_tracking and not new and all(id(x) in self._was_tracked for x in held)
        has_gradient = self._had_gradient if is_as_traced else [x.spec.dtype.is_differentiable for x in self._results]
        # One node cannot stand for writes, nor for results that share memory.
        tracked = [x for x, has in zip(self._results, has_gradient) if has]
        are_apart = len({x.number for x in tracked if x.is_created}) == len(tracked)
        if not are_apart or (self._written and (tracked or self._tracked_writes or not is_as_traced)):
            return self._in_python(given, inputs)
        call = TracedCall(self._gradients, self._computed, self._check_unchanged)
        results = call.record(given, held, self._closed, has_gradient) if tracked else self._computed(given)
        return put_together(self._result_nest, iter(results))

    def _check_unchanged(self) -> None:
        """Record the function again. Ops choose plans by what requires a gradient, so that is set as it was."""
        switched = [x for x in self._closed_over.alive() if x.requires_grad != (id(x) in self._was_tracked)]
        with with_histories(switched, [alias(x).requires_grad_(not x.requires_grad) for x in switched]):
            _, results, _ = self._traced_by(recorder := TraceRecorder(self._gradients.name))
        if not (
            [x[:3] for x in results] == [x[:3] for x in self._results]
            and repr(recorder.sources()) == repr(self._sources)
            and _described(recorder.segment(results)) == _described(self._segment)
            and self._closed_over.are_in_place(
                self._closed, [root.origin for root in recorder.roots[len(self._specs) :]]
            )
        ):
            raise TraceError(
                f"{self._name}: the function no longer does what it did when it was traced, "
                "so its gradient would not be the program's; trace it again"
            )

    # Checking the inputs

    def _matched(self, inputs: Sequence[Any]) -> list[Tensor]:
        if len(inputs) != len(self._nests):
            raise TypeError(f"{self._name} was traced with {len(self._nests)} arguments, and got {len(inputs)}")
        tensors: list[Tensor] = []
        try:
            for nest, value, name in zip(self._nests, inputs, self._names):
                match(nest, value, name, tensors)
        except Mismatch as mismatch:
            raise self._refusal(*mismatch.args) from None
        return tensors

    def _refusal(self, path: str, found: str, expected: str) -> TraceError:
        return TraceError(f"{self._name}: argument {path} is {found}, but was {expected} when it was traced")

    def _check_type(self, path: str, found: Spec, spec: Spec) -> None:
        if found.shape != spec.shape or found.dtype is not spec.dtype or found.device is not spec.device:
            raise self._refusal(path, f"{found} on {found.device}", f"{spec} on {spec.device}")

    def _fitted(self, path: str, x: Tensor, spec: Spec) -> Tensor:
        """The tensor, or a copy with the strides that were traced. A conjugate's view cannot be written directly."""
        found = x._spec
        if found is not spec:
            self._check_type(path, found, spec)
        if not x._is_conj_or_neg and (found is spec or _has_strides(found, spec.strides)):
            return x
        with unobserved():
            return overwrite(allocate(spec), x)

    def _check_copies(self, given: Sequence[Tensor], origins: Sequence[Tensor]) -> None:
        """A copy would not see a write through another root, nor that root a write to the copy."""
        actual = [*given, *self._closed]
        for number, x in enumerate(given):
            for other, y in enumerate(actual) if origins[number] is not x else ():
                is_written = number in self._written or other in self._written
                may_overlap = x._storage is y._storage or (x._storage.is_exposed and y._storage.is_exposed)
                if other == number or not is_written or not may_overlap or not x._storage.has_memory:
                    continue
                if x.device.is_accelerator or np.shares_memory(
                    as_array(x), as_array(y) if other < len(given) else y._storage.bytes()
                ):
                    raise TraceError(
                        f"{self._name}: argument {self._paths[number]} shares memory with another tensor, and one of "
                        f"them is written, so it needs the strides {self._specs[number].strides}, not {x._spec.strides}"
                    )

    # Running

    def _run_with_writes(
        self, given: Sequence[Tensor], origins: list[Tensor], arguments: list[Any], created: dict[int, Storage]
    ) -> None:
        segment, written = self._segment, [origins[number] for number in self._written]
        for number in self._written:
            if number < len(given) and origins[number] is not given[number]:
                check_writable(self._name, given[number]._spec)
        self._check_copies(given, origins)
        storages = self._closed_storages.union([x._storage for x in origins[: len(given)]])
        if len(storages) < len(origins) or any(x._storage.is_exposed for x in written):
            groups = overlapping(self._roots, origins)
            if any(len(group) > 1 for group in groups):
                segment = segment._replace(written=tuple(map(group_of, groups)))
        try:
            self._run(segment, arguments, created)
        finally:
            for number, x in zip(self._written, written):
                x._storage.writes += 1
                for counter in [x._counter] if number < len(given) else self._roots[number].versions:
                    counter.version += 1
                if number < len(given) and x is not given[number]:
                    with unobserved():
                        overwrite(given[number], x)

    def _program(self, segment: Segment) -> Program:
        key = self._key if segment is self._segment else (self._key, segment.written)
        return _programs.get(key) or _programs.put(key, Program(segment, self._options))

    def _run(self, segment: Segment, arguments: list[Any], created: dict[int, Storage]) -> None:
        if (executor := state.executor) is not None:
            if isinstance(executor, Recorder) and segment is self._segment:
                return replay(segment, arguments, created, execute)  # its steps then fuse with their neighbours
            executor.flush()
        program = self._program(segment)
        for constant in program.constants:
            for number in constant.arguments:
                if isinstance(x := arguments[number], Tensor) and x._storage.is_exposed:
                    x._storage.writes += 1  # another library may have written it
        program.run(arguments, created)
