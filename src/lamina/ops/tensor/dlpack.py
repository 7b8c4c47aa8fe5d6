"""DLPack: sharing memory with other array libraries.

NumPy makes and frees every capsule, so no deleter is written in Python, where it could run after the interpreter has
gone. NumPy lacks bfloat16, which therefore passes through it as uint16, relabelled on the way. A GPU's memory
passes through it likewise, labelled as the host's, in an array that nothing ever reads.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from lamina.core import dtypes, layout
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.memory import numpy_views
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, allocate, make_tensor
from lamina.ops.array.conversion import to
from lamina.ops.registry import method
from lamina.ops.tensor.numpy_interop import copy_of_read_only

_HOST, _CUDA = (1, 0), (2, 0)
# DLPack's numbers for the stream that Lamina uses, and for no waiting at all.
_LEGACY_STREAM, _NO_STREAM = 1, -1
_VERSION = (1, 0)
_UNSIGNED, _BFLOAT = 1, 4
_READ_ONLY = 1

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Description(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("description", _Description),
    )


def _opened(capsule: Any) -> tuple[_Description, bool]:
    """The description inside a capsule, and whether its memory is read-only."""
    if _is_named(capsule, b"dltensor"):
        return _Description.from_address(_pointer_in(capsule, b"dltensor")), False
    if not _is_named(capsule, b"dltensor_versioned"):
        raise RuntimeError(
            f"from_dlpack: expected an object with __dlpack__, or a DLPack capsule that has not been used, "
            f"got {type(capsule).__name__}"
        )
    managed = _Versioned.from_address(_pointer_in(capsule, b"dltensor_versioned"))
    if managed.major != _VERSION[0]:
        raise BufferError(f"from_dlpack: the capsule is of DLPack {managed.major}, and Lamina reads {_VERSION[0]}")
    return managed.description, bool(managed.flags & _READ_ONLY)


@method
def __dlpack_device__(input: Tensor) -> tuple[int, int]:
    return _CUDA if input.device.type == "cuda" else _HOST


def _capsule(array: numpy_views.Array, place: tuple[int, int], **options: Any) -> Any:
    is_bfloat = array.dtype == dtypes.bfloat16.numpy
    capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(**options)
    description, _ = _opened(capsule)
    description.code = _BFLOAT if is_bfloat else description.code
    description.device_type, description.device_id = place
    return capsule


def _cuda() -> Any:
    return resolve("cuda").backend


def _from_cuda(input: Tensor, stream: Any, copy: bool | None) -> numpy_views.Array:
    """The memory, once `stream` is sure to wait for its values."""
    if not (stream is None or (type(stream) is int and (stream > 0 or stream == _NO_STREAM))):
        raise BufferError(f"__dlpack__: stream must be None, -1, 1, 2 or a CUDA stream's address, got {stream!r}")
    array = numpy_views.shared_array(input.clone().contiguous() if copy else input)
    _cuda().hand_over(None if stream == _NO_STREAM else stream)
    return array


@method
def __dlpack__(
    input: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A capsule on the tensor's memory. Negative strides, on which some consumers abort, are copied away."""
    if input.requires_grad:
        raise BufferError("__dlpack__: the tensor requires grad; use tensor.detach()")
    place = __dlpack_device__(input)
    if input.device.is_accelerator and place != _CUDA:
        raise BufferError(f"__dlpack__: a tensor on the {input.device} device cannot be shared; use tensor.cpu()")
    wanted = place if dl_device is None else tuple(dl_device)
    if (place, wanted) == (_CUDA, _HOST) and copy is not False:
        return __dlpack__(to(input, device="cpu"), max_version=max_version)
    if wanted != place or (place == _HOST and stream not in (None, _NO_STREAM)):
        where = "in host memory" if place == _HOST else "on cuda"
        raise BufferError(f"__dlpack__: the tensor is {where}; got stream={stream} and dl_device={dl_device}")
    if input.numel() and any(stride < 0 for stride in input.stride()):
        if copy is False:
            raise BufferError(f"__dlpack__: a tensor with strides {input.stride()} is exported only as a copy")
        copy = True
    if place == _CUDA:
        return _capsule(_from_cuda(input, stream, copy), place, max_version=max_version)
    array = numpy_views.as_array(input) if copy else numpy_views.shared_array(input)
    return _capsule(array, place, max_version=max_version, copy=copy)


