import numpy as np
import pytest
from support import array, assert_close, check, draw

import lamina
from lamina.autograd import gradcheck


def drawn(*shape, **options):
    return draw(*shape, dtype=lamina.complex128, **options)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lamina.angle, np.angle),
        (lamina.sgn, lambda z: z / abs(z)),
        (lamina.adjoint, lambda z: z.conj().T),
        (lamina.trace, np.trace),
        (lambda z: z.var(1), lambda z: z.var(1, ddof=1)),
        (lambda z: lamina.polar(z.abs(), z.angle()), lambda z: z),
        (lambda z: lamina.complex(z.imag, z.real), lambda z: 1j * z.conj()),
        (lambda z: lamina.view_as_complex(lamina.view_as_real(z).flip(-1)), lambda z: 1j * z.conj()),
        (lambda z: z.index_add(0, lamina.arange(2, device=z.device), z, alpha=2j), lambda z: z + 2j * z),
    ],
)
def test_values_and_gradients(function, expected):
    check(function, expected, drawn(2, 3))


def test_the_parts_are_views(device):
    z = lamina.tensor([1 + 2j, 3 + 4j], device=device)
    z.real.neg_()
    z.imag[1] = 0
    lamina.view_as_real(z)[0, 1] += 5
    assert z.tolist() == [-1 + 7j, -3]


@pytest.mark.parametrize("view", [lamina.real, lamina.imag, lamina.view_as_real])
def test_gradients_pass_through_a_write_to_a_part(view):
    def function(z):
        copy = z.clone()
        view(copy).sin_()
        return copy

    assert gradcheck(function, drawn(3).requires_grad_())


def test_a_zeros_sign_chooses_the_side_of_a_cut(device):
    z = lamina.tensor([complex(-4, 0.0), complex(-4, -0.0)], device=device)
    assert z.sqrt().tolist() == [2j, -2j]
    assert_close(z.log().imag, [np.pi, -np.pi])


def test_nothing_overflows_that_the_result_does_not():
    z = lamina.tensor([3e30 + 4e30j, 3e-30 + 4e-30j])
    np.testing.assert_allclose(array(z.abs()), [5e30, 5e-30], rtol=1e-6)
    assert_close(z / z.conj(), [(3 + 4j) / (3 - 4j)] * 2)


def test_a_compiled_step_fits_a_complex_parameter():
    weight = lamina.zeros(1, dtype=lamina.complex64, requires_grad=True)
    optimizer = lamina.optim.SGD([weight], lr=0.25)

    @lamina.compile
    def step():
        optimizer.zero_grad()
        (weight * 1j - (1 + 2j)).abs().square().sum().backward()
        optimizer.step()

    for _ in range(20):
        step()
    assert_close(weight, [2 - 1j])


def test_trace_takes_a_matrix_or_a_function():
    matrix = lamina.tensor([[1.0, 2, 3], [4, 5, 6]])
    assert lamina.trace(matrix).item() == lamina.trace(lamina.trace, matrix)(matrix).item() == 6
    with pytest.raises(RuntimeError, match=r"trace: expected a matrix, got shape \(3,\)"):
        lamina.trace(matrix[0])


@pytest.mark.parametrize("name", ["floor", "sign", "abs_", "relu"])
def test_what_needs_real_numbers_names_itself(name):
    with pytest.raises(RuntimeError, match=f"{name}: expected .* got lamina.complex128"):
        getattr(drawn(2), name)()


def test_products_with_conjugate_views_follow_writes():
    z, w = lamina.tensor([[1 + 2j, 3 - 1j]] * 2).T, lamina.tensor([2j, 1 + 1j], dtype=lamina.complex128)
    view = z.conj()
    for _ in range(12):
        values = z.add_(1j).numpy().conj()
        for other in (w, w.conj(), w.conj().imag, 2j, view):
            factor = other.resolve_conj().resolve_neg().numpy() if lamina.is_tensor(other) else other
            assert (view * other).tolist() == (other * view).tolist() == (values * factor).tolist()
