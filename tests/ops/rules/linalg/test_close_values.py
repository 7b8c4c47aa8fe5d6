"""Where eigenvalues or singular values are close or equal, a derivative is right or raises, in every mode."""

import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina import func, linalg
from lamina.autograd import forward_ad


def unitary(size, dtype, seed=0):
    return linalg.qr(draw(size, size, dtype=dtype, seed=seed)).Q


def hermitian(values, dtype=lamina.float64, *, is_rotated=True):
    q = unitary(len(values), dtype)
    return q * q.new_tensor(values) @ q.mH if is_rotated else q.new_tensor(values).diag()


def general(values, rows, dtype=lamina.float64):
    right = unitary(len(values), dtype, seed=1)
    return unitary(rows, dtype)[:, : len(values)] * right.new_tensor(values) @ right


def along(gradient, direction):
    return (gradient.conj() * direction).sum().real


def by_tape(loss, a, direction):
    return along(lamina.autograd.grad(loss(a := a.clone().requires_grad_()), a)[0], direction)


def by_duals(loss, a, direction):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(loss(forward_ad.make_dual(a, direction))).tangent


MODES = {
    "tape": by_tape,
    "jvp": lambda loss, a, direction: func.jvp(loss, (a,), (direction,))[1],
    "reverse twice": lambda loss, a, direction: lamina.autograd.functional.jvp(loss, a, direction)[1],
    "duals": by_duals,
    "linearize": lambda loss, a, direction: func.linearize(loss, a)[1](direction),
    "vmap of grad": lambda loss, a, direction: along(func.vmap(func.grad(loss))(a[None])[0], direction),
    "vmap of jvp": lambda loss, a, direction: func.vmap(lambda x: func.jvp(loss, (a,), (x,))[1])(direction[None])[0],
    "compiled": lambda loss, a, direction: lamina.compile(by_tape)(loss, a, direction).clone(),
}
each_mode = pytest.mark.parametrize("mode", MODES)
both_modes = pytest.mark.parametrize("mode", ["tape", "jvp"])


def slope(mode, function, a, weights=None):
    """The derivative of a weighted sum of the result, along a fixed direction."""

    def loss(x):
        y = function(x)
        return (y * (draw(*y.shape, dtype=y.dtype, seed=7) if weights is None else weights)).sum().real

    direction = draw(*a.shape, dtype=a.dtype, seed=3)
    if mode == "differences":
        return (loss(a + 1e-6 * direction) - loss(a - 1e-6 * direction)) / 2e-6
    return MODES[mode](loss, a, direction)


def of_values(function):
    def compute(a):
        values, vectors = linalg.eigh((a + a.mH) / 2)
        return vectors * function(values) @ vectors.mH

    return compute


def rebuilt(a, decompose=lambda a: linalg.svd(a, False)):
    u, s, vh = decompose(a)
    return u * s @ vh


def lowest(count):
    def projector(a):
        vectors = linalg.eigh(a + a.mH).eigenvectors[..., :count]
        return vectors @ vectors.mH

    return projector


def by_eig(a):
    values, vectors = linalg.eig(a)
    return (vectors * values.exp() @ linalg.inv(vectors)).real


GRADED = np.geomspace(1, 1e-7, 12).tolist()


@each_mode
def test_small_singular_values_are_not_merged(mode):
    a = general(GRADED, 14, lamina.float32)
    assert_close(slope(mode, rebuilt, a), slope(mode, lambda x: x, a), 1e-4)


@both_modes
@pytest.mark.parametrize(
    "function", [lambda a: rebuilt(a, lambda x: linalg.svd_truncated(x, 12)), lambda a: rebuilt(a.mT).mT]
)
def test_nor_are_those_of_truncated_wide_or_complex_matrices(mode, function):
    a = general(GRADED, 14, lamina.complex64)
    assert_close(slope(mode, function, a), slope(mode, lambda x: x, a), 1e-4)


@both_modes
def test_small_eigenvalues_are_not_merged(mode):
    a = hermitian(GRADED, lamina.float32)
    assert_close(slope(mode, of_values(lambda x: x), a), slope(mode, lambda x: (x + x.mT) / 2, a), 1e-4)


@both_modes
def test_a_diagonal_matrix_has_the_gaps_that_it_was_given(mode):
    a, weights = hermitian([1, 1 + 2**-50], is_rotated=False), draw(2, 2).new_tensor([[0, 1], [0, 0]])
    direction = draw(2, 2, seed=3)
    assert_close(slope(mode, lowest(1), a, weights), -(direction[0, 1] + direction[1, 0]) * 2**49)


