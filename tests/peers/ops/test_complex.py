"""Complex numbers beside PyTorch: values, dtypes, strides, gradients and errors."""

import pytest
import torch
from peers.function_programs import BINARY, OPERATORS, REDUCTIONS, UNARY
from peers.ops.test_functions import compare_where_defined
from peers.side_by_side import Scope, compare, compare_error, programs

MORE_UNARY = "sgn real imag isreal conj_physical resolve_conj sinc positive view_as_real trace"
ANALYTIC = "sqrt rsqrt exp expm1 log log1p sigmoid sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh angle"

PROGRAMS = programs("""
t.complex(x, v)  |  t.complex(f, fv)  |  t.polar(u, x)  |  t.view_as_complex(x.view(3, 2, 2))  |  t.trace(i)
t.trace(x)  |  t.adjoint(c)  |  cf.angle()  |  t.complex(odd, odd.flip(0)).detach().nan_to_num()
c.mH  |  c.H  |  c.T  |  c.real * c.imag  |  c.to(t.complex64)  |  x.cdouble()  |  c.to(t.float64)  |  c.bool()
c.real.mul_(2); c  |  c.imag = x; c  |  t.view_as_real(c)[..., 1].zero_(); c  |  c.real[0] = v; c * c
c.imag[1:].sin_(); c  |  t.view_as_complex(x.view(6, 2)).mul_(cs); x  |  r = c.real; c.mul_(2j); r
c[1] = 2j; c  |  c[b] = cv[0]; c  |  c[:, rows]  |  c.masked_fill(b, 1 - 1j)  |  t.where(b, c, c2)  |  t.where(b, 1j, f)
c.mul_(c2)  |  c.add_(x, alpha=2j)  |  c.div_(1 + 2j)  |  c.copy_(x)  |  c.fill_(3j)  |  c.exp_()  |  c.sgn_()
x * 1j  |  i + 2j  |  2j ** f  |  c ** 2  |  c ** -1  |  c ** 0.5  |  c ** 2.5  |  c ** (1 + 1j)  |  u ** c  |  c ** 0
f * cs  |  cf * s  |  cf * x  |  cf + c  |  b * cf  |  t.float_power(cf, 2)
t.ldexp(c, i.abs())  |  t.logaddexp(c, c2)
c @ c2.mH  |  c @ cv  |  t.dot(cv, cv)  |  t.vdot(cv, c[0])  |  t.inner(c, c2)  |  t.outer(cv, cv)  |  t.mv(c, cv)
t.addmm(col * 1j, c, c2.T, beta=2j, alpha=1 - 1j)  |  t.bmm(c[None], c2.T[None])  |  F.linear(c, c2, c[:, 0])
t.addcmul(c, c2, cv, value=2j)  |  t.addcdiv(c, c2, cv, value=0.5)  |  t.lerp(c, c2, 0.3)  |  t.lerp(c, c2, c)
c.cumsum(1)  |  c.cumprod(0)  |  c.var(1)  |  c.std()  |  c.norm()  |  c.norm(1, 0)  |  c.norm(3)  |  c.norm(INF, 1)
x.detach().sum(dtype=t.complex128)  |  c.mean(0, dtype=t.complex64)  |  c.count_nonzero()
t.cat([c, x])  |  t.stack([c, c2], 1)  |  c.flip(0)  |  c.roll(1, 1)  |  c.tril()  |  cv.diag()  |  c.diagonal(1)
c.gather(1, picks)  |  c.scatter_add(1, picks, c2[:, :2])  |  c.index_add(0, labels % 3, c2)  |  cv.nonzero()
c.repeat(2, 1)  |  cv.expand(2, 4)  |  c.unfold(1, 2, 1)  |  c.masked_select(b)  |  c.detach().view(t.float64)
F.pad(c, (1, 2), value=1.5)  |  F.pad(c, (1, 2), "reflect")  |  F.pad(c, (1, 1), "circular")  |  F.normalize(c)
F.conv1d(c[None], c2.view(2, 3, 2), cv[:2])  |  F.conv2d(image * cs, filters * (1 + 2j), cv, padding=1)
F.conv_transpose1d(c[None], c2.view(3, 2, 2), stride=2)  |  F.l1_loss(c, c2)  |  F.softsign(c)  |  F.tanhshrink(c)
F.silu(c.detach())  |  F.rms_norm(c, (4,), cv)  |  F.embedding(labels % 3, c.detach())  |  F.dropout(c, 0.5, False)
t.isclose(c, c + 1e-9j)  |  t.allclose(c, c2)  |  t.equal(c, c.conj())  |  cs.item()  |  complex(cs)  |  cv.tolist()
t.tensor([1, 2j])  |  t.tensor([[1.5]], dtype=t.complex128)  |  t.full((2,), 1j)  |  t.full_like(cf, 2 - 1j)
t.eye(2, dtype=t.cfloat)  |  t.linspace(0, 1j, 5)  |  t.linspace(1, 2, 3, dtype=t.cdouble)  |  c.new_tensor([1, 2])
t.as_tensor(np.array([1j, 2]))  |  repr(t.tensor([1 + 2j, -0.5j])).replace("lamina", "torch")  |  t.finfo(t.cfloat).eps
z = c * t.zeros_like(x); z.abs(), z.sgn(), z.angle(), z.norm(), z.prod()
z = t.complex(kinks.detach()[:, None], t.tensor([0.0, -0.0]).to(x)); z.sqrt(), z.asin(), z.acosh(), z.angle()
""")

