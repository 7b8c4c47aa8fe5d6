"""Turning samples into tensors, keeping the containers that they come in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import as_tensor, tensor
from lamina.ops.array.joining import stack
from lamina.ops.tensor.subclasses import hand_over, overriders


def _rebuilt(model: Any, items: Any) -> Any:
    """In the class of `model`, if that can be made from a dict or a list."""
    try:
        return type(model)(items)
    except TypeError:
        return items


def _mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(model, MutableMapping):
        return _rebuilt(model, items)
    result = copy(model)  # keeps what a constructor would need, such as a defaultdict's factory
    result.update(items)
    return result


def _sequence_like(model: Sequence[Any], items: list[Any]) -> Sequence[Any]:
    if isinstance(model, tuple):
        return type(model)(*items) if hasattr(model, "_fields") else items
    return _rebuilt(model, items)


def collate_tensor_fn(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Tensor:
    asked = overriders(batch)
    return hand_over("stack", stack, asked, (batch,), {}) if asked else stack(batch)


def collate_numpy_array_fn(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Tensor:
    if batch[0].dtype.kind in "OSU":
        raise TypeError(f"default_collate: cannot make a tensor from arrays of {batch[0].dtype}")
    if len(shapes := {np.shape(x) for x in batch}) > 1:
        raise RuntimeError(f"default_collate: expected arrays of equal size, got {sorted(shapes)}")
    return as_tensor(np.stack(batch))


def collate_float_fn(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Tensor:
    return tensor(list(batch), dtype=dtypes.float64)


def collate_int_fn(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Tensor:
    return tensor(list(batch))


def collate_str_fn(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Sequence[Any]:
    return batch


# What joins samples of each type. Packages add their own.
default_collate_fn_map: dict[Any, Callable[..., Any]] = {
    Tensor: collate_tensor_fn,
    str: collate_str_fn,
    bytes: collate_str_fn,
    (np.ndarray, np.generic): collate_numpy_array_fn,
    float: collate_float_fn,
    int: collate_int_fn,
}


def collate(batch: Sequence[Any], *, collate_fn_map: Mapping[Any, Callable[..., Any]] | None = None) -> Any:
    """Join samples with the function for their type, or for the first that they are instances of, inside containers."""
    first, functions = batch[0], collate_fn_map or {}
    fitting = (function for kind, function in functions.items() if isinstance(first, kind))
    if function := functions.get(type(first)) or next(fitting, None):
        return function(batch, collate_fn_map=collate_fn_map)
    join = partial(collate, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        return _mapping_like(first, {key: join([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: expected sequences of equal size, got lengths {sorted(lengths)}")
        return _sequence_like(first, [join(field) for field in zip(*batch)])
    raise TypeError(
        f"default_collate: expected tensors, arrays, numbers, strings or containers, got {type(first).__name__}"
    )


def default_collate(batch: Sequence[Any]) -> Any:
    """Join samples along a new first dimension.

    Tensors, arrays and numbers become one tensor (float64 for Python's floats), and strings stay as they are. Mappings
    and named tuples are joined field by field, and other sequences likewise, into a list.
    """
    return collate(batch, collate_fn_map=default_collate_fn_map)


def default_convert(data: Any) -> Any:
    """One sample, with its numeric arrays as tensors."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind not in "OSU":
        return as_tensor(np.asarray(data))
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, [default_convert(item) for item in data])
    return data
