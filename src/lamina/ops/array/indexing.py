"""Square brackets: integers, slices, None and the ellipsis make a view; tensors, lists and masks then pick from it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.autodiff.shortcuts import binary_shortcut, shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import overwrite
from lamina.core.errors import ShapeError
from lamina.core.layout import as_size
from lamina.core.recording.learning import cannot_repeat
from lamina.core.recording.symbols import IntSymbol
from lamina.core.recording.tracing import tracing
from lamina.core.tensor import Tensor, Tracer, untraced
from lamina.ops.array.conversion import to
from lamina.ops.array.creation import as_tensor
from lamina.ops.array.gathering import coordinates, count_of, selected, with_flat_mask
from lamina.ops.array.views import position_in
from lamina.ops.elementwise.arithmetic import masked_fill
from lamina.ops.registry import method, op

_BY_MASK = "indexing with a mask"
_INTEGERS = (int, IntSymbol)
_BASIC = (*_INTEGERS, slice, type(None), type(...))


def _normalized(input: Tensor, item: Any) -> Any:
    """One of the basic kinds, or an integer or boolean tensor."""
    if isinstance(item, bool | np.bool_ | Sequence | np.ndarray) and not isinstance(item, str):
        item = as_tensor(item, device=input.device)
        item = item if item.numel() or item.dtype is dtypes.bool else item.long()
    if not isinstance(item, Tensor):
        if not hasattr(item, "__index__"):
            raise IndexError(
                f"only integers, slices, None, the ellipsis and tensors are indices, not {type(item).__name__}"
            )
        return operator.index(item)
    if item.dtype.is_differentiable:
        raise IndexError(f"tensors used as indices must hold integers or booleans, not {item.dtype}")
    if item.dtype in (dtypes.bool, dtypes.uint8):
        return to(item, input.device).bool()
    is_one_number = not ((values := untraced(item)).ndim or isinstance(values, Tracer) or item.is_meta)
    return int(values) if is_one_number and tracing.listener is None else to(item, input.device)


def _range(item: slice, size: int) -> tuple[int, int, int]:
    if item.start is item.stop is item.step is None:
        return 0, size, 1
    # Not by `item.indices`, which would fix the sizes that a trace leaves free.
    if (step := 1 if item.step is None else as_size(item.step)) <= 0:
        raise ValueError("a slice's step must be greater than zero; use flip to reverse")
    start, stop = 0 if item.start is None else item.start, size if item.stop is None else item.stop
    if not (type(start) is type(stop) is int and start >= 0 and 0 <= stop <= size):
        start, stop = _bound(start, size), _bound(stop, size)
    if stop <= start:
        return 0, 0, 1
    count = (stop - start + step - 1) // step
    return start, count, step if step == 1 or count > 1 else 1


def _bound(index: Any, size: int) -> int:
    return max(index + size, 0) if (index := as_size(index)) < 0 else min(index, size)


def _items(key: Any) -> Sequence[Any]:
    """An index for each dimension. As in PyTorch, a short list is taken for a tuple unless it holds only numbers."""
    if isinstance(key, tuple):
        return key
    is_tuple = isinstance(key, list) and len(key) < 32 and not all(isinstance(x, int | np.generic) for x in key)
    return key if is_tuple else (key,)


def _parse(input: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view that the basic part of a key makes, and the tensors that index its dimensions."""
    items = [
        x if type(x) in _BASIC else _normalized(input, x)
        for x in (key if type(key) is tuple else (key,) if type(key) in _BASIC else _items(key))
    ]
    shape, used = input._spec.shape, 0
    for item in items:
        is_mask = isinstance(item, Tensor) and item.dtype is dtypes.bool
        used += item.ndim if is_mask else item is not None and item is not ...
    if used > len(shape):
        raise IndexError(f"too many indices for a tensor of shape {shape}: got {used}")
    index: list[Any] = []
    tensors: dict[int, Tensor] = {}
    dim = dropped = 0
    for item in items:
        whole = 0
        if item is None:
            index.append(None)
        elif item is ...:
            whole, used = len(shape) - used, len(shape)
        elif type(item) in _INTEGERS:
            index.append(position_in("index", item, dim, shape[dim]))
            dim, dropped = dim + 1, dropped + 1
        elif type(item) is slice:
            index.append(_range(item, shape[dim]))
            dim += 1
        elif item.dtype is not dtypes.bool:
            tensors[len(index) - dropped], whole = item, 1
        elif item.shape == shape[dim : dim + item.ndim]:
            tensors.update(enumerate(coordinates(item, count_of(_BY_MASK, item)), len(index) - dropped))
            index += [] if (whole := item.ndim) else [None]
        else:
            raise IndexError(f"a mask of shape {item._spec.shape} does not match shape {shape} from dimension {dim}")
        index += [(0, size, 1) for size in shape[dim : dim + whole]]
        dim += whole
    index += [(0, size, 1) for size in shape[dim:]]
    is_everything = tensors and len(index) == len(shape) and index == [(0, size, 1) for size in shape]
    return input if is_everything else p.slice(input, index=tuple(index)), tensors


