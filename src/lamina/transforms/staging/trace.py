"""`trace`: a pure function's program, which runs without the function's Python."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from numbers import Number
from typing import Any, overload

import numpy as np

from lamina.autodiff.conjugate_views import plain
from lamina.autodiff.grad_mode import GradMode
from lamina.compiler.options import Options
from lamina.compiler.passes.functionalize import functionalize
from lamina.core.device import device as Device
from lamina.core.dispatch import state
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.graph import Graph
from lamina.core.recording.symbols import (
    Condition,
    Effect,
    NeedsConstant,
    Stage,
    Symbol,
    Values,
    example_of,
    has_symbols,
)
from lamina.core.recording.tracing import Tracing, active_traces, note_used
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, alias, make_tensor
from lamina.transforms.func.linearization import is_transforming
from lamina.transforms.pytree import flatten, map_leaves, put_together, spread
from lamina.transforms.staging.recording import options_from
from lamina.transforms.staging.trace_gradients import Gradients, TracedCall, histories_lock, with_histories
from lamina.transforms.staging.trace_inputs import Draws, Inputs, Refusal
from lamina.transforms.staging.trace_memory import ClosedOver
from lamina.transforms.staging.trace_program import SizedProgram
from lamina.transforms.staging.trace_recorder import Recording, TraceError, TraceRecorder
from lamina.transforms.staging.trace_sizes import for_sizes
from lamina.transforms.staging.trace_types import noticing_types

# How many sets of sizes one traced function keeps a program for.
_MAX_SIZES = 64


@overload
def trace(input: Tensor) -> Tensor: ...
@overload
def trace(function: Callable[..., Any], /, *inputs: Any, dynamic: Any = None, mode: str | None = None) -> Traced: ...
def trace(
    function: Any = None, /, *inputs: Any, dynamic: Any = None, mode: str | None = None, input: Tensor | None = None
) -> Any:
    """The program of a pure function, for inputs like these. Calling it runs none of the function's Python.

    Inputs and results may be nested in tuples, lists, dicts and dataclasses. Later calls must have the same shapes,
    dtypes and devices, and the same values for whatever is neither a tensor nor a float. Tensors that the function
    closes over are read on each call, and writes to them or to inputs happen on each call. Each call draws the random
    numbers that the function would. Gradients reach the inputs and those tensors, by a second program that the first
    backward traces. A transform of `lamina.func` goes through the function itself; trace the transformed function to
    get its program.

    `dynamic` names the axes whose sizes may change. It maps an input's name or position to an axis, a list of axes, or
    `{axis: name}`, as in `{"x": {0: "batch"}}`; axes with one name must be equal. It can also be a tuple with such an
    entry or None for each input, one axis for all the inputs, or True for every axis that the function leaves free.

    The function may compute with those sizes and with floats, and pass them to ops. If it compares one, a call for
    which the answer differs is refused. If it needs a plain number, as `range`, `type` and `math.sqrt` do, a float is
    fixed at its traced value, and an axis is refused at once. Where one of Lamina's own ops works differently at some
    sizes, as `squeeze` does at 1, the function is traced again for those.

    Tracing computes nothing, so the function cannot read a tensor's value. `mode` is `compile`'s.

    Given a matrix alone, it is PyTorch's function of this name: the sum of the diagonal.
    """
    if input is not None:
        if function is not None:
            raise TypeError("trace: a function's inputs go by position")
        function = input
    if isinstance(function, Tensor) and not inputs and mode is None and dynamic is None:
        return function.trace()
    if not callable(function):
        raise TypeError(f"trace: expected a function or a module, got {type(function).__name__}")
    return Traced(function, inputs, dynamic, options_from(mode, (), False))


def _check_results(nest: Any) -> None:
    for path, x, _ in spread(None, nest, "result"):
        if not (x is None or x is Tensor or isinstance(x, Number | np.generic | str | bytes | DType | Device)):
            raise TypeError(f"trace: {path} is a {type(x).__name__}; return tensors, in tuples, lists or dicts")


def _flat_results(function: Any, inputs: Inputs, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> list[Tensor]:
    return flatten(function(*inputs.arguments(tensors, numbers)))[0]


def _described(recording: Recording) -> list[Any]:
    """What it computes. Equal plans are not one object if they are on symbolic sizes, or the caches were cleared."""
    steps = [(str(plan.graph.unfused or plan.graph), plan.sizes, *rest) for plan, *rest in recording.segment.steps]
    return [steps, [x[:3] for x in recording.results], repr(recording.sources)]


def _closed_origins(recording: Recording) -> list[Tensor]:
    """Those of the roots that are no input's, with plain sizes."""
    origins = []
    for root in recording.roots[len(recording.specs) :]:
        x, spec = root.origin, root.origin._spec
        spec = intern(spec.dtype, spec.device, *[tuple(map(example_of, sizes)) for sizes in (spec.shape, spec.strides)])
        origins.append(make_tensor(x._storage, 0, spec, x._counter))
    return origins


