import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
import lamina.nn.functional as F


def test_repeats_add_up_and_padding_does_not_learn(device):
    weight, indices = draw(4, 2, device=device).requires_grad_(), [[3, 1], [3, 0]]
    rows = F.embedding(lamina.tensor(indices, device=device), weight, padding_idx=-3)
    rows.sum().backward()
    assert_close(rows, array(weight)[indices])
    assert weight.grad.tolist() == [[1, 1], [0, 0], [0, 0], [2, 2]]


def test_max_norm_shortens_the_rows_that_are_used():
    weight = lamina.tensor([[3.0, 4], [0.3, 0.4], [6, 8]], device="reference")
    F.embedding(lamina.tensor([0, 1, 0], device="reference"), weight, max_norm=1)
    assert_close(weight, [[0.6, 0.8], [0.3, 0.4], [6, 8]])


def test_one_hot(device):
    indices = lamina.tensor([2, 0], device=device)
    assert_close(F.one_hot(indices), np.eye(3)[[2, 0]])
    with pytest.raises(RuntimeError, match="one_hot: class 2"):
        F.one_hot(indices, 2)
