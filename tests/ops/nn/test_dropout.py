import pytest
from support import assert_close, draw

import lamina
import lamina.nn.functional as F


def test_backward_draws_the_same_mask(device):
    x = lamina.ones(100, 100, device=device, requires_grad=True)
    y = F.dropout(x, 0.2)
    y.sum().backward()
    assert set(y.flatten().tolist()) == {0, 1.25}
    assert y.mean().item() == pytest.approx(1, abs=0.02)
    assert lamina.equal(x.grad, y)


def test_the_mask_depends_on_the_seed_alone():
    x, masks = lamina.ones(8, 8, device="reference"), []
    for same in (x, x.t(), x.to("cpu")):
        lamina.manual_seed(1)
        masks.append(F.dropout(same).tolist())
    assert masks[0] == masks[1] == masks[2] != F.dropout(x).tolist()


@pytest.mark.parametrize(("drop", "shape"), [(F.dropout1d, (30, 6)), (F.dropout2d, (5, 6, 2, 3))])
def test_whole_channels(drop, shape, device):
    channels = drop(lamina.ones(shape, device=device)).reshape(30, 6).tolist()
    assert set(map(tuple, channels)) == {(0,) * 6, (2,) * 6}


def test_evaluation_and_in_place():
    x = draw(4)
    assert F.dropout(x, training=False) is x
    assert F.dropout(x, 1.0, inplace=True) is x
    assert_close(x, [0.0] * 4)
