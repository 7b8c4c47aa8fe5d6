"""The `cuda` device: the shared GPU schedules, printed as PTX and run through NVIDIA's driver, with cuBLAS."""

from __future__ import annotations

import ctypes
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

from lamina.base.extras import how_to_install
from lamina.core.errors import DeviceError

if TYPE_CHECKING:
    from lamina.devices.cuda.backend import CudaBackend


def has_bindings() -> bool:
    top = find_spec("cuda")  # looking inside it imports it, and it could be the user's own cuda.py
    return bool(top and top.submodule_search_locations and find_spec("cuda.bindings"))


def has_driver() -> bool:
    """It is asked before the bindings are imported, which is slow."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def open_backend() -> CudaBackend:
    needs = {
        "an NVIDIA GPU with its driver (version 580 or later, from nvidia.com/drivers)": has_driver(),
        f"NVIDIA's Python packages, from {how_to_install('cuda')}": has_bindings(),
    }
    if missing := [need for need, is_met in needs.items() if not is_met]:
        raise DeviceError(f"the cuda device needs {' and '.join(missing)}")
    from lamina.devices.cuda.backend import CudaBackend
    from lamina.devices.cuda.context import Context
    from lamina.devices.cuda.driver import CudaDriver

    return CudaBackend(CudaDriver(Context()))