@each_mode
@pytest.mark.parametrize("is_rotated", [False, True])
def test_a_null_space_is_exact(mode, is_rotated):
    a = hermitian([0, 0, 0, 2, 3], is_rotated=is_rotated)
    assert_close(slope(mode, lowest(3), a), slope("differences", lowest(3), a), 1e-7)


@both_modes
def test_the_null_spaces_of_a_tall_matrix_are_exact(mode):
    def projectors(a):
        u, _, vh = linalg.svd(a)
        return lamina.block_diag(u[:, 2:] @ u[:, 2:].mH, vh[2:].mH @ vh[2:])

    a = general([2, 1, 0, 0], 6)
    assert_close(slope(mode, projectors, a), slope("differences", projectors, a), 1e-7)


@both_modes
@pytest.mark.parametrize("is_rotated", [False, True])
def test_a_repeat_that_the_loss_leaves_alone_does_no_harm(mode, is_rotated):
    def top(a):
        values, vectors = linalg.eigh(a + a.mH)
        return vectors[:, -1:] * values[-1] @ vectors[:, -1:].mH

    a = hermitian([0, 0, 3], is_rotated=is_rotated)
    assert_close(slope(mode, top, a), slope("differences", top, a), 1e-7)


@each_mode
def test_a_vector_of_repeated_values_is_refused(mode):
    with pytest.raises(linalg.LinAlgError, match="as_matrix=True"):
        slope(mode, of_values(lamina.sqrt), hermitian([1, 1, 3], is_rotated=False))


@each_mode
def test_unless_the_cotangents_show_one_function_of_the_matrix(mode):
    a = hermitian([1, 1, 3])
    assert_close(slope(mode, of_values(lamina.sqrt), a), slope("differences", of_values(lamina.sqrt), a), 1e-7)


@both_modes
@pytest.mark.parametrize(
    ("function", "a"),
    [
        (of_values(lambda x: (x / x.sum() + 0.1).rsqrt()), lambda: hermitian([0, 0, 0, 0, 2], lamina.complex128)),
        (lambda a: rebuilt(a, lambda x: linalg.svd_truncated(x, 3)), lambda: general([2, 2, 2, 1], 5)),
        (rebuilt, lambda: general([2, 2, 1], 3, lamina.complex128)),
    ],
)
def test_also_if_it_is_normalized_or_of_singular_values(mode, function, a):
    assert_close(slope(mode, function, a()), slope("differences", function, a()), 1e-7)


@both_modes
def test_two_functions_of_repeated_values_are_refused(mode):
    def both(a):
        values, vectors = linalg.eigh(a)
        return lamina.stack([vectors * each @ vectors.mT for each in (values.sqrt(), values.exp())])

    with pytest.raises(linalg.LinAlgError, match="as_matrix=True"):
        slope(mode, both, hermitian([1, 1, 1, 3]))


@both_modes
def test_so_is_a_second_derivative_of_one(mode):
    gradient = func.grad(lambda a: (of_values(lambda x: x)(a) * draw(3, 3)).sum())
    with pytest.raises(linalg.LinAlgError, match="as_matrix=True"):
        slope(mode, gradient, hermitian([1, 1, 3]))


def test_whitening_fewer_samples_than_features_in_float32():
    def gradient(x):
        whitened = of_values(lambda values: (values + 0.01).rsqrt())(x.requires_grad_().T @ x / 8)
        return lamina.autograd.grad((whitened * draw(32, 32)).sum(), x)[0]

    assert_close(gradient(draw(8, 32).float()).double(), gradient(draw(8, 32)), 1e-3)


@both_modes
@pytest.mark.parametrize("weights", [[[0, 1], [0, 0]], [[1, 1], [1, 1]]])
@pytest.mark.parametrize("function", [of_values(lamina.sqrt), of_values(lamina.log), rebuilt, by_eig])
def test_also_where_the_cotangents_of_the_values_are_equal(mode, weights, function):
    a = hermitian([1, 1], is_rotated=False)
    with pytest.raises(linalg.LinAlgError, match="values repeat"):
        slope(mode, function, a, a.new_tensor(weights))


@both_modes
def test_a_matrix_of_values_is_exact(mode):
    def as_matrix(a):
        u, s, vh = linalg.svd(a, False, as_matrix=True)
        return u @ s @ vh

    a = general([2, 2, 1], 4, lamina.complex128)
    assert_close(slope(mode, as_matrix, a), slope(mode, lambda x: x, a))


