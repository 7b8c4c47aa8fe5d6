"""Activations that are built on those of `activations`: in place, at random, and around `softmax`."""

from __future__ import annotations

from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.checks import require_floats
from lamina.ops.nn import activations
from lamina.ops.nn.activations import implicit_dim
from lamina.ops.random import basic
from lamina.ops.random.generators import Generator, reserve
from lamina.transforms.staging.fused import fused


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu`, in place."""
    return activations.elu(input, alpha, True)


def logsigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log(sigmoid(input))`, without overflow. As in PyTorch, it is row-major whatever the input is."""
    result = activations.logsigmoid(input, out=out)
    return result.contiguous() if out is None else result


def selu_(input: Tensor) -> Tensor:
    """`selu`, in place."""
    return activations.selu(input, True)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`celu`, in place."""
    return activations.celu(input, alpha, True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh`, in place."""
    return activations.hardtanh(input, min_val, max_val, True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu`, in place."""
    return activations.leaky_relu(input, negative_slope, True)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """`threshold`, in place."""
    return activations.threshold(input, threshold, value, True)


@fused
def _rrelu(input: Tensor, seed: Tensor, offset: Tensor, lower: float, width: float) -> Tensor:
    require_floats("rrelu", input)
    return p.where(
        input > 0, input, input * (lower + width * converted(basic.uniform(input, seed, offset), input.dtype))
    )


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """`leaky_relu` with each slope drawn evenly from `lower` to `upper` in training, and with their mean otherwise."""
    if not lower <= upper:
        raise RuntimeError(f"rrelu: lower {lower} is greater than upper {upper}")
    if not training:
        return activations.leaky_relu(input, (lower + upper) / 2, inplace)
    draw = reserve(generator, input.numel(), input.device)
    result = _rrelu(input, *draw, float(lower), float(upper - lower), out=input if inplace else None)
    return result if inplace else result.contiguous()


def rrelu_(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """`rrelu`, in place."""
    return rrelu(input, lower, upper, training, True, generator=generator)


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Exponentiate and normalize along `dim`, so that each slice sums to one."""
    return activations.softmax(input, implicit_dim("softmax", input, _stacklevel) if dim is None else dim, dtype)


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, without overflow."""
    return activations.log_softmax(
        input, implicit_dim("log_softmax", input, _stacklevel) if dim is None else dim, dtype
    )


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """`softmax(-input, dim)`"""
    return activations.softmax(-input, implicit_dim("softmin", input, _stacklevel) if dim is None else dim, dtype)


@fused
def _perturbed(logits: Tensor, seed: Tensor, offset: Tensor, tau: float) -> Tensor:
    require_floats("gumbel_softmax", logits)
    chance = converted(p.maximum(basic.uniform(logits, seed, offset), 2.0**-25), logits.dtype)
    return (logits - p.log(-p.log(chance))) / tau


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """`softmax((logits + noise) / tau)` with Gumbel noise: a draw of a class that has a gradient.

    With `hard` the result is one-hot, and has the gradient of the soft one. As in PyTorch, `eps` has no effect.
    """
    wide = widened(logits)
    soft = activations.softmax(_perturbed(wide, *reserve(None, logits.numel(), logits.device), tau), dim)
    if hard:
        soft = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, True), 1.0) + (soft - soft.detach())
    return converted(soft, logits.dtype)
