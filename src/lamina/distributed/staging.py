"""Tensors as the flat arrays that MPI reads and writes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lamina.core.dispatch import flush_recorded
from lamina.core.memory import numpy_views
from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor


def packed(name: str, tensors: Sequence[Tensor]) -> Array:
    """A copy of the elements of some tensors of one dtype, end to end."""
    for x in tensors:
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}: expected a tensor, got {type(x).__name__}")
        if x.dtype is not tensors[0].dtype:
            raise ValueError(f"{name}: the tensors must have one dtype, not {tensors[0].dtype} and {x.dtype}")
    return np.concatenate([numpy_views.as_array(x).reshape(-1) for x in tensors])


def unpack(values: Array, tensors: Sequence[Tensor]) -> None:
    flush_recorded()  # what has been recorded must still see the old values
    start = 0
    for x in tensors:
        numpy_views.assign(x, values[start : (start := start + x.numel())].reshape(x.shape))


def raw(values: Array) -> Array:
    """For moving values about, whatever their dtype."""
    return values.view(np.uint8)


def computable(values: Array) -> Array:
    """MPI has no arithmetic on 16-bit floats, or on booleans."""
    if values.dtype.name in ("float16", "bfloat16"):
        return values.astype(np.float32)
    return values.astype(np.int32) if values.dtype == bool else values