def _is_mask_of(input: Tensor, key: Any) -> bool:
    shape = key._spec.shape if isinstance(key, Tensor) and key._spec.dtype is dtypes.bool else None
    return shape is not None and shape == input._spec.shape[: len(shape)]


def _params(tensors: dict[int, Tensor]) -> dict[str, Any]:
    """Neighbouring indices put their shape where they stand, and scattered ones put it first.

    One without dimensions, as under `vmap`, has no say in that, any more than an integer.
    """
    places = {axis - number for number, (axis, x) in enumerate(tensors.items()) if x.ndim}
    return {"axes": tuple(tensors), "at": places.pop() if len(places) == 1 else 0, "wraps": True, "name": "index"}


@method
@binary_shortcut
def __getitem__(input: Tensor, key: Any) -> Tensor:
    if (type(key) is int or type(key) is slice) and (shape := input._spec.shape):  # as when a dataset is read
        first = position_in("index", key, 0, shape[0]) if type(key) is int else _range(key, shape[0])  # type: ignore[arg-type]
        return p.slice(input, index=(first, *[(0, size, 1) for size in shape[1:]]))
    if _is_mask_of(input, key):
        return selected(input, key, count_of(_BY_MASK, key))
    view, tensors = _parse(input, key)
    if not tensors:
        return view
    result = p.take(view, *tensors.values(), **_params(tensors))
    if tracing.listener is not None and not any(untraced(x).ndim for x in tensors.values()):
        tracing.listener.note_row(result, view, list(tensors.values()))
    return result


def _write(input: Tensor, key: Any, value: Any, adds: bool) -> None:
    view, tensors = _parse(*with_flat_mask(input, key)) if _is_mask_of(input, key) else _parse(input, key)
    if not tensors and isinstance(value, int | float | complex):
        dtypes.require_holds("index", input.dtype, value)
        overwrite(view, value)
        return
    value = as_tensor(value, dtype=input.dtype, device=input.device)
    rank = view.ndim - len(tensors) + max([x.ndim for x in tensors.values()], default=0)
    if (extra := value.ndim - rank) > 0:
        if any(size != 1 for size in value.shape[:extra]):
            raise ShapeError(f"cannot write values of shape {value._spec.shape} to a selection of {rank} dimensions")
        value = p.reshape(value, shape=value._spec.shape[extra:])
    if tensors:
        p.put(view, value, *tensors.values(), adds=adds, out=view, **_params(tensors))
    elif adds:
        p.add(view, value, out=view)
    elif not _is_same_view(view, value):
        overwrite(view, value)


def _is_same_view(view: Tensor, value: Tensor) -> bool:
    """As in `x[key] += y`, which has already written."""
    is_untracked = not any(x.requires_grad or isinstance(x, Tracer) for x in (view, value))
    is_alike = is_untracked and view._storage is value._storage and view._spec is value._spec
    if is_alike:
        cannot_repeat()
    return is_alike and view._offset == value._offset


@method
@shortcut
def __setitem__(input: Tensor, key: Any, value: Any) -> None:
    is_whole_mask = isinstance(key, Tensor) and key.dtype is dtypes.bool and key.shape == input.shape
    if is_whole_mask and isinstance(value, int | float):
        masked_fill(input, to(key, input.device), value, out=input)
    else:
        _write(input, key, value, adds=False)


@method
@shortcut
def index_put_(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`; with `accumulate` they are added, once for each time that an index appears."""
    _write(input, tuple(indices), values, accumulate)
    return input


@op(out=False)
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
    return index_put_(input.clone(), indices, values, accumulate)
