"""The FFT's kernels, held against SciPy on `reference`."""

import numpy as np
import pytest
from devices.comparing import compare, values

import lamina
from lamina.core.primitives import fft

# Every radix; lanes that are partly filled; and lengths that are folded, with odd and even sides.
SHAPES = [(1,), (2,), (3, 6), (9, 28), (17, 22, 26), (12, 10), (260,), (2, 1200), (729,), (1 << 15,), (37, 11, 4)]


@pytest.mark.parametrize("dtype", [lamina.float32, lamina.float64], ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_transforms_in_any_layout(shape, dtype):
    rng, wide = np.random.default_rng(len(shape)), lamina.promote_types(dtype, lamina.complex64)
    for dims in {(len(shape) - 1,), tuple(range(len(shape)))[-2:]}:
        options = {"dims": dims, "power": 0.5, "slack": 1}
        compare(rng, fft.fft, values(rng, shape, wide), is_inverse=True, **options)
        compare(rng, fft.fft, values(rng, shape, dtype), is_inverse=False, **options)
        compare(rng, fft.rfft, values(rng, shape, dtype), **options)
        compare(rng, fft.irfft, values(rng, (*shape[:-1], shape[-1] // 2 + 1), wide), length=shape[-1], **options)


def test_a_signal_does_not_spoil_its_neighbours():
    x = lamina.ones(9, 16)
    x[4, 3] = float("nan")
    assert lamina.fft.rfft(x).isnan().any(1).tolist() == [n == 4 for n in range(9)]


@pytest.mark.parametrize("n", [24, 1000, 4096])
def test_the_ends_of_a_real_spectrum_are_real(n):
    with lamina.profile() as profile:
        spectrum = lamina.fft.rfft(lamina.rand(n))
    assert "scipy" not in str(profile)
    assert spectrum[[0, -1]].imag.tolist() == [0, 0]
