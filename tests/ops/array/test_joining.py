import numpy as np
import pytest
from support import check, draw

import lamina

FUNCTIONS = {
    "cat": (lambda x: lamina.cat([x, x[:, :1], x * x], -1), lambda x: np.hstack([x, x[:, :1], x * x])),
    "stack": (lambda x: lamina.stack((x, -x), 1), lambda x: np.stack((x, -x), 1)),
    "flip": (lambda x: x.flip(0, -1), np.flip),
    "repeat": (lambda x: x.repeat(2, 1, 2), lambda x: np.tile(x, (2, 1, 2))),
    "tril": (lambda x: x.tril(-1), lambda x: np.tril(x, -1)),
    "triu": (lambda x: x[None].triu(1), lambda x: np.triu(x[None], 1)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient(name):
    check(*FUNCTIONS[name], draw(2, 3))


def test_cat_promotes_and_skips_empty_vectors():
    parts = [draw(0, dtype=lamina.float32), draw(1, 2, dtype=lamina.int8), draw(2, 2, dtype=lamina.float16)]
    assert (lamina.cat(parts).shape, lamina.cat(parts).dtype) == ((3, 2), lamina.float32)


def test_more_parts_than_are_joined_at_once(device):
    x = lamina.tensor(np.arange(600, dtype=np.float32), device=device, requires_grad=True)
    stacked = lamina.stack(x.unbind())
    stacked.backward(x.detach())
    assert stacked.tolist() == x.grad.tolist() == list(range(600))


def test_cat_and_roll_keep_channels_last():
    x = draw(2, 3, 4, 5).contiguous(memory_format=lamina.channels_last)
    assert lamina.cat([x, x], 1).stride() == (120, 1, 30, 6)
    assert x.roll((1, 2), (1, 3)).stride() == x.stride()
    assert x.roll((1, 2), (1, 3)).equal(x.contiguous().roll((1, 2), (1, 3)))
