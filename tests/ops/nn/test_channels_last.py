"""A network keeps its channels last, and computes the same values."""

import copy

import pytest
from support import assert_close, draw

import lamina
from lamina import nn


@pytest.mark.parametrize("wrap", [lambda model: model, lamina.compile])
def test_a_network(wrap):
    layers = nn.Conv2d(4, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(True), nn.AvgPool2d(2, 1), nn.ReLU(True)
    plain = nn.Sequential(*layers, nn.ConvTranspose2d(8, 3, 2)).double().to("reference")
    model, x = copy.deepcopy(plain).to("cpu", memory_format=lamina.channels_last), draw(2, 4, 7, 6).requires_grad_()
    image = x.detach().to("cpu", memory_format=lamina.channels_last).requires_grad_()
    result, expected = wrap(model)(image), plain(x)
    assert result.stride() == (60, 1, 12, 3)
    assert_close(result, expected)
    gradients = lamina.autograd.grad(result.square().sum(), [image, *model.parameters()])
    assert gradients[0].stride() == image.stride()
    for got, wanted in zip(gradients, lamina.autograd.grad(expected.square().sum(), [x, *plain.parameters()])):
        assert_close(got, wanted)


@pytest.mark.parametrize("wrap", [lambda run: run, lamina.compile])
def test_one_picture_with_a_batch_added_stays_viewable(wrap):
    def features(picture, filters):
        return nn.functional.conv2d(picture.permute(2, 0, 1)[None].float() / 255 - 0.5, filters).view(1, -1)

    assert wrap(features)(lamina.ones(4, 6, 3, device="meta").byte(), lamina.ones(2, 3, 3, 3, device="meta")).shape == (
        1,
        16,
    )


def test_second_derivatives():
    x, w = draw(1, 3, 4, 2).permute(0, 3, 1, 2).requires_grad_(), draw(2, 2, 2, 2).requires_grad_()
    assert lamina.autograd.gradgradcheck(lambda x, w: nn.functional.conv2d(x, w).sin(), (x, w))
