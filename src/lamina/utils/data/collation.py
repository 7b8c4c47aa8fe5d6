"""Turning samples into tensors, keeping the containers that they come in."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.functions.creation import as_tensor, tensor
from lamina.functions.joining import stack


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


def default_collate(batch: Sequence[Any]) -> Any:
    """Join samples along a new first dimension.

    Tensors, arrays and numbers become one tensor (float64 for Python's floats), and strings stay as they are. Mappings
    and named tuples are joined field by field, and other sequences likewise, into a list.
    """
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(batch)
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray | np.generic):
        if first.dtype.kind in "OSU":
            raise TypeError(f"default_collate: cannot make a tensor from arrays of {first.dtype}")
        if len(shapes := {np.shape(x) for x in batch}) > 1:
            raise RuntimeError(f"default_collate: expected arrays of equal size, got {sorted(shapes)}")
        return as_tensor(np.stack(batch))
    if isinstance(first, int | float):
        return tensor(list(batch), dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _mapping_like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: expected sequences of equal size, got lengths {sorted(lengths)}")
        return _sequence_like(first, [default_collate(field) for field in zip(*batch)])
    raise TypeError(
        f"default_collate: expected tensors, arrays, numbers, strings or containers, got {type(first).__name__}"
    )


def default_convert(sample: Any) -> Any:
    """One sample, with its numeric arrays as tensors."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind not in "OSU":
        return as_tensor(np.asarray(sample))
    if isinstance(sample, Mapping):
        return _mapping_like(sample, {key: default_convert(value) for key, value in sample.items()})
    if isinstance(sample, Sequence) and not isinstance(sample, str | bytes):
        return _sequence_like(sample, [default_convert(item) for item in sample])
    return sample
