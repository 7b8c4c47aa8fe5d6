"""`lamina.special` beside `torch.special`."""

import pytest
import torch
from peers.ops.test_functions import compare_all
from peers.side_by_side import Scope, assert_same, compare, compare_error, programs, tolerance_for

import lamina

GENERATED = """digamma entr erfcx erfinv expit gammaln i0 i0e i1 i1e log_ndtr logit ndtr ndtri psi sinc"""
# PyTorch gives these no derivative.
RARE = """airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1 modified_bessel_k0
    modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0"""
POLYNOMIALS = [name for name in torch.special.__all__ if "polynomial" in name]

PROGRAMS = programs("""
t.special.polygamma(0, x)  |  t.special.polygamma(2, x)  |  t.polygamma(5, u)  |  u.polygamma(3)  |  u.polygamma_(2)
t.special.multigammaln(u + 2, 3)  |  t.mvlgamma(f.abs() + 1, 2)  |  (u + 2).mvlgamma_(1)  |  t.mvlgamma(i.abs() + 2, 2)
t.special.logit(u, 0.3)  |  t.logit(x, eps=1e-3)  |  u.logit_()  |  t.special.round(x, decimals=2)
t.special.xlogy(x, u)  |  t.special.xlog1py(x, pos)  |  t.xlogy(2, u)  |  t.xlogy(f, 2.5)  |  t.xlogy(i, fv)
t.xlogy(kinks, kinks.abs() + 1)  |  x.xlogy_(u)  |  t.special.xlog1py(h, 0.5)  |  t.xlogy(i, j.abs())
t.special.zeta(3, u)  |  t.special.zeta(u.detach() + 1, pos)  |  t.special.zeta(i, 2)  |  t.special.zeta(4, x)
t.special.gammainc(u.detach() * 9, pos * 5)  |  t.igammac(col.detach().abs(), pos)  |  u.detach().igamma_(u2.detach())
t.igamma(kinks.detach()[:, None], odd.detach()[:-2])  |  t.igammac(h.detach().abs(), h.detach().abs())
t.special.softmax(x, 1)  |  t.special.log_softmax(x, 0)  |  t.special.logsumexp(x, 1)
t.special.log_ndtr(x * 30)  |  t.special.erfcx(x * 10)  |  t.special.i1(kinks)  |  t.sinc(kinks)  |  t.i0(kinks)
out = t.empty(0, dtype=t.float64, device=u.device); t.special.ndtr(u.detach(), out=out); out
""")

ERRORS = programs("""
t.special.polygamma(-1, x)  |  t.special.polygamma(1.5, x)  |  t.mvlgamma(u, 0)  |  t.special.erfcx(2.0)
t.special.gammaln(c)  |  t.special.i0(c)  |  t.special.bessel_j0(c)  |  t.special.ndtri(c)  |  t.special.entr(c)
t.special.xlogy(c, c)  |  t.special.zeta(c, 2)  |  t.igamma(c, c)  |  t.special.legendre_polynomial_p(c, 2)
t.special.zeta(x, m)  |  t.igamma(x, m)  |  t.special.hermite_polynomial_h(x, m)  |  i.lgamma_()
t.special.zeta(u + 1, u).sum().backward()  |  t.igamma(u, u2).sum().backward()
t.special.airy_ai(2.0)  |  t.special.ndtr([1.0])  |  t.special.i1("x")  |  t.logit(0.5)
""")


def compare_values(program, tolerance):
    ours, theirs = (Scope(t, "reference").run(program) for t in (lamina, torch))
    assert_same(ours, theirs, max(tolerance, tolerance_for(program, *theirs)), strides=True)


def extremes(name):
    """At infinity PyTorch's I₀ and I₁ are NaN, and Lamina's are their limits."""
    return "odd.detach()[1:-2]" if name.endswith(("i0", "i1")) else "odd.detach()"


def test_every_name_is_there():
    assert set(lamina.special.__all__) == set(torch.special.__all__)


@pytest.mark.parametrize("name", GENERATED.split())
def test_generated_functions(name):
    operands = ["u", "xt", "s", "e", "f", "h.detach()", "i", "b", extremes(name)]
    compare_all(f"t.special.{name}({x})" for x in operands)
    compare(f"t.special.{name}(u)", "cpu")


@pytest.mark.parametrize("name", [name for name in GENERATED.split() if name not in ("digamma", "psi")])
def test_second_derivatives(name):
    compare(f"t.special.{name}(u)", order=2)


@pytest.mark.parametrize("name", RARE.split())
def test_rare_functions(name):
    for x in ["u", "xt * 9", "s", "e", "f", "i", "b", "kinks", extremes(name)]:
        compare_values(f"t.special.{name}({x})", 1e-5)  # as many digits as PyTorch has for some arguments


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials(name):
    for pair in [
        "x, 5",
        "xt, i",
        "0.3, j",
        "f, 3.7",
        "i, 2",
        "s, -1",
        "e, 1",
        "u, 40",
        "kinks[:, None], j",
        "col, pos * 9",
    ]:
        compare_values(f"t.special.{name}({pair})", 1e-9)


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients(program):
    compare(program)


@pytest.mark.parametrize("program", ERRORS)
def test_errors(program):
    compare_error(program)
