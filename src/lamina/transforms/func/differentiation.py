"""Derivatives of functions whose arguments and results are tensors in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lamina.autodiff.cotangents import dense_zeros
from lamina.autodiff.grad_mode import in_grad_mode
from lamina.autodiff.mutation import handed_out
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.errors import AutogradError, DeviceError, DTypeError, ShapeError
from lamina.core.opaque import Optionals
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor
from lamina.transforms.func.linearization import forward_mode, recorded_forward_mode, reverse_mode
from lamina.transforms.func.vmap import like
from lamina.transforms.pytree import Mismatch, flatten, put_together, spread

Argnums: TypeAlias = int | tuple[int, ...]


class Side:
    """The inputs of a function, or its outputs: where the tensors are, and their specs."""

    def __init__(self, name: str, path: str, tensors: list[Tensor], nest: Any) -> None:
        self.name, self.path, self.nest = name, path, nest
        self.paths, self.specs = list[str](), [x._spec for x in tensors]
        for where, leaf, _ in spread(None, nest, path):
            if leaf is not Tensor:
                raise NotATensor(f"{name}: expected {where} to be a tensor, got {type(leaf).__name__}")
            self.paths.append(where)
        if not tensors:
            raise AutogradError(f"{name}: expected at least one tensor in {path}")

    def require_differentiable(self) -> None:
        for path, spec in zip(self.paths, self.specs):
            if not spec.dtype.is_differentiable:
                raise DTypeError(f"{self.name}: {path} must be floating-point or complex, not {spec.dtype}")

    def matched(self, role: str, derivatives: Any) -> list[Tensor]:
        """The tangents or the cotangents of these tensors, which must be nested and shaped as they are."""
        try:
            leaves = [x for _, _, x in spread(derivatives, self.nest, self.path, is_exact=True)]
        except Mismatch as mismatch:
            where, found, expected = mismatch.args
            raise AutogradError(f"{self.name}: {where} is {expected}, but its {role} is {found}") from None
        return [checked_derivative(self.name, role, *each) for each in zip(self.paths, self.specs, leaves)]

    def filled(self, tensors: Optionals) -> Any:
        """Tensors for the caller, in these places. None is zeros."""
        pairs = zip(tensors, self.specs)
        return put_together(self.nest, (handed_out(dense_zeros(spec) if x is None else x) for x, spec in pairs))


class NotATensor(RuntimeError, ValueError):
    """PyTorch raises either built-in, depending on the transform."""


def checked_derivative(name: str, role: str, path: str, spec: Spec, x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise NotATensor(f"{name}: expected the {role} of {path} to be a tensor, got {type(x).__name__}")
    if x._spec.shape != spec.shape:
        raise ShapeError(f"{name}: {path} has the shape {spec.shape}, but its {role} has {x._spec.shape}")
    if x.device is not spec.device:
        raise DeviceError(f"{name}: {path} is on {spec.device}, but its {role} is on {x.device}")
    if not x.dtype.is_differentiable or x.dtype.category > spec.dtype.category:
        raise DTypeError(f"{name}: {path} is {spec.dtype}, but its {role} is {x.dtype}")
    return x if x.dtype is spec.dtype else p.convert(x, dtype=spec.dtype)


class Call:
    """One call of a function, as one from a flat list of tensors to another. The outputs are followed by any `aux`.

    `func` takes the primals as one argument.
    """

    outputs: Side

    def __init__(self, name: str, func: Callable[..., Any], primals: Any, has_aux: bool, path: str = "primals") -> None:
        self.name, self.func, self.has_aux = name, func, has_aux
        self.tensors, nest = flatten(primals)
        self.inputs = Side(name, path, self.tensors, nest)
        self.inputs.require_differentiable()

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        output, aux = self.func(put_together(self.inputs.nest, iter(tensors))), None
        if self.has_aux:
            if not isinstance(output, tuple) or len(output) != 2:
                raise AutogradError(f"{self.name}: with has_aux, the function must return a tuple (output, aux)")
            output, aux = output
        (results, nest), (aux_tensors, self.aux_nest) = flatten(output), flatten(aux)
        self.outputs, self.aux_count = Side(self.name, "output", results, nest), len(aux_tensors)
        return [*results, *aux_tensors]

    def padded(self, cotangents: Optionals) -> Optionals:
        return [*cotangents, *[None] * self.aux_count]

    def with_aux(self, results: Sequence[Tensor], *returned: Any) -> tuple[Any, ...]:
        aux = map(handed_out, results[len(self.outputs.specs) :])
        return (*returned, put_together(self.aux_nest, aux)) if self.has_aux else returned


def jvp(
    func: Callable[..., Any], primals: tuple[Any, ...], tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)` and its derivative along `tangents`, by forward mode.

    With `has_aux`, `func` returns `(output, aux)`, and `aux` is returned last. With `strict`, an output that does not
    depend on the primals is an error.
    """
    if not isinstance(primals, tuple):
        raise AutogradError(f"jvp: expected primals to be a tuple, got {type(primals).__name__}")
    call = Call("jvp", lambda args: func(*args), primals, has_aux)
    results, dots = forward_mode(call, call.tensors, call.inputs.matched("tangent", tangents))
    for path, dot in zip(call.outputs.paths, dots):
        if strict and dot is None:
            raise AutogradError(f"jvp: {path} is independent of the primals, which strict=True forbids")
    return call.with_aux(results, call.outputs.filled(results), call.outputs.filled(dots))