class _Offer(NamedTuple):
    """A capsule, in the form that NumPy takes."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _capsule_of(source: Any, copy: bool | None) -> Any:
    if not hasattr(source, "__dlpack__"):
        return source
    is_cuda = hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] == _CUDA[0]
    ordering = {"stream": _LEGACY_STREAM} if is_cuda else {}
    try:
        return source.__dlpack__(**ordering, max_version=_VERSION, copy=False if copy is False else None)
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__(**ordering)


def _imported(capsule: Any) -> tuple[numpy_views.Array, bool, bool]:
    """The array in a capsule, whether it is read-only, and whether it is on cuda.

    NumPy's own flag is set for every unversioned capsule.
    """
    description, is_read_only = _opened(capsule)
    code, device_type = description.code, description.device_type
    if (is_cuda := device_type == _CUDA[0]) and description.device_id:
        raise BufferError(f"from_dlpack: the tensor is on cuda:{description.device_id}, and Lamina drives cuda:0 alone")
    if is_cuda:
        _cuda()  # or raise, while the capsule is still unused
        description.device_type = _HOST[0]
    is_bfloat = (code, description.bits) == (_BFLOAT, 16)
    description.code = _UNSIGNED if is_bfloat else code
    try:
        array = np.from_dlpack(_Offer(capsule))
    except (RuntimeError, BufferError) as error:
        raise BufferError(f"from_dlpack: Lamina cannot read this tensor: {error}") from None
    finally:
        description.code, description.device_type = code, device_type
    return array.view(dtypes.bfloat16.numpy) if is_bfloat else array, is_read_only, is_cuda


def _on_cuda(array: numpy_views.Array) -> Tensor:
    dtype, device, address = dtypes.from_numpy(array.dtype), resolve("cuda"), array.__array_interface__["data"][0]
    if not array.size:
        return allocate(intern(dtype, device, array.shape))
    if address % dtype.itemsize:
        raise BufferError(f"from_dlpack: the address {address:#x} is not aligned for {dtype.name}")
    strides = tuple([stride // dtype.itemsize for stride in array.strides])
    low, high = (bound * dtype.itemsize for bound in layout.span(array.shape, strides))
    storage = _cuda().borrow(address + low, high - low, array)
    return make_tensor(storage, -low, intern(dtype, device, array.shape, strides))


def from_dlpack(ext_tensor: Any, *, device: str | Device | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of a capsule, or of any object with `__dlpack__`.

    Read-only memory is copied, with a warning. `copy=True` always copies, and `copy=False` raises rather than copy.
    """
    if isinstance(ext_tensor, Tensor):
        device = device or ext_tensor.device
    array, is_read_only, is_cuda = _imported(_capsule_of(ext_tensor, copy))
    if copy is False and device is not None:
        wanted = resolve(device)
        if wanted.type != "cuda" if is_cuda else wanted.is_accelerator:
            raise BufferError(f"from_dlpack: the memory is not on {wanted}, and copy=False forbids a copy")
    if copy is False and is_read_only:
        raise BufferError("from_dlpack: read-only memory cannot be shared, and copy=False forbids a copy")
    if is_cuda:
        return to(_on_cuda(array), device=device, copy=bool(copy) or is_read_only)
    if copy:
        return numpy_views.wrap_array(np.array(array), resolve(device or "cpu"), is_exposed=False)
    if not is_read_only:
        return numpy_views.wrap_array(array, resolve(device or "cpu"), is_exposed=True)
    return to(copy_of_read_only("from_dlpack", array), device=device)
