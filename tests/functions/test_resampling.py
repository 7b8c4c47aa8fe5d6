import numpy as np
import pytest
from support import check, draw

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


@pytest.mark.parametrize("options", [{"mode": "bicubic"}, {"mode": "bilinear", "antialias": True}])
def test_what_is_lacking_is_refused(options):
    with pytest.raises(NotImplementedError, match="Lamina lacks"):
        F.interpolate(draw(1, 1, 2, 2), 4, **options)
