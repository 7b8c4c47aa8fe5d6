"""cuBLAS, called through `ctypes`: NVIDIA's bindings cover the driver alone. The numbers are `cublas_api.h`'s."""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

from cuda.pathfinder import load_nvidia_dynamic_lib

from lamina.base.extras import how_to_install
from lamina.core import dtypes, precision
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DeviceError, OutOfMemoryError
from lamina.devices.gpu.runtime.arguments import GpuKernel

# What NVIDIA recommends for Hopper, and more than enough for older GPUs.
WORKSPACE_BYTES = 32 << 20

DATA_TYPES = {
    dtypes.float32: 0,
    dtypes.float64: 1,
    dtypes.float16: 2,
    dtypes.complex64: 4,
    dtypes.complex128: 5,
    dtypes.bfloat16: 14,
}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_GEMM_DEFAULT = -1
# Without it, the parts of a split sum may be added in 16 bits.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_NOT_INITIALIZED, _ALLOC_FAILED = 1, 3

_SIZES = c_void_p, c_int, c_int, c_int, c_int, c_int  # the handle, two transpositions, m, n and k
_MATRIX = c_void_p, c_int, c_int  # an address, a data type and a leading dimension
_BATCH = *_MATRIX, c_longlong
PROTOTYPES = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmEx": (*_SIZES, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int),
    "cublasGemmStridedBatchedEx": (*_SIZES, c_void_p, *_BATCH, *_BATCH, c_void_p, *_BATCH, c_int, c_int, c_int),
}

# One and then zeros: alpha is the first pair and beta the second, for real and complex products alike.
_SINGLES, _DOUBLES = (ctypes.c_float * 4)(1), (ctypes.c_double * 4)(1)


class Matrices(NamedTuple):
    """Column-major matrices `stride` elements apart, whose columns are `leading` apart; or their transposes."""

    is_transposed: bool
    leading: int
    stride: int


class Gemm(GpuKernel):
    """C = A B for each of `batches`, where A is m × k and B is k × n. It is launched with the three addresses."""

    def __init__(
        self, dtype: DType, result: DType, batches: int, sizes: tuple[int, int, int], operands: list[Matrices]
    ) -> None:
        self.name, self.dtype, self.batches, self.sizes, self.operands = "cublas", dtype, batches, sizes, operands
        self.result = result

    def __str__(self) -> str:
        return f"cuBLAS: {self.batches} of (m, n, k) = {self.sizes} in {self.dtype.name}, on {self.operands}"


def load() -> Any:
    try:
        found = load_nvidia_dynamic_lib("cublas")
        return ctypes.CDLL(found.abs_path or "cublas", handle=found._handle_uint)
    except (RuntimeError, OSError) as error:
        raise DeviceError(f"large products on cuda need cuBLAS, which comes with {how_to_install('cuda')}") from error


class Cublas:
    """A handle. Its callers hold the context and its lock."""

    def __init__(self, workspace: int, has_tf32: bool) -> None:
        self._library, self._workspace, self._has_tf32 = load(), workspace, has_tf32
        for name, types in PROTOTYPES.items():
            getattr(self._library, name).argtypes = types
        self._library.cublasGetStatusString.restype = ctypes.c_char_p
        self._handle, self._stream = c_void_p(), 0
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetMathMode", self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def _call(self, name: str, *arguments: Any) -> None:
        if not (status := getattr(self._library, name)(*arguments)):
            return
        message = f"cuda: {name} failed: {self._library.cublasGetStatusString(status).decode()}"
        if status == _NOT_INITIALIZED:
            message += (
                ". Either the GPU's memory is full, or this cuBLAS is too new for the driver or the GPU: "
                "before driver 580, and on Volta, install nvidia-cublas-cu12 in place of nvidia-cublas"
            )
        raise (OutOfMemoryError if status == _ALLOC_FAILED else DeviceError)(message)

    def _use(self, stream: int) -> None:
        """Setting the stream resets the workspace, and with its own cuBLAS would allocate inside a graph."""
        self._stream = 0
        self._call("cublasSetStream_v2", self._handle, stream)
        self._call("cublasSetWorkspace_v2", self._handle, self._workspace, WORKSPACE_BYTES)
        self._stream = stream

    def multiply(self, gemm: Gemm, addresses: list[int], stream: int) -> None:
        if stream != self._stream:
            self._use(stream)
        dtype, types = gemm.dtype, [DATA_TYPES[x] for x in (gemm.dtype, gemm.dtype, gemm.result)]
        if dtype in (dtypes.float64, dtypes.complex128):
            compute, one, zero = _COMPUTE_64F, ctypes.addressof(_DOUBLES), ctypes.addressof(_DOUBLES) + 16
        else:
            is_fast = dtype.itemsize > 2 and self._has_tf32 and precision.matmul.allow_tf32
            compute = _COMPUTE_32F_FAST_TF32 if is_fast else _COMPUTE_32F
            one, zero = ctypes.addressof(_SINGLES), ctypes.addressof(_SINGLES) + 8
        head = self._handle, gemm.operands[0].is_transposed, gemm.operands[1].is_transposed, *gemm.sizes
        a, b, c = [(address, type, x.leading, x.stride) for address, type, x in zip(addresses, types, gemm.operands)]
        if gemm.batches == 1:
            self._call("cublasGemmEx", *head, one, *a[:3], *b[:3], zero, *c[:3], compute, _GEMM_DEFAULT)
        else:
            self._call("cublasGemmStridedBatchedEx", *head, one, *a, *b, zero, *c, gemm.batches, compute, _GEMM_DEFAULT)
