"""Run kernels on NumPy arrays."""

import ctypes

import ml_dtypes
import numpy as np

from lamina.kernel import ir
from lamina.kernel.jit import Kernel

TYPES = {
    np.dtype(dtype): type
    for dtype, type in {
        bool: ir.boolean,
        np.int8: ir.i8,
        np.int16: ir.i16,
        np.int32: ir.i32,
        np.int64: ir.i64,
        np.uint8: ir.u8,
        np.uint16: ir.u16,
        np.uint32: ir.u32,
        np.uint64: ir.u64,
        np.float16: ir.f16,
        ml_dtypes.bfloat16: ir.bf16,
        np.float32: ir.f32,
        np.float64: ir.f64,
    }.items()
}


def build(body, *arguments):
    """A kernel that is in no cache."""
    return Kernel(body, arguments)


def call(kernel, *arguments):
    """Call with arrays and integers. The result means something if the kernel returns an i64."""
    words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments]
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(words))(kernel.address)(*words)


def mapped(k, function, lanes, result, *types):
    out, inputs, n = k.pointer(result), [k.pointer(type) for type in types], k.argument()
    for i in k.loop(0, n, lanes):
        (out + i).store(function(*[(x + i).load(lanes) for x in inputs]))


def elementwise(function, *arrays, lanes=8, dtype=None):
    """Apply a function of kernel values to arrays of one length."""
    n = len(arrays[0])
    padded = [np.resize(x, n + -n % lanes) for x in arrays]
    out = np.empty_like(padded[0], dtype=dtype)
    call(build(mapped, function, lanes, *[TYPES[x.dtype] for x in (out, *arrays)]), out, *padded, len(out))
    return out[:n]


def assert_identical(actual, expected):
    """Equal, down to the signs of zeros. Any NaN matches any other."""
    assert actual.dtype == expected.dtype
    if TYPES[actual.dtype].kind == "float":
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))
    np.testing.assert_array_equal(actual, expected)
