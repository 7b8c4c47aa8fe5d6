"""Writing in place under a transform, against the same code on the tape."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_close, draw

import lamina
from lamina.autograd.functional import jacobian
from lamina.func import grad, jacfwd, jacrev, jvp, vjp, vmap


def accumulates(x):
    total = lamina.zeros(3, dtype=x.dtype, device=x.device)
    for row in x:
        total += row.sin()
    return total.relu_()


def fills_rows(x):
    out = x.new_empty(2, 3)
    out[0] = x[1] ** 2
    out[1, :2], out[1, 2] = x[0, 1:], 5
    out[:, 1] *= 3
    return out


def sees_writes_through_other_views(x):
    y = x * 2
    flat, (left, right), column = y.view(-1), y.split([1, 2], 1), y.T[2]
    right.mul_(x[:, :2])
    flat[0] = x[1, 1]
    y[:, :2].diagonal().add_(x[0, 0])
    y.unbind(0)[1].sub_(x[0])
    return left * column + flat[::3]


def a_copy_is_not_a_view(x):
    y = x * 2
    y.T.reshape(-1).zero_()
    return y


def writes_by_index_and_mask(x):
    y = lamina.tensor([[1.0, 2, 3], [4, 5, 6]], dtype=x.dtype, device=x.device)
    y[[1, 0], [0, 2]] = x[0, :2].exp()
    y[x < 0] = 0.5
    return y.masked_fill_(x > 1, 2).addcmul_(x, x)


def writes_complex_parts(x):
    z = lamina.complex(x[0], x[1])
    z.imag[1:] = x[0, :2] * 2
    lamina.view_as_real(z)[0] *= 3
    return (z * z).real


def writes_constants(x):
    mask = lamina.ones(3, dtype=x.dtype, device=x.device)
    tail = mask[1:]
    mask[2] = 7
    return x[0, 1:] * tail


WRITERS = [
    accumulates,
    fills_rows,
    sees_writes_through_other_views,
    a_copy_is_not_a_view,
    writes_by_index_and_mask,
    writes_complex_parts,
    writes_constants,
]


@pytest.mark.parametrize("function", WRITERS)
def test_writes_under_every_transform(function):
    xs = draw(2, 2, 3)
    expected = lamina.stack([jacobian(function, x) for x in xs])
    assert_close(vmap(function)(xs), lamina.stack([function(x) for x in xs]))
    assert_close(vmap(jacrev(function))(xs), expected)
    assert_close(jacfwd(function)(xs[0]), expected[0])
    assert_close(jacrev(function)(xs[0]), expected[0])


def test_a_write_to_an_argument_reaches_the_caller():
    x, dot = draw(3, 2, 4), draw(3, 2, 4, seed=1)
    y = x.clone()
    vmap(vmap(lambda row: row[1:].mul_(2), 1), 1, chunk_size=1)(y)
    assert_close(y, lamina.cat([x[:1], 2 * x[1:]]))
    y = x.clone()
    assert_close(jvp(lambda y: y.mul_(y), (y,), (dot,))[1], 2 * x * dot)
    assert_close(y, x * x)


def test_a_write_to_a_result_leaves_the_pullback_alone():
    def function(x):
        y, pull_back = vjp(lamina.exp, x)
        y += 1
        return pull_back(lamina.ones_like(y))[0]

    assert_close(vmap(function)(draw(2, 3)), draw(2, 3).exp())


def test_a_tensor_from_outside_takes_only_untransformed_values():
    count, x = draw(3) * 0, draw(2, 3)
    vmap(lambda x: x + count[1:].add_(1).sum())(x)
    assert count.tolist() == [0, 1, 1]
    for transformed in (vmap(count.add_), jacfwd(lambda x: count.add_(x[0])), vmap(lambda x: vmap(x[0].add_)(x))):
        with pytest.raises(RuntimeError, match=r"add: cannot write .* from outside"):
            transformed(x)


def overwrites_what_was_saved(x):
    factor = lamina.ones_like(x)
    y = x * factor
    factor += 1
    return y.sum()


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("modified by an inplace operation", overwrites_what_was_saved),
        ("leaf Variable", lambda x: x.mul_(2).sum()),
        (r"through detach\(\)", lambda x: (x * 2).detach().zero_().sum()),
        ("under no_grad", lambda x: lamina.no_grad(lamina.Tensor.zero_)(x * 2).sum()),
        ("share one place", lambda x: (x * 2).expand(2, 3).add_(1).sum()),
        ("share one place", lambda x: (x * 2).unfold(0, 2, 1).add_(1).sum()),
    ],
)
def test_writes_that_would_give_a_wrong_gradient_raise(message, function):
    with pytest.raises(RuntimeError, match=message):
        vmap(grad(function))(draw(2, 3))


def test_a_tensor_that_outlives_its_transform_is_its_value():
    x, kept = draw(3), []
    jvp(lambda x: kept.extend([x.sin(), lamina.ones_like(x)]) or x, (x,), (x,))
    assert_close(kept[0] + copy.deepcopy(kept[1]), x.sin() + 1)
    assert_close(jvp(lambda x: x * kept[0], (x,), (x,))[1], x * x.sin())


def test_an_empty_destination_takes_the_shape_of_the_result():
    assert_close(vmap(lambda x: lamina.add(x, 1, out=x.new_empty(0)))(draw(2, 3)), draw(2, 3) + 1)


def test_another_thread_cannot_lose_a_tangent():
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="another thread"):
        jvp(lambda x: pool.submit(lamina.sin, x).result(), (draw(3),), (draw(3),))
