"""Steps that SciPy runs between a program's kernels."""

import threading

import numpy as np
import pytest
from support import array, assert_close, draw
from threadpoolctl import threadpool_limits

import lamina
from lamina.core.primitives import fft
from lamina.devices.cpu.runtime.threads import pool
from lamina.devices.scipy.threads import BlasThreads


def spectrum(x):
    return fft.rfft(x * 2, dims=(1,), power=0).abs() + 1


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("wrap", [lambda f, x: f, lambda f, x: lamina.compile(f), lamina.trace])
def test_a_host_step_runs_between_kernels(device, wrap):
    x, y = draw(3, 17, device=device), draw(3, 17, device=device, seed=1)
    function = wrap(spectrum, x)
    for each in (x, y):
        assert_close(function(each), np.abs(np.fft.rfft(2 * array(each))) + 1)


def test_a_host_step_reads_any_strides():
    values = array(draw(17, 6))[::-1, ::-2].T
    assert_close(fft.rfft(lamina.from_numpy(values), dims=(1,), power=0), np.fft.rfft(values))


def test_blas_is_held_to_our_threads_and_then_restored():
    libraries = BlasThreads(1).libraries
    with threadpool_limits(2, "blas"):
        before = [library.get_num_threads() for library in libraries]
        with BlasThreads(2):
            with BlasThreads(1):
                assert {library.get_num_threads() for library in libraries} <= {1}
            assert {library.get_num_threads() for library in libraries} <= {1}  # another thread may still be inside
        with pytest.raises(lamina.linalg.LinAlgError):
            lamina.linalg.inv(lamina.zeros(2, 2, dtype=lamina.complex64))
        assert [library.get_num_threads() for library in libraries] == before


def test_the_pool_shares_out_python_calls():
    together, seen = threading.Barrier(3, timeout=60), []

    def meet(item):
        together.wait()
        seen.append(item)

    pool.for_each(meet, range(9), 3)
    assert sorted(seen) == list(range(9))


@pytest.mark.parametrize("threads", [1, 3])
def test_an_error_in_a_shared_call_reaches_the_caller(threads):
    with pytest.raises(ZeroDivisionError):
        pool.for_each(lambda item: 1 / item, range(-5, 5), threads)
