"""Checking derivatives against finite differences.

A tensor is taken as a vector of real numbers, two for each complex element. PyTorch's gradient of a complex tensor is
the ordinary gradient of that vector, so one comparison serves real and complex functions alike.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.tape import engine
from lamina.autodiff.tape.recording import edge_of
from lamina.core import dtypes
from lamina.core.memory.numpy_views import as_array, assign
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, allocate
from lamina.transforms.func.differentiation import jvp, vjp
from lamina.transforms.func.vmap import vmap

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
    assign(x, (vector.view(np.complex128) if x.dtype.is_complex else vector).reshape(x.shape))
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


def _differentiable(results: Any) -> list[Tensor]:
    return [x for x in _as_arguments(results) if isinstance(x, Tensor) and x.dtype.is_differentiable]


def _mapped_jacobians(output: Tensor, directions: Array, inputs: list[Tensor]) -> list[Array]:
    """`_jacobians`, from one backward under `vmap`."""
    if not edge_of(output) or not len(directions):
        return _jacobians(output, directions, inputs)

    def pull_back(seed: Tensor) -> tuple[Tensor, ...]:
        return engine.grad(output, inputs, seed, retain_graph=True, materialize_grads=True)

    return [_as_vector(x).reshape(len(directions), -1) for x in vmap(pull_back)(_stacked(output, directions))]


def _stacked(x: Tensor, directions: Array) -> Tensor:
    return _write(allocate(intern(x.dtype, x.device, (len(directions), *x._spec.shape))), directions.flatten())


def _as_columns(slopes: Sequence[Sequence[Array]], outputs: list[Tensor]) -> list[Array]:
    """For each output, a matrix with a column for each direction, from each direction's slopes of all outputs."""
    return [np.array([x[index] for x in slopes]).reshape(len(slopes), _length(y)).T for index, y in enumerate(outputs)]