ERRORS = programs("""
c < c2  |  c.max()  |  c.argmin()  |  c.sort()  |  c.clamp(0, 1)  |  c.floor()  |  c.sign()  |  c // 2  |  c % 2
c.erf()  |  t.maximum(c, c2)  |  t.atan2(c, c2)  |  c.relu()  |  c.softmax(0)  |  c.topk(1)  |  t.fmax(c, c2)
x.imag  |  t.view_as_real(x)  |  t.view_as_complex(x)  |  t.view_as_complex(i[:, :2])  |  t.view_as_complex(m[:, :2])
t.complex(x, f)  |  t.complex(i, i)  |  t.polar(x, f)  |  t.complex(x, 1.0)  |  x.mul_(1j)  |  x.add_(c)  |  x.fill_(1j)
c @ m  |  x.add(y, alpha=1j)  |  float(cs)  |  int(cs)  |  c.sum().backward()  |  t.trace(cv)  |  c.abs_()  |  cube.H
t.arange(1j)  |  t.tensor([1j], dtype=t.float32)  |  t.isposinf(c)  |  t.deg2rad(c)  |  x[0] = 1j; x
F.cosine_similarity(c, c2)  |  F.mse_loss(c, c2)  |  F.dropout(c)  |  F.layer_norm(c, (4,))
""")


def compare_or_refuse(candidates):
    """Lamina agrees wherever PyTorch has a result, and raises wherever PyTorch refuses complex numbers."""
    failures = []
    for program in candidates:
        try:
            Scope(torch, "cpu").run(program)
        except (RuntimeError, TypeError, IndexError):
            check = compare_error
        else:
            check = compare_where_defined
        try:
            check(program)
        except Exception as error:
            failures.append(f"{program}: {type(error).__name__} {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", UNARY + MORE_UNARY.split())
def test_unary(name):
    compare_or_refuse(f"t.{name}({z})" for z in ("c", "cf.T", "cs"))


@pytest.mark.parametrize("name", ANALYTIC.split())
def test_kernels_and_second_derivatives(name):
    compare(f"t.{name}(c.detach())", "cpu")
    compare(f"t.{name}(c)", order=2)


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    compare_or_refuse(f"t.{name}({pair})" for pair in ("c, cv", "cf, pos", "u, cs", "j, cf"))


@pytest.mark.parametrize("operator", OPERATORS)
def test_operators(operator):
    compare_or_refuse(pair.replace(",", f" {operator}") for pair in ("c, 2", "1j, fv", "3, cf"))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name):
    compare_or_refuse(f"t.{name}({call})" for call in ("c, 1", "cf.T, 0, keepdim=True", "cs, 0"))


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients(program):
    compare(program)


@pytest.mark.parametrize("program", ERRORS)
def test_errors(program):
    compare_error(program)
