"""What passes between the methods of a user's `Function`: the context, and the gradients that backward returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.autodiff.conjugate_views import plain
from lamina.autodiff.cotangents import shrunk_to
from lamina.core.errors import AutogradError
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor


def position_among(x: Any, values: Sequence[Any]) -> int | None:
    return next((index for index, value in enumerate(values) if value is x), None)


def _tensors(name: str, values: Sequence[Any], *, may_be_none: bool = False) -> Sequence[Any]:
    for index, x in enumerate(values):
        if not isinstance(x, Tensor) and not (may_be_none and x is None):
            raise TypeError(f"{name}: argument {index} must be a tensor, not {type(x).__name__}")
    return values


class FunctionCtx:
    """What a `Function`'s forward leaves for its backward. Anything but a tensor can be kept as an attribute.

    `needs_input_grad` says for each argument whether it requires grad.
    """

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: Sequence[Tensor | None] = ()
        self._for_forward: Sequence[Tensor | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._non_differentiable: Sequence[Tensor] = ()
        self._materializes_grads = True
        self._node: Callable[[], Any] = lambda: None
        # Under a transform, what `saved_tensors` gives.
        self._saved: tuple[Any, ...] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as `saved_tensors`, until backward has run."""
        self._to_save = _tensors("save_for_backward", tensors, may_be_none=True)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as the `saved_tensors` that `jvp` sees."""
        self._for_forward = _tensors("save_for_forward", tensors, may_be_none=True)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given. It is an error if one has been written to since."""
        if self._saved is not None:
            return self._saved
        node = self._node()
        if node is None:
            raise AutogradError("saved_tensors can be read only after forward, and while its results are on the tape")
        return node.saved_tensors_now()

    saved_variables = saved_tensors  # its name before PyTorch 0.4

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the arguments that forward wrote to. It must also return them."""
        self._dirty = _tensors("mark_dirty", tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare results that do not require grad. Backward still has a parameter for each."""
        self._non_differentiable = _tensors("mark_non_differentiable", tensors)

    def set_materialize_grads(self, value: bool) -> None:
        """Whether backward gets zeros, as it does by default, or None for a result that has no gradient."""
        self._materializes_grads = value

    def _forget_tensors(self) -> None:
        self._to_save = self._for_forward = self._dirty = self._non_differentiable = ()


def fitted_gradients(
    name: str, gradients: Sequence[Any], arguments: Sequence[Spec | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """From what a backward returned for every argument, the checked gradients of the tensors among them."""
    count = len(arguments)
    if len(gradients) < count or any(x is not None for x in gradients[count:]):
        raise AutogradError(
            f"{name} returned an incorrect number of gradients (expected {count}, got {len(gradients)})"
        )
    for index, spec in enumerate(arguments):
        if spec is None and gradients[index] is not None:
            raise AutogradError(f"{name} returned a gradient at index {index} for what was not a tensor")
    of_tensors = [(index, spec) for index, spec in enumerate(arguments) if spec is not None]
    return [
        _fitted(name, gradients[index], index, spec) if want and gradients[index] is not None else None
        for (index, spec), want in zip(of_tensors, wanted)
    ]


def _fitted(name: str, gradient: Any, index: int, argument: Spec) -> Tensor:
    """A gradient may be that of the argument as broadcast and promoted."""
    if not isinstance(gradient, Tensor):
        raise TypeError(f"{name} returned {type(gradient).__name__} at index {index}, not a tensor or None")
    found = gradient._spec
    sizes = zip(reversed(argument.shape), reversed(found.shape))
    fits = len(found.shape) >= len(argument.shape) and all(own in (1, given) for own, given in sizes)
    if not fits or found.device is not argument.device or found.dtype.category > argument.dtype.category:
        raise AutogradError(
            f"{name} returned an invalid gradient at index {index}: "
            f"got {found} on {found.device}, for an argument of {argument} on {argument.device}"
        )
    return shrunk_to(plain(gradient), argument)