def linearize(func: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[..., Any]]:
    """`func(*primals)`, and a function from tangents of the primals to its derivative, which does not call it again."""
    call = Call("linearize", lambda args: func(*args), primals, has_aux=False)
    results, push_forward = recorded_forward_mode(call, call.tensors)

    def jvp_fn(*tangents: Any) -> Any:
        return call.outputs.filled(push_forward(call.inputs.matched("tangent", tangents)))

    return call.outputs.filled(results), jvp_fn


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from cotangents of that to a tuple with those of the primals.

    With `has_aux`, `func` returns `(output, aux)`, and `aux` is returned last.
    """
    call = Call("vjp", lambda args: func(*args), primals, has_aux)
    results, pull_back = reverse_mode(call, call.tensors)
    call.outputs.require_differentiable()

    def vjp_fn(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        seeds = call.padded(call.outputs.matched("cotangent", cotangents))
        mode = state.grad_enabled if create_graph is None else create_graph
        return call.inputs.filled(in_grad_mode(mode, pull_back, seeds, retain_graph))

    return call.with_aux(results, call.outputs.filled(results), vjp_fn)


def partial_call(
    name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], argnums: Argnums, has_aux: bool
) -> Call:
    """A call of `func` as a function of the arguments at `argnums`."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or not all(isinstance(number, int) for number in numbers):
        raise AutogradError(f"{name}: argnums must be an int or a tuple of them that is not empty, got {argnums!r}")
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise AutogradError(f"{name}: got argnums={argnums}, but only {len(args)} positional arguments")
    chosen = {number % len(args): args[number] for number in numbers}
    if len(chosen) < len(numbers):
        raise AutogradError(f"{name}: argnums={argnums} names an argument twice")

    def function(replaced: dict[int, Any]) -> Any:
        return func(*[replaced.get(number, x) for number, x in enumerate(args)], **kwargs)

    return Call(name, function, chosen, has_aux, "args")


def _grad_and_value(call: Call, argnums: Argnums) -> tuple[Any, ...]:
    results, pull_back = reverse_mode(call, call.tensors)
    spec = call.outputs.specs[0]
    if call.outputs.nest is not Tensor:
        raise AutogradError(f"{call.name}: expected the function to return one tensor; for more, pass has_aux=True")
    if spec.shape or not spec.dtype.is_floating_point:
        raise AutogradError(
            f"{call.name}: expected the function to return a real scalar, got {spec}; use vjp or jacrev"
        )
    seed = p.fill(1, dtype=spec.dtype, shape=(), device=spec.device)
    gradients = call.inputs.filled(pull_back(call.padded([seed]), retain_graph=False))
    return call.with_aux(results, by_argnums(gradients, argnums), handed_out(results[0]))


def by_argnums(derivatives: dict[int, Any], argnums: Argnums) -> Any:
    return tuple(derivatives.values()) if isinstance(argnums, tuple) else next(iter(derivatives.values()))


def grad_and_value(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like `grad`, but the function gives `(gradient, value)`, or with `has_aux`, `(gradient, (value, aux))`."""

    @like("grad_and_value", func)
    def gradient_and_value(*args: Any, **kwargs: Any) -> Any:
        call = partial_call("grad_and_value", func, args, kwargs, argnums, has_aux)
        gradients, *rest = _grad_and_value(call, argnums)
        return gradients, tuple(rest) if has_aux else rest[0]

    return gradient_and_value


def grad(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of a function that returns a real scalar, by the argument or the tuple of arguments at `argnums`.

    With `has_aux`, `func` returns `(value, aux)`, and the new function gives `(gradient, aux)`.
    """

    @like("grad", func)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        gradients, _, *aux = _grad_and_value(partial_call("grad", func, args, kwargs, argnums, has_aux), argnums)
        return (gradients, *aux) if has_aux else gradients

    return gradient
