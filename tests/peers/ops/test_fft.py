"""Transforms, windows and short-time transforms beside PyTorch: values, dtypes, derivatives and errors."""

import inspect

import pytest
import torch
from peers.side_by_side import Scope, assert_same, compare_error, programs, tolerance_for

import lamina

KINDS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
ARGUMENTS = {
    "": ["", "n=3", "n=8, norm='ortho'", "7, 1, 'forward'", "n=1, dim=0, norm='backward'"],
    "2": ["", "s=(6, 3), norm='ortho'", "s=[-1, 6], dim=(2, 0), norm='forward'"],
    "n": ["", "s=(3, 8)", "dim=1, norm='ortho'", "s=(3, 1, 4), dim=(-1, 0, 1), norm='forward'"],
}
# What programs may use besides the usual operands: a complex cube, signals, a window and a free-form spectrum.
DEFINITIONS = {
    "zube": "t.complex(cube, cube2)",
    "wave": "cube.reshape(2, 20)",
    "zave": "t.complex(cube, cube2).reshape(2, 20)",
    "taper": "t.cat([pos, pos2])",
    "spectra": "t.complex(cube, cube2).mT",
}

VALUES = """
t.fft.fft(i)  |  t.fft.rfft(b)  |  t.fft.irfft(u8)  |  t.fft.hfft2(i)  |  t.fft.ihfftn(i)  |  t.fft.ifft(x)
t.fft.fft2(f)  |  t.fft.rfftn(f)  |  t.fft.irfft(f)  |  t.fft.hfft(t.complex(f, f * f), 7)  |  t.fft.ihfft(f)
t.fft.fft(xt)  |  t.fft.rfft2(xt)  |  t.fft.irfft(v.expand(3, 4), dim=0)  |  t.fft.fft(zube.conj()[:, ::2, 1:])
t.fft.fft(e, 3, 0)  |  t.fft.rfft(e, 3, 0)  |  t.fft.irfft(e, 3, 0)  |  t.fft.irfft(col, 1)  |  t.fft.fft(col)
t.fft.fftn(zube, dim=())  |  t.fft.fft2(x, dim=(0,))  |  t.fft.rfft2(cube, dim=(0, 1, 2))  |  t.fft.fftn(x, s=[5])
t.fft.fft(input=x, n=np.int64(5), dim=np.int64(0))  |  t.fft.rfftn(x, s=y.shape)  |  t.fft.fftn(x, 5)
t.fft.fft(x.detach(), out=t.empty(0, dtype=t.complex128, device=x.device))
o = x.detach().T * 0; t.fft.irfft(y.detach(), 4, out=o.T); o
t.fft.fft(x, axis=0)  |  t.fft.rfftn(x, axis=0)  |  t.fft.fftshift(x, axis=1)  |  t.fft.irfft2(x, (-1, -1))
r = t.fft.fft(x); r.mul_(2); r  |  r = t.fft.ihfft(x); r.mul_(2); r
t.fft.fftshift(cube)  |  t.fft.ifftshift(cube)  |  t.fft.fftshift(i, 0)  |  t.fft.ifftshift(zube, (0, -1))
t.fft.fftshift(b, dim=[1])  |  t.fft.fftshift(e)  |  t.fft.fftshift(h)  |  t.fft.fftshift(x, (1, 1))
t.fft.fftfreq(5)  |  t.fft.fftfreq(6, 0.1, dtype=t.float64)  |  t.fft.fftfreq(0)  |  t.fft.fftfreq(1)
t.fft.rfftfreq(5, d=-2)  |  t.fft.rfftfreq(6, dtype=t.float64)
t.fft.rfftfreq(4, requires_grad=True).requires_grad  |  t.fft.fftfreq(4, out=t.empty(4, dtype=t.float64))
t.fft.fftfreq(3, 0.0)  |  t.fft.rfftfreq(0)  |  t.fft.fftfreq(4, dtype=t.bfloat16)
t.hamming_window(7, True, 0.6, 0.3)  |  t.kaiser_window(8, False, 3.5)  |  t.kaiser_window(5, True, -2.0)
t.hann_window(6, dtype=t.bfloat16)  |  t.blackman_window(3, requires_grad=True).requires_grad
t.stft(wave, 8, return_complex=True)  |  wave[0].stft(8, 3, window=taper, return_complex=True)
t.stft(wave, 7, 2, 4, pos, return_complex=True)  |  t.stft(wave, 8, 5, 3, center=False, return_complex=False)
t.stft(wave, 8, window=taper, normalized=True, onesided=False, return_complex=True)
t.stft(wave, 6, pad_mode='constant', return_complex=True)  |  t.stft(wave, 6, pad_mode='replicate', return_complex=True)
t.stft(wave, 6, pad_mode='circular', return_complex=True)  |  t.stft(f, 4, window=fv, return_complex=True)
t.stft(zave, 8, window=taper)  |  t.stft(wave, 4, window=t.complex(v, w))  |  t.stft(zave, 5, return_complex=False)
t.stft(wave, 8, 2, 4, pos, center=False, align_to_window=True, return_complex=True)
t.stft(wave, 9, 3, 4, pos, center=False, align_to_window=True, return_complex=True)
t.stft(wave, 8, 2, 4, pos, center=False, align_to_window=False, return_complex=True)
t.stft(f, 4, window=pos, return_complex=True)  |  t.stft(wave, 20, center=False, return_complex=True)
t.istft(spectra, 8)  |  spectra[0].istft(8, 3, window=taper)  |  t.istft(spectra, 9, 2, 4, pos, normalized=True)
t.istft(spectra, 8, 4, window=taper, center=False)  |  t.istft(spectra, 8, length=5)  |  t.istft(spectra, 8, length=30)
t.istft(spectra, 5, 2)  |  t.istft(spectra, 5, 2, return_complex=True)  |  t.istft(spectra, 5, 2, onesided=False)
t.istft(zube, 4, 2, window=t.complex(pos, pos2), return_complex=True)  |  t.istft(t.complex(f, f), 4, window=pos)
"""

