"""Joining tensors: `cat` and `stack`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from lamina.core import dtypes, layout, memory_formats
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.views import existing_dim
from lamina.ops.registry import op

# Each part's cotangent starts after the parts before it, so backward is quadratic in their number.
_PARTS_AT_ONCE = 256


def listed_tensors(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, tuple | list) or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"{name}: expected a list or a tuple of tensors")
    if not tensors:
        raise NoTensors(f"{name}: expected at least one tensor")
    return list(tensors)


class NoTensors(RuntimeError, ValueError):
    """PyTorch raises either built-in, depending on the op."""


def _concatenated(parts: list[Tensor], dim: int) -> Tensor:
    while len(parts) > _PARTS_AT_ONCE:
        parts = [p.concatenate(*parts[n : n + _PARTS_AT_ONCE], dim=dim) for n in range(0, len(parts), _PARTS_AT_ONCE)]
    return p.concatenate(*parts, dim=dim)


@op(is_method=False)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension. Those of shape (0,) are left out."""
    dtype = reduce(dtypes.promote_types, [x.dtype for x in listed_tensors("cat", tensors)])
    parts = [converted(x, dtype) for x in [x for x in tensors if x._spec.shape != (0,)] or tensors[:1]]
    dim = existing_dim("cat", parts[0], dim)
    if _have_channels_last(parts):
        moved = [x.movedim(1, -1) for x in parts]
        return _concatenated(moved, (0, parts[0].ndim - 1, 1, 2, 3)[dim]).movedim(-1, 1)
    return _concatenated(parts, dim)


@op(is_method=False)
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    dtype = reduce(dtypes.promote_types, {x._spec.dtype for x in listed_tensors("stack", tensors)})
    parts = [converted(x, dtype) for x in tensors]
    dim, shape = layout.wrap_dim("stack", dim, parts[0].ndim + 1), parts[0]._spec.shape
    if dim < len(shape) and _have_channels_last(parts) and all(x._spec.shape == shape for x in parts):
        return cat(parts, dim).unflatten(dim, (len(parts), shape[dim]))
    return p.stack(*parts, dim=dim)


def _have_channels_last(parts: Sequence[Tensor]) -> bool:
    return parts[0].ndim in (4, 5) and all(
        memory_formats.suggested(x._spec.shape, x._spec.strides) is not memory_formats.contiguous_format for x in parts
    )
