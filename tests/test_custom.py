import gc
import weakref

import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
from lamina import custom
from lamina.autodiff.jvp import push_forward
from lamina.autograd import gradcheck, gradgradcheck
from lamina.core.primitive import PRIMITIVES
from lamina.transforms.func.vmap import vmap


@custom.elementwise
def cube(k, x):
    return x * x * x


cube.jvp(lambda y, x, dot: dot * 3 * x * x)
cube.reference(lambda x: x**3)


def rows(x, *_, **__):
    return x.shape[0]


@custom.kernel(results=lambda x, *_: x, items=rows)
def running(k, row, x, scale, y):
    total = k.var(k.constant(0, x.type))
    for i in k.loop(x.shape[1]):
        total += x[row, i] * scale.to(x.type)
        y[row, i] = total


running.reference(lambda x, scale: np.cumsum(x * scale, 1))
running.transpose(lambda cotangent, x, scale: running(cotangent.flip(1), scale).flip(1))


@custom.kernel(results=lambda x: [(x.dtype, x.shape[:1]), (lamina.int64, x.shape[:1])], items=rows)
def squares(k, row, x, total, count):
    lanes, n = k.target.lanes(x.type), x.shape[1]
    sums = k.var(k.constant(0, x.type, lanes))
    for start, rest in k.vectors(n, lanes):
        v = (x.pointer + row * n + start).load(lanes, rest)
        sums += v * v
    total[row], count[row] = k.across(lambda a, b: a + b, sums), n


squares.reference(lambda x: ((x * x).sum(1), np.full(len(x), x.shape[1])))
squares.vjp(lambda cotangents, results, x: 2 * x * cotangents[0][:, None])


def test_elementwise_values_and_dtypes(device):
    x = draw(3, 37, device=device)
    assert_close(cube(x.T), array(x).T ** 3)
    assert cube(lamina.tensor([2], device=device)).dtype is lamina.float32
    half = lamina.tensor([2.0], dtype=lamina.bfloat16, device=device)
    assert cube(half, out=half) is half
    assert half.tolist() == [8]


def test_elementwise_integers_and_loops():
    @custom.elementwise(integers=True)
    def halvings(k, x):
        rest, count = k.var(x), k.var(x * 0)
        with k.forever():
            k.break_if(~k.any(rest > 0))
            count += (rest > 0).to(x.type)
            rest >>= 1
        return count

    assert halvings(lamina.tensor([0, 1, 255, 256])).tolist() == [0, 1, 8, 9]


def test_derivatives_to_second_order():
    x = draw(3, 4).requires_grad_()
    for function in (cube, lambda x: running(cube(x), 2.0), lambda x: squares(x)[0]):
        assert gradcheck(function, [x])
        assert gradgradcheck(function, [x])
    assert_close(vmap(cube)(x.detach()), array(x) ** 3)


def test_a_jvp_can_pass_its_tangent_to_a_linear_op():
    op = custom.kernel(results=lambda x: x)(lambda k, item, x, y: None)
    op.reference(lambda x: np.cumsum(x * x, 1))
    op.jvp(lambda y, x, dot: running(dot * x, 2.0))
    assert gradgradcheck(op, [draw(2, 3).requires_grad_()])


@pytest.mark.parametrize("wrap", [lambda f: f, lamina.fused, lamina.compile], ids=["eager", "fused", "compiled"])
def test_ops_work_among_others(wrap):
    def f(x, scale):
        return squares(running(cube(x.T) + 1, scale * 2))[0].sum()

    function = wrap(f)
    for shape in [(5, 3), (11, 2)]:
        x, expected = (draw(*shape, device=device).requires_grad_() for device in ("cpu", "reference"))
        y, z = function(x, 0.25), f(expected, 0.25)
        y.backward(), z.backward()
        assert_close(y, z)
        assert_close(x.grad, expected.grad)


def test_an_elementwise_op_fuses():
    assert "{mul cube add sum}" in str(lamina.explain(lambda x: (cube(x * 2) + 1).sum(), lamina.ones(8, device="meta")))


def test_many_items_on_the_pool_and_none():
    threads, x = lamina.get_num_threads(), draw(3000, 40, device="cpu")
    lamina.set_num_threads(2)
    try:
        assert_close(running(x, 1.0), array(x).cumsum(1))
    finally:
        lamina.set_num_threads(threads)
    assert running(x[:0], 1.0).shape == (0, 40)
    assert [each.tolist() for each in squares(x[:2, :0])] == [[0, 0], [0, 0]]


def test_meta_gives_shapes():
    x = lamina.ones(10**5, 10**5, device="meta", requires_grad=True)
    squares(cube(x))[0].sum().backward()
    assert x.grad.shape == x.shape


def test_an_index_out_of_range_raises_and_stops_later_writes():
    @custom.kernel(results=lambda x, index: (x.dtype, ()))
    def pick(k, item, x, index, y):
        y[()] = x[index]

    @lamina.compile
    def step(x, index):
        x.add_(1)
        x.add_(pick(x, index))

    x = lamina.zeros(2)
    for index in (2, -1):
        with pytest.raises(IndexError, match=r"pick: .* array 0, of shape \(2,\)"):
            step(x, index)
    assert x.tolist() == [2, 2]


