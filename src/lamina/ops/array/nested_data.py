"""Reading the data that `tensor` takes: numbers, arrays, tensors, and sequences of those, as one NumPy array."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core.dispatch import as_operand
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import Overflow
from lamina.core.memory import numpy_views
from lamina.core.spec import NUMBER_SPECS, number_spec
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import warn_unless_complex

# For Python's real numbers, alone or in a flat list: the category of the dtype, by which types there are.
_CATEGORIES = {
    frozenset(types): NUMBER_SPECS[types[-1]].dtype.category
    for count in (1, 2, 3)
    for types in combinations((bool, int, float), count)
}


@np.errstate(all="ignore")
def _quietly_copied(data: Any, dtype: np.dtype[Any]) -> np.ndarray:
    return np.array(data, dtype, order="C")


def has_items(data: Any) -> bool:
    """Whether something is an array or a sequence, by what it can do."""
    kind = type(data)
    if issubclass(kind, str | bytes | Mapping | np.generic):
        return False
    return hasattr(kind, "__array__") or (hasattr(kind, "__len__") and hasattr(kind, "__getitem__"))


def _plain(data: Any, dtype: DType | None, is_item: bool = False) -> Any:
    """Lists and tuples of numbers and arrays. In a sequence, a tensor of one element counts as a number."""
    if type(data) not in (list, tuple):
        if isinstance(data, Tensor):
            data = (
                numpy_views.as_array(data).reshape(()) if is_item and data.numel() == 1 else numpy_views.as_array(data)
            )
        if isinstance(data, np.ndarray | np.generic):
            return _castable(data, dtype)
        if isinstance(data, numbers.Number):
            return data
        if not has_items(data):
            raise TypeError(f"tensor: cannot make a tensor from {type(data).__name__}")
        if hasattr(data, "__array__"):
            return _from_array_like(np.asarray(data), dtype)
        data = [data[n] for n in range(len(data))] if not hasattr(data, "__iter__") else list(data)
    return data if set(map(type, data)) <= NUMBER_SPECS.keys() else [_plain(item, dtype, is_item=True) for item in data]


def _castable(array: Any, dtype: DType | None) -> Any:
    if array.dtype.kind in "SUmM":  # NumPy would parse text, and count a date's ticks
        raise TypeError(f"tensor: cannot make a tensor from values of {array.dtype}")
    if dtype is not None and array.dtype.kind == "c" and dtype.category in (dtypes.INTEGER, dtypes.FLOATING):
        warn_unless_complex(dtype)
        return array.real
    return array


def _from_array_like(array: np.ndarray, dtype: DType | None) -> Any:
    """As with a list, its values must be numbers that fit `dtype`: a missing label does not become an integer."""
    if array.dtype.kind == "O":  # such as a column of lists
        return _plain(array.tolist(), dtype)
    if dtype is not None and dtype.category == dtypes.INTEGER and array.dtype.kind in "iuf" and array.size:
        limits = dtypes.iinfo(dtype)
        for extreme in (array.min().item(), array.max().item()):
            if not limits.min - 1 < extreme < limits.max + 1:
                raise Overflow(f"tensor: {extreme} cannot be converted to {dtype} without overflow")
    return _castable(array, dtype)


def _inferred_dtype(data: Any) -> DType | None:
    """The promotion of every leaf's dtype; None if there are no leaves."""
    if isinstance(data, np.ndarray | np.generic):
        return dtypes.from_numpy(data.dtype)
    if not isinstance(data, list | tuple):
        return dtypes.default_for(number_spec(as_operand("tensor", data)).dtype.category)
    by_type = dict(zip(map(type, data), data))
    result = None
    for item in by_type.values() if by_type.keys() <= NUMBER_SPECS.keys() else data:
        found = _inferred_dtype(item)
        result = dtypes.promote_types(result, found) if result and found else result or found
    return result


def as_new_array(data: Any, dtype: DType | None) -> np.ndarray:
    """A row-major copy of `data`. Without a `dtype`, it has the one that all the values promote to."""
    if (category := _CATEGORIES.get(frozenset(map(type, data if type(data) in (list, tuple) else [data])))) is None:
        data = _plain(data, dtype)
        dtype = dtype or _inferred_dtype(data) or dtypes.get_default_dtype()
    dtype = dtype or dtypes.default_for(category)  # type: ignore[arg-type]
    try:
        return _quietly_copied(data, dtype.numpy)
    except OverflowError as error:
        raise Overflow(f"tensor: a value cannot be converted to {dtype} without overflow: {error}") from None
    except ValueError as error:
        raise ValueError(f"tensor: the data is not a rectangular array of {dtype.name}: {error}") from None
