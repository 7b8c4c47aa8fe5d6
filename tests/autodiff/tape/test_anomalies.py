import pytest
from support import assert_close, draw

import lamina
from lamina.autograd import detect_anomaly, set_detect_anomaly
from lamina.autograd.graph import saved_tensors_hooks


def test_nan_names_the_op_and_its_line():
    x = lamina.zeros(2, device="reference", requires_grad=True)
    with pytest.warns(UserWarning, match="Anomaly"), detect_anomaly():
        y = x.sqrt() * 0
        with pytest.raises(RuntimeError, match="'SqrtBackward' returned nan") as caught:
            y.sum().backward()
    assert caught.value.__notes__[0].count("y = x.sqrt() * 0") == 1
    assert caught.value.__notes__[0].endswith("y = x.sqrt() * 0")
    assert not lamina.is_anomaly_enabled()
    with set_detect_anomaly(True, check_nan=False):
        (x.sqrt() * 0).sum().backward()
    assert x.grad.isnan().all()


def test_hooks_keep_what_is_saved():
    x, kept = draw(3).requires_grad_(), []

    def pack(tensor):
        kept.append(tensor.detach())
        return len(kept) - 1

    with saved_tensors_hooks(pack, kept.__getitem__):
        y = (x + 0).sin_()
    (first,) = lamina.autograd.grad(y.sum(), x, create_graph=True)
    assert len(kept) == 1
    assert_close(first, x.cos())
    assert_close(lamina.autograd.grad(first.sum(), x)[0], -x.sin())
