import numpy as np
import pytest
from support import check, draw

import lamina

INDEX = np.array([[2, 0], [1, 2]])
ROWS = np.array([[0], [1]])


def index(values=INDEX):
    return lamina.tensor(values, device="reference")


def written(x, key, values, adds=False):
    x = x.copy()
    (np.add.at if adds else np.ndarray.__setitem__)(x, key, values)
    return x


FUNCTIONS = {
    "gather": (lambda x, y: x.gather(-1, index()), lambda x, y: x[ROWS, INDEX]),
    "scatter": (lambda x, y: x.scatter(1, index(), y), lambda x, y: written(x, (ROWS, INDEX), y[:, :2])),
    "scatter a number": (lambda x, y: x.scatter(1, index(), 4), lambda x, y: written(x, (ROWS, INDEX), 4)),
    "scatter_add": (
        lambda x, y: x.scatter_add(0, index(INDEX // 2), y),
        lambda x, y: written(x, (INDEX // 2, ROWS.T), y[:, :2], adds=True),
    ),
    "index_select": (lambda x, y: x.index_select(1, index([2, 2, 0])), lambda x, y: x[:, [2, 2, 0]]),
    "index_add": (
        lambda x, y: x.index_add(0, index([2, 2]), y, alpha=3),
        lambda x, y: written(x, [2, 2], 3 * y, adds=True),
    ),
    "index_add to a scalar": (lambda x, y: x[0, 0].index_add(0, index([0]), y[0, 0]), lambda x, y: x[0, 0] + y[0, 0]),
    "masked_select": (lambda x, y: x.masked_select(y[0] > 0), lambda x, y: x[:, y[0] > 0].ravel()),
    "nonzero": (lambda x, y: (x > 0).nonzero(), lambda x, y: np.argwhere(x > 0)),
    "where": (lambda x, y: lamina.stack(lamina.where(x > 0)), lambda x, y: np.stack(np.where(x > 0))),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient(name):
    check(*FUNCTIONS[name], draw(3, 3), draw(2, 3))


def test_only_square_brackets_take_negative_indices():
    with pytest.raises(RuntimeError, match="gather: index -1 is out of range"):
        draw(3).gather(0, index([-1]))
