"""A few calls that between them launch every kind of kernel. As a script, it runs them on this process's target."""

import re
from pathlib import Path

import numpy as np
from devices import cases, narrow_cases, packed_cases
from devices.comparing import compare, values
from support import assert_close

import lamina
from lamina import linalg
from lamina.core import primitives as p
from lamina.kernel.target import host_target


@lamina.custom.kernel(results=lambda x: x, items=lambda x: x.shape[0])
def _first_column(k, row, x, y):
    for column in k.loop(x.shape[1]):
        y[row, column] = x[row, 0]


_first_column.reference(lambda x: np.repeat(x[:, :1], x.shape[1], 1))


def _small_matrices(device):
    a = lamina.tensor(np.random.default_rng(0).uniform(-1, 1, (67, 2, 2)), dtype=lamina.float32, device=device)
    definite = a @ a.mT + lamina.eye(2, device=device)
    lower = linalg.cholesky(definite)
    solutions = linalg.solve(definite, a), linalg.solve_triangular(lower, a, upper=False)
    return *solutions, *linalg.qr(definite), linalg.eigvalsh(definite), linalg.svdvals(a), linalg.matrix_exp(a)


def _factors_and_spectra(device):
    a = lamina.tensor(np.random.default_rng(0).uniform(-1, 1, (260, 260)) / 260 + np.eye(260), device=device).float()
    solutions = linalg.solve(a[:21, :21], a[:21, :19]), linalg.solve_triangular(a, a[:, :1], upper=True)
    return *solutions, *linalg.lu(a[:133, :133]), lamina.fft.rfft(a[0]), lamina.fft.irfft2(a[:9, :11])


def defined_kernels():
    """The names of the `cpu` device's kernel functions."""
    files = (Path(lamina.__file__).parent / "devices" / "cpu").rglob("*.py")
    return [name for file in files for name in re.findall(r"\n@kernel\ndef (\w+)", file.read_text(encoding="utf-8"))]


def tour():
    rng = np.random.default_rng(0)
    for primitive, dtype in ((p.tanh, lamina.bfloat16), (p.floor_divide, lamina.int8), (p.mul, lamina.complex64)):
        cases.elementwise(rng, primitive, dtype, large=True)
    cases.reduction(rng, p.argmax, lamina.float16, large=True)
    cases.ordering(rng, lamina.float32)
    keys = rng.random(700, np.float32)
    assert lamina.tensor(keys).kthvalue(300).values.item() == np.sort(keys)[299]
    cases.scan(rng, lamina.float32, large=True)
    cases.sparse(rng, lamina.float32, large=True)
    for _ in range(2):
        cases.fusion(rng, large=True)
        cases.winograd_transform(rng)

    x, rows = values(rng, (37, 45), lamina.float32), np.array([3, 0, 3])
    compare(rng, lambda x: x.contiguous()[:, ::2].sum(1), x, takes_out=False, slack=1)
    compare(rng, lambda x, rows: x.index_add(0, rows, x[rows]), x, rows, takes_out=False, slack=1)
    compare(rng, lambda x: (x > 0).nonzero(), x, takes_out=False)
    padded = lamina.nn.functional.pad(lamina.tensor(x)[None], (2, 3, 1, 0), mode="reflect")
    assert_close(padded[0], np.pad(x, ((1, 0), (2, 3)), "reflect"))
    singles = [(lamina.float32, columns) for columns in (70, 83, 21)]
    for dtype, columns in (*singles, (lamina.bfloat16, 50), (lamina.complex64, 37)):
        a, b = values(rng, (columns + 5, 300), dtype), values(rng, (300, columns), dtype)
        compare(rng, lamina.mm, a, b, slack=1)
    cases.contraction_of_many_axes(rng, lamina.float32, (0, 9, 0, 3))
    a, b, bias = (values(rng, shape, lamina.float32) for shape in ((29, 40), (40, 70), (70,)))
    compare(rng, _first_column, a, takes_out=False)
    # In these layouts, which `compare` would change, the product takes an epilogue and the copy is a transposition.
    layer = lamina.compile(lambda a, b, bias: (a @ b + bias).relu())
    assert_close(layer(*map(lamina.tensor, (a, b, bias))), np.maximum(a @ b + bias, 0))
    assert_close(lamina.tensor(a).T.contiguous(), a.T)
    assert_close(lamina.tensor(a) @ lamina.tensor(a[0]), a @ a[0])
    assert_close(lamina.tensor(bias[:40]) @ lamina.tensor(b), bias[:40] @ b)
    narrow_cases.sample(rng)
    for _ in range(4):
        cases.attention(rng, lamina.float32, "bool", is_causal=True, drops=True)
    for _ in range(3):
        cases.few_queries(rng, lamina.float32, None)
    for sample in (packed_cases.sample, _small_matrices, _factors_and_spectra):
        for ours, expected in zip(sample("cpu"), sample("reference")):
            assert_close(ours, expected)


if __name__ == "__main__":
    tour()
    print(host_target().name)
