import numpy as np
from support import assert_close, check, draw

import lamina.nn.functional as F


def test_a_convolution_is_a_product_with_the_patches():
    image, filters = draw(2, 3, 5, 6), draw(4, 3, 2, 3)
    settings = {"dilation": (2, 1), "padding": (1, 2), "stride": (1, 2)}
    product = filters.flatten(1) @ F.unfold(image, (2, 3), **settings)
    assert_close(product, F.conv2d(image, filters, **settings).flatten(2))


def test_fold_is_the_transpose_of_unfold():
    image, settings = draw(3, 5, 6), ((2, 3), (2, 1), (1, 2), (1, 2))
    patches = F.unfold(image, *settings)
    other = draw(*patches.shape)
    assert_close((F.fold(other, (5, 6), *settings) * image).sum(), (other * patches).sum())


def test_shuffles():
    check(lambda x: F.pixel_shuffle(x, 2)[:, 1::2, ::2], lambda x: x[2::4], draw(8, 1, 2))
    check(lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2), np.copy, draw(4, 2, 1))
    check(lambda x: F.channel_shuffle(x, 2), lambda x: x[:, [0, 3, 1, 4, 2, 5]], draw(1, 6, 1))
