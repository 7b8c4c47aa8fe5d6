"""Ops on images give PyTorch's strides, eager and compiled, and a channels-last input gets such a gradient."""

import pytest
import torch
from peers.side_by_side import programs

import lamina

# `x` has 8 channels, `v` is a vector of 8, and `w` holds (8, 8, 3, 3) filters.
WITH_GRADIENTS = programs("""
F.conv2d(x, w, v, padding=1)  |  F.conv2d(x, w[:1, :, :1, :1].contiguous())  |  F.conv2d(x, w[:, :1], groups=8)
F.conv2d(x, w.contiguous(memory_format=t.channels_last))  |  F.conv_transpose2d(x, w, v, 2)
F.batch_norm(x, v, v)  |  F.batch_norm(x, None, None, v, v, True)  |  F.group_norm(x, 2, v, v)
F.max_pool2d(x, 3, 2, 1)  |  F.max_pool2d(x, 4, 1, 2)  |  F.avg_pool2d(x, 2)  |  F.lp_pool2d(x, 2, 2)
F.adaptive_avg_pool2d(x, 2)  |  F.adaptive_avg_pool2d(x, 3)  |  F.adaptive_max_pool2d(x, 3)
F.pad(x, (1, 1, 1, 1), 'reflect')  |  F.pad(x, (1, 1, 1, 1), 'replicate')  |  F.pad(x, (1, 1, 1, 1), 'circular')
F.pixel_shuffle(x, 2)  |  F.pixel_unshuffle(x, 2)  |  F.channel_shuffle(x, 2)
""")
RESULTS_ONLY = programs("""
F.instance_norm(x)  |  F.instance_norm(x, v, v, use_input_stats=False)  |  F.layer_norm(x, (6,))  |  F.rms_norm(x, (6,))
F.adaptive_avg_pool2d(x, 1)  |  F.max_pool2d(x, 2, return_indices=True)[1]  |  F.fractional_max_pool2d(x, 2, 2)
F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)  |  F.pad(x, (1, 1))  |  F.pad(x, (1, 1), value=1.0)
F.max_pool3d(x.unflatten(2, (2, 2)), 2)  |  F.avg_pool3d(x.unflatten(2, (2, 2)), 2)  |  F.max_pool2d(x[0], 2)
F.batch_norm(x.flatten(2), v, v)  |  x.softmax(1)  |  x.log_softmax(1)  |  F.logsigmoid(x)  |  t.normal(x)
F.conv2d(x.double().float() / 255 - v[:, None, None], w)  |  x.flip(1)  |  x + x
t.stack([x, x], 1)  |  t.randn_like(x)  |  t.randint_like(x, 3)  |  F.rrelu(x, training=True)
F.conv2d(x, w[..., :1, :1].contiguous().to(memory_format=t.channels_last))
F.conv2d(x, w[:, :1].contiguous().to(memory_format=t.channels_last), groups=8)
""")
INPUTS = {
    "channels last": lambda t, **where: t.rand(2, 4, 6, 8, **where).permute(0, 3, 1, 2),
    "some of the channels": lambda t, **where: t.rand(1, 4, 6, 12, **where).permute(0, 3, 1, 2)[:, :8],
    "one picture": lambda t, **where: t.rand(4, 6, 8, **where).permute(2, 0, 1)[None],
    "transposed": lambda t, **where: t.rand(2, 8, 6, 4, **where).mT,
    "row-major": lambda t, **where: t.rand(2, 8, 4, 6, **where),
}


def strides(t, program, kind, wrap=lambda run: run, **where):
    t.manual_seed(0)
    names = {"t": t, "F": t.nn.functional, "v": t.rand(8, **where), "w": t.rand(8, 8, 3, 3, **where)}
    x = INPUTS[kind](t, **where).requires_grad_()
    y = wrap(lambda x: eval(program, names | {"x": x}))(x)
    if kind != "channels last" or program not in WITH_GRADIENTS:
        return y.stride()
    return y.stride(), t.autograd.grad(y, x, t.ones_like(y))[0].stride()


@pytest.mark.parametrize("program", [*WITH_GRADIENTS, *RESULTS_ONLY])
def test_strides(program):
    for kind in INPUTS:
        expected = strides(torch, program, kind)
        assert strides(lamina, program, kind, device="reference") == expected, kind
        assert strides(lamina, program, kind, lamina.compile, device="meta") == expected, kind


@pytest.mark.parametrize("program", ["F.dropout(x)", "F.dropout2d(x)", "F.alpha_dropout(x, training=True)"])
def test_dropout(program):
    assert strides(lamina, program, "channels last", device="reference") == strides(torch, program, "channels last")
