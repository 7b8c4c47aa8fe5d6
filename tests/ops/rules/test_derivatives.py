"""Each primitive's JVP against finite differences, its derived VJP against the JVP, and the second order."""

from functools import partial

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina.autodiff.jvp import as_tuple, push_forward
from lamina.autograd import grad, gradcheck, gradgradcheck
from lamina.core import primitives as p
from lamina.core.primitive import PRIMITIVES
from lamina.core.primitives.host import HostPrimitive
from lamina.core.primitives.products import Sliding
from lamina.ops.nn.pooling import max_avg  # noqa: F401  (for their rules)

UNARY = "neg abs sign floor ceil round trunc exp exp2 expm1 sigmoid erf erfc sin cos tan atan sinh cosh tanh asinh conj"
BINARY = "add sub mul div maximum minimum atan2 hypot copysign remainder fmod floor_divide trunc_divide"
ANALYTIC = """sqrt rsqrt exp2 expm1 sigmoid log log2 log10 log1p
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"""
INDEX = lamina.tensor([2, 0], device="reference")
PICK = {"axes": (1,), "at": 1, "wraps": False, "name": "test"}
MATRIX = lamina.tensor([[0, 2], [-1, 2], [1, 0], [2, 2]], device="reference")
MARGINS = {"margins": ((1, 0), (2, 1)), "mode": "reflect"}
PART = ((0, 2, 1), 1)
SLIDING = Sliding((2,), ((1, 0),), (1,), 1)


def _scatter_reduce(combine, with_self, base, src):
    return p.scatter_reduce(base, INDEX, src, dim=0, combine=combine, with_self=with_self, name="test")


def case(name, /, *shapes, domain=lambda x: x, extra=(), **params):
    primitive = PRIMITIVES[name]
    return name, lambda *xs: primitive(*map(domain, xs), *extra, **params), shapes


