"""LU, Cholesky and substitution of real matrices, held against LAPACK on `reference`."""

import numpy as np
import pytest
from devices.comparing import compare

import lamina
from lamina import linalg

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def well_conditioned(rng, shape, dtype):
    """Each column has one large entry, in a random row, so that pivots do not hang on rounding."""
    a = rng.uniform(-1, 1, shape) / max(shape[-2:])
    return (a + 2 * np.eye(*shape[-2:])[rng.permutation(shape[-2])]).astype(dtype)


@each_dtype
@pytest.mark.parametrize("shape", [(1, 1), (7, 7), (3, 33, 33), (150, 150), (40, 19), (19, 40), (131, 200)], ids=str)
def test_lu(shape, dtype):
    rng = np.random.default_rng(0)
    a = lamina.tensor(rng.normal(size=shape).astype(dtype))
    p, lower, upper = linalg.lu(a)
    lamina.testing.assert_close(p @ lower @ upper, a, rtol=0, atol=2000 * np.finfo(dtype).eps)
    assert lower.abs().max() <= 1
    if shape[-2] == shape[-1]:
        compare(rng, linalg.lu_factor, well_conditioned(rng, shape, dtype), takes_out=False, slack=1)


@each_dtype
@pytest.mark.parametrize(("n", "columns"), [(1, 1), (5, 3), (23, 9), (70, 83), (140, 37), (270, 1)])
def test_solves(n, columns, dtype):
    rng, options = np.random.default_rng(n), {"takes_out": False, "slack": 1}
    a, b = well_conditioned(rng, (2, n, n), dtype), rng.normal(size=(2, n, columns)).astype(dtype)
    definite = a @ a.swapaxes(1, 2)
    compare(rng, linalg.solve, a, b, **options)
    compare(rng, linalg.solve, a[0], b.swapaxes(1, 2), left=False, **options)
    compare(rng, linalg.cholesky, np.where(np.tri(n), definite, np.nan), **options)
    for upper in (False, True):
        triangle = np.where(np.tri(n).T if upper else np.tri(n), definite, np.nan)
        for is_unit in (False, True):
            compare(rng, linalg.solve_triangular, triangle, b, upper=upper, unitriangular=is_unit, **options)
        for matrix in (lamina.tensor(triangle), lamina.tensor(triangle).mT.contiguous().mT):
            x = linalg.solve_triangular(matrix, lamina.tensor(b), upper=upper)
            np.testing.assert_allclose(np.nan_to_num(triangle) @ x.numpy(), b, atol=1e-4)


@pytest.mark.parametrize("position", [0, 17, 280])
def test_the_first_bad_pivot_is_named(position):
    a = lamina.eye(300).repeat(3, 1, 1)
    a[1, position, position] = a[1, 299, 299] = 0
    assert linalg.lu_factor_ex(a).info.tolist() == linalg.cholesky_ex(a).info.tolist() == [0, position + 1, 0]
    with pytest.raises(linalg.LinAlgError, match=rf"Batch element 1.*pivot {position + 1} "):
        linalg.inv(a)