class Traced:
    """What `trace` returns. Its `graph` is the ops that were recorded, at the sizes of the inputs that it was given."""

    def __init__(
        self, function: Any, inputs: Sequence[Any], dynamic: Any, options: Options, may_fix_axes: bool = False
    ) -> None:
        name = getattr(function, "__name__", type(function).__name__)
        self._function, self._name, self._options = function, f"trace({name})", options
        self._inputs = Inputs(self._name, function, inputs, dynamic, may_fix_axes)
        self._was_tracking = state.grad_enabled
        while not self._record(recorder := TraceRecorder(name)):
            pass
        recording = self._recording
        self._written = [number for number, root in enumerate(recording.roots) if root.versions]
        self._closed, self._rebindings = _closed_origins(recording), Tracing.rebindings
        used = [x for reference in recorder.used.valuerefs() if (x := reference()) is not None]
        self._closed_over = ClosedOver(self._closed, used)
        self._was_tracked = weakref.WeakValueDictionary({id(x): x for x in self._closed_over.tracked()})
        self._gradients = Gradients(
            name,
            partial(_flat_results, function, self._inputs),
            partial(Traced, options=options, may_fix_axes=True),
            list(map(self._inputs.dynamic_dims, range(len(recording.specs)))),
            [[dim for dim, size in enumerate(x.spec.shape) if has_symbols(size)] for x in recording.results],
        )
        self._returns_symbols = any(isinstance(x, Symbol) for _, x, _ in spread(None, self._result_nest, ""))
        self._has_draws = bool(recording.symbols.steps[Stage.DRAWS])
        # By the dynamic axes' sizes. Where the recording does not hold, it is another trace.
        self._programs: dict[tuple[int, ...], SizedProgram | Traced] = {}
        self._first = self._program_for(self._inputs.example_sizes, inputs)
        self._latest: SizedProgram | None = None
        if isinstance(self._first, SizedProgram):
            self._latest = self._first
            self._first.compile()

    # Tracing

    def _traced_by(self, recorder: TraceRecorder) -> tuple[Recording, Any, list[bool]]:
        """With the results' nest, and which of them require a gradient."""
        specs, numbers = self._inputs.symbolic(recorder.symbols)
        stand_ins = list(map(recorder.stand_in, specs, self._inputs.tracks))
        with recorder.recording(), GradMode(self._was_tracking):
            arguments = self._inputs.arguments(stand_ins, numbers)
            with noticing_types(bool(numbers) or any(has_symbols(spec.shape) for spec in specs)):
                results, nest = flatten(self._function(*arguments))
            _check_results(nest)
            values = list(map(plain, results))
            requirements = [x.requires_grad for x in values]
            recorder.tracks_writes = any(x.requires_grad and not x.is_leaf for x in stand_ins)
        recorder.check_rows(values)
        return recorder.finished(specs, [recorder.locate(x) for x in values]), nest, requirements

    def _record(self, recorder: TraceRecorder) -> bool:
        """False if the function could not do with a symbol what it may do with a number, which is now a constant."""
        try:
            self._recording, self._result_nest, self._had_gradient = self._traced_by(recorder)
            self._inputs.check_pins(recorder.symbols)
        except NeedsConstant as need:
            if need.symbol.table is recorder.symbols and self._inputs.fix(need.symbol.sources):
                return False
            raise
        except Exception as error:
            if type(error) is not TraceError and self._inputs.fix():
                return False
            raise
        self._tracked_writes = recorder.tracks_writes
        return True

    def _check_unchanged(self) -> None:
        """Record the function again. Ops choose plans by what requires a gradient, so that is set as it was."""
        switched = [x for x in self._closed_over.alive() if x.requires_grad != (id(x) in self._was_tracked)]
        with with_histories(switched, [alias(x).requires_grad_(not x.requires_grad) for x in switched]):
            again, _, _ = self._traced_by(TraceRecorder(self._gradients.name))
        is_same = _described(again) == _described(self._recording)
        if not (is_same and self._closed_over.are_in_place(self._closed, _closed_origins(again))):
            raise TraceError(
                f"{self._name}: the function no longer does what it did when it was traced, "
                "so its Python cannot give the program's gradient or serve other sizes; trace it again"
            )

    @cached_property
    def graph(self) -> Graph:
        return self._first.graph if isinstance(self._first, Traced) else functionalize(self._first.segment).graph

    def __repr__(self) -> str:
        return self._name

    # A program for each set of sizes

    def _values_for(self, sizes: tuple[int, ...]) -> Values | None:
        """None if the function must be traced for these sizes, as when one of Lamina's ops would go another way."""
        failed = self._recording.symbols.evaluate(Stage.SIZES, values := dict(enumerate(sizes)))
        for step in failed:
            if isinstance(step, Condition) and not (step.is_own or self._inputs.is_as_given(step, values)):
                raise self._inputs.refusal(step, values)
        return None if failed or 0 in sizes else values

    def _program_for(self, sizes: tuple[int, ...], inputs: Sequence[Any]) -> SizedProgram | Traced:
        if (program := self._programs.get(sizes)) is not None:
            return program
        recording: Recording | None = self._recording
        if (values := self._values_for(sizes)) is not None and sizes:
            recording = for_sizes(self._gradients.name, self._recording, values)
        if values is None or recording is None:
            program = self._traced_again(inputs)
        else:
            program = SizedProgram(self._name, self._inputs.paths, recording, values, self._options)
        self._programs = dict([*list(self._programs.items())[1 - _MAX_SIZES :], (sizes, program)])
        return program

    def _traced_again(self, inputs: Sequence[Any]) -> Traced:
        with histories_lock, GradMode(self._was_tracking):
            self._check_unchanged()
            try:
                return Traced(self._function, inputs, None, self._options)
            except Exception as error:
                shapes = [f"{path} is {x._spec}" for path, x in zip(self._inputs.paths, flatten(tuple(inputs))[0])]
                error.add_note(f"{self._name} cannot take these sizes of its dynamic axes: {', '.join(shapes)}")
                raise

    # Calling

    def __call__(self, *inputs: Any) -> Any:
        if is_transforming():  # the program has forgotten `detach`, `no_grad` and every backward of a user's
            self._inputs.matched(inputs)
            return self._function(*inputs)
        if self._rebindings != (rebindings := Tracing.rebindings):
            self._closed, self._rebindings = self._closed_over.followed(self._name, self._closed), rebindings
        program: Any = self._latest
        fits = program and self._inputs.is_flat and [getattr(x, "_spec", None) for x in inputs] == program.specs
        fits = fits and not (self._written and any(x._is_conj_or_neg for x in inputs))
        given, numbers = (inputs, ()) if fits else self._inputs.matched(inputs)
        if not fits:
            if has_symbols(sizes := self._inputs.sizes_of([x._spec for x in given])):  # those of an outer trace
                return self._function(*inputs)
            if isinstance(program := self._program_for(sizes, inputs), Traced):
                return program(*inputs)
            self._latest = program
        values = self._with_numbers(program.values, numbers) if numbers or self._has_draws else program.values
        if state.grad_enabled:
            with histories_lock:
                if (held := self._closed_over.tracked()) or any(x.requires_grad for x in given):
                    return self._on_tape(program, given, numbers, values, inputs, held)
        if self._has_draws:
            self._draw(values)
        results = self._computed(program, values, given, fits)
        return results[0] if self._result_nest is Tensor else self._nested(results, values)

    def _with_numbers(self, of_sizes: Values, numbers: Sequence[Any]) -> Values:
        values = of_sizes | dict(enumerate(numbers, len(self._inputs.example_sizes)))
        if failed := self._recording.symbols.evaluate(Stage.FLOATS, values):
            raise self._inputs.refusal(failed[0], values)
        return values

    def _draw(self, values: Values) -> None:
        if self._recording.symbols.evaluate(Stage.DRAWS, values):
            raise Refusal(f"{self._name}: its arithmetic on a generator's state fails")

    def _computed(self, program: SizedProgram, values: Values, given: Any, fits: bool = False) -> list[Tensor]:
        for x in [*given, *self._closed_over.alive()] if active_traces else ():
            note_used(x)
        return program.run(given, self._closed, values, fits)

    def _nested(self, results: Sequence[Tensor], values: Values) -> Any:
        nest = self._result_nest
        if self._returns_symbols:
            nest = map_leaves(nest, partial(self._recording.symbols.substitute, values=values))
        return put_together(nest, iter(results))

    def _on_tape(
        self, program: SizedProgram, given: Any, numbers: Any, values: Values, inputs: Any, held: Sequence[Tensor]
    ) -> Any:
        """The call, when some of its inputs or the closed-over tensors in `held` require a gradient."""
        new = [number for number, x in enumerate(given) if x.requires_grad and not self._inputs.tracks[number]]
        for number in new:
            if number in self._written and given[number].is_leaf:
                raise TraceError(f"{self._name} writes to {self._inputs.paths[number]}, which requires grad; detach it")
        is_as_traced = self._was_tracking and not new and all(id(x) in self._was_tracked for x in held)
        places = self._recording.results
        has_gradient = self._had_gradient if is_as_traced else [x.spec.dtype.is_differentiable for x in places]
        # One node cannot stand for writes, nor for results that share memory.
        tracked = [x for x, has in zip(places, has_gradient) if has]
        are_apart = len({x.number for x in tracked if x.is_created}) == len(tracked)
        if not are_apart or (self._written and (tracked or self._tracked_writes or not is_as_traced)):
            return self._function(*inputs)
        self._draw(values)
        effects = [x for x in self._recording.symbols.steps[Stage.DRAWS] if isinstance(x, Effect)]
        draws = Draws([values[x.number] for effect in effects for x in effect.results])
        run = partial(self._computed, program, values)
        call = TracedCall(self._gradients, run, self._check_unchanged, numbers, draws)
        return self._nested(call.record(given, held, self._closed, has_gradient) if tracked else run(given), values)