CASES = [
    *[case(name, (2, 3)) for name in UNARY.split()],
    *[case(name, (2, 3), (3,)) for name in BINARY.split()],
    *[case(name, (3,), domain=p.exp) for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p")],
    *[case(name, (3,), domain=p.tanh) for name in ("asin", "acos", "atanh")],
    *[case(name, (2, 3, 2), axes=(0, 2)) for name in ("sum", "prod", "amax", "amin")],
    *[case("scan", (2, 3), dim=1, combine=combine) for combine in ("sum", "prod")],
    *[case(name, (5,)) for name in ("lgamma", "digamma", "erfcx", "i0e", "i1e")],
    *[case(name, (3,), domain=p.sigmoid) for name in ("erfinv", "ndtri")],
    ("zeta", lambda x: p.zeta(2.5, p.exp(x)), [(3,)]),
    *[case(name, (5,)) for name in ("airy_ai", "airy_ai_slope", "j0", "j1")],
    *[case(name, (3,), domain=p.exp) for name in ("y0", "y1", "k0e", "k1e")],
    ("incomplete_gamma", lambda x: lamina.igammac(x.new_tensor(2.5), p.exp(x)), [(3,)]),
    ("orthogonal_polynomial", lambda x: lamina.special.laguerre_polynomial_l(x, 4), [(3,)]),
    case("diagonal", (2, 3, 3)),
    case("view_as_complex", (3, 2)),
    case("acosh", (3,), domain=lambda x: x * x + 1.5),
    case("pow", (2, 3), (3,), domain=p.exp),
    case("complex", (2, 3), (3,)),
    case("convert", (3,), dtype=lamina.complex128),
    case("fill", (3,), dtype=lamina.float64, shape=(2, 3), device=INDEX.device),
    case("reshape", (2, 3), shape=(3, 2)),
    case("permute", (2, 3, 4), order=(1, 2, 0)),
    case("expand", (2, 1), shape=(2, 2, 3)),
    case("restride", (2, 4), shape=(3, 3), strides=(2, 1), offset=1),
    case("slice", (2, 3), index=PART),
    case("pad", (2,), shape=(2, 3), index=PART),
    case("split", (2, 3), sizes=(1, 2), dim=1),
    case("unbind", (2, 3), dim=1),
    case("stack", (2, 3), (2, 3), dim=1),
    case("concatenate", (2, 1), (2, 3), dim=1),
    case("windows", (2, 6), dim=1, size=3, step=2),
    case("overlap_add", (2, 2, 3), dim=1, length=6, step=2),
    case("take", (2, 3), extra=[INDEX], **PICK),
    *[
        ("scatter_reduce", partial(_scatter_reduce, combine, with_self), ((3,), (2,)))
        for combine, with_self in (("amax", True), ("prod", True), ("prod", False))
    ],
    case("pad_from_inside", (2, 3), **MARGINS),
    case("fold_margins", (3, 6), **MARGINS),
    case("sparse_product", (2, 3), (4, 2), extra=[MATRIX], dim=1, length=None),
    case("sparse_product", (2, 4), (4, 2), extra=[MATRIX], dim=1, length=3),
    case("sampled_product", (2, 3), (2, 4), extra=[MATRIX], dim=1),
    *[case("scan", (2, 3), (2, 3), dim=1, combine="linear", is_reversed=back) for back in (False, True)],
    case("scan", (2, 3), dim=1, combine="logsumexp"),
    *[case("put", (2, 3), (2,), extra=[INDEX], adds=adds, **PICK) for adds in (False, True)],
    case("contract", (2, 3, 4), (4, 2), labels=((0, 1, 2), (2, 0), (0, 1)), name="test"),
    case("convolution", (2, 2, 6), (3, 2, 3), sliding=SLIDING),
    case("convolution_to_image", (2, 3, 3), (3, 2, 3), sliding=SLIDING, size=(6,)),
    case("convolution_to_filters", (2, 2, 6), (2, 3, 3), sliding=SLIDING, taps=(3,)),
    ("pad_with_lowest", lambda x: p.exp(p.pad_with_lowest(x, shape=(2, 3), index=PART)), [(2,)]),
    ("where", lambda a, b: p.where(a > 0, a, b), [(2, 3), (3,)]),
    ("real", lambda a, b: p.real(p.complex(a, b) * 1j), [(3,), (3,)]),
    ("imag", lambda a, b: p.imag(p.complex(a, b) * 1j), [(3,), (3,)]),
]

COMPLEX_CASES = [
    *[case(name, (2, 3)) for name in ("neg", "exp", "conj", "abs", "real", "imag")],
    *[case(name, (2, 3), (3,)) for name in ("add", "sub", "mul", "div")],
    *[case(name, (3,)) for name in ANALYTIC.split()],
    *[case("complex_part", (3,), is_imaginary=is_imaginary) for is_imaginary in (False, True)],
    *[case("scan", (2, 3), dim=1, combine=combine) for combine in ("sum", "prod")],
    case("view_as_real", (3,)),
    case("pow", (2, 3), (3,)),
    case("prod", (2, 3), axes=(1,)),
    case("sum", (2, 3), axes=(1,)),
    ("matmul", lamina.matmul, [(2, 3), (3, 2)]),
    ("with a number", lambda z: (1 + 2j) / z * (2 - 1j), [(3,)]),
    ("with a real tensor", lambda a, b: a.real * b + a / b.imag, [(3,), (3,)]),
]


def test_every_rule_is_covered():
    # The rules of factorizations and transforms are tested through their functions, which choose a gauge.
    with_rules = {name for name, x in PRIMITIVES.items() if x.jvp_rule and not isinstance(x, HostPrimitive)}
    # Finite differences say nothing of these: they cut the derivative off, or round their input.
    cut_off = "detach", "bitcast", "count_at"
    assert with_rules - {name for name, *_ in CASES + COMPLEX_CASES} <= {*cut_off, "quantized_matmul"}


def _inner(xs, ys):
    return sum(np.vdot(array(x), array(y)).real for x, y in zip(xs, ys) if x is not None and y is not None)


@pytest.mark.parametrize(
    ("function", "shapes", "dtype"),
    [
        pytest.param(function, shapes, dtype, id=f"{name}-{dtype.name}")
        for dtype, cases in ((lamina.float64, CASES), (lamina.complex128, COMPLEX_CASES))
        for name, function, shapes in cases
    ],
)
def test_derivatives(function, shapes, dtype):
    operands = [draw(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    for moving in {tuple(range(len(shapes))), (0,), (len(shapes) - 1,)}:
        dots = [draw(*shape, dtype=dtype, seed=7 + n) if n in moving else None for n, shape in enumerate(shapes)]
        _, tangents = push_forward(function, operands, dots)
        above, below = (
            as_tuple(function(*[x if dot is None else x + step * dot for x, dot in zip(operands, dots)]))
            for step in (1e-6, -1e-6)
        )
        for tangent, high, low in zip(tangents, above, below, strict=True):
            assert_close(high * 0 if tangent is None else tangent, (high - low) / 2e-6, 1e-6)

        leaves = [x.detach().requires_grad_(n in moving) for n, x in enumerate(operands)]
        results = as_tuple(function(*leaves))
        if not results[0].requires_grad:
            assert tangents == [None]
            continue
        cotangents = [draw(*x.shape, dtype=x.dtype, seed=3) for x in results]
        gradients = grad(results, [leaves[n] for n in moving], cotangents, allow_unused=True)
        assert _inner(gradients, [dots[n] for n in moving]) == pytest.approx(_inner(cotangents, tangents), rel=1e-10)
    assert gradgradcheck(function, [x.requires_grad_() for x in operands], fast_mode=True)


@pytest.mark.parametrize("values", [[2.0, 0.0, 3.0], [0.0, 0.0, 3.0], [0.0, 0.0, 0.0]])
@pytest.mark.parametrize("function", [lamina.prod, lambda x: x.cumprod(0)])
def test_products_with_zeros(function, values):
    assert gradcheck(function, lamina.tensor(values, dtype=lamina.float64, device="reference", requires_grad=True))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lamina.abs, [0, 1, 1]),
        (lambda x: x.amax(0), [0, 0.5, 0.5]),
        (lambda x: x.maximum(x.new_zeros(())), [0.5, 1, 1]),
        (lambda x: x**0, [0, 0, 0]),
        (lambda x: x.floor(), [0, 0, 0]),
        (lambda x: x * x.detach(), [0, 2, 2]),
    ],
)
def test_kinks_and_ties(function, expected):
    x = lamina.tensor([0.0, 2.0, 2.0], device="reference", requires_grad=True)
    function(x).sum().backward()
    assert x.grad.tolist() == expected


def test_a_complex_gradient_is_the_direction_of_steepest_ascent(device):
    z, w = (draw(2, 2, dtype=lamina.complex64, device=device, seed=seed).requires_grad_() for seed in (0, 1))
    ((z @ w).abs() ** 2).sum().backward()
    product = array(z) @ array(w)
    assert_close(z.grad, 2 * product @ array(w).conj().T)
    assert_close(w.grad, 2 * array(z).conj().T @ product)
