"""Sizes are run-time values of a trace, so what was traced for one shape serves the next."""

import pytest
from support import draw

import lamina
import lamina.nn.functional as F
from lamina.compiler.capture import Capture

LAYERS = {
    "softmax": lambda x: F.softmax(x, -1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:], x[0, 0], x[0, 1]),
    "group_norm": lambda x: F.group_norm(x, 2, x[0, :, 0]),
    "batch_norm": lambda x: F.batch_norm(x, *x.new_ones(2, x.shape[1]), training=True),
    "cross_entropy": lambda x: F.cross_entropy(x, x.argmax(1), label_smoothing=0.1),
    "dropout": F.dropout,
    "glu": lambda x: F.glu(x, 1),
    "interpolate": lambda x: F.interpolate(x, scale_factor=2, mode="linear"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_new_shape_is_not_traced(name, monkeypatch):
    def run(*shape):
        x = draw(*shape).requires_grad_()
        assert lamina.autograd.grad(LAYERS[name](x).sum(), x)[0].shape == shape

    run(3, 4, 5)
    monkeypatch.setattr(Capture, "process", lambda self, *_: pytest.fail(f"{self.name} was traced again"))
    run(7, 6, 9)
