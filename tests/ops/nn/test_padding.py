import numpy as np
import pytest
from support import check, draw

import lamina.nn.functional as F


@pytest.mark.parametrize(("mode", "in_numpy"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")])
def test_from_inside(mode, in_numpy):
    check(
        lambda x: F.pad(x, (2, 1, 0, 2), mode), lambda x: np.pad(x, [(0, 0), (0, 2), (2, 1)], in_numpy), draw(2, 3, 3)
    )


@pytest.mark.parametrize("value", [0, 2.5])
def test_constant_and_cropping(value):
    def expected(x):
        return np.pad(x[:, 1:], [(1, 0), (0, 2)], constant_values=value)

    check(lambda x: F.pad(x, (-1, 2, 1, 0), value=value), expected, draw(2, 3))


def test_too_wide_a_reflection():
    with pytest.raises(RuntimeError, match=r"pad.*size 3.*\(3, 0\)"):
        F.pad(draw(2, 3), (3, 0), "reflect")
