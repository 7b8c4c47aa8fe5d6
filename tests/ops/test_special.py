import numpy as np
import pytest
from mpmath import mp
from scipy import special as scipy_special
from support import array, assert_close, draw

import lamina
from lamina import special
from lamina.autograd import grad

# Each beside mpmath's, which also gives the derivatives that PyTorch lacks.
EXACT = {
    "airy_ai": mp.airyai,
    "bessel_j0": lambda x: mp.besselj(0, x),
    "bessel_j1": lambda x: mp.besselj(1, x),
    "bessel_y0": lambda x: mp.bessely(0, x),
    "modified_bessel_k1": lambda x: mp.besselk(1, x),
    "scaled_modified_bessel_k0": lambda x: mp.exp(x) * mp.besselk(0, x),
    "i1": lambda x: mp.besseli(1, x),
    "gammaln": mp.loggamma,
    "log_ndtr": lambda x: mp.log(mp.ncdf(x)),
    "sinc": mp.sincpi,
}


def derivatives(function, at, count=4):
    x = lamina.tensor(at, dtype=lamina.float64, device="reference", requires_grad=True)
    found = [function(x)]
    while len(found) < count:
        found += grad(found[-1], x, create_graph=True)
    return [y.item() for y in found]


@pytest.mark.parametrize("name", EXACT)
def test_values_and_three_derivatives(name):
    expected = [float(y) for y in mp.diffs(EXACT[name], 1.3, 3)]
    assert derivatives(getattr(special, name), 1.3) == pytest.approx(expected, rel=1e-10)


def test_derivatives_where_a_quotient_would_be_zero_over_zero():
    assert derivatives(special.sinc, 0.0) == pytest.approx([1, 0, -(np.pi**2) / 3, 0])
    assert derivatives(special.i1, 0.0) == pytest.approx([0, 1 / 2, 0, 3 / 8])
    assert derivatives(special.bessel_j1, 0.0) == pytest.approx([0, 1 / 2, 0, -3 / 8])


@pytest.mark.parametrize(
    ("name", "series"),
    [
        ("chebyshev_polynomial_t", np.polynomial.Chebyshev.basis(5)),
        ("shifted_chebyshev_polynomial_t", np.polynomial.Chebyshev.basis(5, domain=[0, 1])),
        ("hermite_polynomial_h", np.polynomial.Hermite.basis(5)),
        ("hermite_polynomial_he", np.polynomial.HermiteE.basis(5)),
        ("laguerre_polynomial_l", np.polynomial.Laguerre.basis(5)),
        ("legendre_polynomial_p", np.polynomial.Legendre.basis(5)),
    ],
)
def test_polynomials(name, series):
    found = derivatives(lambda x: getattr(special, name)(x, 5), 0.7)
    assert found == pytest.approx([series.deriv(order)(0.7) for order in range(4)], rel=1e-12)


def test_degrees_broadcast_and_round_toward_zero(device):
    x = lamina.tensor([[0.5], [2.0]], device=device)
    degrees = lamina.tensor([-1, -0.5, 1.9, 2, float("nan")], device=device)
    assert special.hermite_polynomial_h(x, degrees).tolist() == [[0, 1, 1, -1, 0], [0, 1, 4, 14, 0]]


def test_the_incomplete_gamma_functions():
    a = lamina.tensor(2.5, dtype=lamina.float64, device="reference")
    expected = [float(y) for y in mp.diffs(lambda x: mp.gammainc(2.5, 0, x, regularized=True), 1.3, 3)]
    assert derivatives(lambda x: special.gammainc(a, x), 1.3) == pytest.approx(expected, rel=1e-10)
    assert derivatives(lambda x: 1 - special.gammaincc(a, x), 1.3) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("function", [special.zeta, special.gammainc])
def test_a_missing_derivative_raises(function):
    x = (draw(3).abs() + 1).requires_grad_()
    with pytest.raises(NotImplementedError, match="by its first argument"):
        function(x, x.detach()).sum().backward()


def test_scipys_functions_run_between_kernels_and_under_transforms():
    def function(x):
        return special.bessel_j0(x.T * 2) + 1

    x = draw(3, 2, device="cpu")
    expected = scipy_special.j0(array(x).T * 2) + 1
    assert_close(lamina.compile(function)(x), expected)
    assert_close(lamina.func.jvp(function, (x,), (lamina.ones_like(x),))[1], -2 * scipy_special.j1(array(x).T * 2))
    batched = lamina.func.vmap(special.legendre_polynomial_p, (None, 0))(x, lamina.arange(3))
    assert_close(batched, scipy_special.eval_legendre(np.arange(3)[:, None, None], array(x)))


@pytest.mark.parametrize(("given", "expected"), [("bfloat16",) * 2, ("float16",) * 2, ("int32", "float32")])
def test_dtypes(given, expected):
    x = lamina.tensor([1, 2], dtype=getattr(lamina, given), device="reference")
    for result, values in ((special.bessel_y0(x), [0.08825696, 0.51037567]), (x.igamma(x), [0.63212056, 0.59399415])):
        assert result.dtype is getattr(lamina, expected)
        assert_close(result, values)
