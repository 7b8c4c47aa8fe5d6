"""What the functions give, beside NumPy and SciPy, and what they refuse."""

import numpy as np
import pytest
import scipy.linalg
import scipy.spatial
from support import array, assert_close, draw

import lamina
from lamina import linalg

each_dtype = pytest.mark.parametrize("dtype", [lamina.float32, lamina.float64, lamina.complex128], ids=str)


def square(dtype=lamina.float64):
    return draw(2, 4, 4, dtype=dtype) + 4 * lamina.eye(4, device="reference").flip(0)


@each_dtype
@pytest.mark.parametrize("name", ["inv", "det", "pinv", "cond", "svdvals", "eigvalsh", "matrix_norm", "matrix_rank"])
def test_functions_that_numpy_has(name, dtype):
    a = square(dtype)
    assert_close(getattr(linalg, name)(a), getattr(np.linalg, name)(array(a)))


@each_dtype
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (75, 70), (0, 3, 3), (3, 0), (1, 1)])
def test_factors_multiply_back(shape, dtype):
    a, k = draw(*shape, dtype=dtype), min(shape[-2:])
    p, lower, upper = linalg.lu(a)
    assert_close(p @ lower @ upper, a)
    for is_full in (False, True):
        q, r = linalg.qr(a, "complete" if is_full else "reduced")
        u, s, vh = linalg.svd(a, is_full)
        assert_close(q @ r.triu(), a)
        assert_close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a)
        for x in (q, u, vh.mH):
            assert_close(x.mH @ x, np.broadcast_to(np.eye(x.shape[-1]), (x.mH @ x).shape))
    u, s, v = a.svd()
    assert_close(u * s[..., None, :] @ v.mH, a)


@each_dtype
def test_square_factors_solve_systems(dtype):
    a, b = square(dtype), draw(3, 1, 4, 2, dtype=dtype)
    positive = a @ a.mH
    values, vectors = linalg.eig(a)
    assert_close(vectors * values[..., None, :], a.to(vectors.dtype) @ vectors)
    values, vectors = linalg.eigh(positive.triu(), "U")
    assert_close(vectors * values[..., None, :], positive @ vectors)
    assert_close(linalg.matrix_exp(a), scipy.linalg.expm(array(a)))
    for x in (
        linalg.solve(positive, b),
        linalg.lu_solve(*linalg.lu_factor(positive), b),
        linalg.ldl_solve(*linalg.ldl_factor(positive, hermitian=True), b, hermitian=True),
        b.cholesky_solve(linalg.cholesky(positive)),
        linalg.lstsq(positive, b).solution,
    ):
        assert_close(x, np.linalg.solve(array(positive), array(b)))


@pytest.mark.parametrize(
    ("options", "kept"),
    [({}, 4), ({"rank": 2}, 2), ({"rank": 9}, 4), ({"rtol": 0.01}, 3), ({"atol": 1}, 2), ({"atol": 9}, 1)],
)
def test_the_truncated_svd_keeps_the_largest_values(options, kept):
    u, _, vh = linalg.svd(draw(6, 4), False)
    values = u.new_tensor([5, 2, 0.1, 1e-6])
    left, s, right = linalg.svd_truncated(u * values @ vh, **options)
    assert_close(s, values[:kept])
    assert_close(left * s @ right, u[:, :kept] * values[:kept] @ vh[:kept])


@pytest.mark.parametrize("name", ["inv", "qr", "svd", "eigh", "eig", "lu_factor", "cholesky", "matrix_exp"])
def test_strides_do_not_change_the_answer(name):
    values = array(square() @ square().mT) / 16 + np.triu(np.ones(4), 1)
    layouts = values, np.asfortranarray(values), values[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1]
    operands = [lamina.from_numpy(x.copy(order="K") if x is values else x) for x in layouts]
    first, *others = ([array(part) for part in getattr(linalg, name)(x)] for x in operands)
    for other in others:
        np.testing.assert_equal(other, first)
    for x in operands:
        np.testing.assert_array_equal(array(x), values)


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (linalg.inv, r"linalg.inv: \(Batch element 2\): the matrix is singular"),
        (lambda a: linalg.solve(a, a), r"linalg.solve: \(Batch element 2\)"),
        (lambda a: linalg.matrix_power(a, -1), r"linalg.matrix_power: \(Batch element 2\)"),
        (lambda a: linalg.cholesky(a.reshape(2, 2, 3, 3)), r"\(Batch element \(1, 0\)\).*minor of order 2"),
        (lambda a: linalg.inv_ex(a, check_errors=True), r"\(Batch element 2\)"),
    ],
)
def test_a_singular_matrix_is_named(function, problem):
    a = lamina.eye(3, device="reference").repeat(4, 1, 1)
    a[2, 1, 1] = 0
    with pytest.raises(linalg.LinAlgError, match=problem):
        function(a)
    assert linalg.inv_ex(a).info.tolist() == linalg.cholesky_ex(a).info.tolist() == [0, 0, 2, 0]


def test_a_compiled_step_that_fails_writes_nothing_later():
    @lamina.compile
    def step(a, count):
        linalg.inv(a)
        count += 1

    count = lamina.zeros(())
    step(lamina.eye(2), count)
    with pytest.raises(linalg.LinAlgError, match="singular"):
        step(lamina.zeros(2, 2), count)
    assert count.item() == 1


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["svd", "svdvals", "eig", "eigvals", "eigh", "eigvalsh", "pinv", "matrix_rank"])
def test_nan_never_reaches_a_routine_that_iterates(name, value):
    a = square()
    a[1, 2, 0] = value
    with pytest.raises(linalg.LinAlgError, match=r"Batch element 1.*NaN or infinite"):
        getattr(linalg, name)(a)


