"""Whether the installed cuBLAS can run on this driver and GPU. Asking for its version needs neither."""

from __future__ import annotations

import ctypes

from lamina.core.errors import DeviceError
from lamina.devices.cuda import cublas
from lamina.devices.cuda.context import Context

# CUDA 13 has no code for GPUs before Turing.
_OLDEST_CAPABILITY_OF_13 = (7, 5)
_REMEDY = "install nvidia-cublas-cu12 in place of nvidia-cublas"


def fitting_cublas(context: Context) -> str:
    """Its version, or a `DeviceError` that says why it cannot be used."""
    library, numbers = cublas.load(), [ctypes.c_int() for _ in range(3)]
    library.cublasGetProperty.argtypes = ctypes.c_int, ctypes.c_void_p
    for kind, number in enumerate(numbers):  # major, minor and patch
        if status := library.cublasGetProperty(kind, ctypes.byref(number)):
            raise DeviceError(f"cuBLAS does not tell its version (status {status}); install it again")
    major, version = numbers[0].value, ".".join([str(number.value) for number in numbers])
    if major > context.version[0]:
        raise DeviceError(
            f"cuBLAS {version} needs a driver for CUDA {major}, and this one is for CUDA "
            f"{context.version[0]}.{context.version[1]}; update the driver, or {_REMEDY}"
        )
    if major >= 13 and context.properties[1:3] < _OLDEST_CAPABILITY_OF_13:
        raise DeviceError(f"cuBLAS {version} does not run on a {context.properties.name}; {_REMEDY}")
    return version
