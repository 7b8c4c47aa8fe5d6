"""DLPack: sharing memory with other array libraries.

NumPy makes and frees every capsule, so no deleter is written in Python, where it could run after the interpreter has
gone. NumPy lacks bfloat16, which therefore passes through it as uint16, relabelled on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from lamina.core import dtypes, host
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dispatch import share
from lamina.core.tensor import Tensor
from lamina.functions.conversion import to
from lamina.functions.exchange import copy_of_read_only
from lamina.functions.registry import method

_HOST = (1, 0)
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
    return _HOST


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
    if input.device.is_accelerator:
        raise BufferError(f"__dlpack__: a tensor on the {input.device} device cannot be shared; use tensor.cpu()")
    if stream not in (None, -1) or (dl_device is not None and tuple(dl_device) != _HOST):
        raise BufferError(f"__dlpack__: the tensor is in host memory; got stream={stream} and dl_device={dl_device}")
    array = host.as_array(input)
    if any(stride < 0 for stride in array.strides):
        if copy is False:
            raise BufferError(f"__dlpack__: a tensor with strides {input.stride()} is exported only as a copy")
        copy = True
    if not copy:
        share(input)
    is_bfloat = input.dtype is dtypes.bfloat16
    capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(max_version=max_version, copy=copy)
    if is_bfloat:
        _opened(capsule)[0].code = _BFLOAT
    return capsule


class _Offer(NamedTuple):
    """A capsule, in the form that NumPy takes."""

    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _capsule_of(source: Any, copy: bool | None) -> Any:
    if not hasattr(source, "__dlpack__"):
        return source
    try:
        return source.__dlpack__(max_version=_VERSION, copy=False if copy is False else None)
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__()


def _imported(capsule: Any) -> tuple[host.Array, bool]:
    """The array in a capsule, and whether it is read-only. NumPy's own flag is set for every unversioned capsule."""
    description, is_read_only = _opened(capsule)
    code = description.code
    is_bfloat = (code, description.bits) == (_BFLOAT, 16)
    description.code = _UNSIGNED if is_bfloat else code
    try:
        array = np.from_dlpack(_Offer(capsule))
    except (RuntimeError, BufferError) as error:
        raise BufferError(f"from_dlpack: Lamina cannot read this tensor: {error}") from None
    finally:
        description.code = code
    return array.view(dtypes.bfloat16.numpy) if is_bfloat else array, is_read_only


def from_dlpack(ext_tensor: Any, *, device: str | Device | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of a capsule, or of any object with `__dlpack__`.

    Read-only memory is copied, with a warning. `copy=True` always copies, and `copy=False` raises rather than copy.
    """
    if isinstance(ext_tensor, Tensor):
        device = device or ext_tensor.device
    array, is_read_only = _imported(_capsule_of(ext_tensor, copy))
    if copy:
        return host.wrap_array(np.array(array), resolve(device or "cpu"), is_shared=False)
    if not is_read_only:
        return host.wrap_array(array, resolve(device or "cpu"), is_shared=True)
    if copy is False:
        raise BufferError("from_dlpack: read-only memory cannot be shared, and copy=False forbids a copy")
    return to(copy_of_read_only("from_dlpack", array), device=device)
