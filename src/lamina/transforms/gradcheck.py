"""Checking derivatives against finite differences.

A tensor is taken as a vector of real numbers, two for each complex element. PyTorch's gradient of a complex tensor is
the ordinary gradient of that vector, so one comparison serves real and complex functions alike.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lamina.autodiff import engine
from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.tape import edge_of
from lamina.core import dtypes
from lamina.core.host import as_array
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, allocate

Array: TypeAlias = np.ndarray[Any, Any]


class GradcheckError(RuntimeError):
    """A derivative does not match finite differences."""


def _as_arguments(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _length(x: Tensor) -> int:
    return x.numel() * (2 if x.dtype.is_complex else 1)


def _as_vector(x: Tensor) -> Array:
    return as_array(x).astype(np.complex128 if x.dtype.is_complex else np.float64).flatten().view(np.float64)


def _write(x: Tensor, vector: Array) -> Tensor:
    """Set the values as a write to `.data` would, so that tensors saved for backward stay valid."""
    as_array(x)[...] = (vector.view(np.complex128) if x.dtype.is_complex else vector).reshape(x.shape)
    x._storage.writes += 1
    return x


def _like(x: Tensor, vector: Array) -> Tensor:
    return _write(allocate(intern(x.dtype, x.device, x._spec.shape)), vector)


def _directions(x: Tensor, random: np.random.Generator | None) -> Array:
    """Unit vectors as rows: a whole basis, or a single random one."""
    if random is None:
        return np.eye(_length(x))
    direction = random.standard_normal((1, _length(x)))
    return direction / (np.linalg.norm(direction) or 1)


def _differences(evaluate: Callable[[], list[Tensor]], x: Tensor, direction: Array, eps: float) -> list[Array]:
    """The slope of each output along one direction. `x` moves in place, since the function may reach it otherwise."""
    original, sides = _as_vector(x), []
    try:
        for step in (eps, -eps):
            _write(x, np.where(direction == 0, original, original + step * direction))
            sides.append([_as_vector(output) for output in evaluate()])
    finally:
        _write(x, original)
    with np.errstate(invalid="ignore"):
        return [(above - below) / (2 * eps) for above, below in zip(*sides)]


def _jacobians(output: Tensor, directions: Array, inputs: list[Tensor]) -> list[Array]:
    """For each input, the gradient that backward gives for each direction of the output."""
    jacobians = [np.zeros((len(directions), _length(x))) for x in inputs]
    for row, direction in enumerate(directions if edge_of(output) else ()):
        gradients = engine.grad(output, inputs, _like(output, direction), retain_graph=True, allow_unused=True)
        for jacobian, x, gradient in zip(jacobians, inputs, gradients):
            if gradient is not None:
                jacobian[row] = _as_vector(engine.checked_gradient("gradcheck: a gradient", gradient, x._spec))
    return jacobians


def _tracked(name: str, arguments: Sequence[Any]) -> dict[int, Tensor]:
    tracked = {position: x for position, x in enumerate(arguments) if edge_of(x)}
    if not tracked:
        raise ValueError(f"{name}: at least one input must require grad")
    for position, x in tracked.items():
        if any(size > 1 and not stride for size, stride in zip(x.shape, x.stride())) and x.numel():
            raise RuntimeError(f"{name}: elements of input {position} share memory; call contiguous() on it first")
    return tracked


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Whether the gradients of `func(*inputs)` match central differences with step `eps`.

    Every floating-point output is checked against every input that requires grad, which should be float64 or
    complex128. `fast_mode` compares one random projection of each Jacobian instead of all its entries.
    """
    arguments = _as_arguments(inputs)
    tracked = _tracked("gradcheck", arguments)
    for position, x in tracked.items():
        if x.dtype not in (dtypes.float64, dtypes.complex128):
            warnings.warn(f"gradcheck: input {position} is {x.dtype}, too coarse for finite differences", stacklevel=2)

    def evaluate() -> list[Tensor]:
        with GradMode(True):
            results = _as_arguments(func(*arguments))
        return [x for x in results if isinstance(x, Tensor) and x.dtype.is_differentiable]

    random = np.random.default_rng(0) if fast_mode else None
    outputs = evaluate()
    lefts = [_directions(output, random) for output in outputs]
    jacobians = [_jacobians(output, left, list(tracked.values())) for output, left in zip(outputs, lefts)]
    for column, (position, x) in enumerate(tracked.items()):
        right = _directions(x, random)
        slopes = [_differences(evaluate, x, direction, eps) for direction in right]
        for index, (output, left) in enumerate(zip(outputs, lefts)):
            numerical = np.array([slope[index] for slope in slopes]).reshape(len(right), _length(output)).T
            analytical = jacobians[index][column]
            if fast_mode:
                numerical, analytical = left @ numerical, analytical @ right.T
            if np.allclose(analytical, numerical, rtol, atol):
                continue
            if raise_exception:
                raise GradcheckError(
                    f"Jacobian mismatch for output {index} with respect to input {position}, with a row for each "
                    f"output element\nfinite differences:\n{numerical}\nbackward:\n{analytical}"
                )
            return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """`gradcheck` of the gradients of `func`, as functions of `inputs` and of `grad_outputs` (random by default)."""
    arguments = _as_arguments(inputs)
    tracked = list(_tracked("gradgradcheck", arguments).values())

    def evaluate() -> list[Tensor]:
        with GradMode(True):
            return [x for x in _as_arguments(func(*arguments)) if edge_of(x)]

    if grad_outputs is None:
        random = np.random.default_rng(0)
        grad_outputs = [_like(x, random.uniform(-1, 1, _length(x))).requires_grad_() for x in evaluate()]
    cotangents = _as_arguments(grad_outputs)

    def gradients(*_: Any) -> tuple[Tensor, ...]:
        return engine.grad(evaluate(), tracked, cotangents, create_graph=True, allow_unused=True)

    options: dict[str, Any] = {"eps": eps, "atol": atol, "rtol": rtol, "fast_mode": fast_mode}
    return gradcheck(gradients, (*arguments, *cotangents), raise_exception=raise_exception, **options)
