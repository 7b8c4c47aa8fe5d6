"""Tensors as Python values and as other libraries' arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from lamina.core import host
from lamina.core.device import resolve
from lamina.core.host import Array
from lamina.core.tensor import Tensor
from lamina.functions.registry import method


def from_numpy(array: Array, /) -> Tensor:
    """A tensor that shares an array's memory."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected an ndarray, got {type(array).__name__}")
    return host.wrap_array(array, resolve(None), is_shared=True)


@method
def numpy(input: Tensor, *, force: bool = False) -> Array:
    """An array that shares the tensor's memory."""
    input._storage.is_shared = True
    return host.as_array(input)


@method
def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    return host.as_array(input).item()


@method
def tolist(input: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return host.as_array(input).tolist()


@method
def __bool__(input: Tensor) -> bool:
    return bool(item(input))


@method
def __int__(input: Tensor) -> int:
    return int(item(input))


@method
def __float__(input: Tensor) -> float:
    return float(item(input))
