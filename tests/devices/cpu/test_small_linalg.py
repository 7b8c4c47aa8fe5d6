"""The kernels for large batches of small matrices, held against LAPACK on `reference`."""

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import linalg

# More than a kernel needs, and not a whole number of vectors.
BATCH = (5, 15)
each_dtype = pytest.mark.parametrize("dtype", [lamina.float32, lamina.complex128], ids=str)


def without_lapack(function, *operands):
    with lamina.profile() as profile:
        results = function(*[x.to("cpu") for x in operands])
    assert "scipy" not in str(profile)
    return results


def assert_agrees(function, *operands):
    ours, expected = without_lapack(function, *operands), function(*operands)
    for pair in zip(ours, expected, strict=True) if isinstance(ours, tuple) else [(ours, expected)]:
        assert_close(*pair, 1e-4 if operands[0].dtype is lamina.float32 else None)


def awkward(m, n, dtype):
    """Ordinary matrices, and ones that are zero, of rank one, of repeated values, huge, tiny and graded."""
    a, limits = array(draw(*BATCH, m, n, dtype=dtype)), lamina.finfo(dtype)
    a[0, 0], a[0, 1], a[0, 2] = 0, 1, np.eye(m, n)[::-1]
    a[1] *= limits.max**0.9
    a[2] *= limits.tiny**0.9
    a[3] *= np.geomspace(limits.tiny / 1000, 1, n)
    return lamina.from_numpy(a)


def assert_rebuilds(product, a):
    scale = np.abs(array(a)).max((-2, -1), keepdims=True).clip(lamina.finfo(a.dtype).tiny)
    np.testing.assert_allclose(product / scale, array(a) / scale, atol=100 * lamina.finfo(a.dtype).eps)


def assert_orthonormal(columns):
    x = array(columns)
    products = x.conj().swapaxes(-2, -1) @ x
    np.testing.assert_allclose(products - np.eye(x.shape[-1]), 0, atol=100 * lamina.finfo(columns.dtype).eps)


@each_dtype
def test_triangular_factors_and_solutions(dtype):
    a, b = draw(*BATCH, 4, 4, dtype=dtype), draw(15, 4, 2, dtype=dtype)
    swapping = a + 8 * lamina.eye(4, device=a.device).roll(1, 0)
    assert_agrees(linalg.cholesky_ex, a @ a.mH + lamina.eye(4, device=a.device))
    for each in (a, a[..., :3], a[..., :2, :]):
        assert_agrees(linalg.lu_factor_ex, each)
    assert_agrees(linalg.solve, swapping, b)
    assert_agrees(lambda a, b: linalg.solve(a.mT, b.mT, left=False), swapping, b)
    assert_agrees(lambda a, b: linalg.solve_triangular(a, b, upper=True), swapping.roll(-1, -2), b)
    assert_agrees(lambda a, b: linalg.solve_triangular(a, b, upper=False, unitriangular=True), a, b)


@each_dtype
@pytest.mark.parametrize(("m", "n"), [(1, 1), (3, 3), (6, 2), (2, 5)])
def test_qr_and_svd(dtype, m, n):
    assert_agrees(linalg.qr, draw(*BATCH, m, n, dtype=dtype))
    a, k = awkward(m, n, dtype), min(m, n)
    for is_full in (False, True):
        q, r = without_lapack(linalg.qr if not is_full else lambda x: linalg.qr(x, "complete"), a)
        assert_rebuilds(array(q) @ np.triu(array(r)), a)
        u, s, vh = without_lapack(linalg.svd if is_full else lambda x: linalg.svd(x, False), a)
        assert_rebuilds((array(u)[..., :k] * array(s)[..., None, :]) @ array(vh)[..., :k, :], a)
        assert (np.diff(array(s)) <= 0).all()
        assert (array(s) >= 0).all()
        for columns in (q, u, vh.mH):
            assert_orthonormal(columns)
    if dtype is lamina.float32:
        assert_agrees(linalg.svdvals, draw(*BATCH, m, n, dtype=dtype))


@pytest.mark.parametrize(("dtype", "triangle"), [(lamina.float32, "L"), (lamina.complex128, "U")], ids=str)
@pytest.mark.parametrize("n", [1, 4, 12])
def test_eigh_reads_one_triangle(dtype, triangle, n):
    a = array(awkward(n, n, dtype))
    a = a + a.conj().swapaxes(-2, -1)
    half = np.where(np.tri(n, dtype=bool) if triangle == "L" else np.tri(n, dtype=bool).T, a, np.nan)
    values, vectors = without_lapack(lambda x: linalg.eigh(x, triangle), lamina.from_numpy(half))
    assert_rebuilds((array(vectors) * array(values)[..., None, :]) @ array(vectors.mH), lamina.from_numpy(a))
    assert_orthonormal(vectors)
    assert (np.diff(array(values)) >= 0).all()
    assert lamina.equal(linalg.eigvalsh(lamina.from_numpy(half), triangle), values)


@each_dtype
def test_the_exponential_and_its_slope(dtype):
    a, direction = draw(*BATCH, 3, 3, dtype=dtype), draw(*BATCH, 3, 3, dtype=dtype, seed=1)
    a = (a - a.mH) * lamina.tensor([0, 1e-3, 0.3, 1, 10], device=a.device)[:, None, None, None] + a * 0.1
    a[0, 0, 1, 1], a[4, 2, 0, 2] = np.nan, np.inf
    assert_agrees(lambda a, direction: lamina.func.jvp(linalg.matrix_exp, (a,), (direction,)), a, direction)


def test_a_result_does_not_depend_on_neighbours_or_strides():
    a = array(awkward(3, 3, lamina.float32)).reshape(-1, 3, 3)
    shuffled = np.asfortranarray(a[::-1, ::-1])[:, ::-1]
    for x, y in zip(linalg.svd(lamina.from_numpy(a)), linalg.svd(lamina.from_numpy(shuffled))):
        np.testing.assert_array_equal(array(x), array(y)[::-1])


@pytest.mark.parametrize("wrap", [lambda f: f, lamina.compile])
@pytest.mark.parametrize(
    ("function", "value", "problem"),
    [
        (linalg.inv, 0, "singular: pivot 2"),
        (linalg.cholesky, -1, "order 2"),
        (linalg.cholesky, np.nan, "order 2"),
        (linalg.eigh, np.nan, "NaN"),
        (linalg.svd, np.inf, "infinite"),
    ],
)
def test_the_first_bad_matrix_is_named(wrap, function, value, problem):
    a = np.tile(np.eye(3, dtype=np.float32), (30, 100, 1, 1))
    a[11, 7, 1, 1] = a[29, 99, 0, 0] = value
    with pytest.raises(linalg.LinAlgError, match=rf"Batch element \(11, 7\).*{problem}"):
        wrap(function)(lamina.from_numpy(a))


@each_dtype
def test_products(dtype):
    a, b = draw(*BATCH, 3, 5, dtype=dtype), draw(*BATCH, 2, 5, dtype=dtype)
    with lamina.profile() as profile:
        assert_close(a.to("cpu") @ b.to("cpu").mT, a @ b.mT)
    assert "small_product" in str(profile)
    assert_agrees(lambda a, b: lamina.einsum("abij,abkj->kbia", a, b), a, b)
