"""Helpers for writing distributions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import update_wrapper
from numbers import Number
from typing import Any

import numpy as np

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor
from lamina.ops.array.views import broadcast_tensors
from lamina.ops.nn.padding import pad
from lamina.ops.random.basic import randn

__all__ = [
    "broadcast_all",
    "clamp_probs",
    "lazy_property",
    "logits_to_probs",
    "probs_to_logits",
    "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]

euler_constant = 0.57721566490153286060


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    for value in values:
        if not isinstance(value, Tensor | Number):
            raise ValueError(f"broadcast_all: expected tensors or numbers, got {type(value).__name__}")
    first = next((x for x in values if isinstance(x, Tensor)), None)
    dtype, device = (dtypes.get_default_dtype(), None) if first is None else (first.dtype, first.device)
    return broadcast_tensors(*[x if isinstance(x, Tensor) else tensor(x, dtype=dtype, device=device) for x in values])


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities the dtype's epsilon away from 0 and 1."""
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Probabilities, from log-odds if `is_binary`, and otherwise from log-weights along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Log-odds if `is_binary`, and otherwise log-probabilities. They are finite."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


class lazy_property:
    """A method that becomes an attribute when it is first read. It tracks gradients even if that is under `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped = wrapped
        update_wrapper(self, wrapped)  # type: ignore[arg-type]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = in_grad_mode(True, self.wrapped, instance)
        setattr(instance, self.wrapped.__name__, value)
        return value


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements on and below the diagonal `diag` of square matrices, row by row."""
    n = mat.shape[-1]
    if not -n <= diag < n:
        raise ValueError(f"tril_matrix_to_vec: diag must be in [{-n}, {n - 1}], not {diag}")
    return mat.flatten(-2)[..., tensor(np.flatnonzero(np.tri(n, k=diag)), device=mat.device)]


def triangle_side(name: str, count: int, diag: int) -> int:
    """The size of the square matrix that has `count` elements on and below the diagonal `diag`."""
    n = (math.isqrt(8 * count + 1) - 1) // 2 - diag if diag <= 0 else math.isqrt(count)
    while (held := int(np.tri(n, k=diag).sum())) < count:
        n += 1
    if held != count:
        raise ValueError(f"{name}: no square matrix has {count} elements on and below its diagonal {diag}")
    return n


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros above."""
    is_held = np.tri(triangle_side("vec_to_tril_matrix", vec.shape[-1], diag), k=diag, dtype=np.int64)
    return pad(vec, (1, 0))[..., tensor(is_held.cumsum().reshape(is_held.shape) * is_held, device=vec.device)]


# Programs import these two from PyTorch although they are private there.


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    """Sum away the last `dim` dimensions."""
    return value.sum(tuple(range(-dim, 0))) if dim else value