ERRORS = """
t.fft.fft(s)  |  t.fft.fft(x, dim=2)  |  t.fft.fft(x, 0)  |  t.fft.fft(x, -1)  |  t.fft.fft(x, 2.0)  |  t.fft.fft([1.0])
t.fft.fft(x, norm='unit')  |  t.fft.fft(x, norm=1)  |  t.fft.fft(x, dim=(0,))  |  t.fft.fft(x, dim=None)
t.fft.fft(h)  |  t.fft.rfft(bf)  |  t.fft.rfft(zube)  |  t.fft.ihfft(zube)  |  t.fft.rfftn(zube)  |  t.fft.irfft(col)
t.fft.fft(e, dim=0)  |  t.fft.fft2(v)  |  t.fft.fftn(x, dim=(0, -2))  |  t.fft.fftn(x, s=(2, 2, 2))
t.fft.fftn(x, s=(2,), dim=(0, 1))  |  t.fft.fft2(x, s=(2,))  |  t.fft.fftn(x, s=(0, 2))  |  t.fft.fftn(x, s=(-2, 2))
t.fft.rfftn(x, dim=())  |  t.fft.irfftn(s)  |  t.fft.fftn(x, s=(2.0, 2))  |  t.fft.fftn(x, dim=(0, 2))
t.fft.fft(x.detach(), out=y.detach())  |  t.fft.irfft(x.detach(), out=i)  |  t.fft.fft(x.detach(), out=[])
t.fft.fftshift(x, 2)  |  t.fft.fftshift(s)  |  t.fft.fftshift(x, ())  |  t.fft.fftshift([1])
t.fft.fftfreq(-1)  |  t.fft.fftfreq(4.0)  |  t.fft.fftfreq(4, dtype=t.int64)  |  t.fft.rfftfreq(4, '2')
t.fft.fftfreq(4, out=[])  |  t.fft.fftfreq(4, dtype=t.complex64)
t.hann_window(-1)  |  t.hann_window(4.0)  |  t.hamming_window(4, dtype=t.int32)  |  t.kaiser_window(-2)
t.bartlett_window(4, dtype=t.complex64)  |  t.hamming_window(4, True, '1')  |  t.kaiser_window(4, 5.0)
t.stft(wave, 8)  |  t.stft(i, 4, return_complex=True)  |  t.stft(cube, 4, return_complex=True)
t.stft(zave, 0)  |  t.stft(zave, 3)  |  t.stft(zave, 21, center=False)  |  t.stft(zave, 40)  |  t.stft(zave, 8, 0)
t.stft(zave, 8, 2, 9)  |  t.stft(zave, 8, 2, 0)  |  t.stft(zave, 8, window=pos)  |  t.stft(zave, 4, window=x)
t.stft(zave, 8, onesided=True)  |  t.stft(zave, 8, pad_mode='wrap')  |  t.stft(zave, 8, align_to_window=True)
t.stft(zave, 4, window=[1, 1, 1, 1])  |  t.stft(zave, 8.0)  |  t.stft(h, 4, return_complex=True)
t.istft(cube, 6)  |  t.istft(spectra[None], 8)  |  t.istft(spectra[:0], 8)  |  t.istft(spectra, 6)
t.istft(spectra, 8, onesided=False)  |  t.istft(spectra, 8, 5, 4)  |  t.istft(spectra, 8, 0)
t.istft(spectra, 8, return_complex=True)  |  t.istft(spectra, 8, window=pos)  |  t.istft(spectra, 8, window=taper * 0)
t.istft(spectra, 8, window=t.hann_window(8, device=x.device), center=False)  |  t.istft(spectra[..., :1], 8)
t.istft(zube, 4, window=t.complex(pos, pos2))
"""


