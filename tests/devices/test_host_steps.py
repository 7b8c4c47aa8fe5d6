"""Steps that SciPy runs between a program's kernels."""

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina.core.primitives import fourier


def spectrum(x):
    return fourier.rfft(x * 2, dims=(1,), power=0).abs() + 1


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("wrap", [lambda f, x: f, lambda f, x: lamina.compile(f), lamina.trace])
def test_a_host_step_runs_between_kernels(device, wrap):
    x, y = draw(3, 8, device=device), draw(3, 8, device=device, seed=1)
    function = wrap(spectrum, x)
    for each in (x, y):
        assert_close(function(each), np.abs(np.fft.rfft(2 * array(each))) + 1)


def test_a_host_step_reads_any_strides():
    values = array(draw(4, 6))[::-1, ::-2].T
    assert_close(fourier.rfft(lamina.from_numpy(values), dims=(1,), power=0), np.fft.rfft(values))
