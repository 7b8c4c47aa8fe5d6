"""Derivatives beside finite differences: both modes, three orders, repeated values, and under transforms."""

import pytest
from support import assert_close, draw

import lamina
from lamina import linalg
from lamina.func import jvp

each_dtype = pytest.mark.parametrize("dtype", [lamina.float64, lamina.complex128], ids=str)


def projector(columns):
    return columns @ columns.mH


def polar(a):
    u, _, vh = linalg.svd(a, False)
    return u @ vh


def best_of_rank(a, rank):
    u, s, vh = linalg.svd_truncated(a, rank, as_matrix=True)
    return u @ s @ vh


def weighted(results):
    """A real number that depends on every element."""
    results = results if isinstance(results, tuple) else (results,)
    return sum((x * draw(*x.shape, dtype=x.dtype, device=x.device, seed=7)).sum().real for x in results)


def assert_orders_match_differences(function, a, orders):
    """Along a line, each order by forward mode is the difference of the one before, and reverse mode agrees."""
    direction, step = draw(*a.shape, dtype=a.dtype, seed=3), 1e-5

    def slope_of(f):
        return lambda x: jvp(f, (x,), (direction,))[1]

    def loss(x):
        return weighted(function(x))

    leaf, lower = a.clone().requires_grad_(), loss
    backward = loss(leaf)
    for order in range(1, orders + 1):
        forward = slope_of(lower)(a)
        assert_close(forward, (lower(a + step * direction) - lower(a - step * direction)) / (2 * step), 1e-5)
        (whole,) = lamina.autograd.grad(backward, leaf, create_graph=order < orders)
        backward, lower = (whole.conj() * direction).sum().real, slope_of(lower)
        assert_close(backward, forward, 1e-8)


OF_SQUARES = {
    "inv": linalg.inv,
    "solve": lambda a: linalg.solve(a, a.mT, left=False),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a.mT, upper=True),
    "det": linalg.det,
    "slogdet": lambda a: tuple(linalg.slogdet(a)),
    "cholesky": lambda a: linalg.cholesky(a @ a.mH),
    "matrix_exp": linalg.matrix_exp,
    "eigh": lambda a: projector(linalg.eigh(a + a.mH).eigenvectors[..., :1]),
    "eigvalsh": lambda a: linalg.eigvalsh(a + a.mH),
    "eig": lambda a: (linalg.eig(a).eigenvectors.abs() ** 4).sum(-1),
    "eigvals": lambda a: (linalg.eigvals(a) ** 4).sum(-1),
}
OF_ANY = {
    "lu": lambda a: tuple(linalg.lu(a)[1:]),
    "qr": lambda a: tuple(linalg.qr(a)),
    "svd": polar,
    "svdvals": linalg.svdvals,
    "svd_truncated": lambda a: best_of_rank(a, 2),
    "pinv": linalg.pinv,
}


@pytest.mark.parametrize("name", OF_SQUARES)
def test_higher_orders_on_squares(name):
    a = draw(2, 3, 3, dtype=lamina.complex128) * 0.5 + lamina.arange(1, 4, device="reference").diag()
    assert_orders_match_differences(OF_SQUARES[name], a, 3 if name in ("det", "eigh", "matrix_exp") else 2)


@pytest.mark.parametrize(("shape", "dtype", "orders"), [((2, 4, 3), lamina.complex128, 2), ((3, 5), lamina.float64, 3)])
@pytest.mark.parametrize("name", OF_ANY)
def test_tall_and_wide_matrices(name, shape, dtype, orders):
    assert_orders_match_differences(OF_ANY[name], draw(*shape, dtype=dtype), orders)


def with_values(values, rows, dtype, *, is_hermitian=False):
    left = linalg.qr(draw(rows, len(values), dtype=dtype)).Q
    right = left if is_hermitian else linalg.qr(draw(len(values), len(values), dtype=dtype, seed=1)).Q
    return left * left.new_tensor(values) @ right.mH


@pytest.mark.parametrize(("dtype", "is_diagonal"), [(lamina.complex128, False), (lamina.float64, True)], ids=str)
def test_eigh_on_repeated_values(dtype, is_diagonal):
    def lowest(a):
        values, vectors = linalg.eigh(a + a.mH)
        core = linalg.eigh(a + a.mH, as_matrix=True)
        part = core.eigenvectors[:, :2] @ core.eigenvalues[:2, :2] @ core.eigenvectors[:, :2].mH
        return projector(vectors[:, :2]), values[:2].sum(), part

    a = with_values([-1, -1, 2, 2, 2], 5, dtype, is_hermitian=True)
    assert_orders_match_differences(lowest, a.new_tensor([-1, -1, 2, 2, 2]).diag() if is_diagonal else a, 2)


@pytest.mark.parametrize(("dtype", "rows"), [(lamina.float64, 5), (lamina.complex128, 7)], ids=str)
def test_svd_on_repeated_values(dtype, rows):
    def leading(a):
        u, s, vh = linalg.svd(a, False)
        return projector(u[:, :2]), u[:, :2] @ vh[:2], s[:2].sum(), u @ vh

    assert_orders_match_differences(leading, with_values([3, 3, 1, 1, 1], rows, dtype), 2)


