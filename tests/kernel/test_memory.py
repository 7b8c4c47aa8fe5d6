import ctypes
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from kernel.running import TYPES, build, call
from ml_dtypes import bfloat16

from lamina.kernel.ir import f32, i64

LANES = 8
some_types = pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, bfloat16, np.float32, np.int64])


def fenced(values):
    """A copy that ends where memory does, so that touching anything past it crashes."""
    if sys.platform == "win32":
        return values.copy()
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    copy[:] = values
    return copy


def numbers(n, dtype):
    return (np.arange(1, n + 1) % (3 if dtype is bool else 100)).astype(dtype)


@some_types
@pytest.mark.parametrize("masks", [True, False])
def test_partial_vectors_stay_in_bounds(dtype, masks):
    def copy(k, type):
        if not masks:
            k.target = replace(k.target, masked_bits=None)
        source, whole, partial, count = k.pointer(type), k.pointer(type), k.pointer(type), k.argument()
        value = source.load(LANES, count)
        whole.store(value)
        partial.store(value, count)

    kernel = build(copy, TYPES[np.dtype(dtype)])
    for count in range(LANES + 1):
        source, whole, partial = fenced(numbers(count, dtype)), np.ones(LANES, dtype), fenced(np.zeros(count, dtype))
        call(kernel, source, whole, partial, count)
        assert partial.tolist() == source.tolist()
        assert whole.tolist() == source.tolist() + [0] * (LANES - count)


@some_types
def test_strided_vectors_stay_in_bounds(dtype):
    def copy(k, type):
        source, out, n, stride = k.pointer(type), k.pointer(type), k.argument(), k.argument()
        for i, count in k.vectors(n, LANES):
            (out + i * stride).store((source + i * stride).load(LANES, count, stride), count, stride)

    kernel = build(copy, TYPES[np.dtype(dtype)])
    for stride in (1, 4, -2):
        for n in range(1, 2 * LANES + 2):
            source = fenced(numbers((n - 1) * abs(stride) + 1, dtype))
            out, expected = fenced(np.zeros_like(source)), np.zeros_like(source)
            expected[::stride] = source[::stride]
            call(kernel, source[::stride], out[::stride], n, stride)
            assert out.tolist() == expected.tolist()


def test_a_partial_strided_load_repeats_the_last_element():
    def load(k):
        source, out = k.pointer(i64), k.pointer(i64)
        out.store(source.load(4, k.argument(), 2))

    out = np.zeros(4, np.int64)
    call(build(load), fenced(np.arange(3)), out, 2)
    assert out.tolist() == [0, 2, 2, 2]


def test_vectors_need_no_alignment_and_any_address_can_be_prefetched():
    def double(k):
        x = k.pointer(f32)
        (x + (1 << 50)).prefetch()
        x.store(x.load(16) * 2)

    x = np.zeros(65, np.uint8)[1:].view(np.float32)
    x[:] = range(16)
    call(build(double), x)
    assert x.tolist() == list(range(0, 32, 2))


def test_a_stack_array_of_many_pages():
    def last_plus_first(k):
        n, squares = k.argument(), k.array(i64, 10_000)
        for i in k.loop(n):
            squares[i] = i * i
        k.finish(squares[n - 1] + squares[1])

    assert call(build(last_plus_first), 10_000) == 9999**2 + 1


def test_atomics_report_what_was_there():
    def steps(k):
        cell, out = k.pointer(i64), k.pointer(i64)
        out[0] = cell.atomic_add(2)
        out[1] = cell.atomic_swap(10)
        out[2] = cell.atomic_replace(9, 20).to(i64)
        out[3] = cell.atomic_replace(10, 30).to(i64)
        out[4] = cell.atomic_load()

    out = np.zeros(5, np.int64)
    call(build(steps), np.array([5]), out)
    assert out.tolist() == [5, 7, 0, 1, 30]


def test_threads_lose_no_atomic_update():
    def count(k):
        cells, n = k.pointer(i64), k.argument()
        for _ in k.loop(n):
            cells.atomic_add(1)
            with k.forever():
                seen = cells[1]
                k.break_if((cells + 1).atomic_replace(seen, seen + 1))
                k.pause()

    kernel, cells = build(count), np.zeros(2, np.int64)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: call(kernel, cells, 200_000), range(4)))
    assert cells.tolist() == [800_000, 800_000]
