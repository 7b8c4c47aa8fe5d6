import numpy as np
import pytest
from support import array, check, draw

import lamina

MASK = np.array([[True, False, True], [False, False, True]])
KEYS = [
    *np.s_[1, -1, :, ..., None, (), True, False, [], [1, 0], MASK],
    np.s_[0, 1:, ::2],
    np.s_[..., None, 5:-9],
    np.s_[:, [2, 0]],
    np.s_[:, [[0], [-1]], [1, 0]],
    np.s_[[0, 1], :, [1, 0]],
    np.s_[:, [0, 1], None, [1, 0]],
    np.s_[:, MASK[0], 1:],
    np.s_[MASK, [0, 1, 1]],
    np.s_[np.int64(1), np.array([2], np.int32)],
]


def with_tensors(key):
    if isinstance(key, tuple):
        return tuple(map(with_tensors, key))
    return lamina.tensor(key, device="reference") if isinstance(key, np.ndarray) else key


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_read(key):
    check(lambda x: x[with_tensors(key)], lambda x: x[key], draw(2, 3, 2))


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_write(key):
    def write(x, value):
        x = x * 1
        x[with_tensors(key) if isinstance(x, lamina.Tensor) else key] = value
        return x

    x = draw(2, 3, 2)
    check(write, write, x, draw(*array(x)[key].shape[-1:]))
    check(lambda x: write(x, 7), lambda x: write(x, 7), x)


def test_an_integer_is_applied_before_tensors_as_in_pytorch():
    check(lambda x: x[0, :, [1, 0, 1]], lambda x: x[0][:, [1, 0, 1]], draw(2, 4, 2))


def test_repeated_indices():
    x, index = lamina.zeros(3, device="reference"), lamina.tensor([1, 1, 2], device="reference")
    values = x.new_tensor([1, 2, 3])
    assert x.index_put([index], values).tolist() == [0, 2, 3]
    assert x.index_put([index], values, accumulate=True).tolist() == [0, 3, 3]
    x[index] += 1
    x[x == 0] = 5
    x[1:] += 1
    assert x.tolist() == [5, 2, 2]
    check(lambda x: x[index], lambda x: x[[1, 1, 2]], draw(3))
