"""Tensors as Python values and as NumPy's arrays."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_bool, c_double, c_float, c_int32, c_int64
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core.device import resolve
from lamina.core.dispatch import state
from lamina.core.memory import numpy_views
from lamina.core.memory.numpy_views import Array
from lamina.core.recording.declarations import studying
from lamina.core.recording.learning import warn
from lamina.core.tensor import Tensor
from lamina.ops.registry import method

# NumPy would hand these to the tensor's method of the same name, with keywords that it does not take.
_REDUCTIONS = {np.all, np.any, np.amax, np.amin, np.max, np.mean, np.min, np.prod, np.std, np.sum, np.var}

# Reading one element with these takes a tenth of the time that making an array does.
_C_TYPES: dict[Any, Any] = {dtypes.float32: c_float, dtypes.float64: c_double, dtypes.bool: c_bool}
_C_TYPES |= {dtypes.int64: c_int64, dtypes.int32: c_int32}


def copy_of_read_only(name: str, array: Array) -> Tensor:
    """Any tensor can be written to, and a write to read-only memory would kill the process."""
    warn(f"{name}: the array is not writable, so the tensor is a copy of it")
    return numpy_views.wrap_array(np.array(array), resolve("cpu"), is_exposed=False)


def from_numpy(array: Array, /) -> Tensor:
    """A tensor that shares an array's memory, whatever its strides. A read-only array is copied, with a warning."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected an ndarray, got {type(array).__name__}")
    if array.__array_interface__["data"][1]:
        return copy_of_read_only("from_numpy", array)
    return numpy_views.wrap_array(array, resolve("cpu"), is_exposed=True)


@method
def numpy(input: Tensor, *, force: bool = False) -> Array:
    """An array that shares the tensor's memory. A tensor that requires grad, or is on a GPU, needs `force`."""
    if not force:
        _check_shareable(input)
    return numpy_views.as_array(input) if input.device.is_accelerator else numpy_views.shared_array(input)


def _check_shareable(input: Tensor) -> None:
    if input.device.is_accelerator:
        raise TypeError(f"numpy: the tensor is on the {input.device} device; copy it to the host with tensor.cpu()")
    if state.grad_enabled and input.requires_grad:
        raise RuntimeError("numpy: the tensor requires grad; use tensor.detach().numpy() or tensor.numpy(force=True)")


def only_element(name: str, input: Tensor, error: type[Exception]) -> Any:
    if input._spec.numel != 1:
        raise error(f"{name}: expected a tensor with one element, got one of shape {tuple(input.shape)}")
    return _item(input) if studying.listener is None else studying.listener.read(input, _item)


def _item(input: Tensor) -> Any:
    storage, spec = input._storage, input._spec
    if (kind := _C_TYPES.get(spec.dtype)) is None or spec.device.is_accelerator:  # type: ignore[union-attr]
        return numpy_views.as_array(input).item()
    storage.check_readable()
    return kind.from_address(storage.address + input._offset).value


@method
def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    return only_element("item", input, RuntimeError)


@method
def tolist(input: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return _lists(input) if studying.listener is None else studying.listener.read(input, _lists)


def _lists(input: Tensor) -> Any:
    return numpy_views.as_array(input).tolist()


def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


@method
def __array__(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    _check_shareable(input)
    return np.asarray(numpy_views.as_array(input) if copy else numpy_views.shared_array(input), dtype, copy=copy)


@method
def __array_wrap__(input: Tensor, array: Array, context: Any = None, return_scalar: bool = False) -> Any:
    """Make `np.exp(tensor)` and the like give tensors, unless NumPy chose a dtype that Lamina lacks."""
    if array.dtype.name not in dtypes.DTYPES:
        return array
    return numpy_views.wrap_array(array if array.flags.writeable else array.copy(), input.device, is_exposed=True)


@method
def __array_function__(
    input: Tensor, function: Callable[..., Any], types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Make `np.sum(tensor, axis=0)` and the other reductions treat the tensor as an array."""
    if function in _REDUCTIONS:
        args = tuple(map(_as_array, args))
        kwargs = {name: _as_array(value) for name, value in kwargs.items()}
    return np.empty(0).__array_function__(function, (), args, kwargs)


def _as_array(value: Any) -> Any:
    return numpy(value) if isinstance(value, Tensor) else value
