import math

import pytest
from support import assert_close, draw

import lamina


def operands(dtype=lamina.float32, queries=9):
    shapes = (2, 3, queries, 8), (2, 3, 40, 8), (2, 3, 40, 16), (queries, 40)
    *heads, bias = (draw(*shape, dtype=dtype, device="cpu", seed=n) for n, shape in enumerate(shapes))
    hidden = bias > 0
    hidden[0], hidden[1:, 16:] = True, True
    return *heads, bias, hidden


def flat(q, k, v, bias, hidden):
    scores = lamina.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).view(2, 3, -1, 40) + bias
    return lamina.bmm(scores.flatten(0, 1).softmax(-1), v.flatten(0, 1))


def by_einsum(q, k, v, bias, hidden):
    weights = (lamina.einsum("bhjd,bhid->bhij", k, q) / 3 * bias[0, 0]).softmax(-1, dtype=lamina.float32)
    return lamina.einsum("bhjd,bhij->bihd", v, weights.to(v.dtype))


def masked(fill):
    return lambda q, k, v, bias, hidden: (q @ k.mT * 0.3).masked_fill(hidden, fill).softmax(-1) @ v


ATTENTIONS = {
    "plain": lambda q, k, v, *_: (q[0, 0] @ k[0, 0].T).softmax(1) @ v[0, 0],
    "two biases": lambda q, k, v, bias, hidden: (bias + q @ k.mT / 2 + hidden[1]).softmax(-1) @ v,
    "kept": lambda q, k, v, bias, hidden: lamina.where(hidden, q @ k.mT, -1e9).softmax(-1) @ v,
    "flat": flat,
    "einsum": by_einsum,
    **{f"filled with {fill}": masked(fill) for fill in (-math.inf, -1e9, 0.5)},
}
OTHERS = {
    "over queries": lambda q, k, v, *_: (q @ k.mT).softmax(-2) @ v,
    "weights returned": lambda q, k, v, *_: (w := (q @ k.mT).softmax(-1)) @ v + w.sum(),
    "scores reused": lambda q, k, v, *_: (s := q @ k.mT).softmax(-1) @ v + s.sum(),
    "scaled by key": lambda q, k, v, bias, _: (q @ k.mT * bias).softmax(-1) @ v,
    "scaled after the bias": lambda q, k, v, bias, _: ((q @ k.mT + bias) * 2.0).softmax(-1) @ v,
    "reciprocal": lambda q, k, v, *_: lamina.div(2.0, q.abs() @ k.abs().mT).softmax(-1) @ v,
    "weights scaled": lambda q, k, v, bias, _: ((q @ k.mT).softmax(-1) * bias) @ v,
    "rounded": lambda q, k, v, *_: (q @ k.mT).long().float().softmax(-1) @ v,
    "summed over queries": lambda q, k, v, *_: lamina.einsum("bhij,bhid->bhjd", (q @ k.mT).softmax(-1), q),
}


def is_recognized(function, arguments):
    (program,) = lamina.explain(function, *arguments).programs
    return "= attention(" in str(program)


@pytest.mark.parametrize("name", [*ATTENTIONS, *OTHERS])
def test_attention_is_recognized_and_nothing_else(name):
    function, arguments = (ATTENTIONS | OTHERS)[name], operands()
    assert is_recognized(function, arguments) == (name in ATTENTIONS)
    assert_close(lamina.compile(function)(*arguments), function(*arguments))


def test_one_program_serves_other_lengths():
    compiled = lamina.compile(masked(-1e9))
    for queries in 9, 2, 70, 33:
        assert_close(compiled(*operands(queries=queries)), masked(-1e9)(*operands(queries=queries)))


def test_bfloat16_with_a_softmax_in_float32():
    arguments = operands(lamina.bfloat16)
    assert is_recognized(by_einsum, arguments)
    exact = by_einsum(*[x.float() for x in arguments])
    assert (lamina.compile(by_einsum)(*arguments) - exact).abs().max() < 0.03


def test_gradients_are_eager_s():
    q, *others = operands()
    function = ATTENTIONS["two biases"]
    results = [f(q.requires_grad_(), *others).square().sum() for f in (function, lamina.compile(function))]
    assert_close(*[lamina.autograd.grad(x, q)[0] for x in results])
