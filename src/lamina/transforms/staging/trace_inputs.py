"""What a traced function takes: which of its arguments may change, and why a call is refused."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from lamina.core import layout
from lamina.core.graphs.schedule import following
from lamina.core.recording.symbols import Condition, Formula, Stage, Symbol, Symbols, as_float, example_of, pinned
from lamina.core.spec import Spec, intern
from lamina.core.tensor import Tensor
from lamina.transforms.pytree import Mismatch, Variable, flatten, map_leaves, match, put_together, spread
from lamina.transforms.staging.trace_axes import Axis, dynamic_axes
from lamina.transforms.staging.trace_recorder import TraceError
from lamina.transforms.staging.trace_types import may_ask_unnoticed


class Refusal(TraceError):
    """A program does not hold for these arguments. Nothing has run."""


class Draws(tuple[int, ...]):
    """An argument whose integers may change, as floats may: seeds and counters."""


def _names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        parameters = ()  # type: ignore[assignment]
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return [*names[:count], *[f"inputs[{number}]" for number in range(len(names), count)]]


def has_strides(spec: Spec, strides: Sequence[int]) -> bool:
    return 0 in spec.shape or all(size == 1 or a == b for size, a, b in zip(spec.shape, spec.strides, strides))


def _dense(given: Spec) -> Spec:
    spec = intern(given.dtype, given.device, tuple(map(pinned, given.shape)), tuple(map(pinned, given.strides)))
    strides = following(spec.shape, [spec])
    return spec if has_strides(spec, strides) else intern(spec.dtype, spec.device, spec.shape, strides)


def _with_variables(nest: Any) -> Any:
    kind = int if getattr(nest, "type", None) is Draws else float
    return map_leaves(nest, lambda x: Variable(kind, x) if isinstance(x, kind) else x)


def _where(step: Condition | Formula) -> str:
    if isinstance(step, Formula) or step.line is None:
        return "the function's arithmetic"
    source = linecache.getline(*step.line).strip()
    return "{}, line {}".format(*step.line) + (f" (`{source}`)" if source else "")


class Inputs:
    """The arguments that a function was traced with, without their tensors.

    Its free symbols are numbered from 0: one for each group of dynamic axes, and then one for each variable.
    """

    def __init__(self, name: str, function: Any, inputs: Sequence[Any], dynamic: Any, may_fix_axes: bool) -> None:
        examples, nest = flatten(tuple(inputs))
        self._name, self._names = name, _names(function, len(inputs))
        self._nests = list(map(_with_variables, nest.children_specs))
        if may_ask_unnoticed(function):
            self._nests = [map_leaves(nest, pinned) for nest in nest.children_specs]
        for path, leaf in self._leaves():
            if isinstance(leaf, np.ndarray):
                raise TypeError(f"trace: argument {path} is a NumPy array; pass lamina.from_numpy of it")
        self.paths = [path for path, leaf in self._leaves() if leaf is Tensor]
        self.specs, self.tracks = [_dense(x._spec) for x in examples], [x.requires_grad for x in examples]
        self.is_flat = all(nest is Tensor for nest in self._nests)
        groups: dict[Any, list[Axis]] = {}
        for axis in dynamic_axes(dynamic, self._nests, self._names, self.paths, examples):
            groups.setdefault(axis.name or axis, []).append(axis._replace(is_optional=True) if may_fix_axes else axis)
        self._groups = list(groups.values())
        self.example_sizes = self.sizes_of(self.specs)

    def _leaves(self) -> list[tuple[str, Any]]:
        return [leaf[:2] for nest, name in zip(self._nests, self._names) for leaf in spread(None, nest, name)]

    def _variables(self) -> list[tuple[str, Variable]]:
        return [(path, leaf) for path, leaf in self._leaves() if type(leaf) is Variable]

    def dynamic_dims(self, tensor: int) -> list[int]:
        return [axis.dim for group in self._groups for axis in group if axis.tensor == tensor]

    # Tracing

    def symbolic(self, symbols: Symbols) -> tuple[list[Spec], list[Any]]:
        """The tensors' specs, and the variables. Sizes 0 and 1 are special, so 2 is traced in their place."""
        sizes = [symbols.free(max(size, 2), Stage.SIZES) for size in self.example_sizes]
        numbers = [
            symbols.free(x.kind(example_of(x.example)), Stage.FLOATS if x.kind is float else Stage.DRAWS)
            for _, x in self._variables()
        ]
        free = {axis[:2]: size for group, size in zip(self._groups, sizes) for axis in group}
        specs = []
        for number, spec in enumerate(self.specs):
            if self.dynamic_dims(number):
                shape: Any = tuple([free.get((number, dim), size) for dim, size in enumerate(spec.shape)])
                order = None if spec.is_contiguous else layout.memory_order(len(shape), [spec.strides])
                spec = intern(spec.dtype, spec.device, shape, layout.dense_strides(shape, order))
            specs.append(spec)
        return specs, numbers

    def arguments(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> list[Any]:
        remaining, values = iter(tensors), iter(numbers)
        nests = [map_leaves(nest, lambda x: next(values) if type(x) is Variable else x) for nest in self._nests]
        return [put_together(nest, remaining) for nest in nests]

    def fix(self, symbols: Collection[int] | None = None) -> bool:
        """Make these floats constants; or all of them, and the optional axes that were traced at another size.

        Says whether there were any.
        """
        floats = [
            id(x)
            for number, (_, x) in enumerate(self._variables(), len(self._groups))
            if x.kind is float and (symbols is None or number in symbols)
        ]
        self._nests = [map_leaves(nest, lambda x: pinned(x.example) if id(x) in floats else x) for nest in self._nests]
        groups = self._groups
        if symbols is None:
            self._groups = [x for x, size in zip(groups, self.example_sizes) if size > 1 or not x[0].is_optional]
            self.example_sizes = self.sizes_of(self.specs)
        return bool(floats) or groups != self._groups

    def check_pins(self, symbols: Symbols) -> None:
        for condition in symbols.conditions(Stage.SIZES):
            fixed = [number for number in self._sources(condition) if not self._groups[number][0].is_optional]
            if condition.is_pin and fixed:
                raise TraceError(
                    f"{self._name}: {' and '.join(map(self._described, fixed))} cannot be dynamic, since "
                    f"{_where(condition)} needs one fixed size, as range(), int(), len(), math.sqrt() and a loop do. "
                    "Use x.shape[0] only in arithmetic and as an argument of ops, or leave the axis out of `dynamic`"
                )
        for condition in symbols.conditions(Stage.DRAWS):
            raise TraceError(f"{self._name}: {_where(condition)} reads a generator's state; use lamina.compile")

    # Calling

    def matched(self, inputs: Sequence[Any]) -> tuple[list[Tensor], list[Any]]:
        """The tensors, and the values of the variables."""
        if len(inputs) != len(self._nests):
            raise TypeError(f"{self._name} was traced with {len(self._nests)} arguments, and got {len(inputs)}")
        tensors: list[Tensor] = []
        numbers: list[Any] = []
        try:
            for nest, value, name in zip(self._nests, inputs, self._names):
                match(nest, value, name, tensors, numbers)
        except Mismatch as mismatch:
            raise self._mismatch(*mismatch.args) from None
        for number, (x, spec) in enumerate(zip(tensors, self.specs)):
            if x._spec is not spec:
                self._check_type(number, x._spec, spec)
        return tensors, [as_float(x) if isinstance(x, np.floating) else x for x in numbers]

    def _check_type(self, number: int, found: Spec, spec: Spec) -> None:
        free = self.dynamic_dims(number)
        has_shape = len(found.shape) == len(spec.shape) and all(
            dim in free or a == b for dim, (a, b) in enumerate(zip(found.shape, spec.shape))
        )
        if not has_shape or found.dtype is not spec.dtype or found.device is not spec.device:
            note = f", with {free} as its dynamic axes" if free else ""
            raise self._mismatch(self.paths[number], f"{found} on {found.device}", f"{spec} on {spec.device}", note)

    def _mismatch(self, path: str, found: str, expected: str, note: str = "") -> Refusal:
        return Refusal(f"{self._name}: argument {path} is {found}, but was {expected} when it was traced{note}")

    def sizes_of(self, specs: Sequence[Spec]) -> tuple[int, ...]:
        """The size of each group of dynamic axes."""
        sizes = []
        for first, *others in self._groups:
            sizes.append(size := specs[first.tensor].shape[first.dim])
            for axis in others:
                if (other := specs[axis.tensor].shape[axis.dim]) != size:
                    raise Refusal(
                        f"{self._name}: the axes named {axis.name!r} must be equal, but axis {first.dim} of "
                        f"{self.paths[first.tensor]} is {size} and axis {axis.dim} of {self.paths[axis.tensor]} "
                        f"is {other}"
                    )
        return tuple(sizes)

    def is_as_given(self, step: Condition, values: dict[int, Any]) -> bool:
        """Whether it is about an example's size of 0 or 1, which must work though another was traced."""
        return any(values[number] == self.example_sizes[number] < 2 for number in self._sources(step))

    def refusal(self, step: Condition | Formula, values: dict[int, Any]) -> Refusal:
        """For a step that fails on these values."""
        examples = [size if size > 1 else f"2, in place of {size}," for size in self.example_sizes]
        examples += [x.example for _, x in self._variables()]
        changes = [
            f"{self._described(number)} is {values[number]}, but was {examples[number]} when it was traced"
            for number in self._sources(step)
            if str(values[number]) != str(examples[number])
        ]
        needs = "needs that very value" if isinstance(step, Condition) and step.is_pin else "would then go another way"
        return Refusal(f"{self._name}: {'; '.join(changes)}, and {_where(step)} {needs}")

    @staticmethod
    def _sources(step: Condition | Formula) -> list[int]:
        return sorted({number for x in step.operands if isinstance(x, Symbol) for number in x.sources})

    def _described(self, symbol: int) -> str:
        if symbol >= len(self._groups):
            return f"argument {self._variables()[symbol - len(self._groups)][0]}"
        axis = self._groups[symbol][0]
        return f"axis {axis.dim} of {self.paths[axis.tensor]}" + (f" ({axis.name!r})" if axis.name else "")
