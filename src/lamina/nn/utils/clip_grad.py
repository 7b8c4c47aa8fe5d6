"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core.recording.blocks import BlockFunction, as_one_step
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor
from lamina.ops.array.joining import stack

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    gradients = [x.grad for x in ([parameters] if isinstance(parameters, Tensor) else parameters)]
    return [x for x in gradients if x is not None]


def _on_all(key: Hashable, function: BlockFunction, tensors: list[Tensor]) -> Sequence[Any]:
    """One step under `compile`, unless a subclass has methods of its own to run."""
    return as_one_step(key, function, tensors) if set(map(type, tensors)) == {Tensor} else function(tensors)


def _norm(order: float, parts: Sequence[Tensor]) -> list[Tensor]:
    return [stack([part.norm(order).to(parts[0].device) for part in parts]).norm(order)]


def _scale(operands: Sequence[Tensor]) -> tuple[()]:
    scale, *gradients = operands
    for gradient in gradients:
        gradient.mul_(scale.to(gradient.device))
    return ()


@no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of the tensors, taken as one vector. `foreach` changes nothing."""
    parts, order = [tensors] if isinstance(tensors, Tensor) else list(tensors), float(norm_type)
    if not parts:
        return tensor(0.0)
    (total,) = _on_all((_norm, order), partial(_norm, order), parts)
    if error_if_nonfinite and not math.isfinite(value := total.item()):
        raise RuntimeError(f"the total norm of order {order} is non-finite ({value}), so it cannot be clipped")
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients by `max_norm / total_norm`, if that is less than one. `foreach` changes nothing."""
    scale = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1.0)
    _on_all(_scale, _scale, [scale, *_gradients(parameters)])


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
    parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


clip_grad_norm = clip_grad_norm_  # its older name


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients to [-clip_value, clip_value]. `foreach` changes nothing."""
    for gradient in _gradients(parameters):
        gradient.clamp_(-float(clip_value), float(clip_value))
