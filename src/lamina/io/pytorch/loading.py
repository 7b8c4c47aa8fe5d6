"""Objects from the records of a PyTorch file. Lamina's own functions answer to the names of PyTorch's."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import IO, Any, TypeAlias

from lamina.core import dtypes, layout, memory_formats
from lamina.core.device import device as Device
from lamina.core.device import is_available, resolve
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DeviceError
from lamina.core.memory.storage import without_memory
from lamina.core.spec import Size, intern
from lamina.core.tensor import Tensor, allocate
from lamina.io.errors import FormatError
from lamina.io.formats import START_BYTES, require_kind
from lamina.io.pytorch.archive import Archive
from lamina.io.pytorch.counterparts import counterpart
from lamina.io.pytorch.dtype_names import STORAGE_NAMES
from lamina.io.pytorch.legacy import LegacyArchive
from lamina.io.pytorch.objects import completed, trusted_name
from lamina.io.pytorch.unpickling import RestrictedUnpickler, from_items
from lamina.ops.tensor.pickling import make_leaf

MapLocation: TypeAlias = str | Device | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None
Records: TypeAlias = Archive | LegacyArchive

MOST_SIGNED_BYTES = 1 << 16  # of a tensor that is larger than its storage, and has to be computed


class Storages:
    """Reads each storage once, as a flat tensor on the device that `map_location` chooses."""

    def __init__(self, records: Records, map_location: MapLocation) -> None:
        self.records, self.map_location = records, map_location
        self.loaded: dict[tuple[str, DType], Tensor] = {}

    def __call__(self, identity: Any) -> Tensor:
        match identity:
            case ("storage", DType() as dtype, str(key), str(location), int(count), *_):
                if (name := f"data/{key}", dtype) not in self.loaded:
                    self.loaded[name, dtype] = self._placed(name, dtype, count, location)
                return self.loaded[name, dtype]
        raise FormatError("it is damaged: it refers to something that is not a storage")

    def _placed(self, name: str, dtype: DType, count: int, location: str) -> Tensor:
        if callable(self.map_location):
            flat = self._read(name, dtype, count, resolve("cpu"))
            chosen = self.map_location(flat, location)
            return flat.to(_device_for(location)) if chosen is None else chosen
        if isinstance(self.map_location, Mapping):
            return self._read(name, dtype, count, _device_for(str(self.map_location.get(location, location))))
        return self._read(name, dtype, count, _device_for(str(self.map_location or location)))

    def _read(self, name: str, dtype: DType, count: int, device: Device) -> Tensor:
        if count * dtype.itemsize != (size := self.records.size_of(name)):
            raise FormatError(f"it is damaged: the record {name!r} has {size} bytes, for {count} of {dtype.name}")
        flat = allocate(intern(dtype, resolve("cpu") if device.is_accelerator else device, (count,)))
        if not flat.is_meta:
            self.records.read_into(name, flat._storage.bytes()[:size])
        return flat.to(device)


def _device_for(location: str) -> Device:
    name, _, index = location.partition(":")
    if not is_available(name) or (Device(name).is_accelerator and index not in ("", "0")):
        raise DeviceError(f"Lamina has no device {location!r} for its tensors; pass map_location='cpu'")
    return resolve(location)


def _checked_layout(shape: Any, strides: Any, offset: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    is_layout = isinstance(shape, tuple | list) and isinstance(strides, tuple | list) and len(shape) == len(strides)
    if not is_layout or not all(type(n) is int and 0 <= n < 1 << 60 for n in (offset, *shape, *strides)):
        raise FormatError(f"it is damaged: a tensor has the shape {shape}, strides {strides} and offset {offset}")
    return tuple(shape), tuple(strides)


def _rebuild_tensor(
    flat: Tensor,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    metadata: Mapping[str, bool] | None = None,
    *,
    dtype: DType | None = None,
) -> Tensor:
    dtype = flat.dtype if dtype is None else dtypes.checked("load", dtype)
    shape, strides = _checked_layout(shape, strides, offset)
    if 0 in shape:
        offset = 0
    elif (offset + layout.span(shape, strides)[1]) * dtype.itemsize > flat._storage.nbytes:
        raise FormatError(
            f"it is damaged: a {dtype.name} tensor with the shape {shape}, strides {strides} and offset {offset} "
            f"does not fit its storage of {flat._storage.nbytes} bytes"
        )
    tensor = make_leaf(
        Tensor, flat._storage, offset * dtype.itemsize, intern(dtype, flat.device, shape, strides), False
    )
    return _with_signs(tensor, metadata or {}).requires_grad_(requires_grad)


def _with_signs(tensor: Tensor, metadata: Mapping[str, bool]) -> Tensor:
    """PyTorch conjugates and negates lazily, and saves that as flags."""
    is_signed = metadata.get("conj") or metadata.get("neg")
    if is_signed and tensor.numel() * tensor.element_size() > max(tensor._storage.nbytes, MOST_SIGNED_BYTES):
        raise FormatError(f"a conjugated or negated tensor is expanded past the limit of {MOST_SIGNED_BYTES:,} bytes")
    if metadata.get("conj"):
        tensor = tensor.conj_physical()
    return -tensor if metadata.get("neg") else tensor


def _rebuild_typed(
    flat: Tensor, offset: int, shape: Any, strides: Any, requires_grad: bool, hooks: Any, dtype: DType, *metadata: Any
) -> Tensor:
    return _rebuild_tensor(flat, offset, shape, strides, requires_grad, hooks, *metadata, dtype=dtype)


def _rebuild_as(cls: Any, data: Any, requires_grad: bool, hooks: Any = None, state: Any = None) -> Tensor:
    if not (isinstance(data, Tensor) and isinstance(cls, type) and issubclass(cls, Tensor)):
        raise FormatError("it is damaged: a tensor is to be made from something else")
    tensor = make_leaf(cls, data._storage, data._offset, data._spec, requires_grad)
    for attributes in state if isinstance(state, tuple) else (state,):  # a pair if the class has slots
        vars(tensor).update(attributes or {})
    return tensor


def _rebuild_from_type(rebuild: Any, cls: Any, arguments: Any, state: Any) -> Tensor:
    if rebuild not in (_rebuild_tensor, _rebuild_typed, _rebuild_meta):
        raise FormatError("it is damaged: a tensor is to be made from something else")
    data = rebuild(*arguments)
    return _rebuild_as(cls, data, data.requires_grad, state=state)


def _rebuild_meta(dtype: DType, shape: Any, strides: Any, requires_grad: bool) -> Tensor:
    shape, strides = _checked_layout(shape, strides, 0)
    dtype = dtypes.checked("load", dtype)
    storage = without_memory(0 if 0 in shape else layout.span(shape, strides)[1] * dtype.itemsize)
    return make_leaf(Tensor, storage, 0, intern(dtype, resolve("meta"), shape, strides), False).requires_grad_(
        requires_grad
    )


def _layout_named(name: str) -> memory_formats.layout:
    if not isinstance(found := vars(memory_formats).get(name.removeprefix("torch.")), memory_formats.layout):
        raise FormatError(f"it holds the layout {name!r:.40}, which Lamina cannot read")
    return found


def _torch_names(parameter: type[Tensor]) -> dict[str, Any]:
    return {
        **{f"torch.{name}": dtype for name, dtype in dtypes.DTYPES.items()},
        **{f"torch.{name}": dtype for dtype, name in STORAGE_NAMES.items()},
        "torch.storage.UntypedStorage": dtypes.uint8,
        "torch.Size": from_items(Size),
        "torch.device": Device,
        "torch.Tensor": Tensor,
        "torch.nn.parameter.Parameter": parameter,
        "torch._utils._rebuild_tensor": _rebuild_tensor,
        "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
        "torch._utils._rebuild_tensor_v3": _rebuild_typed,
        "torch._utils._rebuild_meta_tensor_no_storage": _rebuild_meta,
        "torch.serialization._get_layout": _layout_named,
        "torch._utils._rebuild_parameter": partial(_rebuild_as, parameter),
        "torch._utils._rebuild_parameter_with_state": partial(_rebuild_as, parameter),
        "torch._tensor._rebuild_from_type_v2": _rebuild_from_type,
    }


def _check_not_torch(module: str, name: str) -> None:
    if module.partition(".")[0] == "torch":
        hint = "; save the model's state_dict() instead" if module.startswith("torch.nn") else ""
        raise FormatError(f"it holds a {module}.{name}, which Lamina cannot read{hint}")


def _completing_states(dispatch: Mapping[int, Callable[[Any], None]]) -> dict[int, Callable[[Any], None]]:
    """An unpickler's instructions, with a step before the one that gives an object its state."""

    def build(unpickler: Any) -> None:
        unpickler.stack[-1] = completed(*unpickler.stack[-2:])
        dispatch[pickle.BUILD[0]](unpickler)

    return {**dispatch, pickle.BUILD[0]: build}


