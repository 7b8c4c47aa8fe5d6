"""Losses that are minus the logarithm of a distribution's density at the target."""

from __future__ import annotations

import math

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import ones_like
from lamina.ops.checks import holds
from lamina.ops.nn.losses.elementwise import reduced, reduction_of
from lamina.ops.nn.losses.loss_calls import reported


@reported
@in_full_precision
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)`, where `input` is the rate's logarithm or else the rate, less `eps`.

    `full` adds Stirling's estimate of `log(target!)`.
    """
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        count = converted(p.where(target > 1, target, 1), dtypes.widened(losses.dtype))
        stirling = p.where(target > 1, count * count.log() - count + 0.5 * (2 * math.pi * count).log(), 0)
        losses = converted(losses + stirling, losses.dtype)
    return reduced(losses, reduction_of("poisson_nll_loss", size_average, reduce, reduction))


def _lined_up(input: Tensor, var: Tensor) -> Tensor:
    shape, given = input._spec.shape, var._spec.shape
    if given != shape and given == shape[:-1]:
        return var[..., None]
    if len(given) != len(shape) or [own for own, size in zip(given, shape) if own != size] not in ([], [1]):
        raise ValueError(f"gaussian_nll_loss: a variance of shape {given} does not fit an input of shape {shape}")
    return var


@reported
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """`(log(var) + (input - target) ** 2 / var) / 2`, and with `full` the constant `log(2 pi) / 2`.

    A variance below `eps` counts as `eps`, and keeps its gradient. It may be shared along one dimension.
    """
    if not holds(~(var < 0) if isinstance(var, Tensor) else var >= 0):
        raise ValueError("gaussian_nll_loss: var must not be negative")
    var = _lined_up(input, var) if isinstance(var, Tensor) else var * ones_like(input)
    var = p.where(var < eps, var - var.detach() + eps, var)
    losses = 0.5 * (var.log() + (input - target) ** 2 / var)
    losses = losses + 0.5 * math.log(2 * math.pi) if full else losses
    return reduced(losses, reduction_of("gaussian_nll_loss", None, None, reduction))
