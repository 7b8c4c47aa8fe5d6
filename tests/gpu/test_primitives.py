"""The tests that hold `cpu` against `reference`, with a GPU in its place."""

import pytest
from devices.comparing import compare, pick, values
from devices.test_packed import *  # noqa: F403
from devices.test_primitives import *  # noqa: F403

import lamina
from lamina.core.primitives import fft


@pytest.mark.parametrize("shape", [(1,), (3, 64), (30, 7), (2, 1, 97), (5, 12, 2)], ids=str)
def test_fourier_transforms(rng, shape):
    dims, power = tuple(range(len(shape)))[-2:], pick(rng, [0, 0.5, 1])
    x, z = (values(rng, shape, dtype) for dtype in (lamina.float32, lamina.complex64))
    compare(rng, fft.fft, pick(rng, [x, z]), dims=dims, is_inverse=len(shape) == 2, power=power, slack=1)
    (half,) = compare(rng, fft.rfft, x, dims=dims, power=power, slack=1)
    compare(rng, fft.irfft, z[..., : half.shape[-1]], dims=dims, length=shape[-1], power=power, slack=1)


def test_short_time_transforms(device):
    x, window = lamina.randn(200, device=device), lamina.hann_window(16, device=device)
    spectrum = lamina.stft(x, 16, window=window, return_complex=True)
    assert lamina.allclose(lamina.istft(spectrum, 16, window=window), x, atol=1e-5)
    with pytest.raises(ZeroDivisionError, match="every window is zero"):
        lamina.istft(spectrum, 16, 16, window=window).tolist()