def complete(program):
    return "".join(f"{name} = {value}; " for name, value in DEFINITIONS.items() if name in program) + program


def compare(program, device="reference", scale=0):
    """Values and dtypes agree, and so do gradients of the first and second order. Strides need not."""
    for order in (1, 2):
        ours, theirs = Scope(lamina, device), Scope(torch, device)
        results, expected = ours.run(complete(program)), theirs.run(complete(program))
        tolerance = tolerance_for(program, *expected, *theirs.leaves.values())
        tolerance = 2e-5 if getattr(expected[0], "dtype", None) == torch.complex64 else tolerance
        assert_same(results, expected, tolerance, scale=scale)
        if theirs.leaves:
            assert_same(ours.gradients(results, order), theirs.gradients(expected, order), 10 * tolerance)


def test_every_function_is_there():
    assert set(lamina.fft.__all__) == {name for name in dir(torch.fft) if "fft" in name and name[0] != "_"}


@pytest.mark.parametrize("name", ["stft", "istft"])
def test_the_parameters_are_the_same(name):
    ours = inspect.signature(getattr(lamina, name)).parameters
    assert list(ours)[1:] == list(inspect.signature(getattr(torch.Tensor, name)).parameters)[1:]


@pytest.mark.parametrize("suffix", ARGUMENTS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_transform_agrees(kind, suffix):
    for arguments in ARGUMENTS[suffix]:
        compare(f"t.fft.{kind}{suffix}({'cube' if kind in ('rfft', 'ihfft') else 'zube'}, {arguments})")


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hann", "kaiser"])
def test_a_window_agrees(name):
    for length in (0, 1, 2, 7, 8):
        compare(f"t.{name}_window({length}), t.{name}_window({length}, False)", scale=1)
        compare(f"t.{name}_window({length}, dtype=t.float64)", scale=1)


@pytest.mark.parametrize("program", programs(VALUES))
def test_a_program_agrees(program):
    compare(program)


@pytest.mark.parametrize("program", programs(ERRORS))
def test_a_mistake_raises_the_same_class(program):
    compare_error(complete(program))
