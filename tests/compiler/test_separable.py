"""A pointwise convolution is computed inside the depthwise one after it, where nothing else needs its result."""

import copy

import numpy as np
import pytest
from compiler.models import Compilation
from devices.narrow_cases import inverted_residual
from support import assert_close, draw

import lamina
from lamina import nn


def block(middle=64, **options):
    return inverted_residual(np.random.default_rng(0), 16, middle, **options)


def is_fused(model, function=lambda model, x: model(x), shape=(2, 16, 9, 6), without=(), spoils=False):
    """The result is held against the eager one."""
    x = draw(*shape, dtype=lamina.float32)
    if spoils:
        x[0, 3, -1, -1] = np.nan
    compilation = Compilation(function, copy.deepcopy(model).to("cpu"), x.to("cpu"), without=without)
    assert_close(compilation.result, function(model, x))
    return "separable_convolution" in [call.primitive.name for call in compilation.calls]


def test_the_values_are_the_same_with_the_pass_and_without():
    assert is_fused(block())
    assert not is_fused(block(), without=["fuse_separable"])


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}], ids=str)
def test_an_image_of_several_bands(options):
    assert is_fused(block(**options), shape=(1, 16, 200, 12))


def test_a_nan_reaches_only_the_pixels_that_read_it():
    assert is_fused(block(), spoils=True)


def test_the_padding_stays_zero_whatever_the_activation_makes_of_zero():
    model = block()
    model[2] = nn.Sigmoid()
    assert is_fused(model)


@pytest.mark.parametrize("middle", [5, 37, 72])
def test_channels_that_fill_no_panel(middle):
    assert is_fused(block(middle))


@pytest.mark.parametrize("options", [{"stride": 2}, {"padding": 1}], ids=str)
def test_a_pointwise_convolution_of_a_view(options):
    model = block()
    model[0] = nn.Conv2d(16, 64, 1, **options, device="reference").requires_grad_(False)
    assert is_fused(model, lambda model, x: model(x[:, :, 1::2, 1:]))


def _reads_the_middle_again(model, x):
    return model[3:](middle := model[:3](x)) + middle


def _adds_another_image(model, x):
    return model[3:](model[:3](x) + x[:, :1])


def _normalizes_over_channels(model, x):
    return model[3:](model[:3](x).softmax(1))


def _exchanges_height_and_width(model, x):
    return model[3:](model[:3](x).transpose(2, 3))


def _regroups_the_pixels(model, x):
    pixels = nn.functional.conv2d(x, model[0].weight).permute(0, 2, 3, 1)
    return model[2:](pixels.reshape(2, 4, 9, 64).permute(0, 3, 1, 2))


@pytest.mark.parametrize(
    "function",
    [
        _reads_the_middle_again,
        _adds_another_image,
        _normalizes_over_channels,
        _exchanges_height_and_width,
        _regroups_the_pixels,
    ],
)
def test_what_needs_the_whole_image_is_left(function):
    assert not is_fused(block(), function, (2, 16, 6, 6))


def test_new_weights_reach_a_compiled_block():
    model, x = block().to("cpu"), draw(2, 16, 9, 6, dtype=lamina.float32, device="cpu")
    compiled = lamina.compile(model)
    for changed in (model[0].weight, model[1].running_var, model[3].weight):
        compiled(x), changed.mul_(2)
        assert_close(compiled(x), model(x))
