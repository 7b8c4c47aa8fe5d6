"""Python that would silently mean something else in a kernel's block is refused, and other Python is not."""

from types import SimpleNamespace

import pytest

import lamina
from lamina import custom


def run(body):
    return custom.kernel(results=lambda x: x)(lambda k, _, x, y: body(k, x, y))(lamina.tensor([1.0, 2.0, 3.0])).tolist()


def variable(k, x, y):
    u = k.var(x[0])
    for j in k.loop(3):
        u = u - 0.1 * u
        y[j] = u


def value(k, x, y):
    u = x[0]
    for j in k.loop(3):
        u += x[j]
        y[j] = u


def number(k, x, y):
    u = 0.0
    for j in k.loop(3):
        u = u + x[j]
    y[0] = u


def counter(k, x, y):
    u = 0
    for j in k.loop(3):
        y[u] = x[j]
        u = u + 1


def pointer(k, x, y):
    u = y.pointer
    for j in k.loop(3):
        u[0] = x[j]
        u = u + 1


def item(k, x, y):
    u = [x[0], x[1]]
    for j in k.loop(3):
        y[j] = u[1] = u[1] * 2


def attribute(k, x, y):
    u = SimpleNamespace(total=x[0])
    for j in k.loop(3):
        y[j] = u.total = u.total * 2


def by_a_helper(k, x, y):
    u = x[0]

    def step():
        nonlocal u
        u = u * 2
        return u

    for j in k.loop(3):
        y[j] = step()


def forever(k, x, y):
    u = x[0]
    with k.forever():
        u = u * 2
        k.break_if(u > 5)


def vectors(k, x, y):
    u = k.constant(0, custom.f32, 4)
    for start, count in k.vectors(x.shape[0], 4):
        u = u + (x.pointer + start).load(4, count)


def branch(k, x, y):
    u = x[0]
    with k.when(u > 5):
        u = k.constant(5, custom.f32)
    y[0] = u


def two_branches(k, x, y):
    with k.when(x[0] > 0):
        u = 1.0
    with k.otherwise():
        u = -1.0
    y[0] = u


ASSIGNING = [variable, value, number, counter, pointer, item, attribute, by_a_helper, forever, vectors, branch]


@pytest.mark.parametrize("body", [*ASSIGNING, two_branches])
def test_assigning_in_a_block(body):
    with pytest.raises(TypeError, match=r"`u\S*` is assigned inside the kernel's \w+ at .*test_rebinding.*k\.var"):
        run(body)


def escaping(k, x, y):
    for j in k.loop(3):
        last = x[j]
    y[0] = last


def breaking(k, x, y):
    for j in k.loop(3):
        with k.when(x[j] > 1):
            break
        y[j] = x[j]


def continuing(k, x, y):
    for j in k.loop(3):
        with k.when(x[j] > 1):
            continue
        y[j] = x[j]


def returning(k, x, y):
    with k.when(x[0] > 1):
        return
    y[0] = x[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [(escaping, "used after it"), (breaking, "k.break_if"), (continuing, "`continue`"), (returning, "`return`")],
)
def test_leaving_a_block(body, message):
    with pytest.raises(TypeError, match=message):
        run(body)


def test_names_may_be_used_again_and_variables_carry():
    def body(k, x, y, is_doubled=True):
        t = x[0]
        totals = [k.var(t), k.var(t)]
        for _ in range(2):
            for j in k.loop(3):
                t = x[j]
                if is_doubled:
                    extra = t * 2
                totals[0] += t
                with k.when(t > 1):
                    t = t + (extra if is_doubled else 0)
                    totals[1].set(t)
        for j in k.loop(3):
            k.break_if(x[j] > 1)
        y[0], y[1], y[2] = *totals, j.to(custom.f32)

    assert run(body) == [13, 9, 1]
