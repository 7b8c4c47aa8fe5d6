"""`vmap` and `push_forward`, alone, inside each other, and with the tape."""

import pytest
from support import assert_close, draw

import lamina
from lamina.autodiff.jvp import push_forward
from lamina.autodiff.transposition import linearize
from lamina.autograd import grad, gradcheck
from lamina.core.dispatch import state
from lamina.func import vmap


def layer(x, w):
    return (w @ x).tanh() * x.logsumexp(0)


def jvp(function, x, dot):
    return push_forward(function, [x], [dot])[1][0]


def dims_of(marks):
    return tuple(0 if mark else None for mark in marks)


def looped(function, marks, *operands):
    return lamina.stack([function(*[x[n] if mark else x for x, mark in zip(operands, marks)]) for n in range(4)])


def jacobian(function, x):
    return lamina.stack([grad(y, x, retain_graph=True)[0] for y in function(x)])


@pytest.mark.parametrize("marks", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize(
    "function",
    [layer, lambda x, w: (w * x).t()[1:].reshape(-1).amax(0), lambda x, w: x.lerp(w, 0.3), lambda x, w: x.sum()],
)
def test_vmap_is_a_loop(function, marks):
    operands = [draw(*[4] * mark, *shape).requires_grad_() for mark, shape in zip(marks, [(3,), (2, 3)])]
    assert_close(vmap(function, dims_of(marks))(*operands), looped(function, marks, *operands))
    assert gradcheck(vmap(function, dims_of(marks)), operands, fast_mode=True)


def test_vmap_of_complex_numbers():
    def function(z, w):
        return ((w @ z.conj()).exp() / z.sum()).imag

    z, w = draw(4, 3, dtype=lamina.complex128), draw(2, 3, dtype=lamina.complex128)
    assert_close(vmap(function, (0, None))(z, w), looped(function, [True, False], z, w))


def test_vmap_in_vmap():
    a, b = draw(4, 3), draw(2, 3)
    assert_close(vmap(lambda row: vmap(lambda other: row @ other)(b))(a), a @ b.t())


def test_jacobians_three_ways():
    x, w = draw(3).requires_grad_(), draw(2, 3)
    rows, columns = (lamina.eye(n, dtype=x.dtype, device=x.device) for n in (2, 3))
    expected, y = jacobian(lambda x: layer(x, w), x), layer(x, w)
    assert_close(vmap(lambda dot: jvp(lambda x: layer(x, w), x, dot))(columns).t(), expected)
    assert_close(vmap(lambda cotangent: grad(y, x, cotangent)[0])(rows), expected)


def test_gradients_for_each_sample():
    xs, w = draw(4, 3), draw(2, 3).requires_grad_()

    def gradient(x):
        loss, _, pull_back = linearize(lambda w: layer(x, w).sum(), [w], [True])
        return pull_back([loss * 0 + 1])[0]

    assert_close(vmap(gradient)(xs), looped(lambda x: grad(layer(x, w).sum(), w)[0], [True], xs))


def test_jvp_of_vmap():
    xs, dots, w = draw(4, 3), draw(4, 3, seed=1), draw(2, 3)
    expected = looped(lambda x, dot: jvp(lambda x: layer(x, w), x, dot), [True, True], xs, dots)
    assert_close(jvp(vmap(lambda x: layer(x, w)), xs, dots), expected)


def test_second_derivatives_three_ways():
    x, u, v, w = draw(3).requires_grad_(), draw(3, seed=1), draw(3, seed=2), draw(2, 3)

    def loss(x):
        return layer(x, w).sum()

    expected = grad(grad(loss(x), x, create_graph=True)[0] @ u, x)[0] @ v
    assert_close(jvp(lambda x: jvp(loss, x, u), x, v), expected)
    assert_close(grad(jvp(loss, x, u), x)[0] @ v, expected)


def test_jvp_of_backward_in_its_cotangent():
    x, dot = draw(3).requires_grad_(), draw(3, seed=1)
    y = x.sin()
    assert_close(jvp(lambda cotangent: grad(y, x, cotangent)[0], draw(3), dot), dot * x.cos())


def test_nested_tangents_are_not_confused():
    x, one = draw(), draw() * 0 + 1
    assert jvp(lambda x: x * jvp(lambda y: x + y, one, one), x, one).item() == 1


def test_dimensions_may_be_nested_and_negative():
    a, b, c = draw(3, 4), draw(4, 3), draw(3)

    def function(pair, number, *, scale):
        return {"sum": pair["a"] + pair["rest"][0] * number, "constant": pair["rest"][1] * scale}

    in_dims, out_dims = ({"rest": (0, None), "a": -1}, None), {"sum": -1, "constant": None}
    result = vmap(function, in_dims, out_dims)({"a": a, "rest": [b, c]}, 2, scale=3)
    assert_close(result["sum"], a + 2 * b.T)
    assert_close(result["constant"], 3 * c)
    assert_close(lamina.vmap(lambda x: c, out_dims=(1,))(a), c[:, None].expand(3, 3))


@pytest.mark.parametrize("chunk_size", [1, 2, 5, 9])
def test_chunks_change_nothing(chunk_size):
    x, w, sizes = draw(3, 5), draw(2, 3), []

    def function(x):
        sizes.append(x.shape)
        return layer(x, w), w

    first, second = vmap(function, 1, (1, None), chunk_size=chunk_size)(x)
    assert_close(first, lamina.stack([layer(column, w) for column in x.T], 1))
    assert second is w
    assert len(sizes) == -(-5 // chunk_size)


def test_an_empty_batch():
    assert vmap(lambda x: layer(x, draw(2, 3)))(draw(0, 3)).shape == (0, 2)


def test_a_batch_of_scalars_promotes_as_a_scalar_does():
    narrow, wide = draw(3, dtype=lamina.float32), draw(4)
    assert vmap(lambda x: x * narrow)(wide).dtype is lamina.float32
    assert vmap(lambda x: x * wide[0])(narrow).dtype is lamina.float64


DRAWS = {
    "rand": lambda x: lamina.rand(9, device=x.device),
    "randn_like": lamina.randn_like,
    "randperm": lambda x: lamina.randperm(9, device=x.device),
    "dropout": lambda x: lamina.nn.functional.dropout(x, 0.5),
    "bernoulli": lamina.bernoulli,
    "normal_": lambda x: x.clone().normal_(),
    "multinomial": lambda x: x.multinomial(9, replacement=True),
}


@pytest.mark.parametrize("function", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize("chunk_size", [None, 2])
def test_randomness(function, chunk_size):
    x = lamina.full((3, 40), 0.5, device="reference")
    with pytest.raises(RuntimeError, match="randomness error mode"):
        vmap(function, chunk_size=chunk_size)(x)
    alone, following = function(x[0]), function(x[0])
    lamina.manual_seed(0)
    assert_close(vmap(function, randomness="same", chunk_size=chunk_size)(x), lamina.stack([alone] * 3))
    assert_close(function(x[0]), following)
    lamina.manual_seed(0)
    different = vmap(function, randomness="different", chunk_size=chunk_size)(x)
    lamina.manual_seed(0)
    assert_close(different, lamina.stack([function(row) for row in x]))


@pytest.mark.parametrize(
    ("outer", "inner", "count"), [("same", "different", 3), ("different", "same", 2), ("different", "different", 6)]
)
def test_randomness_nests(outer, inner, count):
    result = vmap(vmap(lamina.rand_like, randomness=inner), randomness=outer)(draw(2, 3))
    assert len(set(result.flatten().tolist())) == count


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, r"2 in args\[0\], 3 in args\[1\]", lambda x: vmap(lamina.add)(x, x.T)),
        (ValueError, r"in_dims has 2 for args\[0\]", lambda x: vmap(lamina.sin, 2)(x)),
        (ValueError, "tuple of length 2 for a tuple of length 1", lambda x: vmap(lamina.sin, (0, 0))(x)),
        (ValueError, r"args\[1\] is of type float", lambda x: vmap(lamina.add)(x, 1.0)),
        (ValueError, "at least one tensor", lambda x: vmap(lamina.sin, None)(x)),
        (ValueError, "in_dims must be", lambda x: vmap(lamina.sin, "0")),
        (ValueError, "the result is of type int", lambda x: vmap(lambda x: 1)(x)),
        (ValueError, "differs from item to item", lambda x: vmap(lamina.sin, 0, None)(x)),
        (IndexError, "out_dims has 2", lambda x: vmap(lamina.sin, 0, 2)(x)),
        (ValueError, "chunk_size", lambda x: vmap(lamina.sin, chunk_size=0)),
        (RuntimeError, "randomness must be", lambda x: vmap(lamina.sin, randomness="some")),
        (TypeError, "expected a function", lambda x: vmap(x)),
        (RuntimeError, "cannot be read", lambda x: vmap(lambda x: x if x.sum() > 0 else -x)(x)),
        (RuntimeError, "cannot be read", lambda x: vmap(lambda x: x[x > 0])(x)),
        (RuntimeError, r"add of \(3,\) and \(2,\)", lambda x: vmap(lambda row: row + x[:, 0])(x)),
        (RuntimeError, "use lamina.func.grad", lambda x: vmap(lambda x: x.requires_grad_())(x)),
        (RuntimeError, "use lamina.func.grad", lambda x: vmap(lambda x: x.sum().backward())(x.requires_grad_())),
    ],
)
def test_bad_input(error, message, call):
    with pytest.raises(error, match=message):
        call(draw(2, 3))
    assert state.observer is None


def test_an_item_cannot_be_used_after_vmap():
    kept = []
    vmap(lambda x: kept.append(x) or x)(draw(2, 3))
    with pytest.raises(RuntimeError, match="after vmap has returned"):
        kept[0] + 1
