import numpy as np
import pytest
from support import array, assert_close, draw

import lamina
import lamina.nn.functional as F


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    dropped = array(F.alpha_dropout(draw(20000), 0.3, True))
    assert (dropped.mean(), dropped.var()) == pytest.approx((0, 1), abs=0.03)
    assert np.unique(dropped, return_counts=True)[1].max() == pytest.approx(6000, abs=200)


@pytest.mark.parametrize("drop", [F.dropout3d, F.feature_alpha_dropout])
def test_whole_channels_drop(drop):
    channels = array(drop(lamina.ones(8, 8, 2, 2, 2, device="reference"), 0.5, True)).reshape(64, 8)
    assert (channels == channels[:, :1]).all() and 20 < (channels[:, 0] == channels.max()).sum() < 44


def test_rrelu_has_the_same_slopes_in_backward():
    x = (-draw(2000).abs()).requires_grad_()
    (y := F.rrelu(x, 0.1, 0.3, True)).sum().backward()
    assert_close(x.grad, y / x)
    assert np.quantile(array(x.grad), [0, 0.5, 1]) == pytest.approx([0.1, 0.2, 0.3], abs=0.01)


def test_hard_gumbel_softmax_draws_each_class_as_often_as_it_is_likely():
    logits = lamina.tensor([0.1, 0.3, 0.6], device="reference").log().requires_grad_()
    draws = F.gumbel_softmax(logits.expand(5000, 3), 0.5, hard=True)
    assert set(array(draws).flat) == {0, 1} and array(draws).mean(0) == pytest.approx([0.1, 0.3, 0.6], abs=0.025)
    draws[:, 0].sum().backward()
    assert logits.grad.sign().tolist() == [1, -1, -1]


def test_fractional_windows_differ_between_channels_and_reach_both_ends():
    ramp = lamina.arange(11.0, device="reference").expand(1, 20, 1, 11)
    picked = array(F.fractional_max_pool2d(ramp, (1, 2), (1, 5))).reshape(20, 5)
    assert set(picked[:, 0]) == {1} and set(picked[:, -1]) == {10} and set(np.diff(picked).flat) == {2, 3}
    assert len(np.unique(picked, axis=0)) > 1
