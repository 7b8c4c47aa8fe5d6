"""As a script: every kind of kernel, on ragged sizes and against guard pages, on this process's target."""

import ctypes
import faulthandler

import numpy as np
from devices import cases, narrow_cases, packed_cases
from devices.comparing import RAGGED, pick
from devices.simulated_bfloat16 import PAIR_KERNELS, multiplying_with
from devices.tour import defined_kernels, tour
from hardening import fences
from hardening.effort import EFFORT
from support import assert_close, draw

import lamina
from lamina import linalg, nn
from lamina.core import primitives as p
from lamina.core.block_formats import FORMATS
from lamina.devices.cpu.products import trial
from lamina.devices.cpu.products.packing import TABLE_SLACK
from lamina.kernel.target import host_target
from lamina.quant import QuantizedMatrix


def agree(function, tolerance=None):
    """`function` of a device gives the same tensors on both."""
    for ours, expected in zip(function("cpu"), function("reference"), strict=True):
        assert_close(ours, expected, tolerance)


def quantized_product(rng):
    type = pick(rng, list(FORMATS) if EFFORT > 1 else ["Q4_0", "IQ4_NL", "Q5_K", "BF16"])
    rows, columns, tokens = pick(rng, RAGGED), max(FORMATS[type].size, 32) * pick(rng, [1, 2, 3]), pick(rng, RAGGED)

    def product(device):
        matrix = QuantizedMatrix.from_blocks(packed_cases.random_blocks(type, rows, columns), type, device)
        return [matrix.linear(draw(tokens, columns, dtype=lamina.float32, device=device))]

    agree(product)


def cached_attention(rng):
    depth, first = 2 * pick(rng, RAGGED), pick(rng, RAGGED)
    agree(
        lambda device: packed_cases.attention(
            device, heads=(12, 2), depth=depth, context=600, pieces=(first, 1, 198 - first, 1)
        )
    )


def small_matrices(rng):
    count, side = 64 + pick(rng, RAGGED), int(rng.integers(1, 8)) if EFFORT > 1 else 2

    def factor(device):
        a = draw(count, side, side, dtype=lamina.float32, device=device) / side
        definite = a @ a.mT + lamina.eye(side, device=device)
        solutions = linalg.solve(definite, a), linalg.solve_triangular(linalg.cholesky(definite), a, upper=False)
        return *solutions, *linalg.qr(definite), linalg.eigvalsh(definite), linalg.svdvals(a), linalg.matrix_exp(a)

    agree(factor, 1e-4)


def factors_and_spectra(rng):
    side, columns, length = pick(rng, [5, 17, 41, 133]), pick(rng, RAGGED), pick(rng, [6, 14, 90, 300])

    def run(device):
        a, b, x = (
            draw(*shape, dtype=lamina.float32, device=device)
            for shape in ((side, side), (side, columns), (columns, length))
        )
        definite, spectrum = a @ a.T / side + lamina.eye(side, device=device), lamina.fft.rfft(x)
        solutions = linalg.cholesky(definite), linalg.solve(definite, b), linalg.solve(definite, b.T, left=False)
        return *solutions, spectrum, lamina.fft.irfft(spectrum), lamina.fft.fft(x.T, dim=0), lamina.fft.ifft(spectrum)

    agree(run, 1e-4)


def compiled_layers(rng):
    """Only a compiled program has epilogues, weights that were packed ahead, Winograd's tiles and channels last."""
    channels, height, width, classes = (pick(rng, sizes) for sizes in ([3, 33, 65], [7, 17], [9, 15], [5, 193]))
    layers = nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(), nn.Linear(width, classes), nn.ReLU()
    model = nn.Sequential(*layers).requires_grad_(False)

    def run(device):
        x = draw(3, channels, height, width, dtype=lamina.float32, device=device)
        return [lamina.compile(model.to(device), disable=device == "reference")(x)]

    agree(run, 1e-4)


def trial_product(micro):
    """No program launches it, so it gets its fences here."""
    kernel, side = trial._product(micro), trial._SIDE
    for at_end in (False, True):
        sizes = [4 * side**2] * 3 + [32 * (trial._ROOM + TABLE_SLACK) ** 2]
        memory, offsets = fences.fenced(sizes, at_end)
        a, b, c = (np.ndarray((side, side), np.float32, memory, offset) for offset in offsets[:3])
        a[:], b[:] = np.random.default_rng(0).integers(-9, 10, (2, side, side))
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(kernel.address)(*[memory.ctypes.data + x for x in offsets])
        np.testing.assert_array_equal(c, 2 * a.astype(int) @ b.astype(int))
    fences.launched.add(kernel._build.__name__)


def narrow_products(rng, number):
    """Of narrow numbers, and of narrow groups."""
    rank, large = 1 + number % 3, number % 4 == 1
    for dtype in (lamina.float32, pick(rng, [lamina.bfloat16, lamina.float16, lamina.float64])):
        cases.convolution(rng, dtype, rank, large and rank < 3, narrow=True)
    narrow_cases.separable(rng)
    narrow_cases.long_lines(rng)
    narrow_cases.int8_linear(rng, large)
    narrow_cases.int8_convolution(rng, rank)
    narrow_cases.compiled_int8(rng)
    for micro in PAIR_KERNELS:
        with multiplying_with(micro):
            cases.contraction(rng, lamina.bfloat16, large)
            cases.convolution(rng, lamina.bfloat16, rank)
            narrow_cases.bfloat16_linear(rng)
            narrow_cases.medium_product(rng)
            narrow_cases.bfloat16_attention(rng)
            narrow_cases.compiled_bfloat16(rng)


def one_of_each(rng, number):
    dtype = pick(rng, [lamina.float32, lamina.float64, lamina.bfloat16]) if EFFORT > 1 else lamina.float32
    large = number % 8 == 7
    cases.elementwise(rng, p.sub, dtype, large=large)
    cases.reduction(rng, p.sum, dtype, large)
    cases.copies(rng, dtype)
    cases.indexing(rng, dtype)
    cases.ordering(rng, dtype)
    cases.scan(rng, dtype)
    cases.sparse(rng, dtype)
    cases.margins(rng, dtype)
    cases.compaction(rng)
    cases.extremes(rng, dtype)
    cases.contraction(rng, dtype, large)
    cases.convolution(rng, lamina.float32, 1 + number % 2)
    cases.attention(rng, lamina.float32, "bool", is_causal=True, drops=True, options=("first", "last", "sinks"))
    cases.few_queries(rng, lamina.float32, "bool")
    cases.paged_attention(rng, lamina.int8, "float", ("window",))
    for case in (cases.winograd_transform, quantized_product, cached_attention, small_matrices, compiled_layers):
        case(rng)
    factors_and_spectra(rng)


if __name__ == "__main__":
    faulthandler.enable()
    fences.install()
    tour()
    for number in range(4 * EFFORT):
        one_of_each(np.random.default_rng([number, host_target().vector_bits]), number)
        narrow_products(np.random.default_rng([number, host_target().vector_bits, 1]), number)
    for micro in PAIR_KERNELS:
        trial_product(micro)
    assert {*defined_kernels()} - fences.launched == {"launcher", "_worker", "run_job"}  # which launch the others
    print(host_target().name)
