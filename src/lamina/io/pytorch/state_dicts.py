"""The tensors of a PyTorch file, as handles. Unpickling on `meta` tells where each lies, and reads none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lamina.core import layout
from lamina.core.memory import numpy_views
from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.io.errors import FormatError
from lamina.io.opened import OpenFile
from lamina.io.pytorch.loading import Records, Storages, open_records, unpickle
from lamina.io.pytorch.unpickling import NotAllowedError
from lamina.io.stored import TYPE_NAMES, StoredTensor, checked_shape, stored_at, stored_by

MOST_NESTING = 16
MOST_ITEMS = 1 << 20
MOST_EXPANDED_BYTES = 1 << 26  # of a tensor that repeats its elements, and so is larger than its storage


def read_state_dict(file: OpenFile) -> dict[str, StoredTensor]:
    """Tensors in nested dictionaries and lists get dotted names. Other values are left out."""
    try:
        return _read(file, open_records(file.stream()))
    except NotAllowedError as error:
        raise FormatError(f"{error}, which could run code; if you trust the file, see lamina.load") from None
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise almost anything
        raise FormatError(f"it seems to be damaged ({error!r})") from error


def _read(file: OpenFile, records: Records) -> dict[str, StoredTensor]:
    storages = Storages(records, "meta")
    tensors = _named_tensors(unpickle(storages, {}, Tensor), file.path.stem)
    offsets = {flat._storage: records.offset_of(record) for (record, _), flat in storages.loaded.items()}
    places = {name: offset for name, t in tensors.items() if (offset := offsets.get(t._storage)) is not None}
    if len(places) == len(tensors):
        return {name: _in_file(file, places[name], name, tensor) for name, tensor in tensors.items()}
    # Something is compressed, or is conjugated or negated as it is loaded.
    tensors = _named_tensors(unpickle(Storages(records, "cpu"), {}, Tensor), file.path.stem)
    if empty := [name for name, tensor in tensors.items() if tensor.is_meta]:
        raise FormatError(f"the tensor {empty[0]!r} is on the meta device, and has no values; use lamina.load")
    return {name: stored_by(numpy_views.as_array(t).copy, name, tuple(t.shape), t.dtype) for name, t in tensors.items()}


def _in_file(file: OpenFile, offset: int, name: str, tensor: Tensor) -> StoredTensor:
    spec, shape = tensor._spec, tuple(tensor.shape)
    nbytes = tensor.numel() * spec.dtype.itemsize
    if not nbytes or (spec.is_contiguous and nbytes == tensor._storage.nbytes):
        return stored_at(file, offset, name, shape, TYPE_NAMES[spec.dtype], nbytes)
    start, span = offset + tensor._offset, layout.span(shape, spec.strides)[1] * spec.dtype.itemsize
    file.require(f"the tensor {name!r}", start + span)

    def values() -> Array:
        return numpy_views.view_bytes(file.read(start, span), 0, spec)

    return stored_by(values, name, shape, spec.dtype)


def _named_tensors(root: Any, stem: str) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    pending: list[tuple[tuple[Any, ...], Any]] = [((), root)]
    items = 0
    while pending:
        keys, value = pending.pop()
        if isinstance(value, Tensor):
            name = ".".join(map(str, keys)) if keys else stem
            if name in tensors:
                raise FormatError(f"two of its tensors would both be named {name!r}; use lamina.load")
            tensors[name] = _checked(name, value)
        elif isinstance(value, Mapping | list | tuple):
            items += len(value)
            if len(keys) >= MOST_NESTING or items > MOST_ITEMS:
                raise FormatError(
                    f"it is past the limit of {MOST_ITEMS:,} items or {MOST_NESTING} levels; use lamina.load"
                )
            members = list(value.items() if isinstance(value, Mapping) else enumerate(value))
            pending += [((*keys, key), member) for key, member in reversed(members)]
    if items and not tensors:
        raise FormatError("it holds no tensors; lamina.load reads other objects")
    return tensors


def _checked(name: str, tensor: Tensor) -> Tensor:
    checked_shape(name, tensor.shape)
    if tensor.numel() * tensor.element_size() > max(tensor._storage.nbytes, MOST_EXPANDED_BYTES):
        raise FormatError(
            f"the tensor {name!r} is expanded past the limit of {MOST_EXPANDED_BYTES:,} bytes; use lamina.load"
        )
    return tensor
