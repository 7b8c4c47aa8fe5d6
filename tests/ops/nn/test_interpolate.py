import numpy as np
import pytest
from support import check, draw

import lamina
import lamina.nn.functional as F


def test_nearest():
    check(lambda x: F.interpolate(x, scale_factor=2), lambda x: x.repeat(2, 2).repeat(2, 3), draw(1, 2, 2, 3))
    check(lambda x: F.interpolate(x, 2), lambda x: x[..., [0, 2]], draw(1, 2, 5))
    check(lambda x: F.interpolate(x, 2, mode="nearest-exact"), lambda x: x[..., [1, 3]], draw(1, 2, 5))


@pytest.mark.parametrize(("align_corners", "shares"), [(False, [0, 0.25, 0.75, 1]), (True, [0, 1 / 3, 2 / 3, 1])])
def test_bilinear(align_corners, shares):
    blend = np.array([np.subtract(1, shares), shares])
    check(
        lambda x: F.interpolate(x, 4, None, "bilinear", align_corners), lambda x: blend.T @ x @ blend, draw(1, 2, 2, 2)
    )


def test_bicubic_halfway_between_samples():
    taps = np.array([-3, 19, 19, -3]) / 32
    check(lambda x: F.interpolate(x, (1, 7), None, "bicubic", True)[..., 3], lambda x: x @ taps, draw(1, 2, 1, 4))


def test_antialiasing_stretches_the_filter_and_ends_it_at_the_edges():
    blend = np.array([[3, 3, 1, 0], [0, 1, 3, 3]]) / 7
    check(
        lambda x: F.interpolate(x, 2, mode="bilinear", antialias=True), lambda x: blend @ x @ blend.T, draw(1, 2, 4, 4)
    )


def test_bytes_saturate(device):
    edge = lamina.tensor([[[[0, 0, 255, 255]]]], dtype=lamina.uint8, device=device)
    assert F.interpolate(edge, (1, 7), None, "bicubic", True).flatten().tolist() == [0, 0, 0, 128, 255, 255, 255]


def test_an_affine_grid_mirrors_an_image():
    def mirrored(x):
        theta = x.new_tensor([[[-1, 0, 0], [0, 1, 0]]])
        return F.grid_sample(x, F.affine_grid(theta, x.shape, False), align_corners=False)

    check(mirrored, lambda x: x[..., ::-1], draw(1, 2, 3, 4))
