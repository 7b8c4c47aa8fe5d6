import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.nn import functional as F


def drawn(*shape, seed=0):
    return draw(*shape, dtype=lamina.float32, device="cpu", seed=seed)


def listing(function, *arguments):
    return str(lamina.explain(function, *arguments).programs[-1])


@pytest.mark.parametrize("position", [0, 3, -1])
def test_a_transformer_s_last_layer_computes_the_token_that_is_read(position):
    layer = nn.TransformerEncoderLayer(16, 2, 48, batch_first=True).eval().requires_grad_(False)

    def pooled(x, mask):
        return layer(x, mask)[:, position].tanh()

    compiled = lamina.compile(pooled)
    for batch, length in (3, 7), (2, 11), (5, 5), (4, 9):
        arguments = drawn(batch, length, 16), drawn(length, length, seed=1)
        assert_close(compiled(*arguments), pooled(*arguments))
    assert "[4, 1, 48]" in listing(pooled, *arguments)


STEPS = [
    lambda x, w: x @ w,
    lambda x, w: w @ x,
    lambda x, w: x @ x.mT / 6,
    lambda x, w: x.softmax(-1),
    lambda x, w: x.softmax(1),
    lambda x, w: x + w,
    lambda x, w: x * w[2],
    lambda x, w: x.mT,
    lambda x, w: x.transpose(0, 1),
    lambda x, w: x.reshape(6, 2, 3, 6).flip(1).reshape(6, 6, 6),
    lambda x, w: x.reshape(4, 9, 6).sin().reshape(6, 6, 6),
    lambda x, w: x + x[:, 1:2],
    lambda x, w: x - x[0],
    lambda x, w: x + x.argmax(2, keepdim=True),
    lambda x, w: x.cumsum(1),
    lambda x, w: F.scaled_dot_product_attention(x, x, x, w),
    lambda x, w: F.scaled_dot_product_attention(x, x, x, is_causal=True),
]


@pytest.mark.parametrize("seed", range(25))
def test_random_chains_give_eager_s_values(seed):
    rng = np.random.default_rng(seed)
    steps = [STEPS[n] for n in rng.integers(len(STEPS), size=4)]
    index = [(slice(None), 2), (..., slice(4, 5)), (1,), (slice(None), -1), (slice(0, 2), 0)][seed % 5]

    def chain(x, w):
        for step in steps:
            x = step(x, w)
        return (x @ w)[index] * 2

    arguments = [x.double().to("reference") for x in (drawn(6, 6, 6), drawn(6, 6, seed=1))]
    assert_close(lamina.compile(chain)(*arguments), chain(*arguments))


def test_a_failure_in_an_unread_row_still_raises():
    def first(x, divisors):
        return ((x // divisors).float() @ x.float().T)[0] + 1

    with pytest.raises(RuntimeError, match="division by zero"):
        lamina.compile(first)(lamina.ones(2, 3, dtype=lamina.int64), lamina.tensor([[1], [0]])).tolist()
