"""Convolutions with narrow groups or with strides, in all three directions."""

from functools import partial

import numpy as np
import pytest
from compiler.models import Compilation
from support import array, assert_close, draw

import lamina
from lamina.nn import functional as F

# The function, and the shapes of the image and of the filters.
CASES = {
    "depthwise": (partial(F.conv2d, padding=1, groups=19), (2, 19, 5, 6), (19, 1, 3, 3)),
    "in bands": (partial(F.conv2d, stride=2, padding=1, groups=32), (2, 32, 71, 66), (32, 1, 3, 3)),
    "dilated, with gaps": (partial(F.conv1d, stride=4, padding=5, dilation=2, groups=3), (2, 6, 30), (9, 2, 2)),
    "one channel": (F.conv3d, (3, 1, 4, 5, 8), (1, 1, 2, 3, 3)),
    "long lines": (partial(F.conv2d, padding=(1, 2), dilation=(1, 2), groups=9), (2, 9, 3, 83), (18, 1, 3, 3)),
    "a long signal": (partial(F.conv1d, padding=3), (2, 1, 8200), (1, 1, 5)),
    "patches": (partial(F.conv2d, stride=(3, 4)), (2, 5, 10, 13), (7, 5, 3, 4)),
    "overlapping patches": (partial(F.conv1d, stride=3, padding=1), (2, 5, 20), (7, 5, 7)),
    "transposed": (partial(F.conv_transpose2d, stride=2, groups=5), (2, 5, 3, 6), (5, 2, 2, 3)),
}


def kernels_of(compilation):
    return [launch.kernel.name for launch in compilation.lowered.launches]


@pytest.mark.parametrize("is_last", [False, True], ids=["channels first", "channels last"])
@pytest.mark.parametrize("name", CASES)
def test_the_result_and_both_gradients(name, is_last):
    convolve, *shapes = CASES[name]

    def run(device):
        x, filters = (draw(*shape, dtype=lamina.float32, device=device) for shape in shapes)
        x = x.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else x
        result = convolve(x.requires_grad_(), filters.requires_grad_())
        return result, *lamina.autograd.grad(result, (x, filters), result.detach())

    for ours, expected in zip(run("cpu"), run("reference"), strict=True):
        assert_close(ours, expected)


def test_a_compiled_layer_is_one_launch():
    convolve, *shapes = CASES["depthwise"]

    def layer(x, filters, bias):
        return convolve(x, filters, bias).relu()

    x, filters, bias = (draw(*shape, dtype=lamina.float32, device="cpu") for shape in (*shapes, (19,)))
    x = x.contiguous(memory_format=lamina.channels_last)
    compilation = Compilation(layer, x, filters, bias)
    assert kernels_of(compilation) == ["depthwise"]
    assert_close(compilation.result, layer(*[each.to("reference") for each in (x, filters, bias)]))


@pytest.mark.parametrize("odd", [np.nan, np.inf])
@pytest.mark.parametrize("name", CASES)
def test_what_is_not_finite_reaches_only_what_reads_it(name, odd):
    convolve, *shapes = CASES[name]

    def run(device):
        x, filters = (draw(*shape, dtype=lamina.float32, device=device) for shape in shapes)
        x[0, 0].view(-1)[-1] = x[1, -1].view(-1)[0] = odd
        result = convolve(x.requires_grad_(), filters.requires_grad_())
        return result, *lamina.autograd.grad(result, (x, filters), result.detach())

    for ours, expected in zip(run("cpu"), run("reference"), strict=True):
        np.testing.assert_array_equal(np.isfinite(array(ours)), np.isfinite(array(expected)))
