"""Linear algebra beside PyTorch's: values, dtypes, two orders of gradients, and the classes of errors."""

import pytest
import torch
from peers.side_by_side import Scope, assert_same, compare_error, programs

import lamina

# `a` is two squares, `p` positive-definite ones, `r` tall matrices and `c` right-hand sides.
SETUP = "L = t.linalg; k = {}; a = k[..., :4]; p = a @ a.mH + t.eye(4, device=k.device); r = k.mT; c = k[..., 2:]; "

RESULTS = """
L.cholesky(p)  |  L.cholesky_ex(p, upper=True)  |  p.cholesky()  |  L.cholesky(p).cholesky_inverse()
c.cholesky_solve(L.cholesky(p, upper=True), upper=True)  |  t.triangular_solve(c, a, False, True)[0]
L.inv(a)  |  L.inv_ex(a)  |  a.inverse()  |  a.det()  |  a.slogdet()  |  p.logdet()  |  (a / 4).matrix_exp()
a.matrix_power(5)  |  L.matrix_power(a, -2)  |  L.matrix_power(a, 0)  |  L.tensorinv(a[0].reshape(4, 2, 2), 1)
L.solve(a, c)  |  L.solve(a, c[..., 0])  |  L.solve(a[0], c)  |  L.solve_ex(a, c.mT, left=False)
L.solve_triangular(a, c.mT, upper=False, left=False, unitriangular=True)  |  L.tensorsolve(a[0], c[0, :, 0])
L.lu(r)  |  L.lu(k)  |  L.lu_factor(a)  |  L.lu_factor_ex(k)  |  t.lu_unpack(*t.lu(a))  |  t.lu_solve(c, *t.lu(a))
L.lu_solve(*L.lu_factor(a), c, adjoint=True)  |  L.lu_solve(*L.lu_factor(a), c.mT, left=False)
L.qr(r)  |  L.qr(k, "complete")  |  r.qr()  |  L.qr(r.detach(), "r")  |  t.geqrf(r.detach())
L.householder_product(r, k[:, 0, :3])  |  t.ormqr(r, k[:, 0, :4], k, False, True)
L.ldl_factor(p.detach(), hermitian=True)  |  L.ldl_solve(*L.ldl_factor((a + a.mT).detach()), c.detach())
e, q = L.eigh(p); e, q.abs()  |  L.eigvalsh(p, "U")  |  (L.eigvals(a) ** 3).sum(-1)
q, e, g = L.svd(r, False); q.abs(), e, q @ g  |  q, e, g = t.svd(k); e, q @ g.mH  |  L.svdvals(k)
t.svd(k.detach(), compute_uv=False)  |  L.pinv(r)  |  L.pinv(p, hermitian=True)  |  k.pinverse()
L.lstsq(r, r.flip(1), driver="gelsd")[:3]  |  L.lstsq(k, c).solution  |  L.matrix_rank(r @ k)
L.matrix_rank(a, atol=1.0)  |  L.cond(a)  |  L.cond(a.detach(), "fro")  |  L.norm(k)  |  L.norm(k, 1, (0, 2), True)
L.matrix_norm(k, "nuc")  |  L.matrix_norm(k, -2)  |  L.vector_norm(k, 3, -1)  |  k[0].norm("nuc")
L.cross(c, c.flip(0))  |  c.cross(c.flip(0), 2)  |  L.vecdot(a, a.mT)  |  L.vander(c[0], N=3)  |  L.diagonal(k)
"""

ERRORS = """
L.inv(k)  |  L.inv(a * 0)  |  L.inv(a.long())  |  L.inv(a.half())  |  L.det(v)  |  L.cholesky(-p)  |  L.eigh(k)
L.solve(a, r)  |  L.solve(a, c.float())  |  L.solve(a * 0, c)  |  L.solve(a, v, left=False)  |  L.lu_factor(a * 0)
L.eigh(p, "X")  |  L.qr(a, "raw")  |  L.svd(a * NAN)  |  L.eig(a * NAN)  |  L.svd(a, driver="gesvd")  |  L.svd([[1.0]])
L.lstsq(a, r)  |  L.lstsq(a, c, driver="x")  |  L.matrix_norm(v)  |  L.matrix_norm(a, 3)  |  L.norm(a, 2)
L.vector_norm(i)  |  L.cond(k, 1)  |  L.cross(a, a)  |  L.matrix_power(k, 2)  |  L.matrix_power(a, 0.5)
L.tensorinv(k)  |  L.householder_product(k, v)  |  L.lu_solve(a, i[:2].int() * 0, c)  |  L.lu(a, pivot=False)
"""


def test_every_function_is_there():
    theirs = {name for name, member in vars(torch.linalg).items() if callable(member) and not name.startswith("_")}
    assert set(lamina.linalg.__all__) == theirs | {"svd_truncated"}


@pytest.mark.parametrize("operand", ["cube", "t.complex(cube, cube2)"])
@pytest.mark.parametrize("program", programs(RESULTS))
def test_results_and_gradients(program, operand):
    found = []
    for t in (lamina, torch):
        scope = Scope(t, "reference")
        results = [x.resolve_conj() for x in scope.run(SETUP.format(operand) + program)]
        parts = [x.real + 2 * x.imag if x.is_complex() else x for x in results]
        found.append(results + scope.gradients(parts, 2))
    assert_same(*found, 1e-7, scale=1e-6)  # some second derivatives cancel to zero


@pytest.mark.parametrize("program", programs(ERRORS))
def test_errors(program):
    compare_error(SETUP.format("cube") + program)


@pytest.mark.parametrize("upper", [False, True])
def test_the_gradient_of_a_complex_cholesky_agrees_off_the_hermitian_directions_too(upper):
    gradients = []
    for t in (lamina, torch):
        a = t.tensor([[2, 1j], [-1j, 3]], dtype=t.complex128, requires_grad=True)
        gradients.append(t.autograd.grad(t.linalg.cholesky(a, upper=upper).imag.sum(), a))
    assert_same(*gradients, 1e-12)
