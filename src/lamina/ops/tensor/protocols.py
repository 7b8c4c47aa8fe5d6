"""What Python's built-ins do with a tensor: convert it to a number, format it, iterate over it and construct it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.errors import DTypeError
from lamina.core.spec import Size
from lamina.core.tensor import Operand, Tensor, Tracer, point_at
from lamina.ops.array.splitting import unbind
from lamina.ops.registry import method
from lamina.ops.spellings.tensor_types import constructed
from lamina.ops.tensor.numpy_interop import item, only_element


@method
def __bool__(input: Tensor) -> bool:
    if input._spec.numel != 1:
        raise RuntimeError(
            f"the truth value of a tensor of shape {tuple(input.shape)} is ambiguous; use any() or all()"
        )
    return bool(item(input))


@method
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is other than zero."""
    return bool(input)


def _real_element(name: str, input: Tensor) -> Any:
    value = only_element(name, input, ValueError)
    if value.imag:
        raise DTypeError(f"{name}: {value} has an imaginary part")
    return value.real


@method
def __int__(input: Tensor) -> int:
    return int(_real_element("int", input))


@method
def __float__(input: Tensor) -> float:
    return float(_real_element("float", input))


method(__bool__, "__nonzero__")  # Python 2's names
method(__int__, "__long__")


@method
def __complex__(input: Tensor) -> complex:
    return complex(only_element("complex", input, ValueError))


@method
def __index__(input: Tensor) -> int:
    if input.dtype.category > dtypes.INTEGER or input._spec.numel != 1:
        raise TypeError(f"only an integer tensor with one element can be an index, not one of {input._spec}")
    return int(item(input))


@method
def __format__(input: Tensor, format_spec: str) -> str:
    """A 0-d tensor is formatted as its number."""
    is_number = not input.ndim and not isinstance(input, Tracer) and not input.is_meta
    return format(item(input), format_spec) if is_number else object.__format__(input, format_spec)


@method
def __iter__(input: Tensor) -> Iterator[Tensor]:
    if not input.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return iter(unbind(input))


@method
def __reversed__(input: Tensor) -> Tensor:
    return input.flip(0) if input.ndim else input


@method
def __contains__(input: Tensor, element: Operand) -> bool:
    if not isinstance(element, Tensor | int | float | complex | np.number | np.bool_):
        raise RuntimeError(f"`in` looks for a tensor or a number in a tensor, not for {type(element).__name__}")
    return bool((input == element).any())


@method
def __pos__(input: Tensor) -> Tensor:
    if input.dtype is dtypes.bool:
        raise DTypeError("unary + does not take a tensor of lamina.bool")
    return input


def __new__(cls: type[Tensor], *args: Any, device: str | Device | None = None, **kwargs: Any) -> Tensor:
    """`Tensor(data)` has the default dtype, and `Tensor(2, 3)` is not initialised. `lamina.tensor` is clearer."""
    new = object.__new__(cls)
    if isinstance(new, Tracer):
        return new
    if "size" in kwargs and not args:
        args = (Size(kwargs.pop("size")),)
    if kwargs:
        raise TypeError(f"Tensor: unexpected arguments {', '.join(kwargs)}; lamina.tensor takes more")
    source = constructed("Tensor", args, None, device)
    new._counter, new._history = source._counter, source._history
    return point_at(new, source)


method(staticmethod(__new__), "__new__")
