import numpy as np
import pytest
from support import check, draw

import lamina
import lamina.nn.functional as F


def indices(*values):
    return lamina.tensor(values, device="reference")


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_leave_out_padding_and_may_be_empty(mode):
    def expected(weight):
        return np.stack([getattr(weight[[3, 0]], mode)(0), np.zeros(2), getattr(weight[[2, 0, 2]], mode)(0)])

    words, offsets = indices(3, 1, 0, 2, 0, 2), indices(0, 3, 3)
    check(lambda weight: F.embedding_bag(words, weight, offsets, mode=mode, padding_idx=1), expected, draw(4, 2))


def test_a_gradient_scaled_by_frequency_is_dense_even_if_sparse():
    weight = draw(3, 1).requires_grad_()
    F.embedding(indices(2, 0, 2, 2), weight, scale_grad_by_freq=True, sparse=True).sum().backward()
    assert weight.grad.flatten().tolist() == pytest.approx([1, 0, 1])
