"""Derivatives of a function at a point. Its inputs and outputs are a tensor or a tuple of them.

Results have a history only with `create_graph`. With `strict`, an output that is independent of an input is an error,
where otherwise the derivative is zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.autodiff.cotangents import arbitrary, dense_zeros
from lamina.autodiff.grad_mode import GradMode
from lamina.core import primitives as p
from lamina.core.errors import AutogradError
from lamina.core.opaque import Optionals
from lamina.core.tensor import Tensor
from lamina.transforms.func.differentiation import Call, Side
from lamina.transforms.func.jacobians import filled_blocks, forward_blocks, reverse_blocks
from lamina.transforms.func.linearization import reverse_mode

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]


def _checked(name: str, role: str, value: Any) -> Any:
    for x in value if isinstance(value, tuple) else (value,):
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}: the {role} must be a tensor or a tuple of tensors, not {type(x).__name__}")
    return value


def _call(name: str, func: Callable[..., Any], inputs: Any) -> Call:
    def function(given: Any) -> Any:
        return _checked(name, "outputs", func(*given) if isinstance(given, tuple) else func(given))

    return Call(name, function, _checked(name, "inputs", inputs), has_aux=False, path="inputs")


def _vectors(side: Side, v: Any) -> list[Tensor]:
    if v is not None:
        given = v if isinstance(_checked(side.name, "vector v", v), tuple) else (v,)
        return side.matched("v", given[0] if side.nest is Tensor and len(given) == 1 else given)
    if len(side.specs) > 1 or side.specs[0].numel != 1:
        raise AutogradError(f"{side.name}: v can be left out only if {side.path} is one tensor with one element")
    return [p.fill(1, dtype=x.dtype, shape=x.shape, device=x.device) for x in side.specs]


def _filled(side: Side, derivatives: Optionals, strict: bool) -> Any:
    _check_present(side.name, side.paths, derivatives, strict)
    return side.filled(derivatives)


def _check_present(name: str, paths: Sequence[str], derivatives: Optionals, strict: bool) -> None:
    for path, x in zip(paths, derivatives):
        if strict and x is None:
            raise AutogradError(f"{name}: the function is independent of {path}, which strict=True forbids")


def _vjp(call: Call, v: Any, strict: bool) -> tuple[Any, Any]:
    outputs, pull_back = reverse_mode(call, call.tensors)
    return call.outputs.filled(outputs), _filled(call.inputs, pull_back(_vectors(call.outputs, v)), strict)


def _jvp(call: Call, v: Any, strict: bool) -> tuple[Any, Any]:
    """The pullback is linear, and its own pullback is the JVP. So a `Function` needs only a backward."""
    tangents = _vectors(call.inputs, v)
    outputs, pull_back = reverse_mode(call, call.tensors)
    call.outputs.require_differentiable()

    def transposed(*cotangents: Tensor) -> list[Tensor]:
        gradients = pull_back(cotangents)
        _check_present(call.name, call.inputs.paths, gradients, strict)
        return [dense_zeros(spec) if x is None else x for x, spec in zip(gradients, call.inputs.specs)]

    # Not at zero, since a decomposition tells by its cotangents what becomes of its results.
    cotangents = [arbitrary(spec, seed) for seed, spec in enumerate(call.outputs.specs)]
    dots = reverse_mode(transposed, cotangents)[1](tangents)
    return call.outputs.filled(outputs), _filled(call.outputs, dots, strict)


def vjp(
    func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs, and `v` times their Jacobian."""
    with GradMode(create_graph):
        return _vjp(_call("vjp", func, inputs), v, strict)


def jvp(
    func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs, and their Jacobian times `v`, by reverse mode twice. `lamina.func.jvp` takes one pass."""
    with GradMode(create_graph):
        return _jvp(_call("jvp", func, inputs), v, strict)


def _jacobian(call: Call, strict: bool, vectorize: bool, strategy: str) -> Any:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f'{call.name}: the strategy must be "reverse-mode" or "forward-mode", got {strategy!r}')
    if strategy == "forward-mode":
        _, blocks = forward_blocks(call, randomness="same")
    else:
        _, blocks = reverse_blocks(call, None if vectorize else 1)
    for row in blocks:
        _check_present(call.name, call.inputs.paths, row, strict)
    return filled_blocks(call, blocks, lambda by_input: by_input)


def jacobian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian: for each output and inside that for each input, a block of shape `(*output.shape, *input.shape)`.

    Reverse mode goes row by row, or with `vectorize` by `vmap`. The `strategy` "forward-mode" always uses `vmap`.
    """
    with GradMode(create_graph):
        return _jacobian(_call("jacobian", func, inputs), strict, vectorize, strategy)


class _Gradient:
    """The gradient of a function with one element as its output, which is kept as `value`."""

    value: Tensor

    def __init__(self, name: str, func: Callable[..., Any], inputs: Any, strict: bool) -> None:
        self.name, self.func, self.is_tuple, self.strict = name, func, isinstance(inputs, tuple), strict

    def __call__(self, *inputs: Tensor) -> Any:
        call = _call(self.name, self.func, inputs if self.is_tuple else inputs[0])
        (self.value, *_), pull_back = reverse_mode(call, call.tensors)
        if call.outputs.nest is not Tensor or self.value.numel() != 1:
            raise AutogradError(f"{self.name}: the function must return one element, not {call.outputs.specs}")
        return _filled(call.inputs, pull_back(_vectors(call.outputs, None)), self.strict)


def hessian(
    func: Callable[..., Any],
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The `jacobian` of the gradient of a function whose output has one element."""
    call = _call("hessian", _Gradient("hessian", func, inputs, strict), inputs)
    with GradMode(create_graph):
        return _jacobian(call, strict, vectorize, outer_jacobian_strategy)


def _hessian_product(name: str, func: Callable[..., Any], inputs: Any, v: Any, create_graph: bool, strict: bool) -> Any:
    gradient = _Gradient(name, func, inputs, strict)
    with GradMode(create_graph):
        _, product = (_vjp if name == "vhp" else _jvp)(_call(name, gradient, inputs), v, strict)
    return gradient.value if create_graph else gradient.value.detach(), product


def vhp(
    func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Tensor, Any]:
    """The output, which has one element, and `v` times its Hessian."""
    return _hessian_product("vhp", func, inputs, v, create_graph, strict)


def hvp(
    func: Callable[..., Any], inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Tensor, Any]:
    """The output, which has one element, and its Hessian times `v`. Where that is symmetric, `vhp` is cheaper."""
    return _hessian_product("hvp", func, inputs, v, create_graph, strict)
