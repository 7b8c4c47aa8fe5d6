"""Softmax, its logarithm, and what is made of them."""

from __future__ import annotations

from lamina.autodiff.shortcuts import shortcut
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.recording.learning import warn
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.checks import require_floats
from lamina.ops.nn.spatial import laid_out
from lamina.ops.random import basic
from lamina.ops.random.generators import reserve
from lamina.ops.reductions.basic import axes_of, count_along
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused


def _below_peak(name: str, input: Tensor, axes: tuple[int, ...]) -> Tensor:
    require_floats(name, input)
    return input - p.amax(input, axes=axes) if count_along(input, axes) else input


@fused
def _softmax(input: Tensor, dim: int) -> Tensor:
    axes = axes_of("softmax", input, dim)
    weights = p.exp(_below_peak("softmax", input, axes))
    return weights * (1 / p.sum(weights, axes=axes))


@_softmax.jvp
def _(result: Tensor, input: Tensor, dim: int, dot: Tensor) -> Tensor:
    weighted = dot * result
    return weighted - result * p.sum(weighted, axes=axes_of("softmax", input, dim))


@fused
def _log_softmax(input: Tensor, dim: int) -> Tensor:
    axes = axes_of("log_softmax", input, dim)
    shifted = _below_peak("log_softmax", input, axes)
    return shifted - p.log(p.sum(p.exp(shifted), axes=axes))


@_log_softmax.jvp
def log_softmax_tangent(result: Tensor, input: Tensor, dim: int, dot: Tensor) -> Tensor:
    return dot - p.sum(dot * p.exp(result), axes=axes_of("log_softmax", input, dim))


def implicit_dim(name: str, input: Tensor) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warn(f"{name}: no dim was given, so dim={dim} is used; pass it explicitly")
    return dim


@op
def softmax(
    input: Tensor,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    axis: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Exponentiate and normalize along `dim`, so that each slice sums to one."""
    dim = axis if dim is None else dim
    result = _softmax(converted(input, dtype), implicit_dim("softmax", input) if dim is None else dim, out=out)
    return laid_out(result) if out is None else result


@op
def log_softmax(
    input: Tensor,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    axis: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`log(softmax(input, dim))`, without overflow."""
    dim = axis if dim is None else dim
    result = _log_softmax(converted(input, dtype), implicit_dim("log_softmax", input) if dim is None else dim, out=out)
    return laid_out(result) if out is None else result


@shortcut
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """`softmax(-input, dim)`"""
    return softmax(-input, implicit_dim("softmin", input) if dim is None else dim, dtype)


@fused
def _perturbed(logits: Tensor, seed: Tensor, offset: Tensor, tau: float) -> Tensor:
    require_floats("gumbel_softmax", logits)
    chance = converted(p.maximum(basic.uniform(logits, seed, offset), 2.0**-25), logits.dtype)
    return (logits - p.log(-p.log(chance))) / tau


@shortcut
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """`softmax((logits + noise) / tau)` with Gumbel noise: a draw of a class that has a gradient.

    With `hard` the result is one-hot, and has the gradient of the soft one. As in PyTorch, `eps` has no effect.
    """
    wide = widened(logits)
    soft = softmax(_perturbed(wide, *reserve(None, logits.numel(), logits.device), tau), dim)
    if hard:
        soft = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, True), 1.0) + (soft - soft.detach())
    return converted(soft, logits.dtype)
