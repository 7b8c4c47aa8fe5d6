"""Random operands in random layouts, and holding a device against `reference` on them."""

import ctypes
import mmap
import sys

import numpy as np
from support import TOLERANCES, array, largest

import lamina
from lamina.core import dtypes
from lamina.core.errors import LackedDType
from lamina.core.memory import numpy_views

DTYPES = list(dtypes.DTYPES.values())
REAL = [dtype for dtype in DTYPES if not dtype.is_complex]
FLOATS = [dtype for dtype in DTYPES if dtype.is_floating_point]
RAGGED = [1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65]

# The device that is tested. The tests in tests/gpu change it.
tested = lamina.device("cpu")

_mprotect = None if sys.platform == "win32" else ctypes.CDLL(None).mprotect


def rounds(count):
    """An emulated GPU compiles each new kernel slowly, so it gets fewer calls."""
    return range(-(-count // 3) if tested.is_accelerator and tested.accelerator.is_software else count)


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_shape(rng, rank=None, limit=4000, empty=0.05):
    rank = rng.integers(5) if rank is None else rank
    while True:
        shape = tuple(0 if rng.random() < empty else pick(rng, RAGGED) for _ in range(rank))
        if np.prod([size or 1 for size in shape]) <= limit:
            return shape


def broadcastable(rng, shape):
    """Mostly `shape`, and sometimes one that broadcasts to it."""
    if rng.random() < 0.6:
        return shape
    return tuple(size if rng.random() < 0.6 else 1 for size in shape[rng.integers(len(shape) + 1) :])


def values(rng, shape, dtype, special=0.0):
    """Values of order one, with a share of `special` ones: zeros, extremes, infinities and NaN."""
    if not tested.has(dtype):
        dtype = lamina.complex64 if dtype.is_complex else lamina.float32
    if dtype.is_complex:
        return np.asarray(rng.standard_normal(shape) + 1j * rng.standard_normal(shape), dtype.numpy)
    if dtype is lamina.bool:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.is_floating_point:
        plain, odd = rng.standard_normal(shape), [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.0, np.inf, -np.inf, np.nan]
    else:
        limits = np.iinfo(dtype.numpy)
        plain, odd = rng.integers(max(limits.min, -9), 10, shape), [0, 1, -1, limits.min, limits.max]
    return np.where(rng.random(shape) < special, rng.choice(odd, shape), plain).astype(dtype.numpy)


def fenced(nbytes, at_end):
    """Bytes that end just before a protected page, or start just after one."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (nbytes // page + 3) * page), np.uint8)
    for fence in (0, len(memory) - page) if _mprotect else ():
        assert _mprotect(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page), 0) == 0
    return memory[-page - nbytes : -page] if at_end else memory[page : page + nbytes]


def laid_out(rng, x, writable=False):
    """A copy in fenced memory: dense, or permuted, strided, reversed and padded. Unless `writable`, it may repeat."""
    is_dense = rng.random() < 0.4
    order = np.arange(x.ndim) if is_dense or rng.random() < 0.5 else rng.permutation(x.ndim)
    strides, extent = [0] * x.ndim, 1
    for dim in reversed(order):
        step = 1 if is_dense else pick(rng, [1, 1, 1, 1, 1, 1, 2, 3, -1, 1 if writable else 0])
        strides[dim] = step * extent * x.itemsize
        extent = extent * max(abs(step) * x.shape[dim], 1) + (not is_dense and rng.random() < 0.3)
    reaches = [max(size - 1, 0) * stride for size, stride in zip(x.shape, strides)]
    memory = fenced(sum(map(abs, reaches)) + x.itemsize, at_end=rng.random() < 0.7)
    copy = np.ndarray(x.shape, x.dtype, memory, -sum(reach for reach in reaches if reach < 0), strides)
    copy[...] = x
    return copy


def on(device, x):
    return numpy_views.wrap_array(x, lamina.device(device), is_exposed=True) if isinstance(x, np.ndarray) else x


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def assert_agrees(actual, expected, slack, described, terms=0):
    """Floats may differ by rounding, in proportion to the element or, with `slack`, to the largest element.

    That may be what is left of a sum that cancels, so `terms` gives the size of the operands.
    """
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), described
    got, want = array(actual), array(expected)
    if not actual.dtype.is_differentiable:
        return np.testing.assert_array_equal(got, want, described)
    tolerance = TOLERANCES.get(actual.dtype, 1e-12)
    scale = slack * largest(want, terms) if slack else 1e-3 * min(largest(want), 1)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=described)


def compare(rng, function, *operands, slack=0, takes_out=True, **params):
    """`function` gives the same results, or the same error, on both devices: into new tensors or into `out=`.

    On `cpu` it runs with one thread and with three, and the bits must be the same. Returns the results as arrays.
    """
    operands = [laid_out(rng, x) if isinstance(x, np.ndarray) else x for x in operands]
    layouts = [(str(x.dtype), x.shape, x.strides) if isinstance(x, np.ndarray) else x for x in operands]
    described = f"{function} of {layouts} with {params}"

    def run(device, **out):
        try:
            results = as_list(function(*[on(device, x) for x in operands], **params, **out))
            lamina.device(device).synchronize()
            return results
        except (RuntimeError, IndexError) as error:
            return type(error)

    expected, runs, threads = run("reference"), [], lamina.get_num_threads()
    if isinstance(expected, type):
        assert run(tested) is expected, described
        return None
    if not all(tested.has(x.dtype) for x in expected):
        assert run(tested) is LackedDType, described
        return None
    seed = rng.integers(1 << 32) if takes_out and rng.random() < 0.4 else None
    try:
        for count in (1,) if tested.is_accelerator else (1, 3):
            lamina.set_num_threads(count)
            runs.append(run(tested) if seed is None else run(tested, out=_destinations(seed, expected)))
            assert not isinstance(runs[-1], type), f"{runs[-1]} from {described}"
    finally:
        lamina.set_num_threads(threads)
    terms = min(1, max([largest(x) for x in operands if isinstance(x, np.ndarray)], default=0))
    for alone, shared, wanted in zip(runs[0], runs[-1], expected, strict=True):
        assert_agrees(alone, wanted, slack, f"{described} into strides {alone.stride()}", terms)
        np.testing.assert_array_equal(array(alone), array(shared), f"threads changed {described}")
    return [numpy_views.as_array(x) for x in expected]


def _destinations(seed, results):
    rng = np.random.default_rng(seed)
    tensors = [on(tested, laid_out(rng, np.ones(x.shape, x.dtype.numpy), writable=True)) for x in results]
    return tensors if len(tensors) > 1 else tensors[0]
