"""Fourier transforms against their definitions, their derivatives in every mode, and their errors."""

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import fft
from lamina.autograd import gradcheck, gradgradcheck

KINDS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


def signal_for(kind, *shape, **options):
    return draw(*shape, dtype=lamina.float64 if kind in ("rfft", "ihfft") else lamina.complex128, **options)


def by_definition(kind, x, n):
    """The orthonormal transform along the last dimension, as a sum."""
    sign = 1 if kind[0] == "i" else -1
    waves = np.exp(sign * 2j * np.pi * np.outer(np.arange(n), np.arange(n)) / n) / np.sqrt(n)
    x = np.pad(x, [(0, 0), (0, n)])[:, :n]
    if kind in ("irfft", "hfft"):
        whole = np.where(np.arange(n) <= n // 2, x, x[:, -np.arange(n)].conj())
        return (whole @ waves).real
    return (x @ waves)[:, : n // 2 + 1 if kind in ("rfft", "ihfft") else n]


@pytest.mark.parametrize("n", [1, 2, 5, 6, 13])
@pytest.mark.parametrize("kind", KINDS)
def test_a_transform_is_its_sum(kind, n):
    x, transform = signal_for(kind, 2, 6), getattr(fft, kind)
    expected = by_definition(kind, array(x), n)
    forward, backward = (n**0.5, n**-0.5) if kind[0] == "i" else (n**-0.5, n**0.5)
    for norm, scale in {"ortho": 1, "forward": forward, "backward": backward, None: backward}.items():
        assert_close(transform(x, n, norm=norm), expected * scale)
    assert_close(transform(x.T, n, 0, "ortho"), expected.T)


@pytest.mark.parametrize("kind", KINDS)
def test_several_dimensions_are_one_after_another(kind):
    x, last = signal_for(kind, 3, 4, 5), getattr(fft, kind)
    other = fft.ifft if kind[0] == "i" else fft.fft
    expected = last(other(x, 6, 2), 4, 0) if kind in ("irfft", "hfft") else other(last(x, 4, 0), 6, 2)
    for suffix in "2n":
        assert_close(getattr(fft, kind + suffix)(x, (6, 4), (2, 0)), expected)


@pytest.mark.parametrize(
    ("dtype", "spectrum", "real"),
    [
        (lamina.int64, lamina.complex64, lamina.float32),
        (lamina.float32, lamina.complex64, lamina.float32),
        (lamina.float64, lamina.complex128, lamina.float64),
    ],
)
def test_precision_is_kept(dtype, spectrum, real):
    x = draw(6, dtype=dtype)
    assert (fft.fft(x).dtype, fft.rfft(x).dtype, fft.irfft(x).dtype) == (spectrum, spectrum, real)
    assert_close(fft.irfft(fft.rfft(x)), x)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0, 4), (0, 0, 4)])
def test_an_empty_batch_gives_an_empty_result(device, shape):
    x = lamina.zeros(shape, device=device)
    assert [each(x).shape for each in (fft.fft, fft.rfft, fft.irfft)] == [(*shape[:-1], n) for n in (4, 3, 6)]


def test_shapes_are_found_without_values():
    x = lamina.empty(2, 100, device="meta")
    assert fft.rfft2(x).shape == (2, 51)
    assert lamina.istft(lamina.stft(x, 16, return_complex=True), 16).shape == (2, 100)


def test_nan_stays_in_its_signal():
    x = draw(3, 8)
    x[1, 2] = float("nan")
    assert array(fft.rfft(x).abs().isnan()).tolist() == [[row == 1] * 5 for row in range(3)]


@pytest.mark.parametrize("kind", KINDS)
def test_any_strides_are_read_and_left_unchanged(kind):
    values = array(signal_for(kind, 6, 5))
    transform = getattr(fft, kind + "2")
    expected = transform(lamina.tensor(values, device="reference"))
    for stored in (values.copy(), np.asfortranarray(values), values[::-1, ::-1].copy()[::-1, ::-1]):
        assert_close(transform(lamina.from_numpy(stored)), expected)
        np.testing.assert_array_equal(stored, values)


@pytest.mark.parametrize(
    ("shape", "dims"), [((301, 512), (1,)), ((512, 301), (0,)), ((5, 181, 180), (1, 2)), ((401, 400), (0, 1))]
)
def test_large_transforms_do_not_depend_on_threads(shape, dims):
    x, usual, results = draw(*shape, device="cpu"), lamina.get_num_threads(), []
    try:
        for count in (1, 3):
            lamina.set_num_threads(count)
            half = fft.rfftn(x, dim=dims)
            results.append([half, fft.fftn(x, dim=dims), fft.irfftn(half, [shape[each] for each in dims], dims)])
    finally:
        lamina.set_num_threads(usual)
    expected = np.fft.rfftn(array(x), axes=dims), np.fft.fftn(array(x), axes=dims), x
    for alone, shared, known in zip(*results, expected):
        np.testing.assert_array_equal(array(alone), array(shared))
        assert_close(shared, known)