@each_dtype
@pytest.mark.parametrize("values", [[3, 3, 2, 1, 1], [3, 2, 2, 0, 0]])
def test_the_truncated_svd_on_repeated_and_zero_values(dtype, values):
    a = with_values(values, 6, dtype)
    assert_orders_match_differences(lambda x: best_of_rank(x, 3), a if values[-1] else a.mT, 2)


@pytest.mark.parametrize("function", [linalg.svd, linalg.eigh, lambda a: linalg.svd_truncated(a, 2)])
@pytest.mark.parametrize("values", [[0.0, 0, 0], [1.0, 1, 1], [1.0, 0, 0]])
def test_backward_raises_where_no_derivative_exists(function, values):
    a = lamina.tensor(values, device="reference").diag().requires_grad_()
    with pytest.raises(linalg.LinAlgError, match="values repeat"):
        weighted(tuple(function(a))).backward()


def test_the_determinant_of_a_singular_matrix_has_its_cofactors_for_gradient():
    a = lamina.tensor([[1.0, 2], [2, 4]], device="reference", requires_grad=True)
    linalg.det(a).backward()
    assert_close(a.grad, [[4, -2], [-2, 1]])


def by_minors(a):
    """The determinant as a polynomial."""
    others = [[k for k in range(len(a)) if k != n] for n in range(len(a))]
    return a[0, 0] if len(a) == 1 else sum((-1) ** n * a[0, n] * by_minors(a[1:, k]) for n, k in enumerate(others))


@pytest.mark.parametrize("dtype", [lamina.float64, lamina.complex128])
@pytest.mark.parametrize("size", [1, 2, 4])
def test_the_determinant_has_a_second_derivative_at_every_rank(size, dtype):
    def curvatures(det):
        leaf, direction = a.clone().requires_grad_(), draw(*a.shape, dtype=dtype, seed=3)
        slope = lamina.autograd.grad(weighted(det(leaf) * (1 + leaf[:, 0, 0] * 0)), leaf, create_graph=True)[0]
        forward = jvp(lambda x: jvp(det, (x,), (direction,))[1], (a,), (direction.mT,))[1]
        return lamina.autograd.grad(weighted(slope), leaf)[0], forward

    left, right = draw(2, size, size, dtype=dtype)
    exact = lamina.arange(size * size, device="reference").reshape(size, size).to(dtype)
    a = lamina.stack([exact, *[left[:, :rank] @ right[:rank] for rank in range(size + 1)]])
    for ours, expected in zip(curvatures(linalg.det), curvatures(lambda a: lamina.stack([*map(by_minors, a)]))):
        assert_close(ours, expected, scale=1)  # zero for a size of 1


def test_the_third_derivative_of_a_singular_determinant_is_nan_and_spares_the_batch():
    a = lamina.stack([lamina.eye(3), lamina.ones(3, 3)]).to("reference").requires_grad_()
    result = linalg.det(a)
    for n in range(3):
        result = lamina.autograd.grad(result.sum(), a, create_graph=True)[0][:, n, n]
    assert result[0].item() == pytest.approx(1) and result[1].isnan()


@pytest.mark.parametrize("function", [lamina.geqrf, linalg.ldl_factor])
def test_a_missing_derivative_raises(function):
    a = draw(3, 3)
    result = function(a.clone().requires_grad_())[0]
    with pytest.raises(RuntimeError, match="derivative"):
        result.sum().backward()
    with pytest.raises(RuntimeError, match="derivative"):
        jvp(lambda x: function(x)[0], (a,), (a,))


@pytest.mark.parametrize("name", [*OF_SQUARES, *OF_ANY])
def test_vmap_is_a_batch(name):
    function, a = (OF_SQUARES | OF_ANY)[name], draw(2, 3, 3)
    assert_close(weighted(lamina.func.vmap(function)(a)), weighted(function(a)))


def test_a_compiled_second_derivative_is_the_eager_one():
    def curvature(a):
        a = a.detach().requires_grad_()
        loss = linalg.solve(a, polar(a))[0, 1]
        return lamina.autograd.grad(lamina.autograd.grad(loss, a, create_graph=True)[0][1, 2], a)[0]

    compiled = lamina.compile(curvature)
    for seed in range(2):
        a = draw(3, 3, seed=seed)
        assert_close(compiled(a), curvature(a))


@pytest.mark.parametrize("used", range(3))
def test_results_that_are_not_used_count_as_zero(used):
    a = draw(4, 3).requires_grad_()
    results = linalg.svd(a, False)
    weights = [draw(*x.shape) * (n == used) for n, x in enumerate(results)]
    (alone,) = lamina.autograd.grad(results[used], a, weights[used], retain_graph=True)
    assert_close(alone, lamina.autograd.grad(results, a, weights)[0])
