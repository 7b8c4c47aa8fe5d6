"""A call of a user's `Function` under a transform.

Forward runs once, beneath every transform that takes derivatives. Each of those then calls the function's `backward` or
`jvp` with a copy of the context, in which the saved arguments and results are as that transform has them.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lamina.autodiff.cotangents import dense_zeros
from lamina.autodiff.custom_function.context import FunctionCtx, fitted_gradients, position_among
from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.jvp import as_tuple
from lamina.autodiff.mutation import Scope, is_differentiated, value_of
from lamina.core.dispatch import overwrite
from lamina.core.errors import AutogradError
from lamina.core.opaque import Opaque, Optionals
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor


class VmapInfo(NamedTuple):
    """What a `Function`'s `vmap` is told about the transform."""

    batch_size: int
    randomness: str


def _without_values(values: Sequence[Any]) -> list[Any]:
    return [x._spec if isinstance(x, Tensor) else x for x in values]


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    return [x for x in values if isinstance(x, Tensor)]


def _merged(template: Sequence[Any], tensors: Sequence[Any], keeps_others: bool = True) -> list[Any]:
    """`tensors` in the places of the specs. The other places keep their values, or get None."""
    remaining = iter(tensors)
    return [next(remaining) if isinstance(x, Spec) else x if keeps_others else None for x in template]


def _specs(template: Sequence[Any]) -> list[Spec]:
    return [x for x in template if isinstance(x, Spec)]