def test_the_result_may_replace_the_input(device):
    z = signal_for("fft", 3, 4, device=device)
    expected = np.fft.fft2(array(z))
    assert fft.fft2(z, out=z) is z
    assert_close(z, expected)


@pytest.mark.parametrize("n", [1, 5, 6])
def test_frequencies(device, n):
    options = {"dtype": lamina.float64, "device": device}
    frequencies = fft.fftfreq(n, 0.5, **options)
    assert_close(frequencies, np.fft.fftfreq(n, 0.5))
    assert_close(fft.rfftfreq(n, 0.5, **options), np.fft.rfftfreq(n, 0.5))
    assert_close(fft.fftshift(frequencies), np.sort(array(frequencies)))
    assert_close(fft.ifftshift(fft.fftshift(frequencies)), frequencies)


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hann", "kaiser"])
def test_windows(device, name, periodic):
    symmetric = {"hann": np.hanning, "kaiser": lambda n: np.kaiser(n, 12)}.get(name) or getattr(np, name)
    for n in (2, 6, 9):
        window = getattr(lamina, f"{name}_window")(n, periodic, dtype=lamina.float64, device=device)
        assert_close(window, symmetric(n + periodic)[:n], scale=1)


def test_a_narrow_kaiser_window_does_not_overflow():
    assert lamina.kaiser_window(3, False, 1000.0, device="reference").tolist() == [0, 1, 0]


def test_stft_is_the_spectrum_of_each_frame():
    x, window = draw(2, 20), draw(4)
    padded = np.pad(array(x), [(0, 0), (4, 4)], "reflect")
    frames = np.stack([padded[:, start : start + 8] for start in range(0, 21, 3)], -1)
    expected = np.fft.rfft(frames * np.pad(array(window), 2)[:, None], axis=1)
    assert_close(lamina.stft(x, 8, 3, 4, window, return_complex=True), expected)


@pytest.mark.parametrize("dtype", [lamina.float32, lamina.complex128])
@pytest.mark.parametrize("options", [{}, {"normalized": True, "hop_length": 3}, {"center": False, "onesided": False}])
def test_istft_undoes_stft(dtype, options):
    x, window = draw(2, 30, dtype=dtype), lamina.hamming_window(8, device="reference").to(dtype.to_real())
    spectra = x.stft(8, window=window, return_complex=True, **options)
    assert_close(spectra.istft(8, window=window, length=30, return_complex=dtype.is_complex, **options), x)


def test_istft_warns_of_points_that_no_frame_reaches():
    x = draw(8)
    with pytest.warns(UserWarning, match="cover 8 of 11 points"):
        longer = x.stft(4, center=False, return_complex=True).istft(4, center=False, length=11)
    assert_close(longer, np.pad(array(x), (0, 3)))


def _transform_case(kind, sizes):
    return lambda x: getattr(fft, kind + "n")(x, sizes, (2, 0), "ortho"), lambda **at: [signal_for(kind, 3, 2, 2, **at)]


def _window(**at):
    return draw(4, **at).abs() + 0.5


# Each is a function, and a maker of its operands.
CASES = {
    **{f"{kind} {sizes}": _transform_case(kind, sizes) for kind in KINDS for sizes in [(3, 4), (2, 3)]},
    "fft of reals": (fft.fft, lambda **at: [draw(5, **at)]),
    "irfft of reals": (fft.irfft, lambda **at: [draw(4, **at)]),
    "fftshift": (fft.fftshift, lambda **at: [draw(3, 2, **at)]),
    "stft": (lambda x, w: x.stft(6, 2, 4, w, return_complex=True), lambda **at: [draw(2, 7, **at), _window(**at)]),
    "istft": (lambda z, w: z.istft(4, 2, window=w), lambda **at: [signal_for("fft", 3, 3, **at), _window(**at)]),
}
each_case = pytest.mark.parametrize(("function", "operands"), CASES.values(), ids=CASES)


@each_case
def test_gradients_to_second_order(function, operands):
    leaves = [x.requires_grad_() for x in operands()]
    assert gradcheck(function, leaves, atol=1e-7, rtol=1e-6)
    assert gradgradcheck(lambda *xs: function(*xs) ** 2, leaves, fast_mode=True, atol=1e-7, rtol=1e-6)


@each_case
def test_forward_mode(function, operands):
    points, tangents = operands(), operands(seed=1)
    above, below = (function(*[x + step * dot for x, dot in zip(points, tangents)]) for step in (1e-6, -1e-6))
    assert_close(lamina.func.jvp(function, tuple(points), tuple(tangents))[1], (above - below) / 2e-6, 1e-7)


