"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable

from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.functions.creation import tensor
from lamina.functions.joining import stack

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [x.grad for x in ([parameters] if isinstance(parameters, Tensor) else parameters) if x.grad is not None]


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their norm, taken as one vector, is at most `max_norm`. Return the norm they had.

    No value is read back unless `error_if_nonfinite` asks for it. `foreach` changes nothing.
    """
    gradients, order = _gradients(parameters), float(norm_type)
    if not gradients:
        return tensor(0.0)
    total = stack([gradient.norm(order).to(gradients[0].device) for gradient in gradients]).norm(order)
    if error_if_nonfinite and not math.isfinite(value := total.item()):
        raise RuntimeError(f"clip_grad_norm_: the gradients' norm of order {order} is non-finite ({value})")
    scale = (float(max_norm) / (total + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(scale.to(gradient.device))
    return total


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients to [-clip_value, clip_value]. `foreach` changes nothing."""
    for gradient in _gradients(parameters):
        gradient.clamp_(-float(clip_value), float(clip_value))