class FunctionCall(Opaque):
    """Its operands and results are the tensors among the function's."""

    def __init__(self, function: Any, takes_context: bool, arguments: Sequence[Any]) -> None:
        self.function, self.name, self.takes_context = function, function.__name__, takes_context
        self.arguments = _without_values(arguments)
        self.context = FunctionCtx(tuple(map(is_differentiated, arguments)))

    def apply(self, arguments: Sequence[Any]) -> Any:
        operands = _tensors(arguments)
        results = list(self(*operands))
        for operand, result in self.dirty:
            results[result] = overwrite(operands[operand], results[result])
        returned = _merged(self.returned, results)
        return tuple(returned) if self.returns_tuple else returned[0]

    def forward(self, *operands: Tensor) -> tuple[Tensor, ...]:
        context = [self.context] * self.takes_context
        return self._set_up(operands, lambda _, arguments: self.function.forward(*context, *arguments))

    def _set_up(self, operands: Sequence[Tensor], compute: Callable[[Scope, list[Any]], Any]) -> tuple[Tensor, ...]:
        """Compute the results, and note what the context says of them and of the operands."""
        context = self.context
        with GradMode(False), Scope() as scope:
            variables = list(map(scope.private_variable, operands))
            returned = compute(scope, arguments := _merged(self.arguments, variables))
            if not self.takes_context:
                self.function.setup_context(context, tuple(arguments), returned)
            results = _tensors(as_tuple(returned))
        self.returned, self.returns_tuple = _without_values(as_tuple(returned)), isinstance(returned, tuple)
        dirty = [(position_among(x, variables), position_among(x, results)) for x in context._dirty]
        if any(None in pair for pair in dirty):
            raise AutogradError(f"{self.name}: a tensor given to mark_dirty must be both an argument and a result")
        self.dirty: list[Any] = dirty
        values = [*[None if x.was_written else x for x in variables], *results]

        def noted(x: Tensor | None) -> Tensor | int | None:
            position = None if x is None else position_among(x, values)
            return value_of(x) if position is None else position

        self.for_backward, self.for_jvp = list(map(noted, context._to_save)), list(map(noted, context._for_forward))
        self.reads = {x for x in (*self.for_backward, *self.for_jvp) if isinstance(x, int)}
        self.constants = {position_among(x, results) for x in context._non_differentiable}  # type: ignore[misc]
        context._forget_tensors()
        return tuple(map(value_of, results))

    def _call(
        self, rule: Any, saved: Sequence[Any], values: Optionals, template: Sequence[Any], derivatives: Optionals
    ) -> Sequence[Any]:
        """Call `backward` or `jvp`, with a derivative or None for each entry of `template`."""
        context = copy.copy(self.context)
        with Scope() as scope:
            context._saved = tuple([scope.private_variable(values[x] if isinstance(x, int) else x) for x in saved])
            given = [
                dense_zeros(spec) if x is None and context._materializes_grads else scope.private_variable(x)
                for x, spec in zip(derivatives, _specs(template))
            ]
            return list(map(value_of, as_tuple(rule(context, *_merged(template, given, keeps_others=False)))))

    def backward(self, values: Optionals, cotangents: Optionals, wanted: Sequence[bool]) -> Optionals:
        gradients = self._call(self.function.backward, self.for_backward, values, self.returned, cotangents)
        specs = _merged(self.arguments, _specs(self.arguments), keeps_others=False)
        return fitted_gradients(f"{self.name}Backward", gradients, specs, wanted)

    def jvp(self, values: Optionals, tangents: Optionals) -> Optionals:
        returned = self._call(self.function.jvp, self.for_jvp, values, self.arguments, tangents)
        if len(returned) != len(self.returned):
            raise AutogradError(f"{self.name}.jvp returned {len(returned)} tangents for {len(self.returned)} results")
        pairs = [(dot, spec) for dot, spec in zip(returned, self.returned) if isinstance(spec, Spec)]
        for dot, spec in pairs:
            if dot is not None and (not isinstance(dot, Tensor) or dot._spec.shape != spec.shape):
                found = dot._spec if isinstance(dot, Tensor) else type(dot).__name__
                raise AutogradError(f"{self.name}.jvp returned {found} as the tangent of {spec}")
        return [dot for dot, _ in pairs]

    def batch(self, vmap: Any, operands: Sequence[Tensor]) -> tuple[Tensor, ...] | None:
        if self.function.vmap is None:
            return None
        if self.takes_context or self.function.generate_vmap_rule:
            raise RuntimeError(f"{self.name}: a vmap method needs setup_context, and excludes generate_vmap_rule")
        in_dims = _merged(self.arguments, [0 if vmap.owns(x) else None for x in operands], keeps_others=False)
        with Scope() as scope:
            batches = [scope.private_variable(x.items if vmap.owns(x) else x) for x in operands]  # type: ignore[attr-defined]
            info = VmapInfo(vmap.batch_size, vmap.randomness)
            answer = self.function.vmap(info, tuple(in_dims), *_merged(self.arguments, batches))
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise RuntimeError(f"{self.name}.vmap must return (output, out_dims), not {type(answer).__name__}")
        outputs = as_tuple(answer[0])
        dims = answer[1] if isinstance(answer[1], tuple | list) else [answer[1]] * len(outputs)
        if len(dims) != len(outputs):
            raise RuntimeError(f"{self.name}.vmap returned {len(dims)} out_dims for {len(outputs)} outputs")
        for x, dim in zip(outputs, dims):
            if isinstance(x, Tensor) and dim is not None and x.size(dim) != vmap.batch_size:
                raise RuntimeError(f"{self.name}.vmap returned {x._spec}, with no batch of {vmap.batch_size} at {dim}")
        items = [vmap.wrap(value_of(x), dim) if isinstance(x, Tensor) else x for x, dim in zip(outputs, dims)]

        def given(scope: Scope, _: list[Any]) -> Any:
            variables = tuple(map(scope.private_variable, items))
            return variables if isinstance(answer[0], tuple) else variables[0]

        with vmap.resumed():
            return self._set_up(operands, given)


class Undifferentiable(Opaque):
    """Gives its first `count` operands, as results that depend on all of them in a way that nobody knows."""

    name = "Error"

    def __init__(self, count: int) -> None:
        self.count = count

    def forward(self, *operands: Tensor) -> tuple[Tensor, ...]:
        return operands[: self.count]

    def backward(self, values: Optionals, cotangents: Optionals, wanted: Sequence[bool]) -> Optionals:
        return self.jvp(values, cotangents)

    def jvp(self, values: Optionals, tangents: Optionals) -> Optionals:
        raise AutogradError("cannot differentiate twice a function whose backward is marked @once_differentiable")