class _CautiousUnpickler(RestrictedUnpickler):
    dispatch = _completing_states(RestrictedUnpickler.dispatch)

    def find_class(self, module: str, name: str, /) -> Any:
        if f"{module}.{name}" not in self.names:
            if (found := counterpart(module, name)) is None:
                _check_not_torch(module, name)
            elif id(found) in self.allowed:
                return found
        return super().find_class(module, name)


class _TrustingUnpickler(pickle._Unpickler):
    dispatch = _completing_states(pickle._Unpickler.dispatch)

    def __init__(self, file: IO[bytes], names: Mapping[str, Any], encoding: str) -> None:
        super().__init__(file, encoding=encoding)
        self.names = names

    def find_class(self, module: str, name: str, /) -> Any:
        if (dotted := f"{module}.{name}") in self.names:
            return self.names[dotted]
        if (found := counterpart(module, name) or trusted_name(module, name)) is not None:
            return found
        _check_not_torch(module, name)
        return super().find_class(module, name)


def open_records(file: IO[bytes]) -> Records:
    position = file.tell()
    start = file.read(START_BYTES)
    file.seek(position)
    require_kind(start, "pytorch")
    records = Archive(file) if start.startswith(b"PK") else LegacyArchive(file)
    if "constants.pkl" in records:
        raise FormatError("it is a TorchScript program, which Lamina cannot run")
    if "byteorder" in records and records.read("byteorder") != b"little":
        raise FormatError("its numbers are not little-endian, and Lamina reads no others")
    return records


def unpickle(
    storages: Storages, allowed: Mapping[str, Any] | None, parameter: type[Tensor], encoding: str = "utf-8"
) -> Any:
    pickled, names = io.BytesIO(storages.records.read("data.pkl")), _torch_names(parameter)
    unpickler = (
        _TrustingUnpickler(pickled, names, encoding)
        if allowed is None
        else _CautiousUnpickler(pickled, names, allowed, encoding)
    )
    unpickler.persistent_load = storages  # type: ignore[method-assign, assignment]
    return unpickler.load()


def read_object(
    file: IO[bytes],
    map_location: MapLocation,
    allowed: Mapping[str, Any] | None,
    parameter: type[Tensor],
    encoding: str,
) -> Any:
    """The object in a file. `allowed` has what it may build beyond the usual types; None allows everything."""
    records = open_records(file)
    loaded = unpickle(Storages(records, map_location), allowed, parameter, encoding)
    if isinstance(records, LegacyArchive):
        file.seek(records.end)  # in this format, another saved object may follow
    return loaded
