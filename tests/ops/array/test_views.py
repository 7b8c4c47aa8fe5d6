import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import array, check, draw

import lamina

# Each takes a tensor of shape (2, 1, 5).
VIEWS = {
    "reshape": (lambda x: x.reshape(5, -1), lambda x: x.reshape(5, 2)),
    "view": (lambda x: x.view([10]), np.ravel),
    "flatten": (lambda x: x.flatten(1), lambda x: x.reshape(2, 5)),
    "unflatten": (lambda x: x.unflatten(0, (1, -1)), lambda x: x[None]),
    "squeeze": (lambda x: x.squeeze((0, 1)), np.squeeze),
    "unsqueeze": (lambda x: x.unsqueeze(-1), lambda x: x[..., None]),
    "permute": (lambda x: x.permute(2, 0, -2), lambda x: x.transpose(2, 0, 1)),
    "transpose": (lambda x: x.transpose(0, -1), lambda x: x.T),
    "t": (lambda x: x[:, 0].t(), lambda x: x[:, 0].T),
    "mT": (lambda x: x.mT, lambda x: x.mT),
    "movedim": (lambda x: x.movedim((0, 1), (2, 0)), lambda x: np.moveaxis(x, (0, 1), (2, 0))),
    "expand": (lambda x: x.expand(2, -1, 3, 5), lambda x: np.broadcast_to(x, (2, 2, 3, 5))),
    "broadcast_tensors": (lambda x: lamina.broadcast_tensors(x, x[:, 0])[1], lambda x: np.stack([x[:, 0]] * 2)),
    "select": (lambda x: x.select(2, -2), lambda x: x[..., 3]),
    "narrow": (lambda x: x.narrow(-1, -4, 2), lambda x: x[..., 1:3]),
    "split": (lambda x: x.split(2, 2)[2], lambda x: x[..., 4:]),
    "split in sections": (lambda x: x.split([1, 0, 4], -1)[2], lambda x: x[..., 1:]),
    "chunk": (lambda x: x.chunk(2, 2)[0], lambda x: x[..., :3]),
    "unbind": (lambda x: x.unbind()[1], lambda x: x[1]),
    "unfold": (lambda x: x.unfold(2, 3, 2), lambda x: sliding_window_view(x, 3, 2)[:, :, ::2]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_value_gradient_and_shared_memory(name):
    x = draw(2, 1, 5)
    check(*VIEWS[name], x)
    view = VIEWS[name][0](x)
    x.zero_()
    assert not array(view).any()


def test_reshape_copies_when_it_must():
    x = draw(2, 3)
    check(lambda x: x.T.reshape(6), lambda x: x.T.reshape(6), x)
    assert x.T.reshape(6).data_ptr() != x.data_ptr()


def test_a_view_as_another_dtype():
    check(lambda x: x.view(lamina.int16), lambda x: x.view(np.int16), draw(2, 3))
    with pytest.raises(RuntimeError, match="does not start at a whole element"):
        draw(3, dtype=lamina.float32)[1:].view(lamina.float64)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.view(3, -1),
        lambda x: x.view(lamina.Size([12])),
        lambda x: x.transpose(1, 0),
        lambda x: x.transpose((0, 1)),
        lambda x: x.T.reshape(-1),
        lambda x: x.permute([1, 0]).flatten(),
        lambda x: x.unsqueeze(1).expand(-1, 2, -1),
        lambda x: x[:1].squeeze(),
    ],
)
def test_a_view_that_is_made_again_without_gradients_is_the_same(view):
    memory = draw(3, 2, 6)
    for x in (*memory, memory[1].clone()):
        expected = view(x)
        with lamina.no_grad():
            again = view(x)
            assert again.stride() == expected.stride() and again.tolist() == expected.tolist()
            assert again.is_set_to(expected) == (expected._storage is x._storage)
            x.add_(1)
        assert again._version == expected._version


def test_a_known_view_still_refuses_floats():
    with lamina.no_grad(), pytest.raises(TypeError):
        draw(2).view(2), draw(2).view(2.0)