def test_mistakes_are_named():
    x = lamina.ones(2, 2)
    bare = custom.elementwise(lambda k, x: 1.0)
    wrong_vjp = custom.kernel(results=lambda x: x)(lambda k, item, x, y: None)
    wrong_vjp.vjp(lambda cotangent, y, x: cotangent[0])
    for error, message, call in [
        (RuntimeError, "derivative of <lambda> is not implemented", lambda: bare(x.clone().requires_grad_())),
        (NotImplementedError, "reference device", lambda: bare(x.to("reference"))),
        (TypeError, "must return a value", lambda: bare(x)),
        (TypeError, "cube: too many", lambda: cube(x, x)),
        (RuntimeError, "cube.*complex", lambda: cube(x * 1j)),
        (TypeError, "k.select", lambda: custom.elementwise(lambda k, x: k.when(x > 0).__enter__())(x)),
        (TypeError, "must give", lambda: custom.kernel(results=lambda x: x.shape)(lambda k, item, x, y: None)(x)),
        (RuntimeError, "forward mode needs a jvp", lambda: push_forward(squares, [x], [x])),
        (RuntimeError, r"gave float32\[2\] as the gradient", lambda: wrong_vjp(x.clone().requires_grad_())),
        (RuntimeError, "first operand only", lambda: running(x, lamina.ones((), requires_grad=True))),
        (ValueError, "no kernel 'convert'", lambda: custom.replace("convert", print)),
        (TypeError, "takes no `items`", lambda: custom.replace("tanh", print, items=rows)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_new_definition_or_derivative_is_never_stale():
    callers = [lambda x: op(x), lamina.fused(lambda x: op(x)), lamina.compile(lambda x: op(x))]
    built_in = PRIMITIVES["tanh"]
    for factor in (2, 3):

        @custom.elementwise
        def tanh(k, x, factor=factor):
            return x * factor

        op = tanh
        assert [caller(lamina.ones(1)).item() for caller in callers] == [factor] * 3
    assert PRIMITIVES["tanh"] is built_in
    for slope in (5, 7):
        op.jvp(lambda y, x, dot, slope=slope: dot * slope)
        x = lamina.ones(1, requires_grad=True)
        assert [lamina.autograd.grad(caller(x), x)[0].item() for caller in callers] == [slope] * 3


def test_replacing_an_elementwise_kernel_reaches_every_cache():
    x = lamina.zeros(1)
    callers = [lamina.tanh, lamina.fused(lambda x: x.tanh()), lamina.compile(lamina.tanh), lamina.trace(lamina.tanh, x)]

    def values():
        return {caller(x).item() for caller in callers}

    assert values() == {0}
    first = custom.replace("tanh", lambda k, x: x + 1)
    with first, custom.replace("tanh", lambda k, x: x + 2):
        assert values() == {2}
        first.remove()
        assert values() == {2}
    assert values() == {0}
    with lamina.fusion():
        before = x.tanh()
        with custom.replace("tanh", lambda k, x: x + 1):
            during = x.tanh()
    assert (before.item(), during.item()) == (0, 1)


def test_a_replacement_follows_what_it_reads():
    x, shift = lamina.zeros(1), 1
    callers = [lamina.tanh, lamina.compile(lamina.tanh), lamina.trace(lamina.tanh, x)]
    with custom.replace("tanh", lambda k, x: x + shift):
        assert {caller(x).item() for caller in callers} == {1}
        shift = 2
        assert {caller(x).item() for caller in callers} == {2}


def test_replacing_a_product():
    def doubled(k, i, a, b, c, labels):
        for j in k.loop(c.shape[1]):
            total = k.var(k.constant(0, c.type))
            for n in k.loop(a.shape[1]):
                total += 2 * a[i, n] * b[n, j]
            c[i, j] = total

    def matrices(a, b, labels):
        (i, n, *others), (m, j, *_), result = labels
        return a.shape[0] if not others and n == m and result == (i, j) else NotImplemented

    a, b = draw(4, 3, device="cpu"), draw(64, 3, device="cpu").T
    compiled, product = lamina.compile(lambda: a @ b + 1), array(a) @ array(b)
    with custom.replace("contract", doubled, items=matrices):
        assert_close(a @ b, 2 * product)
        assert_close(compiled(), 2 * product + 1)
    assert_close(a @ b, product)


@pytest.mark.parametrize("is_fused", [False, True])
def test_an_op_that_is_dropped_is_freed(is_fused):
    op = lamina.fused(lambda x: x * 2) if is_fused else custom.elementwise(lambda k, x: x * 2)
    op.jvp(lambda y, x, dot: dot * 2)
    op(lamina.ones(2, requires_grad=True)).sum().backward()
    alive = weakref.ref(op)
    del op
    lamina.caches.clear()
    gc.collect()
    assert alive() is None