def _forward_jacobians(
    func: Callable[..., Any], arguments: Sequence[Any], position: int, directions: Array, is_mapped: bool
) -> list[list[Array]]:
    """For each direction of one argument, the slope that forward mode gives for each output."""
    x = arguments[position].detach()

    def moved(x: Tensor) -> list[Tensor]:
        return _differentiable(func(*arguments[:position], x, *arguments[position + 1 :]))

    def push_forward(tangent: Tensor) -> list[Tensor]:
        return jvp(moved, (x,), (tangent,))[1]

    if not is_mapped or not len(directions):
        return [list(map(_as_vector, push_forward(_like(x, direction)))) for direction in directions]
    batches = vmap(push_forward)(_stacked(x, directions))
    return list(map(list, zip(*[_as_vector(batch).reshape(len(directions), -1) for batch in batches])))


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the derivatives of `func(*inputs)` match central differences with step `eps`.

    Every floating-point output is checked against every input that requires grad, which should be float64 or
    complex128. `fast_mode` compares one random projection of each Jacobian instead of all its entries.
    Backward must repeat itself within `nondet_tol`. The batched checks run their mode under `vmap` as well.

    Backward always gets one output's gradient with the others undefined, and always has its dtypes checked, so those
    two options add nothing. Nor does `masked`, which is for sparse tensors.
    """
    if not (check_backward_ad or check_forward_ad):
        raise AssertionError("gradcheck: at least one of check_backward_ad and check_forward_ad must be set")
    if (check_batched_grad and not check_backward_ad) or (check_batched_forward_grad and not check_forward_ad):
        raise AssertionError("gradcheck: a batched check needs the plain check of its mode")
    arguments = _as_arguments(inputs)
    tracked = _tracked("gradcheck", arguments)
    for position, x in tracked.items():
        if x.dtype not in (dtypes.float64, dtypes.complex128):
            warnings.warn(f"gradcheck: input {position} is {x.dtype}, too coarse for finite differences", stacklevel=2)

    def evaluate() -> list[Tensor]:
        with GradMode(True):
            return _differentiable(func(*arguments))

    def compare(mode: str, index: int, position: int, numerical: Array, analytical: Array) -> None:
        if not np.allclose(analytical, numerical, rtol, atol):
            raise GradcheckError(
                f"Jacobian mismatch for output {index} with respect to input {position}, with a row for each "
                f"output element\nfinite differences:\n{numerical}\n{mode}:\n{analytical}"
            )

    random = np.random.default_rng(0) if fast_mode else None
    outputs, sources = evaluate(), list(tracked.values())
    lefts = [_directions(output, random) for output in outputs]
    ways = {"backward": _jacobians} if check_backward_ad else {}
    ways |= {"batched backward": _mapped_jacobians} if check_batched_grad else {}
    backward = {mode: [way(*pair, sources) for pair in zip(outputs, lefts)] for mode, way in ways.items()}
    try:
        for output, left, jacobians in zip(outputs, lefts, backward.get("backward", ())):
            for first, again in zip(jacobians, _jacobians(output, left[-1:], sources)):
                if not np.allclose(first[-1:], again, 0, nondet_tol, equal_nan=True):
                    raise GradcheckError(f"backward gave two results that differ by more than {nondet_tol=}")
        for column, (position, x) in enumerate(tracked.items()):
            right = _directions(x, random)
            numerical = _as_columns([_differences(evaluate, x, direction, eps) for direction in right], outputs)
            for mode, by_output in backward.items():
                for index, (left, wanted, jacobians) in enumerate(zip(lefts, numerical, by_output)):
                    found = jacobians[column]
                    compare(
                        mode, index, position, *((left @ wanted, found @ right.T) if fast_mode else (wanted, found))
                    )
            for is_mapped in (False, True)[: check_forward_ad + check_batched_forward_grad]:
                forward = _as_columns(_forward_jacobians(func, arguments, position, right, is_mapped), outputs)
                for index, pair in enumerate(zip(numerical, forward)):
                    compare("batched forward mode" if is_mapped else "forward mode", index, position, *pair)
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def _with_gaps(x: Tensor) -> Tensor:
    """A leaf with the same values, on every other element of its memory."""
    spaced = x.new_zeros((*x.shape, 2))[..., 0]
    return spaced.copy_(x).detach()


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck` of the gradients of `func`, as functions of `inputs` and of `grad_outputs` (random by default).

    The other `options` are those of `gradcheck`.
    """
    arguments = _as_arguments(inputs)
    tracked = _tracked("gradgradcheck", arguments)
    with GradMode(True):
        results = _as_arguments(func(*arguments))
    chosen = [index for index, x in enumerate(results) if edge_of(x)]
    if grad_outputs is None:
        random = np.random.default_rng(0)
        drawn = [_like(results[index], random.uniform(-1, 1, _length(results[index]))) for index in chosen]
        grad_outputs = [(_with_gaps(x) if gen_non_contig_grad_outputs else x).requires_grad_() for x in drawn]

    def evaluate(given: Sequence[Any]) -> list[Tensor]:
        results = _as_arguments(func(*given))
        return [results[index] for index in chosen]

    def on_tape(*given: Any) -> tuple[Tensor, ...]:
        seeds = given[len(arguments) :]
        return engine.grad(evaluate(arguments), list(tracked.values()), seeds, create_graph=True, allow_unused=True)

    def transformed(*given: Any) -> tuple[Tensor, ...]:
        """The same gradients, in the form that forward mode can see through."""

        def moved(*moving: Tensor) -> list[Tensor]:
            replaced = dict(zip(tracked, moving))
            return evaluate([replaced.get(position, x) for position, x in enumerate(given[: len(arguments)])])

        return vjp(moved, *[given[position] for position in tracked])[1](list(given[len(arguments) :]))

    modes = {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    gradients = transformed if check_fwd_over_rev else on_tape
    return gradcheck(gradients, (*arguments, *_as_arguments(grad_outputs)), **modes | options)
