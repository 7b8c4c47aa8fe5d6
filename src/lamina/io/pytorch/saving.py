"""Objects as the records of a PyTorch file: a pickle that names PyTorch's functions, and one record per storage."""

from __future__ import annotations

import copyreg
import io
import pickle
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from lamina.base.public_names import new_instance, public_name
from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.dtypes import uint8
from lamina.core.memory import numpy_views
from lamina.core.memory.storage import Storage
from lamina.core.spec import Size
from lamina.core.tensor import Tensor, alias
from lamina.io.pytorch.dtype_names import STORAGE_NAMES
from lamina.io.pytorch.version import TorchVersion


@dataclass(frozen=True)
class _Global:
    """A name of PyTorch's, to be written without being imported."""

    module: str
    name: str

    def __call__(self) -> None:
        """Pickle insists that what rebuilds an object is callable."""


@dataclass(frozen=True)
class _Record:
    """A storage, which the pickle mentions by key."""

    key: str
    storage: Storage
    dtype: DType
    device: Device


def _expressible(tensor: Tensor) -> Tensor:
    """The tensor, or a copy if PyTorch has no such view: with a negative stride, or starting between elements."""
    if min(tensor.stride(), default=0) >= 0 and not tensor._offset % tensor.element_size():
        return tensor
    return numpy_views.wrap_array(numpy_views.as_array(tensor).copy(), tensor.device, is_exposed=False)


class _Pickler(pickle._Pickler):
    """Python's own pickler, since the one in C imports every name that it writes."""

    def __init__(self, file: io.BytesIO, protocol: int, parameter: type[Tensor], buffer: type[Tensor]) -> None:
        super().__init__(file, protocol)
        self.parameter, self.buffer = parameter, buffer
        self.records: dict[tuple[Storage, Device], _Record] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, DType):
            obj = _Global("torch", obj.name)
        elif obj is Tensor:
            obj = _Global("torch", "Tensor")
        elif obj is TorchVersion:
            obj = _Global("torch.torch_version", "TorchVersion")
        elif name := public_name(obj):
            obj = _Global(*name)
        if isinstance(obj, _Global):
            self.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())  # type: ignore[attr-defined]
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def save_reduce(self, func: Any, args: Any, *rest: Any, obj: Any = None) -> None:
        if func is new_instance:  # `load` builds a class that is allowed only if the pickle itself names it
            func, args = copyreg.__newobj__, (type(obj), *args[2:])  # type: ignore[attr-defined]
        super().save_reduce(func, args, *rest, obj=obj)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, _Record):
            return None
        count = obj.storage.nbytes // obj.dtype.itemsize
        return "storage", _Global("torch", STORAGE_NAMES[obj.dtype]), obj.key, str(obj.device), count

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Size):
            return _Global("torch", "Size"), (tuple(obj),)
        if isinstance(obj, Device):
            return _Global("torch", "device"), (str(obj),)
        if isinstance(obj, Tensor) and hasattr(obj, "materialize"):  # it has no values yet
            return NotImplemented
        if isinstance(obj, self.parameter):
            name, state = ("_rebuild_parameter_with_state", [vars(obj)]) if vars(obj) else ("_rebuild_parameter", [])
            return _Global("torch._utils", name), (alias(obj), obj.requires_grad, OrderedDict(), *state)
        if not isinstance(obj, Tensor):
            return NotImplemented
        obj = obj.resolve_conj().resolve_neg()
        rebuild, arguments = self._reduce_plain(obj)
        cls = Tensor if type(obj) is self.buffer else type(obj)
        if cls is Tensor and not vars(obj):
            return rebuild, arguments
        return _Global("torch._tensor", "_rebuild_from_type_v2"), (rebuild, cls, arguments, vars(obj))

    def _reduce_plain(self, tensor: Tensor) -> tuple[_Global, tuple[Any, ...]]:
        if tensor.is_meta:
            layout = tensor.dtype, tuple(tensor.shape), tuple(map(abs, tensor.stride()))
            return _Global("torch._utils", "_rebuild_meta_tensor_no_storage"), (*layout, tensor.requires_grad)
        view = _expressible(tensor)
        record = self._record_of(view)
        hooks: OrderedDict[int, Any] = OrderedDict()
        arguments = record, view.storage_offset(), tuple(view.shape), view.stride(), tensor.requires_grad, hooks
        if record.dtype is view.dtype:
            return _Global("torch._utils", "_rebuild_tensor_v2"), arguments
        return _Global("torch._utils", "_rebuild_tensor_v3"), (*arguments, view.dtype)

    def _record_of(self, tensor: Tensor) -> _Record:
        storage, device = tensor._storage, tensor.device
        dtype = uint8 if storage.nbytes % tensor.element_size() else tensor.dtype
        return self.records.setdefault((storage, device), _Record(str(len(self.records)), storage, dtype, device))


def records_of(obj: object, protocol: int, parameter: type[Tensor], buffer: type[Tensor]) -> dict[str, Any]:
    """The bytes to write, by name. A `parameter` is saved as PyTorch's `Parameter`, and a `buffer` as a tensor."""
    pickled = io.BytesIO()
    pickler = _Pickler(pickled, protocol, parameter, buffer)
    pickler.dump(obj)
    storages = {f"data/{record.key}": record.storage.bytes() for record in pickler.records.values()}
    return {"data.pkl": pickled.getvalue(), "byteorder": b"little", **storages, "version": b"3\n"}