@each_case
def test_a_batch_of_values_and_gradients(function, operands):
    def gradient(*xs):
        result, pull_back = lamina.func.vjp(function, *xs)
        return pull_back(result)[0]

    items = [operands(seed=seed) for seed in range(3)]
    batches = [lamina.stack(each) for each in zip(*items)]
    for mapped in (function, gradient):
        assert_close(lamina.func.vmap(mapped)(*batches), lamina.stack([mapped(*item) for item in items]))


def test_a_batch_may_lie_anywhere_or_be_of_windows_alone():
    x, windows = draw(4, 3, 6), lamina.stack([_window(seed=seed) for seed in range(2)])
    assert_close(lamina.func.vmap(fft.rfftn, 1, 1)(x), fft.rfftn(x, dim=(0, 2)))
    spectra = lamina.func.vmap(lambda window: x[0].stft(4, window=window, return_complex=True))(windows)
    assert_close(spectra[1], x[0].stft(4, window=windows[1], return_complex=True))
    assert_close(lamina.func.vmap(lambda window: spectra[1].istft(4, window=window))(windows)[1], x[0])


def test_the_hessian_of_a_spectrums_power_is_parsevals():
    hessian = lamina.func.hessian(lambda x: fft.fft(x).abs().square().sum())
    for function in (hessian, lamina.compile(hessian)):
        assert_close(function(draw(5)), 2 * 5 * np.eye(5))


@pytest.mark.parametrize("name", ["fft (3, 4)", "ihfft (2, 3)", "hfft (3, 4)", "stft", "istft"])
def test_compiled_values_and_gradients(name):
    function, operands = CASES[name]

    def step(*xs):
        leaves = [x.detach().requires_grad_() for x in xs]
        result = function(*leaves)
        return result.detach(), *lamina.autograd.grad(result, leaves, result.detach())

    compiled = lamina.compile(step)
    for seed in range(2):
        for ours, expected in zip(compiled(*operands(seed=seed, device="cpu")), step(*operands(seed=seed))):
            assert_close(ours, expected)


@pytest.mark.parametrize("wrap", [lambda function: function, lamina.compile])
def test_istft_names_a_point_that_no_window_covers(wrap):
    spectra, window = signal_for("fft", 3, 3, device="cpu"), lamina.tensor([1, 1, 0, 1], dtype=lamina.float64)
    with pytest.raises(RuntimeError, match="istft: every window is zero at point 2"):
        wrap(lambda z: z.istft(4, 4, window=window, center=False))(spectra)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: fft.fft([1.0]), TypeError, "fft: input must be a tensor, not list"),
        (lambda x: fft.fft(x, out=[]), TypeError, "fft: out must be a tensor, not list"),
        (lambda x: fft.fft(x, out=x), RuntimeError, "fft: out is .*float64, but the result is .*complex128"),
        (lambda x: fft.ifft(x, 0), RuntimeError, r"ifft of \(3, 4\): the signal would have 0 points along dimension 1"),
        (lambda x: fft.irfft(x[:, :1]), RuntimeError, "irfft of .* would have 0 points"),
        (lambda x: fft.fft(x, dim=2), IndexError, "fft: dimension 2 is out of range"),
        (lambda x: fft.fftn(x, dim=(0, -2)), RuntimeError, "fftn: "),
        (lambda x: fft.fft2(x, (2,)), RuntimeError, "fft2: s and dim must be as long, but have 1 and 2"),
        (lambda x: fft.fftn(x, (2, 2, 2)), RuntimeError, "s has 3 sizes"),
        (lambda x: fft.rfft(x * 1j), RuntimeError, "rfft: expected a real input, got .*complex128"),
        (lambda x: fft.hfft(x.half()), RuntimeError, "hfft: .*float16 is not supported"),
        (lambda x: fft.fft(x, norm="unit"), RuntimeError, "fft: norm must be .* not 'unit'"),
        (lambda x: fft.fftfreq(-1), RuntimeError, "fftfreq: a signal cannot have -1 points"),
        (lambda x: lamina.kaiser_window(4, 5.0), TypeError, "kaiser_window: periodic must be a bool, not 5.0"),
        (lambda x: x.stft(4), RuntimeError, "stft: a real input needs return_complex"),
        (lambda x: x.stft(4, window=x[0, :3]), RuntimeError, r"win_length is 4, but the window has shape \(3,\)"),
        (lambda x: (x * 1j).stft(8, center=False), RuntimeError, "n_fft is 8, but the signal has only 4 points"),
        (lambda x: (x * 1j).stft(8), RuntimeError, "stft: 4 points are too few to 'reflect' half of n_fft 8"),
        (lambda x: (x * 1j).istft(8), RuntimeError, "n_fft 8 with onesided=True has 5 frequencies, not 3"),
        (lambda x: (x * 1j).istft(4, 3, 2), RuntimeError, "hop_length 3 leaves gaps between windows of 2 points"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(draw(3, 4))
