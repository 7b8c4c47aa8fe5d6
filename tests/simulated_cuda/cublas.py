"""cuBLAS's products in NumPy, from the definitions in its manual: column-major, with its checks of the arguments."""

import ctypes
from types import SimpleNamespace

import ml_dtypes
import numpy as np
from cuda.bindings.runtime import cudaDataType

# As `cublas_api.h` declares them: a pointer or a 64-bit integer is P, and an int or an enum is i.
_SIGNATURES = {
    "cublasGetProperty": "iP",
    "cublasCreate_v2": "P",
    "cublasSetMathMode": "Pi",
    "cublasSetStream_v2": "PP",
    "cublasSetWorkspace_v2": "PPP",
    "cublasGemmEx": "P iiiii P Pii Pii P Pii ii",
    "cublasGemmStridedBatchedEx": "P iiiii P PiiP PiiP P PiiP i ii",
}
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
# For each type of the matrices: its dtype, that of alpha and beta, and the compute types that sum in 32 bits or more.
_TYPES = {
    cudaDataType.CUDA_R_16F: (np.float16, np.float32, [COMPUTE_32F]),
    cudaDataType.CUDA_R_16BF: (ml_dtypes.bfloat16, np.float32, [COMPUTE_32F]),
    cudaDataType.CUDA_R_32F: (np.float32, np.float32, [COMPUTE_32F, COMPUTE_32F_FAST_TF32]),
    cudaDataType.CUDA_C_32F: (np.complex64, np.complex64, [COMPUTE_32F, COMPUTE_32F_FAST_TF32]),
    cudaDataType.CUDA_R_64F: (np.float64, np.float64, [COMPUTE_64F]),
    cudaDataType.CUDA_C_64F: (np.complex128, np.complex128, [COMPUTE_64F]),
}
_HANDLE = 0x7F00_0000_1000


class Cublas:
    def __init__(self, driver):
        self._driver, self._stream, self._workspace = driver, 0, None
        # The compute type of each product that has run.
        self.computed = []
        self.version = (13, 1, 0)

    def library(self):
        """Like a `CDLL`, its functions do not know their arguments' types."""
        functions = {}
        for name, letters in _SIGNATURES.items():
            types = [ctypes.c_int64 if letter == "P" else ctypes.c_int for letter in letters.replace(" ", "")]
            functions[name] = ctypes.CFUNCTYPE(ctypes.c_int)(self._driver.c_function(getattr(self, name), types))

        def cublasGetStatusString(status):
            return b"the simulated cuBLAS refuses"

        return SimpleNamespace(**functions, cublasGetStatusString=cublasGetStatusString)

    def cublasGetProperty(self, kind, value):
        ctypes.c_int.from_address(value).value = self.version[kind]

    def cublasCreate_v2(self, handle):
        ctypes.c_void_p.from_address(handle).value = _HANDLE

    def cublasSetMathMode(self, handle, mode):
        assert (handle, mode) == (_HANDLE, 16)

    def cublasSetStream_v2(self, handle, stream):
        self._stream, self._workspace = stream, None

    def cublasSetWorkspace_v2(self, handle, workspace, nbytes):
        assert workspace % 256 == 0
        self._driver.check(workspace, nbytes)
        self._workspace = workspace

    def _matrices(self, batches, rows, columns, is_transposed, dtype, address, leading, stride):
        rows, columns = (columns, rows) if is_transposed else (rows, columns)
        size = np.dtype(dtype).itemsize
        nbytes = ((batches - 1) * stride + (columns - 1) * leading + rows) * size
        assert leading >= max(rows, 1) and stride >= 0 and address % size == 0
        self._driver.check(address, nbytes)
        memory = (ctypes.c_char * nbytes).from_address(address)
        stored = np.ndarray((batches, rows, columns), dtype, memory, 0, (stride * size, size, leading * size))
        return stored.mT if is_transposed else stored

    def cublasGemmEx(self, *x):
        self.cublasGemmStridedBatchedEx(*x[:10], 0, *x[10:13], 0, *x[13:17], 0, 1, *x[17:])

    def cublasGemmStridedBatchedEx(self, handle, transa, transb, m, n, k, alpha, *rest):
        a, b, beta, c, (batches, compute, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        dtype, scalar, computes = _TYPES[cudaDataType(a[1])]
        assert handle == _HANDLE and {transa, transb} <= {0, 1} and algorithm == -1
        result_dtype = _TYPES[cudaDataType(c[1])][0]
        assert a[1] == b[1] and result_dtype in (dtype, scalar) and compute in computes
        assert self._workspace is not None, "cuBLAS would allocate, which a child graph may not"
        assert [np.frombuffer(ctypes.string_at(x, np.dtype(scalar).itemsize), scalar)[0] for x in (alpha, beta)] == [
            1,
            0,
        ]

        def run():
            left, right, result = (
                self._matrices(batches, *sizes, x[0], *x[2:])
                for x, sizes in (
                    (a, (m, k, transa, dtype)),
                    (b, (k, n, transb, dtype)),
                    (c, (m, n, False, result_dtype)),
                )
            )
            assert not np.shares_memory(result, left) and not np.shares_memory(result, right)
            with np.errstate(all="ignore"):
                result[...] = left.astype(scalar) @ right.astype(scalar)
            self.computed.append(compute)

        self._driver.queue(self._stream, run)