@both_modes
def test_its_diagonal_counts_as_a_vector_of_values(mode):
    def root(a):
        values, vectors = linalg.eigh((a + a.mH) / 2, as_matrix=True)
        return vectors * values.diagonal().sqrt() @ vectors.mH

    a = hermitian([1, 1, 3])
    assert_close(slope(mode, root, a), slope("differences", root, a), 1e-7)
    with pytest.raises(linalg.LinAlgError, match="not its diagonal"):
        slope(mode, root, hermitian([1, 1, 3], is_rotated=False))


@pytest.mark.parametrize("diagonal", [[1, 1.0002, 1.0004], [0, 0, 2]])
def test_even_or_vanishing_weights_do_not_hide_a_function_of_the_matrix(diagonal):
    a = hermitian([1, 1, 1, 3], lamina.float32).requires_grad_()
    values, vectors = linalg.eigh(a)
    mixing = draw(4, 4).float().triu(1) + a.new_tensor([*diagonal, 1]).diag()
    weights = vectors.detach() @ mixing @ vectors.detach().T
    (vectors * values @ vectors.T * weights).sum().backward()
    assert_close(a.grad, (weights + weights.T) / 2, 1e-4)


def test_a_loss_of_no_weight_has_no_gradient():
    a = lamina.block_diag(*[hermitian([1, 2])] * 2).requires_grad_()
    (0 * of_values(lamina.sqrt)(a).sum()).backward()
    assert not a.grad.any()


@both_modes
def test_one_vector_of_a_repeat_is_refused(mode):
    with pytest.raises(linalg.LinAlgError, match="single vectors"):
        slope(mode, lowest(1), hermitian([1, 1, 3]))
    with pytest.raises(linalg.LinAlgError, match="single vectors"):
        slope(mode, lambda a: linalg.svd_truncated(a, 1).U.square(), general([2, 2, 1], 4))


@both_modes
def test_the_vector_of_a_zero_singular_value_is_refused(mode):
    with pytest.raises(linalg.LinAlgError, match="singular value is zero"):
        slope(mode, rebuilt, draw(1).new_tensor([[2, 0], [0, 0], [0, 0]]))


@both_modes
@pytest.mark.parametrize("vectors", [lambda a: linalg.eigh(a)[1], lambda a: linalg.eig(a)[1], lambda a: a.svd().U])
def test_a_loss_that_depends_on_a_phase_is_refused(mode, vectors):
    with pytest.raises(linalg.LinAlgError, match="phase"):
        slope(mode, vectors, hermitian([1, 2, 3], lamina.complex128))


def test_a_cotangent_that_has_cancelled_has_no_phase():
    a = hermitian([1, 2, 3], lamina.complex64).requires_grad_()
    vector = linalg.eigh(a).eigenvectors[:, 0]
    (vector.conj() @ a.detach() @ vector / (vector.conj() @ vector)).real.backward()
    assert a.grad.abs().max() < 1e-5


@pytest.mark.parametrize("hessian", [func.hessian, lambda f: func.jacrev(func.jacrev(f))])
def test_a_second_derivative_of_repeated_values_is_right_or_refused(hessian):
    def squares(a):
        s = linalg.svd(a, as_matrix=True).S
        return (s @ s).trace()

    a = hermitian([1, 1], is_rotated=False)
    assert_close(hessian(squares)(a).reshape(4, 4), 2 * np.eye(4))
    with pytest.raises(linalg.LinAlgError, match="as_matrix=True"):
        hessian(lambda x: linalg.svdvals(x).square().sum())(a)


def test_a_second_derivative_at_a_minimum_keeps_small_values_apart():
    a = general(GRADED, 12, lamina.float32).requires_grad_()
    result, direction = rebuilt(a), draw(12, 12, dtype=lamina.float32)
    (gradient,) = lamina.autograd.grad((result - result.detach()).square().sum() / 2, a, create_graph=True)
    assert_close(lamina.autograd.grad(gradient, a, direction)[0], direction, 1e-4)


def test_the_error_names_the_matrix_and_a_masked_one_is_spared():
    a = lamina.stack([hermitian([1, 2]), hermitian([1, 1], is_rotated=False)]).requires_grad_()
    values, vectors = linalg.eigh(a)
    roots = vectors * values[:, None].sqrt() @ vectors.mT
    roots[0].sum().backward(retain_graph=True)
    assert not a.grad[1].any()
    with pytest.raises(linalg.LinAlgError, match="Batch element 1"):
        roots.sum().backward()


def test_values_alone_have_a_subgradient():
    a = lamina.eye(3, requires_grad=True)
    linalg.svdvals(a)[0].backward()
    assert linalg.matrix_norm(a.grad, "nuc").item() == pytest.approx(1)
