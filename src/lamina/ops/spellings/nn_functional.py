"""Functions as `nn.functional` spells them, where the arguments differ from those of their definitions."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.ops.nn import softmax as definitions
from lamina.ops.nn.pooling import max_avg
from lamina.ops.nn.pooling.fractional import fractional_max_pool2d, fractional_max_pool3d
from lamina.ops.nn.softmax import implicit_dim
from lamina.ops.registry import named


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Exponentiate and normalize along `dim`, so that each slice sums to one."""
    return definitions.softmax(input, implicit_dim("softmax", input) if dim is None else dim, dtype)


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, without overflow."""
    return definitions.log_softmax(input, implicit_dim("log_softmax", input) if dim is None else dim, dtype)


def _with_indices(pool: Callable[..., Any], position: int) -> Callable[..., tuple[Tensor, Tensor]]:
    """`position` is that of `return_indices`, which these functions take and which cannot turn the indices off."""

    @wraps(pool)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return pool(*args[:position], True, *args[position + 1 :], **kwargs)
        return pool(*args, **kwargs | {"return_indices": True})

    return named(call, f"{pool.__name__}_with_indices", f"`{pool.__name__}`, always with the indices.")


max_pool1d_with_indices = _with_indices(max_avg.max_pool1d, 6)
max_pool2d_with_indices = _with_indices(max_avg.max_pool2d, 6)
max_pool3d_with_indices = _with_indices(max_avg.max_pool3d, 6)
adaptive_max_pool1d_with_indices = _with_indices(max_avg.adaptive_max_pool1d, 2)
adaptive_max_pool2d_with_indices = _with_indices(max_avg.adaptive_max_pool2d, 2)
adaptive_max_pool3d_with_indices = _with_indices(max_avg.adaptive_max_pool3d, 2)
fractional_max_pool2d_with_indices = _with_indices(fractional_max_pool2d, 4)
fractional_max_pool3d_with_indices = _with_indices(fractional_max_pool3d, 4)
