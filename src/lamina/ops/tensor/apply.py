"""Calling a Python function on each element. It is slow, and has no derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lamina.core import dtypes
from lamina.core.errors import AutogradError
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor
from lamina.ops.registry import method


def _apply(name: str, function: Callable[..., Any], input: Tensor, *others: Tensor) -> Tensor:
    if any(x.requires_grad for x in (input, *others)):
        raise AutogradError(f"{name}: a tensor requires grad, and there is no derivative; use detach()")
    dtypes.require_same(name, *[x.dtype for x in (input, *others)])
    columns = [x.expand_as(input).flatten().tolist() for x in (input, *others)]
    return input.copy_(tensor(list(map(function, *columns)), dtype=input.dtype, device=input.device).view_as(input))


@method
def apply_(input: Tensor, callable: Callable[..., Any]) -> Tensor:
    """Overwrite each element with `callable(element)`."""
    return _apply("apply_", callable, input)


@method
def map_(input: Tensor, tensor: Tensor, callable: Callable[..., Any]) -> Tensor:
    """Overwrite each element with `callable` of it and of the matching one of `tensor`."""
    return _apply("map_", callable, input, tensor)


@method
def map2_(input: Tensor, x: Tensor, y: Tensor, callable: Callable[..., Any]) -> Tensor:
    """`map_`, with two other tensors."""
    return _apply("map2_", callable, input, x, y)
