"""Parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.array.joining import cat

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all the parameters, in order."""
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter show its part of a vector's memory."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: expected a tensor, got {type(vec).__name__}")
    parameters, start = list(parameters), 0
    if (needed := sum(parameter.numel() for parameter in parameters)) > len(vec):
        raise ShapeError(f"vector_to_parameters: the parameters have {needed} elements, and the vector {len(vec)}")
    for parameter in parameters:
        parameter.data = vec.detach()[start : start + parameter.numel()].view(parameter.shape)
        start += parameter.numel()