@pytest.mark.parametrize("function", [linalg.inv, linalg.det, linalg.matrix_exp, lambda a: linalg.qr(a).R])
def test_nan_spreads_within_its_matrix_elsewhere(function):
    a = square()
    a[1, 2, 0] = np.nan
    assert function(a).isnan().reshape(2, -1).any(1).tolist() == [False, True]


@pytest.mark.parametrize("pivots", [[0, 1, 2], [1, 2, 4], [1, -2, 3], [1, 2, -3]])
@pytest.mark.parametrize("solve", [linalg.lu_solve, linalg.ldl_solve])
def test_wrong_pivots_are_refused(solve, pivots):
    a = draw(3, 3)
    with pytest.raises(RuntimeError, match="pivots"):
        solve(a, a.new_tensor(pivots, dtype=lamina.int32), a)


@pytest.mark.parametrize("shape", [(2, 30, 7), (7, 30), (9, 9), (2, 200, 9), (40, 40)], ids=str)
@pytest.mark.parametrize("smallest", [1, 1e-6, 1e-18])
def test_least_squares_at_any_rank(shape, smallest):
    u, values, vh = np.linalg.svd(array(draw(*shape, dtype=lamina.float64)), full_matrices=False)
    values[..., -1] *= smallest
    a, b = (u * values[..., None, :]) @ vh, draw(*shape[:-1], 3, dtype=lamina.float64)
    found = linalg.lstsq(lamina.tensor(a), b.cpu())
    np.testing.assert_allclose(array(found.solution), np.linalg.pinv(a, 1e-13) @ array(b), rtol=1e-6, atol=1e-8)
    assert np.all(array(found.rank) == min(shape[-2:]) - (smallest < 1e-15))


def test_a_batch_of_middling_spectra():
    a = draw(3, 20, 14, 14, dtype=lamina.float64).cpu()
    hermitian = a + a.mT
    (values, vectors), (u, s, vh) = linalg.eigh(hermitian.triu(), UPLO="U"), linalg.svd(a)
    assert_close(vectors * values[..., None, :] @ vectors.mT, array(hermitian))
    assert_close(u * s[..., None, :] @ vh, array(a))
    assert_close(linalg.eigvalsh(hermitian.tril()), array(values))
    assert_close(linalg.svdvals(a), array(s))
    a[2, 5, 3, 1] = float("nan")
    with pytest.raises(linalg.LinAlgError, match=r"Batch element \(2, 5\)"):
        linalg.svdvals(a)


@pytest.mark.parametrize("rows", [0, 1, 2, 400])
def test_pdist(rows):
    x = draw(rows, 5, dtype=lamina.float64).cpu()
    assert_close(lamina.pdist(x, 3), scipy.spatial.distance.pdist(array(x), "minkowski", p=3))


@pytest.mark.parametrize("shape", [(90, 64), (90, 65), (20, 90)], ids=str)
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr_with_few_reflectors_and_with_many(shape, mode):
    q, r = linalg.qr(a := draw(*shape, dtype=lamina.complex128).cpu(), mode)
    for found, expected in zip((q, r), np.linalg.qr(array(a), mode)):
        assert_close(found, expected, scale=1)


@pytest.mark.parametrize("dtype", [lamina.bfloat16, lamina.int64])
def test_unpacking_factors_of_any_dtype(dtype):
    found = lamina.lu_unpack(lamina.tensor([[4, 3], [2, 1]], dtype=dtype), lamina.tensor([2, 2], dtype=lamina.int32))
    assert [x.tolist() for x in found] == [[[0, 1], [1, 0]], [[1, 0], [2, 1]], [[4, 3], [0, 1]]]
    assert {x.dtype for x in found} == {dtype}


def long_exponential(a):
    """SciPy's is hundreds of roundings off for a matrix that is far from normal."""
    total = term = np.eye(len(a), dtype=np.result_type(a, np.longdouble))
    for n in range(1, 30):
        term = term @ a / (8 * n)
        total = total + term
    return np.linalg.matrix_power(total, 8)


@pytest.mark.parametrize("dtype", [lamina.float32, lamina.float64, lamina.complex128])
def test_large_exponentials_and_their_gradients(dtype):
    """Matrices of one batch that need from none to many squarings, one of which is far from normal."""
    sizes = lamina.tensor([0, 1e-3, 0.1, 1], device="reference")[:, None, None]
    a, cotangent = draw(4, 33, 33, dtype=dtype) * sizes, draw(4, 33, 33, dtype=dtype, seed=1)
    a[1, 0, 1:] *= 1e6
    a[1, 1:, 0] = 0
    (y := linalg.matrix_exp(x := a.cpu().requires_grad_())).backward(cotangent.cpu())
    for matrix, direction, result, gradient in zip(*map(array, (a, cotangent, y, x.grad))):
        adjoint = matrix.conj().T
        both = long_exponential(np.block([[adjoint, direction], [0 * adjoint, adjoint]]))
        for ours, expected in ((result, both[:33, :33].conj().T), (gradient, both[:33, 33:])):
            assert np.abs(ours - expected).max() <= 100 * lamina.finfo(dtype).eps * np.abs(expected).max()


def test_a_large_exponential_that_is_not_finite():
    a = lamina.zeros(2, 40, 40)
    a[0, 0, 1] = float("inf")
    result = linalg.matrix_exp(a)
    assert result[0].isnan().all() and result[1].equal(lamina.eye(40))


def test_a_compiled_exponential_follows_the_norm():
    a, compiled = draw(20, 20, device="cpu"), lamina.compile(linalg.matrix_exp)
    for scale in [*[0.01] * 10, 1, 0.01]:
        assert_close(compiled(a * scale), linalg.matrix_exp((a * scale).to("reference")), scale=1)
