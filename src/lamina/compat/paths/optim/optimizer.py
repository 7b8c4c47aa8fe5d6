"""The private helpers that optimizers in the style of PyTorch's own import from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.ops.elementwise.complex_numbers import view_as_real
from lamina.optim.optimizer import Optimizer

__all__ = [
    "_default_to_fused_or_foreach",
    "_get_capturable_supported_devices",
    "_get_scalar_dtype",
    "_get_value",
    "_group_tensors_by_device_and_dtype",
    "_use_grad_for_differentiable",
    "_view_as_real",
]

_group_tensors_by_device_and_dtype = Optimizer._group_tensors_by_device_and_dtype


def _use_grad_for_differentiable(func: Callable[..., Any]) -> Callable[..., Any]:
    """Have a `step` track gradients only if its optimizer is "differentiable"."""

    @wraps(func)
    def step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        return in_grad_mode(bool(self.defaults.get("differentiable")), lambda: func(self, *args, **kwargs))

    return step


def _default_to_fused_or_foreach(
    params: Sequence[Tensor], differentiable: bool, use_fused: bool = False
) -> tuple[bool, bool]:
    """Neither: a loop over the parameters launches the same kernels."""
    return False, False


def _get_capturable_supported_devices(supports_xla: bool = True) -> list[str]:
    return ["cuda"]


def _get_value(x: Any) -> Any:
    return x.item() if isinstance(x, Tensor) else x


def _get_scalar_dtype(is_fused: bool | None = None) -> dtypes.dtype:
    return dtypes.float64 if dtypes.get_default_dtype() is dtypes.float64 and not is_fused else dtypes.float32


def _view_as_real(params: list[Tensor], *state_and_grads: list[Tensor]) -> None:
    """Replace each complex parameter, and what lies beside it in the other lists, with a view of its parts."""
    for position in [n for n, x in enumerate(params) if x.dtype.is_complex]:
        for each in (params, *state_and_grads):
            each[position] = view_as_real(each[position])
